//! Sessions in memory. Each is owned by one task, which takes commands from a channel.

mod ephemeral;
mod handle;
mod maintenance;
mod mention;
mod opening;
mod permissions;
mod question;
mod registry;
mod rewind;
mod task;
mod undo;

pub use handle::Session;
pub use opening::Opening;
pub use question::{Attachment, Draft};
pub use registry::Sessions;
pub use rewind::Point;
