//! Runs the engine's llama-server, and keeps what it has read across its stops.

mod launch;
mod process;
mod saved;
mod slot;
mod supervisor;
mod trial;

pub use launch::Launch;
pub use supervisor::{Engine, EngineStatus};
