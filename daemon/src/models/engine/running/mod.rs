//! Runs the engine's llama-server, and keeps what it has read across its stops.

mod launch;
mod process;
mod saved;
mod slot;
mod supervisor;

pub use supervisor::{Engine, EngineStatus};
