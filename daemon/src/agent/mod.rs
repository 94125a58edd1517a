//! What mm does with a model: turns, summaries and reading ahead.

pub mod compaction;
pub mod idle;
pub mod turn;
pub mod work;
