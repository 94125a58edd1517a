//! What a project's directory gives a session: instructions, skills, commands and checkpoints.

mod checkpoints;
mod commands;
mod document;
mod git_state;
mod imports;
mod instructions;
mod overview;
mod placeholders;
mod skills;

pub use checkpoints::{Checkpoints, Coverage, Vaults, blob_hash};
pub use commands::{commands, expand_command};
pub use document::User;
pub use instructions::{Instructions, instructions, nested_instructions};
pub use overview::overview;
pub use skills::skill_directories;
