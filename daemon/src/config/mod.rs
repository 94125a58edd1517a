//! Settings: what the files may say, and what they add up to for one caller.

mod edit;
mod engine;
mod environment;
mod file;
mod mcp_json;
mod proxies;
mod scalar;
mod schema;
pub mod secrets;
mod server;
mod settings;
mod trust;

pub use edit::UserFile;
pub use engine::Engine;
pub use environment::Environment;
pub use file::ProjectFile;
pub use mcp_json::McpFile;
pub use schema::{Gateway, Layer, McpServer, Sandbox};
pub use server::ServerSettings;
pub use settings::{Settings, Trust};
pub use trust::files_to_trust;
