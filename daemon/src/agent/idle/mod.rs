//! What the daemon does while the user thinks: read ahead, summarise, and read ahead again.
//!
//! A question, or the answer to an approval, ends it by dropping its future. Its failures are
//! silent, since the next turn does in the foreground whatever is left undone.

mod compacting;
pub mod policy;
mod preread;
mod run;

pub use compacting::threshold;
pub use run::{Hint, during_approval, run};
