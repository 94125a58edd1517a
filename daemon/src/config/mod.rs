//! Settings: what the files may say, and what they add up to for one caller.

mod edit;
mod engine;
mod environment;
mod file;
mod scalar;
mod schema;
pub mod secrets;
mod server;
mod settings;

pub use edit::UserFile;
pub use engine::Engine;
pub use environment::Environment;
pub use file::ProjectFile;
pub use schema::{Gateway, Layer, McpServer, Sandbox};
pub use server::ServerSettings;
pub use settings::{Settings, Trust};
