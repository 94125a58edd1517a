//! The call that the model is writing, and how much of it a follower has had.

use super::tail::Tail;
use crate::core::calls::Glimpse;

const MAX_PATH_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct CallUnderWay {
    /// `None` if there is no such call.
    head: Option<CallHead>,
    /// Rises with each call and each argument.
    serial: u64,
    text: Tail,
    /// The line breaks in the whole argument.
    breaks: u32,
}

/// All of a call but the text of its argument.
#[derive(Clone, Default, PartialEq)]
pub struct CallHead {
    pub index: u32,
    pub tool: String,
    pub path: String,
    pub argument: String,
}

pub struct CallNews {
    pub head: CallHead,
    pub text: String,
    /// The argument's line, from 1, in which `text` begins.
    pub line: u32,
}

#[derive(Default)]
pub(super) struct CallCursor {
    head: Option<CallHead>,
    serial: u64,
    offset: usize,
}

impl CallUnderWay {
    pub fn take(&mut self, glimpse: Glimpse) {
        let head = self.head.get_or_insert_default();
        match glimpse {
            Glimpse::Call { index, tool } => {
                (head.index, head.tool) = (index, tool);
                (head.path, head.argument) = Default::default();
            }
            Glimpse::Argument(name) => head.argument = name,
            Glimpse::Path(more) => {
                head.path += more.trim_end_matches(['\r', '\n']);
                return (head.path).truncate(head.path.floor_char_boundary(MAX_PATH_BYTES));
            }
            Glimpse::Text(more) => {
                self.breaks += line_breaks(&more);
                return self.text.push(&more);
            }
        }
        self.serial += 1;
        (self.text, self.breaks) = Default::default();
    }

    pub fn is_shown(&self) -> bool {
        self.head.is_some()
    }

    pub fn end(&mut self) {
        (self.head, self.text) = Default::default();
    }
}

impl CallCursor {
    pub fn news(&mut self, call: &CallUnderWay) -> Option<CallNews> {
        let head = call.head.as_ref()?;
        if std::mem::replace(&mut self.serial, call.serial) != call.serial {
            (self.head, self.offset) = Default::default();
        }
        let text = call.text.take_new(&mut self.offset);
        let is_known = self.head.as_ref() == Some(head) && text.is_empty();
        (!is_known).then(|| CallNews {
            head: self.head.insert(head.clone()).clone(),
            line: call.breaks - line_breaks(&text) + 1,
            text,
        })
    }
}

fn line_breaks(text: &str) -> u32 {
    text.matches('\n').count() as u32
}
