//! `mm`, the thin client of `mmd`: arguments, drawing and the bridge for editors.

mod acp;
mod approval;
mod args;
mod attach;
mod chat;
mod commands;
mod daemon;
mod exit;
mod export;
mod history;
mod home;
mod item;
mod json;
mod output;
mod prompt;
mod render;
mod session;
mod slash;
mod timer;

use std::process::ExitCode;

use crate::{args::Args, exit::Exit};

/// What `tests/fuzz` calls.
#[doc(hidden)]
pub mod parsers {
    pub use crate::render::{
        paint::Ink,
        safe::Filter,
        stream::{Stream, Voice},
    };
}

pub fn main() -> ExitCode {
    ExitCode::from(run(args::parse()).unwrap_or_else(exit::report) as u8)
}

fn run(args: Args) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let exit = runtime.block_on(commands::run(args));
    // A read of stdin cannot be cancelled, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    exit
}
