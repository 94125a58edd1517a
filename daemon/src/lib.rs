//! The daemon behind `mm`: all state and all logic. `docs/architecture.md` is the map.

mod api;
mod atomic;
mod backend;
mod calls;
mod chat;
mod clip;
mod compaction;
mod config;
mod context;
mod doctor;
mod error;
mod event;
mod gateway;
mod idle;
mod instance;
mod journal;
mod ledger;
mod path;
mod project;
mod provider;
mod route;
mod secrets;
mod session;
mod store;
mod tools;
mod turn;
mod work;

pub use config::Layer;
pub use instance::run;
pub use tools::sandbox;

/// What `tests/fuzz` calls.
#[doc(hidden)]
pub mod parsers {
    pub use crate::{
        backend::{Failure, Piece, Stream},
        calls::{Finished, Fragment, Reader, Shown, normalise},
        chat::ToolSpec,
        gateway::translate::{
            Fields,
            embed::Embed,
            request::{Face, Plan},
        },
        provider::ALL as PROVIDERS,
    };
}
