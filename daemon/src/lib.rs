//! The daemon behind `mm`: all state and all logic. `docs/architecture.md` is the map.

mod agent;
mod api;
mod config;
mod core;
mod files;
mod log;
mod models;
mod process;
mod project;
mod session;
mod store;
mod tools;

pub use config::Layer;
pub use process::run;
pub use tools::sandbox;

/// What `tests/fuzz` calls.
#[doc(hidden)]
pub mod parsers {
    pub use crate::{
        api::gateway::translate::{
            Fields,
            embed::Embed,
            request::{Face, Plan},
        },
        core::{
            calls::{Finished, Fragment, Reader, Shown, normalise},
            chat::ToolSpec,
            provider::ALL as PROVIDERS,
        },
        models::{Failure, Piece, Stream},
    };
}
