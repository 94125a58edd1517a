//! A session's follow items as a transcript: finished lines, and a live rest that still changes.

use std::mem;

use mm_proto::v1::{
    Action, AnswerEnd, Compacted, CompactionMethod, Outcome, Session, Severity, ToolFinished,
    TurnEnded, event::Kind,
};

use super::{
    changes,
    layout::{self, Break, Margin},
    mode, question, rewind, safe,
    stream::{Piece, Stream, Voice},
    style::{ACCENT, BAD, Line, PLAIN, QUIET, Span, WARNING},
    tool::Frame,
    undo,
    usage::{Tally, count, plural},
    writing::Writing,
};
use crate::{
    home,
    item::{Item, extend_output},
};

/// The tool call whose heading was drawn last.
struct OpenCall {
    id: String,
    tool: String,
    asked: bool,
    output: String,
}

impl OpenCall {
    fn new(action: &Action, asked: bool) -> Self {
        Self {
            id: action.call_id.clone(),
            tool: action.tool.clone(),
            asked,
            output: String::new(),
        }
    }
}

#[derive(Default)]
pub struct Transcript {
    /// The width for the answer's text, if it differs from the frame's.
    pub answer_columns: Option<usize>,
    pub frame: Frame,
    pub fold_reasoning: bool,
    finished: Vec<(Voice, Piece)>,
    /// What folding has left out of the latest turn.
    hidden: Vec<Hidden>,
    stream: Option<Stream>,
    writing: Option<Writing>,
    call: Option<OpenCall>,
    tally: Tally,
    model: Option<String>,
    /// Whether any block has been added.
    begun: bool,
}

enum Hidden {
    Block(Vec<Line>),
    Result(ToolFinished),
}

impl Transcript {
    /// Goes on with another session.
    pub fn restart(&mut self) {
        self.end_stream();
        self.hidden.clear();
        (self.writing, self.call, self.model, self.tally) = Default::default();
    }

    /// Takes the next item.
    pub fn push(&mut self, item: &Item) {
        match item {
            Item::Event(event) => event.kind.iter().for_each(|kind| self.event(kind)),
            Item::Delta(delta) => {
                self.write(Voice::Other, &delta.reasoning);
                self.write(Voice::Answer, &delta.text);
            }
            Item::CallDelta(delta) => {
                if self.writing.is_none() {
                    self.end_stream();
                }
                self.writing.get_or_insert_default().push(delta);
            }
            Item::ToolOutput(more) => {
                if let Some(OpenCall { output, .. }) = &mut self.call {
                    extend_output(output, &more.text);
                }
            }
            // The daemon sends the call's end again if it is still being written.
            Item::Disconnected => self.writing = None,
            Item::Session(_) => {}
        }
    }

