//! Turns a session's log into styled lines, and those into text for a terminal or a pipe.
//!
//! Only `printer` writes anywhere; the rest returns lines or strings.

pub mod changes;
pub mod diff;
mod highlight;
pub mod layout;
mod markdown;
mod markdown_line;
pub mod menu;
pub mod mode;
pub mod paint;
mod printer;
mod question;
pub mod rewind;
pub mod safe;
pub mod stream;
mod style;
mod table;
pub mod tool;
pub mod transcript;
pub mod undo;
pub mod usage;
mod writing;

pub use self::{
    printer::{Output, Printer, ink, print},
    style::{ACCENT, BAD, BOLD, GOOD, Line, PLAIN, QUIET, Span, WARNING},
};
