//! Lines as bytes for a terminal.
//!
//! Finished lines go into the terminal's own scrollback. Below them is a live area, which each
//! frame erases and draws again. Nothing here asks the terminal a question.

use std::{env, fmt::Write};

use ratatui::style::{Color, Modifier, Style};

use super::{
    layout::{self, Break, TAB},
    safe,
    style::{Line, PLAIN},
};

const BEGIN_UPDATE: &str = "\x1b[?2026h";
const END_UPDATE: &str = "\x1b[?2026l";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const ERASE_DOWN: &str = "\x1b[J";
const ERASE_ROW: &str = "\x1b[K";

/// What an output can show.
#[derive(Clone, Copy, PartialEq)]
pub enum Ink {
    /// No escape sequences at all.
    Plain,
    /// Bold, dim and the like, as `NO_COLOR` allows.
    Mono,
    Colour,
}

impl Ink {
    /// Appends `line`, with no newline. Whatever it holds, no control character gets out.
    pub fn write(self, line: &Line, out: &mut String) {
        let mut current = PLAIN;
        for span in line.iter().filter(|span| !span.content.is_empty()) {
            self.switch(&mut current, span.style, out);
            if safe::is_plain(&span.content) {
                out.push_str(&span.content);
                continue;
            }
            for c in span.content.chars() {
                match c {
                    '\t' if self != Self::Plain => out.push_str(TAB),
                    '\n' => out.push(' '),
                    _ if safe::is_control(c) => {}
                    _ => out.push(c),
                }
            }
        }
        self.switch(&mut current, PLAIN, out);
    }

    fn switch(self, current: &mut Style, mut style: Style, out: &mut String) {
        if self == Self::Mono {
            style.fg = None;
        }
        if self == Self::Plain || std::mem::replace(current, style) == style {
            return;
        }
        out.push_str("\x1b[0");
        for (modifier, code) in [
            (Modifier::BOLD, ";1"),
            (Modifier::DIM, ";2"),
            (Modifier::ITALIC, ";3"),
            (Modifier::UNDERLINED, ";4"),
            (Modifier::CROSSED_OUT, ";9"),
        ] {
            if style.add_modifier.contains(modifier) {
                out.push_str(code);
            }
        }
        out.push_str(match style.fg {
            Some(Color::Red) => ";31m",
            Some(Color::Green) => ";32m",
            Some(Color::Yellow) => ";33m",
            Some(Color::Magenta) => ";35m",
            Some(Color::Cyan) => ";36m",
            Some(Color::LightBlue) => ";94m",
            _ => "m",
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

impl Size {
    /// The size of the terminal behind `output`, or the usual one if it names none.
    pub fn of(output: impl std::os::fd::AsFd) -> Self {
        match rustix::termios::tcgetwinsize(output) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => Self {
                columns: size.ws_col.into(),
                rows: size.ws_row.into(),
            },
            _ => Self {
                columns: 80,
                rows: 24,
            },
        }
    }
}

/// A place in the live area.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    pub row: usize,
    pub column: usize,
}

pub struct Painter {
    pub ink: Ink,
    rewraps: bool,
    /// The widths of the live rows above the cursor, and its column. `None` with no live area.
    drawn: Option<(Vec<usize>, usize)>,
}

impl Painter {
    pub fn new(ink: Ink) -> Self {
        Self {
            ink,
            rewraps: rewraps(),
            drawn: None,
        }
    }

    /// Replaces the live area with `finished` and a new live area. The cursor goes to `cursor`,
    /// which counts in the lines of `live`, or else to their end.
    pub fn frame(
        &mut self,
        finished: &[Line],
        live: Vec<Line>,
        cursor: Option<Cursor>,
        size: Size,
    ) -> String {
        let mut out = BEGIN_UPDATE.to_owned();
        self.erase(size, &mut out);
        for line in finished {
            self.ink.write(line, &mut out);
            out.push_str("\r\n");
        }
        if !live.is_empty() {
            self.draw(live, cursor, size, &mut out);
        }
        out + END_UPDATE
    }

    fn erase(&mut self, size: Size, out: &mut String) {
        let Some((above, column)) = self.drawn.take() else {
            return;
        };
        let columns = if self.rewraps {
            size.columns
        } else {
            usize::MAX
        };
        let rows: usize = above
            .iter()
            .map(|width| width.div_ceil(columns).max(1))
            .sum();
        move_up(rows + column / columns, out);
        // Erasing down from the top left corner would make tmux keep the screen in its history.
        let _ = write!(out, "\r{ERASE_ROW}\x1b[C{ERASE_DOWN}\r");
    }

    fn draw(&mut self, live: Vec<Line>, cursor: Option<Cursor>, size: Size, out: &mut String) {
        let mut rows: Vec<Line> = Vec::new();
        let mut place = None;
        for (index, line) in live.into_iter().enumerate() {
            if let Some(cursor) = cursor.filter(|cursor| cursor.row == index) {
                place = Some(Cursor {
                    row: rows.len(),
                    ..cursor
                });
            }
            let wrapped = layout::rows(line.spans, size.columns, Break::Anywhere);
            rows.extend(wrapped.into_iter().map(Line::from));
        }
        let mut widths: Vec<_> = rows.iter().map(|row| layout::width(&row.spans)).collect();
        let last = rows.len() - 1;
        let place = place.unwrap_or(Cursor {
            row: last,
            column: widths[last],
        });
        // Rows that scrolled off the screen could not be erased.
        let first = rows.len().saturating_sub(size.rows).min(place.row);
        let last = last.min(first + size.rows - 1);

        // With wrapping off, a terminal that measures an emoji differently adds no row.
        out.push_str(WRAP_OFF);
        for (index, row) in rows[first..=last].iter().enumerate() {
            if index > 0 {
                out.push_str("\r\n");
            }
            self.ink.write(row, out);
        }
        out.push_str(WRAP_ON);
        move_up(last - place.row, out);
        let column = place.column.min(size.columns - 1);
        let _ = write!(out, "\x1b[{}G", column + 1);
        self.drawn = Some((widths.drain(first..place.row).collect(), column));
    }
}

/// Whether narrowing the terminal wraps the rows that no longer fit. xterm and st cut them off.
fn rewraps() -> bool {
    let term = env::var("TERM").unwrap_or_default();
    let is_xterm = term.starts_with("xterm") && env::var_os("XTERM_VERSION").is_some();
    !is_xterm && !term.starts_with("st-")
}

fn move_up(rows: usize, out: &mut String) {
    if rows > 0 {
        let _ = write!(out, "\x1b[{rows}A");
    }
}