    pub fn is_reasoning(&self) -> bool {
        (self.stream.as_ref()).is_some_and(|it| it.voice == Voice::Other)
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
        if let Some(writing) = &self.writing {
            let gap = self.begun.then(Line::default).into_iter();
            let rows = gap.chain(writing.rows(self.frame.columns));
            return (Voice::Other, rows.collect());
        }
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

    pub fn say(&mut self, text: &str) {
        self.notice(Severity::Info, text);
    }

    pub fn notice(&mut self, severity: Severity, text: &str) {
        let (margin, style) = match severity {
            Severity::Error => (Margin::hanging("✗ ", BAD), BAD),
            Severity::Warning => (Margin::hanging("! ", WARNING), PLAIN),
            Severity::Info | Severity::Unspecified => (Margin::hanging("· ", QUIET), QUIET),
        };
        self.block(margin.text(&safe::text(text), style, self.frame.columns));
    }

    /// Stops folding, and adds what folding has left out of the latest turn.
    pub fn unfold(&mut self) {
        (self.fold_reasoning, self.frame.whole) = (false, true);
        for hidden in mem::take(&mut self.hidden) {
            match hidden {
                Hidden::Block(lines) => self.block(lines),
                Hidden::Result(finished) => {
                    let action = finished.action.clone().unwrap_or_default();
                    self.block(self.frame.heading(&action));
                    self.lines(self.frame.result(&finished, false));
                }
            }
        }
        let folded = self.stream.as_mut().map(|it| mem::take(&mut it.folded));
        self.lines(folded.unwrap_or_default());
    }

    /// Finishes the text that is under way, as far as it has come.
    pub fn end_stream(&mut self) {
        let Some(mut stream) = self.stream.take().filter(|stream| stream.begun) else {
            return;
        };
        self.pieces(stream.voice, stream.finish(self.fold_reasoning));
        if !stream.folded.is_empty() {
            let lines = plural(stream.folded.len(), "line");
            let summary = format!("┊ reasoning, {lines} (ctrl+o)");
            self.lines(vec![Span::styled(summary, QUIET).into()]);
            self.hidden.push(Hidden::Block(stream.folded));
        }
    }

    fn event(&mut self, kind: &Kind) {
        let frame = self.frame;
        match kind {
            Kind::Queued(_) | Kind::Validated(_) => {}
            Kind::Configured(configured) => {
                let before = self.model.replace(configured.model.clone());
                if before.is_some_and(|model| !model.is_empty() && model != configured.model) {
                    self.say(&format!("The model is now {}.", configured.model));
                }
            }
            Kind::Asked(asked) => {
                self.hidden.clear();
                let asked = asked.question.clone().unwrap_or_default();
                let rows = question::rows(&asked, frame.columns);
                match question::folded(&rows).filter(|_| self.fold_reasoning) {
                    Some(folded) => {
                        self.block(folded);
                        self.hidden.push(Hidden::Block(rows));
                    }
                    None => self.block(rows),
                }
            }
            Kind::Answer(answer) => {
                self.end_stream();
                self.writing = None;
                answer.usage.iter().for_each(|usage| self.tally.add(usage));
                if answer.end() == AnswerEnd::Discarded && !answer.text.is_empty() {
                    self.say("The model will not see the text above again.");
                }
            }
            Kind::ApprovalAsked(asked) if self.is_check(asked.action.as_ref()) => {
                self.block(frame.approval(asked));
            }
            Kind::ApprovalAsked(asked) => {
                let id = asked.action.as_ref().map(|it| &it.call_id);
                match self.call.take().filter(|call| Some(&call.id) == id) {
                    Some(_) => self.lines(frame.further_approval(asked)),
                    None => self.block(frame.approval(asked)),
                }
                self.call = asked.action.as_ref().map(|it| OpenCall::new(it, true));
            }
            Kind::ApprovalAnswered(answered) => self.lines(frame.decision(answered)),
            Kind::ToolStarted(started) => {
                started.action.iter().for_each(|action| self.open(action));
            }
            Kind::ToolFinished(finished) => {
                finished.action.iter().for_each(|action| self.open(action));
                let asked = self.call.take().is_some_and(|call| call.asked);
                self.lines(frame.result(finished, asked));
                self.tally.outdate_share();
                if self.fold_reasoning {
                    self.hidden.push(Hidden::Result(finished.clone()));
                }
            }
            Kind::TurnEnded(ended) => self.turn_ended(ended),
            Kind::ModeChanged(changed) => {
                // A call that waited for approval is judged anew, and gets its heading again.
                self.call
                    .take_if(|call| call.asked && call.output.is_empty());
                self.say(&mode::changed(changed));
            }
            Kind::Notice(notice) => self.notice(notice.severity(), &notice.text),
            Kind::Compacted(compacted) => self.compacted(compacted),
            Kind::CommandRan(ran) => {
                let style = if ran.failed { BAD } else { ACCENT };
                let margin = Margin::hanging("! ", style);
                self.block(question::signed(
                    margin,
                    &ran.command,
                    &ran.asker,
                    frame.columns,
                ));
                self.lines(frame.unfolded().output(&ran.output));
            }
            Kind::Rewound(rewound) => match rewind::rewound(rewound) {
                text if text.is_empty() => {}
                text => self.say(&text),
            },
            Kind::Checked(checked) => {
                self.say(&rewind::checked(checked));
                if !checked.passed {
                    self.lines(frame.output(&checked.output));
                }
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
        if !text.trim().is_empty() {
            self.writing = None;
        }
        if self.stream.as_ref().is_some_and(|it| it.voice != voice) {
            self.end_stream();
        }
        let mut stream = self.stream.take().unwrap_or_else(|| Stream::new(voice));
        let own_columns = self.answer_columns.filter(|_| voice == Voice::Answer);
        let columns = own_columns.unwrap_or(self.frame.columns);
        let begun = stream.begun;
        let pieces = stream.push(text, columns, self.fold_reasoning);
        if stream.begun && !begun {
            self.gap();
        }
        self.pieces(voice, pieces);
        self.stream = Some(stream);
    }

    /// Draws a call's heading, unless an earlier event of the call has.
    fn open(&mut self, action: &Action) {
        if self.call.as_ref().is_none_or(|it| it.id != action.call_id) {
            self.block(self.frame.heading(action));
            self.call = Some(OpenCall::new(action, false));
        }
    }

    /// The `check` setting runs inside the call of an edit, whose entry stays open.
    fn is_check(&self, action: Option<&Action>) -> bool {
        let both = self.call.as_ref().zip(action);
        both.is_some_and(|(open, action)| open.id == action.call_id && open.tool != action.tool)
    }

    fn turn_ended(&mut self, ended: &TurnEnded) {
        let (severity, fallback) = match ended.outcome() {
            // A question can be withdrawn in the middle of another turn.
            Outcome::Withdrawn | Outcome::Unspecified => return,
            Outcome::Completed => (Severity::Info, ""),
            Outcome::Cancelled => (Severity::Info, "Cancelled."),
            Outcome::Interrupted => (Severity::Warning, "Interrupted."),
            Outcome::Limit => (Severity::Warning, "Stopped at a limit."),
            Outcome::Failed | Outcome::Refused => (Severity::Error, "Failed."),
        };
        self.end_stream();
        (self.writing, self.call) = (None, None);
        match (&*ended.message, fallback) {
            ("", "") => {}
            ("", message) | (message, _) => self.notice(severity, message),
        }
        if let Some(changed) = &ended.changes {
            self.block(changes::list(changed, self.frame.columns, self.frame.whole));
        }
        let parts = mem::take(&mut self.tally).parts(ended.elapsed_ms);
        if !parts.is_empty() {
            self.block(layout::list(&parts, QUIET, self.frame.columns));
        }
    }

    fn compacted(&mut self, it: &Compacted) {
        let what = match it.method() {
            CompactionMethod::Shortened => "Shortened old tool output",
            CompactionMethod::Dropped => "Left the oldest turns out of the prompt",
            CompactionMethod::Summary | CompactionMethod::Unspecified => "Summarised older turns",
        };
        let when = if it.background { " while idle" } else { "" };
        let (before, after) = (count(it.tokens_before), count(it.tokens_after));
        self.say(&format!("{what}{when}: {before} → {after} tokens."));
        if self.frame.whole {
            self.lines(self.frame.output(&it.summary));
        }
    }

    /// A blank line between two blocks. It is never part of the answer.
    fn gap(&mut self) {
        if self.stream.as_ref().is_some_and(Stream::is_verbatim) {
            self.end_stream();
        }
        if mem::replace(&mut self.begun, true) {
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
