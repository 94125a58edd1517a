//! `/commands` and `!command`. Each slash command is a row in `table.rs`.

mod jobs;
mod mcp;
mod model;
mod permissions;
mod questions;
mod reports;
mod rewind;
mod session;
mod table;

pub use self::{
    questions::answer_now,
    table::{COMMANDS, InEditor, Shown, find, submit},
};
