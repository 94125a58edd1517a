//! Tool calls, gathered from a server's deltas or from the model's text.

mod describe;
mod draft;
mod example;
mod finished;
mod formats;
mod literal;
mod markup;
mod native;
mod normalise;
mod pattern;
mod preview;
mod reader;
mod repair;
mod repetition;
mod resemblance;
mod stall;
mod tagged_arguments;
#[cfg(test)]
mod tests;

pub use describe::{FORM, call_schema, describe_tools, text_with_calls, without_calls};
pub use draft::Gathered;
pub use finished::{Finished, Shown};
pub use native::Fragment;
pub use normalise::normalise;
pub use preview::{Glimpse, Preview};
pub use reader::Reader;
pub use repetition::Repetition;
pub use resemblance::resembles_call;
pub use stall::Stall;
