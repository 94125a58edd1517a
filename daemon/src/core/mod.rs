//! The vocabulary of the daemon, and the folds over a session's events. No I/O and no clock.

pub mod calls;
pub mod chat;
pub mod choice;
pub mod clip;
pub mod context;
pub mod error;
pub mod event;
pub mod provider;
pub mod summary;
pub mod think;
pub mod turns;
