//! Syntax colours for code blocks, a line at a time.

use std::sync::LazyLock;

use ratatui::style::{Color, Style};
use syntect::{
    easy::ScopeRegionIterator,
    parsing::{ParseState, Scope, ScopeStack, SyntaxSet},
};

use super::style::{ACCENT, BAD, GOOD, PLAIN, QUIET, Span};

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The first entry that matches the innermost scope wins.
static STYLES: LazyLock<Vec<(Scope, Style)>> = LazyLock::new(|| {
    [
        ("comment", QUIET),
        ("string", GOOD),
        ("constant", ACCENT),
        ("keyword.operator", PLAIN),
        ("keyword", PLAIN.fg(Color::Magenta)),
        ("storage", PLAIN.fg(Color::Magenta)),
        ("entity.name", PLAIN.fg(Color::LightBlue)),
        ("variable.function", PLAIN.fg(Color::LightBlue)),
        ("support", PLAIN.fg(Color::LightBlue)),
        ("markup.inserted", GOOD),
        ("markup.deleted", BAD),
    ]
    .into_iter()
    .filter_map(|(scope, style)| Some((Scope::new(scope).ok()?, style)))
    .collect()
});

#[derive(Clone)]
pub struct Highlighter {
    parser: ParseState,
    scopes: ScopeStack,
}

impl Highlighter {
    /// `None` if `language` is neither the name nor the file extension of a known one.
    pub fn new(language: &str) -> Option<Self> {
        let token = match language {
            "" | "text" => return None,
            "shell" | "console" => "sh",
            other => other,
        };
        Some(Self {
            parser: ParseState::new(SYNTAXES.find_syntax_by_token(token)?),
            scopes: ScopeStack::new(),
        })
    }

    /// `None` if the grammar fails on this line.
    pub fn line(&mut self, line: &str) -> Option<Vec<Span>> {
        let line = format!("{line}\n");
        let changes = self.parser.parse_line(&line, &SYNTAXES).ok()?;
        let mut spans = Vec::new();
        for (text, change) in ScopeRegionIterator::new(&changes, &line) {
            self.scopes.apply(change).ok()?;
            let text = text.trim_end_matches('\n');
            if !text.is_empty() {
                spans.push(Span::styled(text.to_owned(), self.style()));
            }
        }
        Some(spans)
    }

    fn style(&self) -> Style {
        let style = |scope: &Scope| {
            STYLES
                .iter()
                .find(|(prefix, _)| prefix.is_prefix_of(*scope))
        };
        let innermost = self.scopes.as_slice().iter().rev().find_map(style);
        innermost.map_or(PLAIN, |(_, style)| *style)
    }
}
