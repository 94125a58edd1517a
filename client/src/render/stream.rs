//! An answer or its reasoning while it arrives: filtered, then drawn or passed on as written.

use std::mem;

use super::{
    layout::{Margin, UNLIMITED},
    markdown::Markdown,
    safe::Filter,
    style::{Line, QUIET},
};

const REASONING_BAR: &str = "┊ ";
const FOLDED_ROWS: usize = 3;

/// Who wrote a piece of the transcript.
#[derive(Clone, Copy, PartialEq)]
pub enum Voice {
    Answer,
    Other,
}

pub enum Piece {
    Line(Line),
    /// Filtered text as the model wrote it, for an output with no width to draw Markdown in.
    Verbatim(String),
}

impl Piece {
    pub fn into_line(self) -> Line {
        match self {
            Self::Line(line) => line,
            Self::Verbatim(text) => text.into(),
        }
    }
}

pub struct Stream {
    /// In a stream, [`Voice::Other`] is reasoning.
    pub voice: Voice,
    /// Whether anything but white space has come.
    pub begun: bool,
    /// The rows that folding has held back.
    pub folded: Vec<Line>,
    columns: usize,
    filter: Filter,
    markdown: Markdown,
    /// White space that is passed on only if more text follows.
    held: String,
}

impl Stream {
    pub fn new(voice: Voice) -> Self {
        Self {
            voice,
            begun: false,
            folded: Vec::new(),
            columns: UNLIMITED,
            filter: Filter::default(),
            markdown: Markdown::default(),
            held: String::new(),
        }
    }

    pub fn is_verbatim(&self) -> bool {
        self.columns == UNLIMITED
    }

    /// Takes more text, and returns what that finishes.
    pub fn push(&mut self, text: &str, columns: usize, fold: bool) -> Vec<Piece> {
        self.columns = match self.voice {
            Voice::Other if columns != UNLIMITED => columns.saturating_sub(2),
            _ => columns,
        };
        let text = self.filter.push(text);
        let begun = self.begun;
        self.begun |= !text.trim().is_empty();
        if !self.is_verbatim() {
            let lines = self.markdown.push(&text, self.columns);
            return self.drawn(lines, fold);
        }
        let solid = text.trim_end_matches('\n');
        if !self.begun || solid.is_empty() {
            self.held += &text;
            return Vec::new();
        }
        let mut ready = mem::replace(&mut self.held, text[solid.len()..].into()) + solid;
        if !begun {
            ready = ready.trim_start_matches('\n').into();
        }
        vec![Piece::Verbatim(ready)]
    }

    /// How the unfinished rest looks for now. Folded reasoning shows its latest rows.
    pub fn tail(&self, fold: bool) -> Vec<Line> {
        let tail = self.markdown.clone().finish(self.columns);
        if self.voice == Voice::Answer {
            return tail;
        }
        let recent = &self.folded[self.folded.len().saturating_sub(FOLDED_ROWS)..];
        let mut lines = recent.to_vec();
        lines.extend(tail.into_iter().map(as_reasoning));
        if fold {
            lines.drain(..lines.len().saturating_sub(FOLDED_ROWS));
        }
        lines
    }

    pub fn finish(&mut self, fold: bool) -> Vec<Piece> {
        if self.is_verbatim() {
            return vec![Piece::Line(Line::default())];
        }
        let rest = mem::take(&mut self.markdown).finish(self.columns);
        self.drawn(rest, fold)
    }

    fn drawn(&mut self, mut lines: Vec<Line>, fold: bool) -> Vec<Piece> {
        if self.voice == Voice::Other {
            self.folded.extend(lines.drain(..).map(as_reasoning));
            if !fold {
                lines = mem::take(&mut self.folded);
            }
        }
        lines.into_iter().map(Piece::Line).collect()
    }
}

fn as_reasoning(line: Line) -> Line {
    let dimmed = line.into_iter().map(|span| span.style(QUIET.italic()));
    Margin::bar(REASONING_BAR, QUIET).line(dimmed.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verbatim_text_loses_only_its_outer_blank_lines() {
        let source = "\n\n  **a**\x1b[1m\n\n\tb\n\n";
        for at in 0..source.len() {
            let mut stream = Stream::new(Voice::Answer);
            let chunks = [&source[..at], &source[at..]];
            let pieces = chunks.map(|chunk| stream.push(chunk, UNLIMITED, false));
            let text = |piece| match piece {
                Piece::Verbatim(text) => text,
                Piece::Line(_) => unreachable!("there is no width to draw in"),
            };
            let text: String = pieces.into_iter().flatten().map(text).collect();
            assert_eq!(text, "  **a**\n\n\tb", "split at {at}");
        }
    }
}
