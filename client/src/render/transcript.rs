//! A session's follow items as a transcript: finished lines, and a live rest that still changes.

use std::mem;

use mm_proto::v1::{
    Action, Answer, AnswerEnd, Compacted, CompactionMethod, Delta, Outcome, Question, Session,
    Severity, ToolFinished, TurnEnded, event::Kind,
};

use super::{
    layout::{self, Break, Margin, UNLIMITED},
    safe,
    stream::{Piece, Stream, Voice},
    style::{ACCENT, BAD, BOLD, Line, PLAIN, QUIET, Span, WARNING},
    tool::Frame,
    undo,
    usage::{Tally, count, plural},
};
use crate::{
    home,
    item::{Item, extend_output},
};

/// The tool call whose heading was drawn last.
struct Call {
    id: String,
    asked: bool,
    output: String,
}

pub struct Transcript {
    /// The width for the answer's text, and for all else. [`UNLIMITED`] leaves text as written.
    pub answer_columns: usize,
    pub frame: Frame,
    pub fold_reasoning: bool,
    finished: Vec<(Voice, Piece)>,
    /// What folding has left out of the latest turn.
    hidden: Vec<Hidden>,
    stream: Option<Stream>,
    call: Option<Call>,
    tally: Tally,
    model: Option<String>,
    empty: bool,
}

enum Hidden {
    Reasoning(Vec<Line>),
    Result(ToolFinished),
}

impl Default for Transcript {
    fn default() -> Self {
        Self {
            answer_columns: UNLIMITED,
            frame: Frame {
                columns: UNLIMITED,
                whole: false,
            },
            fold_reasoning: false,
            finished: Vec::new(),
            hidden: Vec::new(),
            stream: None,
            call: None,
            tally: Tally::default(),
            model: None,
            empty: true,
        }
    }
}

impl Transcript {
    /// Goes on with another session.
    pub fn restart(&mut self) {
        self.end_stream();
        self.hidden.clear();
        (self.call, self.model, self.tally) = Default::default();
    }

