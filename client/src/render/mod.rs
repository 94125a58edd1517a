//! Turns a session's log into styled lines, and those into text for a terminal or a pipe.
//!
//! Only [`Output`] writes anywhere; the rest returns lines or strings. Styles use the terminal's
//! own palette, so they suit light and dark themes alike.

pub mod diff;
mod highlight;
mod inline;
pub mod layout;
mod markdown;
pub mod paint;
mod printer;
pub mod safe;
pub mod stream;
mod table;
pub mod tool;
pub mod transcript;
pub mod undo;
pub mod usage;

pub use printer::{Output, Printer, ink};
use ratatui::style::{Color, Modifier, Style};

pub type Line = ratatui::text::Line<'static>;
pub type Span = ratatui::text::Span<'static>;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.add_modifier(Modifier::BOLD);
pub const QUIET: Style = PLAIN.add_modifier(Modifier::DIM);
pub const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub const GOOD: Style = PLAIN.fg(Color::Green);
pub const WARNING: Style = PLAIN.fg(Color::Yellow);
pub const BAD: Style = PLAIN.fg(Color::Red);

#[cfg(test)]
pub fn unstyled(lines: &[Line]) -> String {
    let rows: Vec<_> = lines.iter().map(Line::to_string).collect();
    rows.join("\n")
}
