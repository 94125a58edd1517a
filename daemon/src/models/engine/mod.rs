//! The built-in engine: a llama-server that mmd finds, fetches and runs, and the models for it.

mod build;
pub mod catalogue;
mod downloads;
mod folders;
mod gguf;
mod header;
mod hub;
mod hub_cache;
mod install_release;
mod machine;
mod model_files;
mod model_name;
mod options;
mod release;
mod replay;
mod report;
mod running;
mod setup;
mod source;
mod transfer;
mod tuned;
pub mod tuning;
mod unpack;
mod web;

pub use self::{
    build::Build,
    downloads::Downloads,
    model_files::{ModelFile, find_model, installed_models},
    running::{Engine, EngineStatus},
    setup::{Plan, choose_model},
    transfer::Progress,
    tuned::Tuned,
};
