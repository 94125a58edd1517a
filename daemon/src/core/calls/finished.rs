//! What the reader makes of an answer.

use super::{draft::Gathered, stall::Stall};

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
    /// This many bytes at the start of the text were reasoning, as a closing tag showed afterwards.
    pub reasoning_as_text: usize,
    pub stall: Option<Stall>,
}

impl Finished {
    /// The whole answer, given what was shown of it while it streamed.
    pub fn whole(&self, text: &str, reasoning: &str) -> Shown {
        let text = format!("{text}{}", self.rest.text);
        let split = text.split_at_checked(self.reasoning_as_text);
        let (thought, text) = split.unwrap_or(("", &text));
        Shown {
            text: text.into(),
            reasoning: format!("{reasoning}{}{}", thought.trim_end(), self.rest.reasoning),
        }
    }
}
