//! A call as the model made it, and the check of its arguments.

use super::repair;
use crate::core::chat::Call;

#[derive(Debug, Default)]
pub(super) struct Draft {
    pub id: Option<String>,
    pub name: String,
    pub arguments: String,
    /// Its markup breaks off, so the arguments may be partial even if they parse.
    pub unfinished: bool,
}

#[derive(Debug, PartialEq)]
pub struct Gathered {
    /// Its arguments are a valid JSON object, `{}` if there is a problem.
    pub call: Call,
    /// Why the call must not run, in words for the model.
    pub problem: Option<String>,
}

impl Draft {
    pub fn new(name: String, arguments: String) -> Self {
        Self {
            name,
            arguments,
            ..Self::default()
        }
    }

    pub fn is_faulty(&self) -> bool {
        self.unfinished || repair::object(&self.arguments, true).is_err()
    }

    /// `cut` says that the length limit ended the answer in this call.
    pub fn check(self, id: String, cut: bool, mend: bool) -> Gathered {
        let checked = if cut {
            Err(
                "This call was cut off by the length limit and did not run. Make a smaller one."
                    .into(),
            )
        } else if self.unfinished {
            Err("This call breaks off and did not run. Close every string, bracket and tag.".into())
        } else {
            repair::object(&self.arguments, mend).map_err(|why| {
                format!(
                    "This call did not run: its arguments are unreadable ({why}). Send valid JSON."
                )
            })
        };
        Gathered {
            problem: checked.as_ref().err().cloned(),
            call: Call {
                id,
                name: self.name,
                arguments: checked.unwrap_or_else(|_| "{}".into()),
            },
        }
    }
}
