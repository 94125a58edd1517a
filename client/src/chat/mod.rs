//! The state behind the interactive prompt, with no terminal in it.

pub mod mentions;
mod mode;
mod pending;
mod seen;
mod state;

pub use self::{
    pending::Lane,
    state::{Chat, Effect, Picker, Then, then},
};
