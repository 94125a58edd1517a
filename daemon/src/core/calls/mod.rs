//! Tool calls, gathered from a server's deltas or from the model's text.

mod describe;
mod draft;
mod example;
mod markup;
mod native;
mod normalise;
mod preview;
mod reader;
mod repair;
mod repetition;
mod resemblance;
#[cfg(test)]
mod tests;

pub use describe::{as_text, describe_tools};
pub use draft::Gathered;
pub use native::Fragment;
pub use normalise::normalise;
pub use preview::{Glimpse, Preview};
pub use reader::{Finished, Reader, Shown};
pub use repetition::Repetition;
pub use resemblance::resembles_call;
