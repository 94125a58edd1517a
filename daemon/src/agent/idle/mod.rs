//! What the daemon does while the user thinks: read ahead, summarise, and read ahead again.
//!
//! A question ends it by dropping its future. Its failures are silent, since the next turn does in
//! the foreground whatever is left undone.

pub mod policy;
mod preread;
mod run;

pub use run::{Hint, run, threshold};
