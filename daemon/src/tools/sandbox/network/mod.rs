//! Which connections of a sandboxed command may leave the sandbox, and who decides that.

mod gate;
mod names;
mod reach;

pub use self::{
    gate::{Gate, Happening},
    names::Names,
    reach::{Destination, Reach},
};

/// The rule that lets commands use the network.
pub const RULE: &str = "network";
