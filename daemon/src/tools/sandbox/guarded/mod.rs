//! What a sandboxed command must leave alone although it lies in the project: repositories'
//! history, files such as `.env`, and the files that decide what later runs outside the sandbox.
//!
//! Mounts protect all that can be read-only. Git must write to the rest of a repository, and a file
//! that does not exist cannot be mounted over, so a [`Guard`] mends those after the command.

mod baseline;
mod controls;
mod git_config;
mod guard;
mod history;
mod layout;
mod neighbours;
mod planted;
mod refs;
mod repository;
mod restore;
mod scan;

pub use self::{
    baseline::Baseline,
    controls::covers,
    guard::Guard,
    history::{History, recover},
    layout::Layout,
    scan::Scanner,
};
