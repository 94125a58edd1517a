//! Small things that commands print. Unlike `println!`, they report a closed pipe as an error.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::{
    json::escape_controls,
    render::{BOLD, Line, Output, PLAIN, Span, layout, paint::Size, safe},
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
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref())?;
    Ok(stdout.flush()?)
}

/// Aligned columns, of which a terminal shows as much as fits.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let measured = |cell: String| {
        let width = if cell.is_ascii() {
            cell.len()
        } else {
            cell.width()
        };
        (cell, width)
    };
    let mut cells = vec![heading.map(|cell| measured(cell.into()))];
    cells.extend(rows.map(|row| row.map(|cell| measured(safe::line(&cell)))));
    let widest = |column: usize| cells.iter().map(|row| row[column].1).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(widest);
    let terminal = io::IsTerminal::is_terminal(&io::stdout()).then(|| Size::of(io::stdout()));
    let lines = cells.iter().enumerate().map(|(index, row)| {
        let mut text = String::with_capacity(widths.iter().sum::<usize>() + 2 * N);
        for ((cell, width), widest) in row.iter().zip(widths) {
            text += cell;
            text.extend(std::iter::repeat_n(' ', widest - width + 2));
        }
        text.truncate(text.trim_end().len());
        let span = Span::styled(text, if index == 0 { BOLD } else { PLAIN });
        match terminal {
            Some(size) => layout::clip(vec![span], size.columns),
            None => Line::from(span),
        }
    });
    Ok(Output::stdout().lines(lines.collect())?)
}
