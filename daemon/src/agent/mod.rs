//! What mm does with a model: turns, summaries and reading ahead.

mod changes;
pub mod compaction;
mod facts;
mod history;
pub mod idle;
mod services;
mod setup;
pub mod turn;
mod worker;
mod workspace;

pub use services::{Services, parse_rules};
pub use worker::Agent;
pub use workspace::Workspace;
