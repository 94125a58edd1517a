//! Sorts one answer, as it streams, into text, reasoning and calls.
//!
//! The outcome does not depend on where the stream was split.

mod reasoning;

use std::{collections::HashSet, mem, sync::Arc};

use super::{
    draft::Draft,
    example::{Code, only_shows},
    finished::{Finished, Shown},
    formats::{CLOSERS, FRAMES, MARKS, OPENERS, THOUGHT_ENDS, THOUGHTS},
    markup::{self, Block},
    native::{Fragment, Native},
    pattern::{NoCall, after, first_of, matched},
    preview::Unsorted,
    stall,
};
use crate::core::chat::ToolSpec;

/// How much of the text before markup can say that it is no call.
const LEAD_IN_BYTES: usize = 240;

#[derive(Default)]
pub struct Reader {
    tools: Arc<[ToolSpec]>,
    recover: bool,
    relaying: bool,
    written: String,
    /// How much of `written` has been sorted.
    at: usize,
    state: State,
    /// The length that `written` must reach before an unfinished block is parsed again.
    retry_at: usize,
    /// Where the prose since the last call began, if there is any.
    prose: Option<usize>,
    /// Where the last markup ended that was only shown.
    example_end: Option<usize>,
    code: Code,
    /// All that has been sorted so far, with any reasoning that the server set apart.
    sorted: Shown,
    reasoning_as_text: usize,
    /// Reasoning has had its tags, so a closing one is only text.
    has_thought: bool,
    /// The tag that ends the answer, if one opened it.
    frame_end: Option<&'static str>,
    recovered: Vec<Draft>,
    native: Native,
}

#[derive(Default)]
enum State {
    /// Nothing but white space so far.
    #[default]
    Start,
    /// Until this tag.
    Thinking(&'static str),
    Prose,
    /// After calls that may yet turn out to be an example. Their markup began at `from`.
    Calls {
        from: usize,
        drafts: Vec<Draft>,
        bare: bool,
    },
}

impl Reader {
    /// Without `recover`, calls in the text stay text and faulty JSON stays faulty.
    pub fn new(tools: Arc<[ToolSpec]>, recover: bool) -> Self {
        Self {
            tools,
            recover,
            ..Self::default()
        }
    }

    /// For a client that does its own talking to the model. Tagged calls with prose on both sides
    /// count too, and faulty ones stay text, since nobody would tell the model what was wrong.
    pub fn relaying(mut self) -> Self {
        self.relaying = true;
        self
    }

    pub fn text(&mut self, delta: &str) -> Shown {
        self.written += delta;
        let mut shown = Shown::default();
        if self.written.len() >= self.retry_at {
            while self.step(&mut shown, false) {}
            // Waiting for the held text to grow by a share of itself keeps the work linear.
            self.retry_at = self.written.len() + (self.written.len() - self.at) / 8;
        }
        shown
    }

    /// Reasoning that the server has set apart.
    pub fn reasoning(&mut self, delta: &str) {
        self.sorted.reasoning += delta;
        self.has_thought = true;
    }

    /// Whether the text so far ends inside a block of reasoning.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Thinking(_))
    }

    /// Closes the block of reasoning that the text ends in, as the model would have.
    pub fn end_reasoning(&mut self) -> Shown {
        let State::Thinking(tag) = self.state else {
            return Shown::default();
        };
        self.retry_at = 0;
        self.text(&format!("\n{tag}\n\n"))
    }

    pub fn fragment(&mut self, fragment: Fragment) {
        self.native.push(fragment);
    }

