//! What mm does with a model: turns, summaries and reading ahead.

mod changes;
pub mod compaction;
mod facts;
mod history;
pub mod idle;
mod rewind;
mod rules;
mod services;
mod session_agent;
mod setup;
pub mod turn;
mod workspace;

pub use rewind::Direction;
pub use services::{Services, parse_rules};
pub use session_agent::Agent;
pub use workspace::Workspace;
