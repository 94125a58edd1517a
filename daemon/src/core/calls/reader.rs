//! Sorts one answer, as it streams, into text, reasoning and calls.
//!
//! The outcome does not depend on where the stream was split.

use std::{collections::HashSet, mem, sync::Arc};

use super::{
    draft::{Draft, Gathered},
    example::{Code, only_shows},
    markup::{self, Block, CLOSERS, NoCall, OPENERS, after},
    native::{Fragment, Native},
    preview::Unsorted,
    repair,
};
use crate::core::chat::ToolSpec;

const THINK: &str = "<think>";
const THINK_END: &str = "</think>";
/// How much of the text before markup can say that it is no call.
const LEAD_IN_BYTES: usize = 240;

/// A stretch of an answer, as people see it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shown {
    pub text: String,
    pub reasoning: String,
}

impl Shown {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.reasoning.is_empty()
    }
}

#[derive(Debug)]
pub struct Finished {
    /// Text that was held back and turned out to be no call.
    pub rest: Shown,
    /// All content as the model wrote it, markup included.
    pub written: String,
    /// Whether the calls came from the text.
    pub recovered: bool,
    pub calls: Vec<Gathered>,
}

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
    recovered: Vec<Draft>,
    native: Native,
}

#[derive(Default)]
enum State {
    /// Nothing but white space so far.
    #[default]
    Start,
    Thinking,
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
            drafts = self.recovered;
        }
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
        }
    }

    /// Sorts some more of the text. False if that needs more of it, or at the `end` if none is left.
    fn step(&mut self, shown: &mut Shown, end: bool) -> bool {
        if self.at == self.written.len() {
            return false;
        }
        match self.state {
            State::Start => self.start(shown, end),
            State::Thinking => self.think(shown, end),
            State::Prose => self.prose(shown, end),
            State::Calls { .. } => self.after_calls(shown, end),
        }
    }

    fn start(&mut self, shown: &mut Shown, end: bool) -> bool {
        let text = self.written[self.at..].trim_start();
        match after(text, &[THINK]) {
            Ok(rest) => {
                self.at = self.offset(rest);
                self.state = State::Thinking;
                return true;
            }
            Err(NoCall::Unfinished(_)) if !end => return false,
            Err(_) => {}
        }
        if self.at > 0 {
            // The gap between reasoning and answer is part of neither.
            self.at = self.offset(text);
        }
        if self.recovers() {
            let verdict = self.verdict(markup::bare(text, &self.tools), end);
            if !matches!(verdict, Verdict::Text(_)) {
                return self.apply(verdict, true, shown);
            }
        }
        self.state = State::Prose;
        true
    }

    fn think(&mut self, shown: &mut Shown, end: bool) -> bool {
        let text = &self.written[self.at..];
        if let Some((thought, rest)) = text.split_once(THINK_END) {
            shown.reasoning += thought;
            self.at = self.offset(rest);
            self.state = State::Start;
            return true;
        }
        let tag = text.rfind('<');
        let tag = tag.filter(|&at| !end && THINK_END.starts_with(&text[at..]));
        let thought = &text[..tag.unwrap_or(text.len())];
        shown.reasoning += thought;
        self.at += thought.len();
        false
    }

    fn prose(&mut self, shown: &mut Shown, end: bool) -> bool {
        let text = &self.written[self.at..];
        let plain = match self.recovers() {
            true => text.find(['<', '[']).unwrap_or(text.len()),
            false => text.len(),
        };
        if plain > 0 || self.code.is_open() {
            self.show(self.at + plain.max(1), shown);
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
            Err(NoCall::Text(_)) => self.verdict(markup::tagged(text, &self.tools), end),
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
        let faulty = |draft: &Draft| repair::object(&draft.arguments, true).is_err();
        match block {
            Ok((drafts, rest)) if self.relaying && drafts.iter().any(faulty) => {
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
            Verdict::Text(to) => self.show(to.max(self.at + 1), shown),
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

    fn show(&mut self, to: usize, shown: &mut Shown) {
        let text = &self.written[self.at..to];
        if self.prose.is_none() && !text.trim_start().is_empty() {
            self.prose = Some(self.at);
        }
        self.code.follow(text);
        shown.text += text;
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
        let is_closer = |word| CLOSERS.contains(&word);
        let goes_on = self.example_end == Some(from) && lead_in.split_whitespace().all(is_closer);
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
