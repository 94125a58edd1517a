//! Writes a transcript to stdout or stderr.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

use mm_proto::v1::Severity;

use crate::item::Item;

use super::{
    layout::UNLIMITED,
    paint::{Ink, Painter, Size},
    stream::{Piece, Voice},
    style::Line,
    transcript::Transcript,
};

/// Stdout or stderr: styled if it is a terminal, plain otherwise.
pub struct Output {
    is_stderr: bool,
    painter: Painter,
    /// Whether a live area is on screen.
    live: bool,
}

impl Output {
    pub fn stdout() -> Self {
        Self::new(false, ink(&io::stdout()))
    }

    pub fn plain_stdout() -> Self {
        Self::new(false, Ink::Plain)
    }

    pub fn stderr() -> Self {
        Self::new(true, ink(&io::stderr()))
    }

    fn new(is_stderr: bool, ink: Ink) -> Self {
        Self {
            is_stderr,
            painter: Painter::new(ink),
            live: false,
        }
    }

    fn size(&self) -> Option<Size> {
        (self.painter.ink != Ink::Plain).then(|| match self.is_stderr {
            true => Size::of(io::stderr()),
            false => Size::of(io::stdout()),
        })
    }

    pub fn columns(&self) -> usize {
        self.size().map_or(UNLIMITED, |size| size.columns)
    }

    /// Writes finished lines, such as those of [`super::diff::lines`].
    pub fn lines(&mut self, lines: Vec<Line>) -> io::Result<()> {
        self.write(lines.into_iter().map(Piece::Line).collect(), Vec::new())
    }

    /// Writes what a transcript has finished.
    pub fn transcript(&mut self, transcript: &mut Transcript) -> io::Result<()> {
        let pieces = transcript.take().into_iter().map(|(_, piece)| piece);
        self.write(pieces.collect(), Vec::new())
    }

    fn write(&mut self, pieces: Vec<Piece>, live: Vec<Line>) -> io::Result<()> {
        let mut text = String::new();
        if let Some(size) = self.size() {
            let lines: Vec<_> = pieces.into_iter().map(Piece::into_line).collect();
            let was_live = std::mem::replace(&mut self.live, !live.is_empty());
            if was_live || self.live || !lines.is_empty() {
                text = self.painter.frame(&lines, live, None, size);
            }
        } else {
            for piece in pieces {
                match piece {
                    Piece::Verbatim(more) => text += &more,
                    Piece::Line(line) => {
                        Ink::Plain.write(&line, &mut text);
                        text.push('\n');
                    }
                }
            }
        }
        if !self.is_stderr {
            return print(text);
        }
        // What goes to stderr is an aside, so nothing ends because its reader has left.
        let _ = io::stderr().write_all(text.as_bytes());
        Ok(())
    }
}

/// Writes to stdout at once. Unlike `print!`, it reports a closed pipe as an error.
pub fn print(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref())?;
    stdout.flush()
}

/// What `stream` can show, going by `TERM` and `NO_COLOR`.
pub fn ink(stream: &impl IsTerminal) -> Ink {
    if !stream.is_terminal() || env::var_os("TERM").is_some_and(|term| term == "dumb") {
        Ink::Plain
    } else if env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        Ink::Mono
    } else {
        Ink::Colour
    }
}

pub struct Printer {
    transcript: Transcript,
    rest: Output,
    /// Where the model's text goes, if not with the rest.
    answer: Option<Output>,
}

impl Printer {
    pub fn new(output: Output) -> Self {
        Self {
            transcript: Transcript::default(),
            rest: output,
            answer: None,
        }
    }

    /// Sends the model's text to `answer`, and reasoning, tool calls and notices to `rest`.
    pub fn split(answer: Output, rest: Output) -> Self {
        Self {
            answer: Some(answer),
            ..Self::new(rest)
        }
    }

    /// Shows all tool output and every summary, where the default shortens them.
    pub fn whole(mut self) -> Self {
        self.transcript.frame.whole = true;
        self
    }

    /// Writes the next item.
    pub fn print(&mut self, item: &Item) -> io::Result<()> {
        match item {
            Item::Disconnected => self.notice(Severity::Warning, "mmd went away; waiting for it."),
            _ => self.update(|transcript| transcript.push(item)),
        }
    }

    /// Writes a remark of the client's own.
    pub fn notice(&mut self, severity: Severity, text: &str) -> io::Result<()> {
        self.update(|transcript| transcript.notice(severity, text))
    }

    /// Ends a line that is under way. Call it before leaving in the middle of an answer.
    pub fn finish(&mut self) -> io::Result<()> {
        self.update(Transcript::end_stream)
    }

    fn update(&mut self, change: impl FnOnce(&mut Transcript)) -> io::Result<()> {
        self.transcript.frame.columns = self.rest.columns();
        self.transcript.answer_columns = self.answer.as_ref().map(Output::columns);
        change(&mut self.transcript);

        let split = self.answer.is_some();
        let together = |a: Voice, b: Voice| !split || a == b;
        let (live_voice, live) = self.transcript.live();
        let mut pieces = self.transcript.take().into_iter().peekable();
        loop {
            let voice = pieces.peek().map_or(live_voice, |(voice, _)| *voice);
            let run = std::iter::from_fn(|| pieces.next_if(|(next, _)| together(*next, voice)));
            let run = run.map(|(_, piece)| piece).collect();
            let last = pieces.peek().is_none() && together(voice, live_voice);
            // Both outputs may be one terminal, so the other's live area goes first.
            match (voice, &mut self.answer) {
                (_, None) => {}
                (Voice::Answer, _) => self.rest.lines(Vec::new())?,
                (Voice::Other, Some(answer)) => answer.lines(Vec::new())?,
            }
            if last {
                return self.output(voice).write(run, live);
            }
            self.output(voice).write(run, Vec::new())?;
        }
    }

    fn output(&mut self, voice: Voice) -> &mut Output {
        match (voice, &mut self.answer) {
            (Voice::Answer, Some(answer)) => answer,
            _ => &mut self.rest,
        }
    }
}
