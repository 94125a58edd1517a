//! Streaming Markdown.
//!
//! A line that has scrolled away cannot be redrawn, so each line of source is drawn once, when it
//! ends, and a line break stays a line break. What is held back is bounded, which keeps the cost of
//! a token the same however long the answer gets.

use super::{
    highlight::Highlighter,
    layout::{self, Break, Margin},
    markdown_line,
    style::{Line, QUIET, Span},
    table::Table,
};

/// A longer line is drawn in parts.
const PART_BYTES: usize = 512;
/// A row of a table cannot be drawn in parts, so it may be longer.
const TABLE_ROW_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct Markdown {
    /// The undrawn part of the current line.
    pending: String,
    /// The margin and the last, unfilled row of a line whose start is drawn.
    begun: Option<(Margin, Vec<Span>)>,
    fence: Option<Fence>,
    table: Table,
    gap: Gap,
}

/// Blank lines are drawn late, so that several become one and none opens or ends the text.
#[derive(Clone, Copy, Default, PartialEq)]
enum Gap {
    #[default]
    AtStart,
    None,
    Due,
}

#[derive(Clone)]
struct Fence {
    marker: String,
    indent: usize,
    highlighter: Option<Highlighter>,
}

impl Markdown {
    /// Takes more filtered text, and returns the lines that it finishes.
    pub fn push(&mut self, text: &str, columns: usize) -> Vec<Line> {
        let mut out = Vec::new();
        for c in text.chars() {
            if c == '\n' {
                self.end_line(columns, &mut out);
                continue;
            }
            self.pending.push(c);
            if self.pending.len() >= PART_BYTES
                && (self.pending.len() >= TABLE_ROW_BYTES || !self.is_table_row(&self.pending))
            {
                let rest = self
                    .pending
                    .split_off(markdown_line::split_point(&self.pending));
                let part = std::mem::replace(&mut self.pending, rest);
                self.draw(&part, false, columns, &mut out);
            }
        }
        out
    }

    /// Returns the lines that are still held back.
    pub fn finish(mut self, columns: usize) -> Vec<Line> {
        let mut out = Vec::new();
        if !self.pending.is_empty() || self.begun.is_some() {
            self.end_line(columns, &mut out);
        }
        self.end_table(columns, &mut out);
        out
    }

    fn is_table_row(&self, line: &str) -> bool {
        self.fence.is_none() && self.begun.is_none() && line.trim_start().starts_with('|')
    }

    fn end_line(&mut self, columns: usize, out: &mut Vec<Line>) {
        let line = std::mem::take(&mut self.pending);
        let text = line.trim();
        if self.begun.is_some() {
            self.draw(&line, true, columns, out);
        } else if let Some(fence) = &self.fence {
            if fence.is_closed_by(&line) {
                out.push(fence.rule(""));
                self.fence = None;
            } else {
                self.draw(&line, true, columns, out);
            }
        } else if self.is_table_row(&line) {
            self.close_gap(out);
            if self.table.push(text) {
                out.extend(self.table.draw(columns));
            }
        } else if text.is_empty() {
            self.end_table(columns, out);
            if self.gap == Gap::None {
                self.gap = Gap::Due;
            }
        } else if let Some((fence, language)) = Fence::open(&line) {
            if let Some(marker) = line.get(..fence.indent).filter(|it| !it.trim().is_empty()) {
                self.draw(marker, true, columns, out);
            }
            self.end_table(columns, out);
            self.close_gap(out);
            out.push(fence.rule(language));
            self.fence = Some(fence);
        } else {
            self.draw(&line, true, columns, out);
        }
    }

    /// Draws a part of a line of prose or code.
    fn draw(&mut self, part: &str, ends: bool, columns: usize, out: &mut Vec<Line>) {
        self.end_table(columns, out);
        self.close_gap(out);
        let (mut margin, spans) = match (self.begun.take(), &mut self.fence) {
            // Left to the terminal to wrap, so that a selection copies it as one line.
            (None, Some(fence)) if ends => return out.push(fence.code(part)),
            (begun, Some(fence)) => {
                // A grammar needs whole lines.
                fence.highlighter = None;
                let (margin, mut row) = begun.unwrap_or_default();
                row.push(part.to_owned().into());
                (margin, row)
            }
            (None, None) => markdown_line::line(part, columns),
            (Some((margin, mut row)), None) => {
                row.extend(markdown_line::continuation(part));
                (margin, row)
            }
        };
        let at = if self.fence.is_some() {
            Break::Anywhere
        } else {
            Break::Words
        };
        let mut rows = layout::rows(spans, margin.room(columns), at);
        let open = if ends { None } else { rows.pop() };
        out.extend(rows.into_iter().map(|row| margin.line(row)));
        self.begun = open.map(|row| (margin, row));
    }

    fn end_table(&mut self, columns: usize, out: &mut Vec<Line>) {
        if !self.table.is_empty() {
            out.extend(std::mem::take(&mut self.table).draw(columns));
        }
    }

