//! Markdown tables, with columns that shrink and wrap to fit.

use pulldown_cmark::{Alignment, Event, Options, Parser, Tag, TagEnd};

use super::{
    layout::{self, Break},
    markdown_line::Spans,
    style::{Line, QUIET, Span},
};

/// The widths of the columns are settled after this many lines, and later rows stream.
const MEASURED_LINES: usize = 24;
const GAP: &str = " │ ";

type Cell = Vec<Span>;

#[derive(Clone, Default)]
pub struct Table {
    /// The header, its delimiter line, and the rows that are not drawn yet.
    source: Vec<String>,
    /// Set once the header is drawn.
    widths: Option<Vec<usize>>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.source.is_empty()
    }

    /// Adds a line, and says whether it is time to draw.
    pub fn push(&mut self, line: &str) -> bool {
        self.source.push(line.trim().to_owned());
        self.widths.is_some() || self.source.len() >= MEASURED_LINES
    }

    /// Draws the rows that wait. Lines that turn out to be no table are shown as they are.
    pub fn draw(&mut self, columns: usize) -> Vec<Line> {
        let delimiters = self.source.get(1).map_or("", |line| line.trim_matches('|'));
        let cells = delimiters.split('|').count();
        let source = Vec::from_iter(self.source.iter().map(|line| escaped(line, cells)));
        let (alignments, rows) = parse(&source.join("\n"));
        let Some((header, body)) = rows.split_first() else {
            return self.source.drain(..).map(Line::from).collect();
        };
        self.source.truncate(2);
        let mut lines = Vec::new();
        let widths = self.widths.get_or_insert_with(|| {
            let widths = fit(&rows, columns);
            lines = draw_row(header, &widths, &alignments);
            let rule: Vec<_> = widths.iter().map(|&width| "─".repeat(width)).collect();
            lines.push(Span::styled(rule.join("─┼─"), QUIET).into());
            widths
        });
        for row in body {
            lines.extend(draw_row(row, widths, &alignments));
        }
        lines
    }
}

/// Escapes each `|` that is inside code or would begin a cell too many, since Markdown drops those.
fn escaped(row: &str, cells: usize) -> String {
    let mut out = String::with_capacity(row.len());
    let (mut borders, mut code) = (0, false);
    for (at, c) in row.char_indices() {
        let rest = &row[at + c.len_utf8()..];
        match c {
            '`' if !out.ends_with('`') => {
                code = !code && rest.trim_start_matches('`').contains('`');
            }
            '|' if out.ends_with('\\') || rest.is_empty() => {}
            '|' if code || borders == cells => out.push('\\'),
            '|' => borders += 1,
            _ => {}
        }
        out.push(c);
    }
    out
}

fn parse(source: &str) -> (Vec<Alignment>, Vec<Vec<Cell>>) {
    let (mut alignments, mut rows, mut row) = (Vec::new(), Vec::new(), Vec::new());
    let mut spans = Spans::default();
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    for event in Parser::new_ext(source, options) {
        match &event {
            Event::Start(Tag::Paragraph) => return Default::default(),
            Event::Start(Tag::Table(columns)) => alignments.clone_from(columns),
            Event::End(TagEnd::TableCell) => row.push(spans.take()),
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => rows.push(std::mem::take(&mut row)),
            _ => {}
        }
        spans.push(event);
    }
    (alignments, rows)
}

/// Each column as wide as its text, with the widest ones narrowed until the table fits.
fn fit(rows: &[Vec<Cell>], columns: usize) -> Vec<usize> {
    let mut widths = vec![2; rows[0].len()];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = layout::width(cell).max(*width);
        }
    }
    let room = columns.saturating_sub(GAP.chars().count() * widths.len().saturating_sub(1));
    for _ in room..widths.iter().sum() {
        if let Some(widest) = widths.iter_mut().filter(|width| **width > 2).max() {
            *widest -= 1;
        }
    }
    widths
}

fn draw_row(row: &[Cell], widths: &[usize], alignments: &[Alignment]) -> Vec<Line> {
    let wrap = |(cell, &width): (&Cell, _)| layout::rows(cell.clone(), width, Break::Words);
    let cells: Vec<_> = row.iter().zip(widths).map(wrap).collect();
    let mut lines = vec![Line::default(); cells.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, cell) in cells.into_iter().enumerate() {
        let mut parts = cell.into_iter();
        for line in &mut lines {
            let part = parts.next().unwrap_or_default();
            let spare = widths[column].saturating_sub(layout::width(&part));
            let left = match alignments[column] {
                Alignment::Right => spare,
                Alignment::Center => spare / 2,
                Alignment::Left | Alignment::None => 0,
            };
            line.push_span(" ".repeat(left));
            line.spans.extend(part);
            if column + 1 < widths.len() {
                line.push_span(" ".repeat(spare - left));
                line.push_span(Span::styled(GAP, QUIET));
            }
        }
    }
    lines
}
