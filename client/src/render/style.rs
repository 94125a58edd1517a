//! Styled text. The colours are the terminal's own, so they suit light and dark themes alike.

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
