//! One session's log in memory. An event is stored, folded, and only then shown to followers.
//!
//! Anybody may ask a [`Log`]. Only the session's task has its [`Writer`].

mod call;
mod follow;
mod presence;
mod queries;
mod rewind;
mod state;
mod tail;
mod writer;

pub use follow::{Cursor, Follower, Item};
pub use presence::{Activity, ActivityKind, Showing, Status, now_ms};
pub use queries::Log;
pub use writer::Writer;
