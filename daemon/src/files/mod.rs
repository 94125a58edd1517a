//! The file system, as every layer needs it.

pub mod atomic;
pub mod path;
pub mod stamp;
