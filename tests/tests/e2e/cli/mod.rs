//! The commands of `mm`, run as a script or a person would.

mod ask;
mod ask_terminal;
mod daemon;
mod one_offs;
mod schema;
mod sessions;
mod setup;
