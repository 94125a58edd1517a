//! What the prompt adds to the transcript by itself: the banner, `/help` and `/context`.

use mm_proto::v1::{CustomCommand, GetContextResponse, Session};
use unicode_width::UnicodeWidthStr;

use super::{commands::COMMANDS, status};
use crate::home;
use crate::render::{
    ACCENT, BOLD, Line, PLAIN, QUIET, Span,
    layout::{Break, Margin},
    safe,
    usage::{count, share},
};

const KEYS: &[(&str, &str)] = &[
    ("enter", "Send; during a turn, queue"),
    ("ctrl+s", "Send into the running turn"),
    ("ctrl+j", "New line (also alt+enter, shift+enter)"),
    ("@path", "Attach a file or an image"),
    ("!command", "Run it, and show the model its output"),
    ("↑ ↓ ctrl+r", "Browse or search the history"),
    ("alt+↑", "Take back your last queued question"),
    ("ctrl+g", "Edit the draft in $EDITOR"),
    ("ctrl+o", "Unfold or fold reasoning and output"),
    ("shift+tab", "Switch between ask and auto mode"),
    ("ctrl+c", "Stop the turn, or clear the draft"),
    ("ctrl+d", "Leave; a running turn goes on"),
];

pub fn banner(session: &Session, columns: usize) -> Vec<Line> {
    let about = format!(
        " {} · {}",
        session.name,
        home::with_tilde(&session.directory)
    );
    let spans = vec![
        Span::styled("mm", ACCENT.bold()),
        Span::styled(safe::text(&about), QUIET),
    ];
    Margin::default().wrap(spans, columns, Break::Words)
}

pub fn help(custom: &[CustomCommand], columns: usize) -> Vec<Line> {
    let built_in = COMMANDS
        .iter()
        .map(|it| (format!("/{} {}", it.name, it.argument), it.summary));
    let custom = custom
        .iter()
        .map(|it| (format!("/{}", it.name), it.description.as_str()));
    let keys = KEYS.iter().map(|&(key, summary)| (key.to_owned(), summary));
    let row = |(name, summary): (String, &str)| {
        let margin = Margin::hanging(format!("  {:<16} ", safe::line(&name)), ACCENT);
        margin.text(&(safe::line(summary) + "\n"), PLAIN, columns, Break::Words)
    };
    let mut lines = vec![Span::styled("Commands", BOLD).into()];
    lines.extend(built_in.chain(custom).flat_map(row));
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
    let mut lines = crate::render::layout::list(&facts, BOLD, columns);
    let names: Vec<_> = context
        .parts
        .iter()
        .map(|part| safe::line(&part.name))
        .collect();
    let widest = names.iter().map(|name| name.width()).max().unwrap_or(0);
    let room = columns.saturating_sub(widest + 13).min(24);
    for (part, name) in context.parts.iter().zip(names) {
        let gap = " ".repeat(widest - name.width());
        let mut line = Line::from(format!("  {name}{gap} {:>8} ", count(part.tokens)));
        line.spans
            .extend(status::bar(part.tokens, context.tokens, room));
        lines.push(line);
    }
    lines
}
