//! `mm setup` and the built-in engine's downloads, against a hub that the test starts.

mod bare;
mod engine;
mod models;
mod setup;
