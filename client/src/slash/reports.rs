//! What `/help` and `/context` print.

use mm_proto::v1::GetContextResponse;
use unicode_width::UnicodeWidthStr;

use crate::render::{
    ACCENT, BOLD, Line, PLAIN, Span,
    layout::{self, Margin},
    safe,
    usage::{count, share},
};

const KEYS: &[(&str, &str)] = &[
    ("enter", "Send; during a turn, queue"),
    ("ctrl+s", "Send into the running turn"),
    ("ctrl+j", "New line (also alt+enter, shift+enter)"),
    ("@path", "Attach a file, file:10-20, a folder/ or an image"),
    ("!command", "Run it, and show the model its output"),
    ("↑ ↓ ctrl+r", "Browse or search the history"),
    ("alt+↑", "Take back your last queued question"),
    ("ctrl+g", "Edit the draft in $EDITOR"),
    ("ctrl+t", "End the reasoning and answer now"),
    ("ctrl+o", "Unfold or fold reasoning and output"),
    ("shift+tab", "Go through ask, auto and plan mode"),
    ("esc", "Stop the turn"),
    ("ctrl+c", "Stop the turn, or clear the draft"),
    ("esc esc", "Go back to an earlier question"),
    ("ctrl+d", "Leave; a running turn goes on"),
];

/// Takes each command's usage and summary.
pub fn help<'a>(commands: impl Iterator<Item = (String, &'a str)>, columns: usize) -> Vec<Line> {
    let keys = KEYS.iter().map(|&(key, summary)| (key.to_owned(), summary));
    let commands = Vec::from_iter(commands);
    let widest = commands.iter().map(|(usage, _)| usage.width()).max();
    let width = widest.unwrap_or(0).min(columns / 3).clamp(16, 28);
    let row = |(name, summary): (String, &str)| {
        let margin = Margin::hanging(format!("  {:<width$} ", safe::line(&name)), ACCENT);
        margin.text(&(safe::line(summary) + "\n"), PLAIN, columns)
    };
    let mut lines = vec![Span::styled("Commands", BOLD).into()];
    lines.extend(commands.into_iter().flat_map(row));
    lines.extend([Line::default(), Span::styled("Keys", BOLD).into()]);
    lines.extend(keys.flat_map(row));
    lines
}

pub fn context(context: &GetContextResponse, columns: usize) -> Vec<Line> {
    let mut facts = vec![format!("{} tokens", count(context.tokens))];
    facts.extend(share(context.tokens, context.window));
    if context.compacts_at > 0 {
        facts.push(format!("compacts at {}", count(context.compacts_at)));
    }
    let mut lines = layout::list(&facts, BOLD, columns);
    let names = Vec::from_iter(context.parts.iter().map(|part| safe::line(&part.name)));
    let widest = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let room = columns.saturating_sub(widest + 13).min(24);
    for (part, name) in context.parts.iter().zip(names) {
        let gap = " ".repeat(widest - name.width());
        let mut line = Line::from(format!("  {name}{gap} {:>8} ", count(part.tokens)));
        line.extend(layout::bar(part.tokens, context.tokens, room));
        lines.push(line);
    }
    lines
}
