//! Small things that commands print. Unlike `println!`, they report a closed pipe as an error.

use std::{
    io::{self, IsTerminal, Write},
    iter::{repeat, repeat_n},
};

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::{
    json::escape_controls,
    render::{BOLD, Output, PLAIN, layout, paint::Size, print, safe},
};

/// A remark on stderr, for people.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "mm: {}", safe::text(text));
}

/// Text on stdout, less anything that could drive a terminal.
pub fn line(text: &str) -> Result<()> {
    exact(safe::text(text) + "\n")
}

pub fn json(value: &Value) -> Result<()> {
    exact(escape_controls(&format!("{value}\n")))
}

pub fn exact(bytes: impl AsRef<[u8]>) -> Result<()> {
    Ok(print(bytes)?)
}

/// A heading, and below it each value that is not empty, beside its label.
pub fn labelled<V: AsRef<str>>(
    heading: String,
    rows: impl IntoIterator<Item = (&'static str, V)>,
) -> String {
    let rows = rows
        .into_iter()
        .filter(|(_, value)| !value.as_ref().is_empty());
    rows.fold(heading, |text, (label, value)| {
        format!("{text}\n  {label:9} {}", value.as_ref())
    })
}

/// Aligned columns, of which a terminal shows as much as fits.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let mut widths = [0; N];
    let mut cells = Vec::with_capacity(rows.size_hint().0 + 1);
    for mut row in [heading.map(String::from)].into_iter().chain(rows) {
        for (cell, widest) in row.iter_mut().zip(&mut widths) {
            if !safe::is_plain(cell) {
                *cell = safe::line(cell);
            }
            *widest = width(cell).max(*widest);
        }
        cells.push(row);
    }
    let mut text = String::new();
    for row in &cells {
        for (cell, widest) in row.iter().zip(widths) {
            text += cell;
            text.extend(repeat_n(' ', widest - width(cell) + 2));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    if !io::stdout().is_terminal() {
        return exact(text);
    }
    let columns = Size::of(io::stdout()).columns;
    let styles = [BOLD].into_iter().chain(repeat(PLAIN));
    let line = |(row, style): (&str, _)| layout::row(row.into(), style, columns);
    Ok(Output::stdout().lines(text.lines().zip(styles).map(line).collect())?)
}

fn width(cell: &str) -> usize {
    if cell.is_ascii() {
        cell.len()
    } else {
        cell.width()
    }
}