    /// For a [`Preview`](super::Preview).
    pub fn unsorted(&self) -> Unsorted<'_> {
        let named = self.native.latest().filter(|(_, it)| !it.name.is_empty());
        let (start, tool, text) = match (named, &self.state) {
            (Some((place, call)), _) => (place, Some(&*call.name), &*call.arguments),
            (None, State::Calls { from, .. }) => (*from, None, &self.written[*from..]),
            (None, _) => (self.at, None, &self.written[self.at..]),
        };
        Unsorted { start, tool, text }
    }

    /// `cut` says that a limit ended the answer. A call without an id of its own gets `id_prefix`.
    pub fn finish(mut self, cut: bool, id_prefix: &str) -> Finished {
        let mut rest = Shown::default();
        while self.step(&mut rest, true) {}
        let mut drafts = mem::take(&mut self.native).finish();
        let from_text = drafts.is_empty();
        let mut ends_in_call = !from_text;
        match mem::replace(&mut self.state, State::Prose) {
            State::Calls { drafts: last, .. } if from_text => {
                self.recovered.extend(last);
                ends_in_call = true;
            }
            State::Calls { from, .. } => rest.text += &self.written[from..],
            _ => {}
        }
        if from_text {
            drafts = mem::take(&mut self.recovered);
        }
        let (thought, text) = self.sorted.text.split_at(self.reasoning_as_text);
        let lacks_call = drafts.is_empty() && !cut && self.recovers();
        if lacks_call && text.trim().is_empty() {
            drafts = self.calls_ending(&format!("{}{thought}", self.sorted.reasoning));
        }
        let stall = lacks_call.then(|| stall::of(text, &self.tools)).flatten();
        let cut_at = (cut && ends_in_call).then(|| drafts.len() - 1);
        let mut ids = HashSet::new();
        let calls = drafts.into_iter().enumerate().map(|(number, mut draft)| {
            let id = draft.id.take().filter(|id| ids.insert(id.clone()));
            let id = id.unwrap_or_else(|| format!("{id_prefix}_{number}"));
            draft.check(id, cut_at == Some(number), self.recover)
        });
        let calls: Vec<_> = calls.collect();
        Finished {
            rest,
            written: self.written,
            recovered: from_text && !calls.is_empty(),
            calls,
            reasoning_as_text: self.reasoning_as_text,
            stall,
        }
    }

    /// Sorts some more of the text. False if that needs more of it, or at the `end` if none is left.
    fn step(&mut self, shown: &mut Shown, end: bool) -> bool {
        if self.at == self.written.len() {
            return false;
        }
        match self.state {
            State::Start => self.start(shown, end),
            State::Thinking(tag) => self.think(tag, shown, end),
            State::Prose => self.prose(shown, end),
            State::Calls { .. } => self.after_calls(shown, end),
        }
    }

    fn start(&mut self, shown: &mut Shown, end: bool) -> bool {
        let text = self.written[self.at..].trim_start();
        let spans = THOUGHTS.iter().map(|it| (it, true));
        let spans = spans.chain(FRAMES.iter().map(|it| (it, false)));
        let opened = spans.map(|(&(open, close), is_thought)| {
            Ok((matched(open, text, &[])?.rest, close, is_thought))
        });
        match first_of(text, opened) {
            Ok((rest, close, is_thought)) => {
                (self.at, self.has_thought) = (self.offset(rest), true);
                match is_thought {
                    true => self.state = State::Thinking(close),
                    false => self.frame_end = Some(close),
                }
                return true;
            }
            Err(NoCall::Unfinished(_)) if !end => return false,
            Err(_) => {}
        }
        if self.has_thought && self.at > 0 {
            // The gap between reasoning and answer is part of neither.
            self.at = self.offset(text);
        }
        if self.recovers() {
            let is_word = text.starts_with(char::is_alphabetic);
            let wordy = is_word.then(|| markup::tagged(text, &self.tools));
            let readings = wordy.into_iter().chain([markup::bare(text, &self.tools)]);
            let verdict = self.verdict(first_of(text, readings), end);
            if !matches!(verdict, Verdict::Text(_)) {
                return self.apply(verdict, true, shown);
            }
        }
        self.state = State::Prose;
        true
    }

    fn prose(&mut self, shown: &mut Shown, end: bool) -> bool {
        let (before, text) = self.written.split_at(self.at);
        let may_open = text.starts_with(MARKS) || before.ends_with('\n');
        if !may_open || self.code.is_open() {
            self.show_plain(shown);
            return true;
        }
        match after(text, self.frame_end.as_slice()) {
            Ok(rest) => {
                self.at = self.offset(rest);
                return true;
            }
            Err(NoCall::Unfinished(_)) if !end => return false,
            Err(_) => {}
        }
        match after(text, &THOUGHT_ENDS) {
            Ok(rest) if self.may_end_thought() => {
                self.at = self.offset(rest);
                self.set_text_apart(shown);
                return true;
            }
            Err(NoCall::Unfinished(_)) if !end && self.may_end_thought() => return false,
            _ => {}
        }
        if !self.recovers() {
            self.show_plain(shown);
            return true;
        }
        let is_example = after(text, &OPENERS).is_ok() && self.follows_example_cue();
        let mut verdict = self.verdict(markup::tagged(text, &self.tools), end);
        if is_example && let Verdict::Calls(_, to) | Verdict::Text(to) = verdict {
            self.example_end = Some(to.max(self.at + 1));
            verdict = Verdict::Text(to);
        }
        self.apply(verdict, false, shown)
    }

    fn after_calls(&mut self, shown: &mut Shown, end: bool) -> bool {
        let text = self.written[self.at..].trim_start();
        let verdict = match after(text, &CLOSERS) {
            Ok(rest) => Verdict::Calls(Vec::new(), self.offset(rest)),
            Err(NoCall::Unfinished(_)) => return false,
            Err(_) if text.starts_with('{') => {
                self.verdict(markup::calls(text, &self.tools, false), end)
            }
            Err(_) => match (
                self.verdict(markup::tagged(text, &self.tools), end),
                after(text, &OPENERS),
            ) {
                // SmolLM3 follows a bare call with a tag that opens nothing.
                (Verdict::Text(_), Ok(rest)) => match after(rest.trim_start(), &CLOSERS) {
                    Err(NoCall::Text(_)) => Verdict::Text(self.at),
                    Err(NoCall::Unfinished(_)) if !end => Verdict::Wait,
                    _ => Verdict::Calls(Vec::new(), self.offset(rest)),
                },
                (verdict, _) => verdict,
            },
        };
        if !matches!(verdict, Verdict::Text(_)) {
            return self.apply(verdict, false, shown);
        }
        if let State::Calls { from, drafts, bare } = mem::replace(&mut self.state, State::Prose) {
            if bare || (self.prose.is_some() && !self.relaying) {
                let to = mem::replace(&mut self.at, from);
                self.show(to, shown);
            } else {
                self.recovered.extend(drafts);
                self.prose = None;
            }
        }
        true
    }

    fn verdict(&self, block: Block, end: bool) -> Verdict {
        match block {
            Ok((drafts, rest)) if self.relaying && drafts.iter().any(Draft::is_faulty) => {
                Verdict::Text(self.offset(rest))
            }
            Ok((drafts, rest)) => Verdict::Calls(drafts, self.offset(rest)),
            Err(NoCall::Text(rest)) => Verdict::Text(self.offset(rest)),
            Err(NoCall::Unfinished(_)) if !end => Verdict::Wait,
            Err(NoCall::Unfinished(Some(name))) if !self.relaying => {
                let draft = Draft {
                    name,
                    unfinished: true,
                    ..Draft::default()
                };
                Verdict::Calls(vec![draft], self.written.len())
            }
            Err(NoCall::Unfinished(_)) => Verdict::Text(self.written.len()),
        }
    }

    fn apply(&mut self, verdict: Verdict, bare: bool, shown: &mut Shown) -> bool {
        match verdict {
            Verdict::Wait => return false,
            Verdict::Text(to) if to <= self.at => self.show_plain(shown),
            Verdict::Text(to) => self.show(to, shown),
            Verdict::Calls(drafts, to) => {
                let from = mem::replace(&mut self.at, to);
                match &mut self.state {
                    State::Calls { drafts: held, .. } => held.extend(drafts),
                    state => *state = State::Calls { from, drafts, bare },
                }
            }
        }
        true
    }

    /// Shows one character, and what follows up to where markup could begin.
    fn show_plain(&mut self, shown: &mut Shown) {
        let text = &self.written[self.at..];
        let mut pairs = text.chars().zip(text.char_indices().skip(1));
        let next = pairs.find(|&(before, (_, c))| before == '\n' || MARKS.contains(&c));
        self.show(self.at + next.map_or(text.len(), |(_, (at, _))| at), shown);
    }

    fn show(&mut self, to: usize, shown: &mut Shown) {
        let text = &self.written[self.at..to];
        if self.prose.is_none() && !text.trim_start().is_empty() {
            self.prose = Some(self.at);
        }
        self.code.follow(text);
        shown.text += text;
        self.sorted.text += text;
        self.at = to;
    }

    /// Whether the text that runs up to here announces an example, or is one.
    fn follows_example_cue(&self) -> bool {
        let Some(prose) = self.prose else {
            return false;
        };
        let from = self
            .written
            .floor_char_boundary(self.at.saturating_sub(LEAD_IN_BYTES));
        let from = from.max(prose).max(self.example_end.unwrap_or(0));
        let lead_in = &self.written[from..self.at];
        let mut beyond_closers = lead_in.trim_start();
        while let Ok(rest) = after(beyond_closers, &CLOSERS) {
            beyond_closers = rest.trim_start();
        }
        let goes_on = self.example_end == Some(from) && beyond_closers.is_empty();
        goes_on || only_shows(lead_in)
    }

    fn recovers(&self) -> bool {
        self.recover && !self.tools.is_empty()
    }

    fn offset(&self, rest: &str) -> usize {
        self.written.len() - rest.len()
    }
}

/// What the text at the cursor is, and where in `written` that ends.
enum Verdict {
    Wait,
    Text(usize),
    Calls(Vec<Draft>, usize),
}
