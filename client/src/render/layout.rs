//! Fits styled text into a number of columns.

use ratatui::{style::Style, text::StyledGrapheme as Glyph};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::{
    style::{ACCENT, Line, QUIET, Span},
    usage::plural,
};

/// The width of an output that has none, such as a pipe.
pub const UNLIMITED: usize = usize::MAX;

pub const TAB: &str = "    ";

/// The characters as the terminal draws them.
fn glyphs(spans: &[Span]) -> impl Iterator<Item = Glyph<'_>> {
    spans.iter().flat_map(|span| {
        let texts = span.content.graphemes(true);
        texts.map(|text| Glyph::new(if text == "\t" { TAB } else { text }, span.style))
    })
}

fn join(glyphs: &[Glyph]) -> Vec<Span> {
    let text = |run: &[Glyph]| String::from_iter(run.iter().map(|glyph| glyph.symbol));
    let runs = glyphs.chunk_by(|a, b| a.style == b.style);
    runs.map(|run| Span::styled(text(run), run[0].style))
        .collect()
}

pub fn width(spans: &[Span]) -> usize {
    let tabs = |span: &Span| span.content.matches('\t').count() * (TAB.len() - 1);
    spans.iter().map(|span| span.width() + tabs(span)).sum()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Break {
    /// At a space, which is dropped. A word longer than a row is split.
    Words,
    /// At the last column. Nothing is dropped.
    Anywhere,
}

/// Splits one line into rows of at most `columns`. There is always at least one.
pub fn rows(spans: Vec<Span>, columns: usize, at: Break) -> Vec<Vec<Span>> {
    if width(&spans) <= columns {
        return vec![spans];
    }
    let mut rows = Vec::new();
    let mut row: Vec<Glyph> = Vec::new();
    let mut used = 0;
    for glyph in glyphs(&spans) {
        used += glyph.symbol.width();
        row.push(glyph);
        while used > columns && row.len() > 1 {
            let space = row.iter().rposition(|glyph| glyph.symbol == " ");
            let (end, next) = match space {
                Some(space) if at == Break::Words && space > 0 => (space, space + 1),
                _ => (row.len() - 1, row.len() - 1),
            };
            rows.push(join(&row[..end]));
            used -= row.drain(..next).map(|it| it.symbol.width()).sum::<usize>();
        }
    }
    rows.push(join(&row));
    rows
}

/// What stands left of a text: `first` on its first row, and the equally wide `rest` below.
#[derive(Clone, Default)]
pub struct Margin {
    pub first: Vec<Span>,
    pub rest: Vec<Span>,
}

impl Margin {
    /// A marker, with the text hanging beside it.
    pub fn hanging(marker: impl Into<String>, style: Style) -> Self {
        let mut margin = Self::default();
        margin.hang(Span::styled(marker.into(), style));
        margin
    }

    /// The same bar on every row.
    pub fn bar(bar: &'static str, style: Style) -> Self {
        let mut margin = Self::default();
        margin.repeat(Span::styled(bar, style));
        margin
    }

    pub fn hang(&mut self, marker: Span) {
        self.rest.push(" ".repeat(marker.width()).into());
        self.first.push(marker);
    }

    pub fn repeat(&mut self, bar: Span) {
        self.rest.push(bar.clone());
        self.first.push(bar);
    }

    /// The columns that are left for the text.
    pub fn room(&self, columns: usize) -> usize {
        columns.saturating_sub(width(&self.rest)).max(8)
    }

    /// Puts the margin before the next row.
    pub fn line(&mut self, row: Vec<Span>) -> Line {
        let mut spans = std::mem::replace(&mut self.first, self.rest.clone());
        spans.extend(row);
        spans.into()
    }

    pub fn wrap(&mut self, spans: Vec<Span>, columns: usize, at: Break) -> Vec<Line> {
        let rows = rows(spans, self.room(columns), at);
        rows.into_iter().map(|row| self.line(row)).collect()
    }

    /// Wraps each line of an already filtered `text` between words.
    pub fn text(mut self, text: &str, style: Style, columns: usize) -> Vec<Line> {
        let spans = text
            .lines()
            .map(|line| Span::styled(line.to_owned(), style));
        let wrap = |span| self.wrap(vec![span], columns, Break::Words);
        spans.flat_map(wrap).collect()
    }
}

/// Short phrases with dots between them, in as many rows as they need.
pub fn list(parts: &[String], style: Style, columns: usize) -> Vec<Line> {
    let mut rows: Vec<String> = Vec::new();
    for part in parts {
        match rows.last_mut() {
            Some(row) if row.width() + 3 + part.width() <= columns => *row += &format!(" · {part}"),
            _ => rows.push(part.clone()),
        }
    }
    rows.into_iter()
        .map(|row| Span::styled(row, style).into())
        .collect()
}

/// [`clip`] for a text in one style.
pub fn row(text: String, style: Style, columns: usize) -> Line {
    clip(vec![Span::styled(text, style)], columns)
}

/// Stands for this many of what `noun` names.
pub fn left_out(count: usize, noun: &str) -> Line {
    let text = format!("  … {}", plural(count, &format!("more {noun}")));
    Span::styled(text, QUIET).into()
}

/// `done` out of `total`, as a bar of `columns` that reads without colour too.
pub fn bar(done: u32, total: u32, columns: usize) -> [Span; 2] {
    let filled = (done.min(total) as usize * columns).div_ceil(total.max(1) as usize);
    [
        Span::styled("━".repeat(filled), ACCENT),
        Span::styled("─".repeat(columns - filled), QUIET),
    ]
}

/// One row, which ends in an ellipsis if `spans` are too wide for it.
pub fn clip(spans: Vec<Span>, columns: usize) -> Line {
    if width(&spans) <= columns {
        return spans.into();
    }
    let mut used = 0;
    let fits = |glyph: &Glyph| {
        used += glyph.symbol.width();
        used < columns
    };
    let mut kept: Vec<_> = glyphs(&spans).take_while(fits).collect();
    kept.extend(kept.last().map(|last| Glyph::new("…", last.style)));
    join(&kept).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::style::unstyled;

    #[test]
    fn rows_fit_their_columns() {
        for (text, columns, at, expected) in [
            ("one two three", 7, Break::Words, "one two\nthree"),
            ("one two three", 6, Break::Anywhere, "one tw\no thre\ne"),
            ("a abcdefgh", 5, Break::Words, "a\nabcde\nfgh"),
            ("日本語です", 5, Break::Words, "日本\n語で\nす"),
            (
                "e\u{301}e\u{301}e\u{301}",
                2,
                Break::Words,
                "e\u{301}e\u{301}\ne\u{301}",
            ),
            ("\tab", 5, Break::Anywhere, "    a\nb"),
            ("", 5, Break::Words, ""),
        ] {
            let rows = rows(vec![text.into()], columns, at);
            let lines: Vec<_> = rows.into_iter().map(Line::from).collect();
            assert_eq!(unstyled(&lines), expected);
        }
    }

    #[test]
    fn clip_never_halves_a_wide_character() {
        assert_eq!(clip(vec!["日本語".into()], 4).to_string(), "日…");
        assert_eq!(clip(vec!["日本語".into()], 6).to_string(), "日本語");
    }
}
