//! Finding, starting, replacing and calling `mmd`.

mod connection;
mod errors;
pub mod launch;
mod link;
pub mod service;
pub mod upgrade;

pub use self::{
    connection::Daemon,
    errors::{explain, is_disconnection},
    link::{Link, is_elsewhere},
};