    /// Takes the next item.
    pub fn push(&mut self, item: &Item) {
        match item {
            Item::Event(event) => event.kind.iter().for_each(|kind| self.event(kind)),
            Item::Delta(Delta {
                text, reasoning, ..
            }) => {
                self.write(Voice::Other, reasoning);
                self.write(Voice::Answer, text);
            }
            Item::ToolOutput(more) => {
                if let Some(Call { output, .. }) = &mut self.call {
                    extend_output(output, more);
                }
            }
            Item::Session(_) | Item::Disconnected => {}
        }
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    /// What has been finished since the last call.
    pub fn take(&mut self) -> Vec<(Voice, Piece)> {
        mem::take(&mut self.finished)
    }

    /// The rest, which may still change, and whose it is.
    pub fn live(&self) -> (Voice, Vec<Line>) {
        match (&self.stream, &self.call) {
            (Some(stream), _) => (stream.voice, stream.tail(self.fold_reasoning)),
            (None, Some(call)) => (Voice::Other, self.frame.live_output(&call.output)),
            (None, None) => (Voice::Other, Vec::new()),
        }
    }

    /// Adds a block of lines, set off from what came before.
    pub fn block(&mut self, lines: Vec<Line>) {
        self.gap();
        self.lines(lines);
    }

    /// Says which session this is.
    pub fn banner(&mut self, session: &Session) {
        let directory = home::with_tilde(&session.directory);
        let about = safe::text(&format!(" {} · {directory}", session.name));
        let spans = vec![
            Span::styled("mm", ACCENT.bold()),
            Span::styled(about, QUIET),
        ];
        self.block(Margin::default().wrap(spans, self.frame.columns, Break::Words));
    }

    pub fn notice(&mut self, severity: Severity, text: &str) {
        let (margin, style) = match severity {
            Severity::Error => (Margin::hanging("✗ ", BAD), BAD),
            Severity::Warning => (Margin::hanging("! ", WARNING), PLAIN),
            Severity::Info | Severity::Unspecified => (Margin::hanging("· ", QUIET), QUIET),
        };
        self.block(margin.text(&safe::text(text), style, self.frame.columns, Break::Words));
    }

    /// Stops folding, and adds what folding has left out of the latest turn.
    pub fn unfold(&mut self) {
        (self.fold_reasoning, self.frame.whole) = (false, true);
        for hidden in mem::take(&mut self.hidden) {
            match hidden {
                Hidden::Reasoning(lines) => self.block(lines),
                Hidden::Result(finished) => {
                    self.block(
                        self.frame
                            .heading(&finished.action.clone().unwrap_or_default()),
                    );
                    self.lines(self.frame.result(&finished, false));
                }
            }
        }
        let folded = self
            .stream
            .as_mut()
            .map(|stream| mem::take(&mut stream.folded));
        self.lines(folded.unwrap_or_default());
    }

    /// Finishes the text that is under way, as far as it has come.
    pub fn end_stream(&mut self) {
        let Some(mut stream) = self.stream.take().filter(|stream| stream.begun) else {
            return;
        };
        self.pieces(stream.voice, stream.finish(self.fold_reasoning));
        if !stream.folded.is_empty() {
            let summary = format!(
                "┊ reasoning, {} (ctrl+o)",
                plural(stream.folded.len(), "line")
            );
            self.lines(vec![Span::styled(summary, QUIET).into()]);
            self.hidden.push(Hidden::Reasoning(stream.folded));
        }
    }

    fn event(&mut self, kind: &Kind) {
        let frame = self.frame;
        match kind {
            Kind::Queued(_) => {}
            Kind::Configured(configured) => {
                let before = self.model.replace(configured.model.clone());
                if before.is_some_and(|model| !model.is_empty() && model != configured.model) {
                    self.notice(
                        Severity::Info,
                        &format!("The model is now {}.", configured.model),
                    );
                }
            }
            Kind::Asked(asked) => {
                self.hidden.clear();
                self.block(question(
                    &asked.question.clone().unwrap_or_default(),
                    frame.columns,
                ));
            }
            Kind::Answer(answer) => self.answer(answer),
            Kind::ApprovalAsked(asked) => {
                self.block(frame.approval(asked));
                let id = asked.action.as_ref().map(|action| action.call_id.clone());
                self.call = Some(Call {
                    id: id.unwrap_or_default(),
                    asked: true,
                    output: String::new(),
                });
            }
            Kind::ApprovalAnswered(answered) => self.lines(frame.decision(answered)),
            Kind::ToolStarted(started) => {
                started.action.iter().for_each(|action| self.open(action));
            }
            Kind::ToolFinished(finished) => {
                finished.action.iter().for_each(|action| self.open(action));
                let asked = self.call.take().is_some_and(|call| call.asked);
                self.lines(frame.result(finished, asked));
                if self.fold_reasoning {
                    self.hidden.push(Hidden::Result(finished.clone()));
                }
            }
            Kind::TurnEnded(ended) => self.turn_ended(ended),
            Kind::Notice(notice) => self.notice(notice.severity(), &notice.text),
            Kind::Compacted(compacted) => self.compacted(compacted),
            Kind::CommandRan(ran) => {
                let style = if ran.failed { BAD } else { ACCENT };
                let margin = Margin::hanging("! ", style);
                self.block(signed(margin, &ran.command, &ran.asker, frame.columns));
                self.lines(
                    Frame {
                        whole: true,
                        ..frame
                    }
                    .output(&ran.output),
                );
            }
            Kind::Undone(undone) | Kind::Redone(undone) => {
                for (severity, sentence) in undo::sentences(undone) {
                    self.notice(severity, &sentence);
                }
            }
        }
    }

    fn write(&mut self, voice: Voice, text: &str) {
        if text.is_empty() {
            return;
        }
        if self
            .stream
            .as_ref()
            .is_some_and(|stream| stream.voice != voice)
        {
            self.end_stream();
        }
        let mut stream = self.stream.take().unwrap_or_else(|| Stream::new(voice));
        let columns = if voice == Voice::Answer {
            self.answer_columns
        } else {
            self.frame.columns
        };
        let begun = stream.begun;
        let pieces = stream.push(text, columns, self.fold_reasoning);
        if stream.begun && !begun {
            self.gap();
        }
        self.pieces(voice, pieces);
        self.stream = Some(stream);
    }

    fn answer(&mut self, answer: &Answer) {
        self.end_stream();
        answer.usage.iter().for_each(|usage| self.tally.add(usage));
        if answer.end() == AnswerEnd::Discarded && !answer.text.is_empty() {
            self.notice(
                Severity::Info,
                "The model will not see the text above again.",
            );
        }
    }

    /// Draws a call's heading, unless an earlier event of the call has.
    fn open(&mut self, action: &Action) {
        if self
            .call
            .as_ref()
            .is_none_or(|call| call.id != action.call_id)
        {
            self.block(self.frame.heading(action));
            let id = action.call_id.clone();
            self.call = Some(Call {
                id,
                asked: false,
                output: String::new(),
            });
        }
    }

    fn turn_ended(&mut self, ended: &TurnEnded) {
        let (severity, fallback) = match ended.outcome() {
            // These may come in the middle of another turn.
            Outcome::Withdrawn | Outcome::Unspecified => return,
            Outcome::Completed => (Severity::Info, ""),
            Outcome::Cancelled => (Severity::Info, "Cancelled."),
            Outcome::Interrupted => (Severity::Warning, "Interrupted."),
            Outcome::Limit => (Severity::Warning, "Stopped at a limit."),
            Outcome::Failed | Outcome::Refused => (Severity::Error, "Failed."),
        };
        self.end_stream();
        self.call = None;
        let message = if ended.message.is_empty() {
            fallback
        } else {
            &ended.message
        };
        if !message.is_empty() {
            self.notice(severity, message);
        }
        let parts = mem::take(&mut self.tally).parts();
        if !parts.is_empty() {
            self.block(layout::list(&parts, QUIET, self.frame.columns));
        }
    }

    fn compacted(&mut self, compacted: &Compacted) {
        let what = match compacted.method() {
            CompactionMethod::Shortened => "Shortened old tool output",
            CompactionMethod::Dropped => "Left the oldest turns out of the prompt",
            CompactionMethod::Summary | CompactionMethod::Unspecified => "Summarised older turns",
        };
        let when = if compacted.background {
            " while idle"
        } else {
            ""
        };
        let (before, after) = (
            count(compacted.tokens_before),
            count(compacted.tokens_after),
        );
        self.notice(
            Severity::Info,
            &format!("{what}{when}: {before} → {after} tokens."),
        );
        if self.frame.whole {
            self.lines(self.frame.output(&compacted.summary));
        }
    }

    /// A blank line between two blocks. It is never part of the answer.
    fn gap(&mut self) {
        if self.stream.as_ref().is_some_and(Stream::is_verbatim) {
            self.end_stream();
        }
        if !mem::take(&mut self.empty) {
            self.lines(vec![Line::default()]);
        }
    }

    fn lines(&mut self, lines: Vec<Line>) {
        self.pieces(Voice::Other, lines.into_iter().map(Piece::Line));
    }

    fn pieces(&mut self, voice: Voice, pieces: impl IntoIterator<Item = Piece>) {
        self.finished
            .extend(pieces.into_iter().map(|piece| (voice, piece)));
    }
}

fn question(question: &Question, columns: usize) -> Vec<Line> {
    let margin = Margin::hanging("❯ ", ACCENT.bold());
    let mut lines = signed(margin, &question.text, &question.asker, columns);
    for name in &question.attachments {
        let label = Span::styled(format!("  + {}", safe::line(name)), QUIET);
        lines.push(layout::clip(vec![label], columns));
    }
    lines
}

/// What a person typed, followed by who they are.
fn signed(mut margin: Margin, text: &str, name: &str, columns: usize) -> Vec<Line> {
    let text = safe::text(text);
    let mut rows: Vec<_> = text
        .trim_end()
        .split('\n')
        .map(|line| vec![Span::styled(line.to_owned(), BOLD)])
        .collect();
    if let Some(last) = rows.last_mut().filter(|_| !name.is_empty()) {
        last.push(Span::styled(format!("  ‹{}›", safe::line(name)), QUIET));
    }
    rows.into_iter()
        .flat_map(|row| margin.wrap(row, columns, Break::Words))
        .collect()
}
