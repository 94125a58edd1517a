//! How a turn ends.

use crate::core::{error::Error, event::Outcome};

pub(super) struct End {
    pub outcome: Outcome,
    pub message: String,
}

impl End {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { outcome, message }
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::new(Outcome::Failed, error.to_string())
    }
}
