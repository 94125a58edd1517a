//! The draft: a text area with readline's keys.

use anyhow::{Result, ensure};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::{buffer::Buffer, layout::Rect, widgets::Widget};
use ratatui_textarea::{CursorMove, DataCursor, TextArea, WrapMode};
use unicode_width::UnicodeWidthStr;

use crate::render::{paint::Cursor, safe};

/// The text area wraps the whole draft again at each key, and counts its rows in 16 bits.
const MAX_BYTES: usize = 256 << 10;
const MAX_LINES: usize = 10_000;

pub struct Editor(TextArea<'static>);

impl Editor {
    pub fn new() -> Self {
        let mut area = TextArea::default();
        area.set_wrap_mode(WrapMode::WordOrGlyph);
        area.set_max_histories(1000);
        Self(area)
    }

    pub fn text(&self) -> String {
        self.0.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces the draft. Undo brings the old one back.
    pub fn set(&mut self, text: &str) {
        self.0.clear();
        self.0.insert_str(clean(text));
    }

    pub fn check_size(&self, more: &str) -> Result<()> {
        let lines = self.0.lines();
        let bytes = more.len() + lines.iter().map(String::len).sum::<usize>();
        ensure!(
            bytes <= MAX_BYTES && lines.len() + clean(more).lines().count() <= MAX_LINES,
            "A draft holds up to 256 KiB and 10,000 lines. Attach a longer text as @file."
        );
        Ok(())
    }

    pub fn insert(&mut self, text: &str) {
        self.0.insert_str(clean(text));
    }

    /// The word that ends at the cursor, and whether it opens the draft.
    pub fn word(&self) -> (&str, bool) {
        let DataCursor(row, column) = self.0.cursor();
        let line = &self.0.lines()[row];
        let end: usize = line.chars().take(column).map(char::len_utf8).sum();
        let word = line[..end].rsplit(char::is_whitespace).next().unwrap_or("");
        (word, row == 0 && word.len() == end)
    }

    pub fn replace_word(&mut self, text: &str) {
        for _ in 0..self.word().0.chars().count() {
            self.0.delete_char();
        }
        self.insert(text);
    }

    /// Moves up or down a row. False at the edge of the draft.
    pub fn step(&mut self, by: isize) -> bool {
        let before = self.0.screen_cursor().row;
        self.0.move_cursor(if by < 0 {
            CursorMove::Up
        } else {
            CursorMove::Down
        });
        self.0.screen_cursor().row != before
    }

    pub fn key(&mut self, key: KeyEvent) {
        let area = &mut self.0;
        match (key.modifiers, key.code) {
            (KeyModifiers::CONTROL, KeyCode::Char('u')) => _ = area.delete_line_by_head(),
            // Most terminals send ctrl+_ as ctrl+7.
            (KeyModifiers::CONTROL, KeyCode::Char('_' | '7' | '/' | '-')) => _ = area.undo(),
            (KeyModifiers::CONTROL, KeyCode::Char('v' | 'x'))
            | (_, KeyCode::PageUp | KeyCode::PageDown) => {}
            (KeyModifiers::ALT, KeyCode::Left) => area.move_cursor(CursorMove::WordBack),
            (KeyModifiers::ALT, KeyCode::Right) => area.move_cursor(CursorMove::WordForward),
            // Shift would start a selection, which the terminal's own makes needless.
            (modifiers, code) => {
                _ = area.input(KeyEvent::new(code, modifiers - KeyModifiers::SHIFT));
            }
        }
    }

    /// The rows on show, at most `rows` of them, and the cursor's place among them.
    pub fn view(&self, columns: usize, rows: usize) -> (Vec<String>, Cursor) {
        let area = Rect::new(0, 0, columns.max(2) as u16, rows.max(1) as u16);
        let mut buffer = Buffer::empty(area);
        self.0.render(area, &mut buffer);
        let top = usize::from(self.0.scroll_offset().0);
        // Past the last row, positions stop changing.
        let start = |row| self.0.screen_to_data(row, 0);
        let used = (1..rows)
            .take_while(|row| start(top + row) != start(top + row - 1))
            .count()
            + 1;
        let row = |cells: &[ratatui::buffer::Cell]| {
            let (mut text, mut at) = (String::new(), 0);
            while let Some(cell) = cells.get(at) {
                text += cell.symbol();
                at += cell.symbol().width().max(1);
            }
            text.trim_end().to_owned()
        };
        let cells = buffer.content.chunks(area.width.into());
        let lines = cells.take(used).map(row).collect();
        let cursor = self.0.screen_cursor();
        let (row, column) = (cursor.row.saturating_sub(top).min(used - 1), cursor.col);
        (lines, Cursor { row, column })
    }
}

/// Terminals paste a line break as a carriage return.
fn clean(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    safe::text(&text.replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_view_wraps_and_follows_the_cursor() {
        for (text, rows, cursor) in [
            ("", &[""][..], (0, 0)),
            ("a\r\n\x1b[31mb\r", &["a", "b", ""], (2, 0)),
            ("日本語です。", &["日本語で", "す。"], (1, 4)),
            ("1\n2\n3\n4\n5", &["3", "4", "5"], (2, 1)),
        ] {
            let mut editor = Editor::new();
            editor.set(text);
            let (lines, at) = editor.view(9, 3);
            assert_eq!(lines, rows);
            assert_eq!((at.row, at.column), cursor, "{text:?}");
        }
    }
}
