//! A client's side of a session. The prompt, `mm ask`, `mm acp` and the one-shot commands share it.

mod client;
mod follow;
mod handle;
pub mod jobs;
pub mod open;
pub mod rules;

pub use self::{
    client::{Connection, SessionCall, SessionClient, Update},
    follow::Replay,
    handle::{Back, SessionHandle},
};
