//! The reader's handling of reasoning: where it ends, and a call at its end.

use super::{Draft, Reader, Shown, State, THOUGHTS};

impl Reader {
    pub(super) fn think(&mut self, tag: &str, shown: &mut Shown, end: bool) -> bool {
        let text = &self.written[self.at..];
        let closed = text.find(tag);
        let mut beginnings = (1..tag.len()).rev().filter(|_| !end);
        let held = beginnings.find(|&length| text.ends_with(&tag[..length]));
        let thought = &text[..closed.unwrap_or(text.len() - held.unwrap_or(0))];
        shown.reasoning += thought;
        self.sorted.reasoning += thought;
        self.at += thought.len();
        if closed.is_some() {
            self.at += tag.len();
            self.state = State::Start;
        }
        closed.is_some()
    }

    /// Whether a closing tag here ends reasoning that the template opened, and is not talked about.
    /// A client that is relayed to has the text already, and cannot be told.
    pub(super) fn may_end_thought(&self) -> bool {
        let before = &self.written[..self.at];
        let ends_sentence = before.trim_end().ends_with(['.', '!', '?']);
        let is_mentioned = before.ends_with([' ', '"', '\'', '(']) && !ends_sentence;
        let shows_example = || THOUGHTS.iter().any(|(open, _)| before.contains(open));
        !self.has_thought && !self.relaying && !is_mentioned && !shows_example()
    }

    /// The text so far has turned out to be reasoning, and the answer begins here.
    pub(super) fn set_text_apart(&mut self, shown: &mut Shown) {
        if self.prose.take().is_some() {
            shown.text += "\n\n";
            self.sorted.text += "\n\n";
        }
        self.reasoning_as_text = self.sorted.text.len();
        self.recovered.clear();
        (self.state, self.has_thought, self.example_end) = (State::Start, true, None);
    }

    /// The whole calls that reasoning ends in: the model has forgotten to close it first.
    pub(super) fn calls_ending(&self, reasoning: &str) -> Vec<Draft> {
        let mut reader = Self::new(self.tools.clone(), true);
        reader.written = reasoning.into();
        while reader.step(&mut Shown::default(), true) {}
        match reader.state {
            State::Calls { drafts, .. } if !drafts.iter().any(Draft::is_faulty) => drafts,
            _ => Vec::new(),
        }
    }
}
