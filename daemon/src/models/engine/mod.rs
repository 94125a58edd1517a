//! The built-in engine: a llama-server that mmd finds, fetches and runs, and the models for it.

mod build;
pub mod catalogue;
mod folders;
mod gguf;
mod header;
mod installed;
mod machine;
mod model_name;
mod release;
mod report;

pub use self::{
    build::{Build, Origin, find_build},
    header::Header,
    installed::{ModelFile, find_model, installed_models},
    machine::{Fit, Gpu, Machine, Needs},
};