    fn close_gap(&mut self, out: &mut Vec<Line>) {
        if std::mem::replace(&mut self.gap, Gap::None) == Gap::Due {
            out.push(Line::default());
        }
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// The length of the indent and of any list marker, such as `- ` or `12. `, after it.
fn lead_of(line: &str) -> usize {
    let text = &line[indent_of(line)..];
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = match after_number.len() < text.len() {
        true => after_number.strip_prefix(['.', ')']),
        false => text.strip_prefix(['-', '*', '+']),
    };
    let rest = rest.filter(|rest| rest.starts_with(' ')).unwrap_or(text);
    line.len() - rest.len() + indent_of(rest)
}

impl Fence {
    /// The code block that `line` opens, and its language.
    fn open(line: &str) -> Option<(Self, &str)> {
        let indent = lead_of(line);
        let text = line[indent..].trim();
        let mark = text.chars().next().filter(|c| matches!(c, '`' | '~'))?;
        let info = text.trim_start_matches(mark);
        let marker = &text[..text.len() - info.len()];
        if marker.len() < 3 || info.contains('`') {
            return None;
        }
        let language = info.trim().split([' ', ',', ':']).next()?;
        let fence = Self {
            marker: marker.to_owned(),
            indent,
            highlighter: Highlighter::new(language),
        };
        Some((fence, language))
    }

    fn is_closed_by(&self, line: &str) -> bool {
        let text = line.trim();
        text.starts_with(&self.marker)
            && text.trim_start_matches(&self.marker[..1]).is_empty()
            && indent_of(line) < self.indent + 4
    }

    fn rule(&self, language: &str) -> Line {
        let rule = format!("{}─── {language}", " ".repeat(self.indent));
        Span::styled(rule.trim_end().to_owned(), QUIET).into()
    }

    fn code(&mut self, line: &str) -> Line {
        let spans = self.highlighter.as_mut().and_then(|it| it.line(line));
        spans.map_or_else(|| line.to_owned().into(), Line::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::style::{ACCENT, BOLD, GOOD, unstyled};

    fn draw(source: &str, columns: usize) -> Vec<Line> {
        let mut markdown = Markdown::default();
        let mut lines = markdown.push(source, columns);
        lines.extend(markdown.finish(columns));
        lines
    }

    #[test]
    fn blocks() {
        for (source, expected) in [
            ("\n\n# Title\n\n\n\ntext\n\n", "Title\n\ntext"),
            (
                "- one two three four five\n  - b",
                "• one two three four\n  five\n  • b",
            ),
            ("9. a\n10. b\n- [x] c", "9. a\n10. b\n• [x] c"),
            ("> one two three four five", "▎ one two three four\n▎ five"),
            ("[a](b.c) <http://d>", "a (b.c) http://d"),
            ("[1]: b.c\nVec<T> &#27;", "[1]: b.c\nVec<T> "),
            ("````md\n```\n\n# a\n````\nb", "─── md\n```\n\n# a\n───\nb"),
            (
                "|a|b|\n|-|-:|\n|日本|1|\nc",
                "a    │  b\n─────┼───\n日本 │  1\nc",
            ),
            (
                "|a|b|\n|-|-|\n|x|one two three four|",
                "a  │ b\n───┼────────────────\nx  │ one two three\n   │ four",
            ),
            ("|a|b|\n|-|-|\n|`x|y`|z|w|", "a   │ b\n────┼────\nx|y │ z|w"),
            (
                "1. ```sh\n   ls\n   ```\nb",
                "1. \n   ─── sh\n   ls\n   ───\nb",
            ),
            ("| no table\n| at all", "| no table\n| at all"),
        ] {
            assert_eq!(unstyled(&draw(source, 20)), expected, "{source:?}");
        }
    }

    #[test]
    fn styles() {
        for (source, text, style) in [
            ("a **b** c", "b", BOLD),
            ("a `b` c", "b", ACCENT),
            ("```python\nx = \"b\"\n```", "b", GOOD),
            (&"word **two words** ".repeat(60), "two words", BOLD),
        ] {
            let spans: Vec<_> = draw(source, 2000).into_iter().flatten().collect();
            assert!(spans.contains(&Span::styled(text, style)), "{spans:?}");
            assert!(spans.iter().all(|span| !span.content.contains('*')));
        }
    }

    #[test]
    fn a_line_drawn_in_parts_wraps_like_a_whole_one() {
        let source = "one - two # three 日本語 ".repeat(200);
        let whole = Margin::default().wrap(vec![source.trim().to_owned().into()], 33, Break::Words);
        assert_eq!(unstyled(&draw(&source, 33)), unstyled(&whole));
    }

    #[test]
    fn what_is_held_back_stays_small() {
        for (start, unit) in [
            ("", "word "),
            ("", "語"),
            ("", "- item\n"),
            ("```\n", "x"),
            ("|a|b|\n|-|-|\n", "|1|2|\n"),
        ] {
            let mut markdown = Markdown::default();
            markdown.push(&(start.to_owned() + &unit.repeat(3000)), 80);
            assert!(markdown.finish(80).len() < 10, "{unit:?}");
        }
    }
}
