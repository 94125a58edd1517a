//! What an answer is streamed in.

use crate::core::{
    calls::Fragment,
    chat::{ReasoningField, Usage},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// How far the server has read the prompt. `processed` includes what was `cached`.
    Progress {
        total: u32,
        cached: u32,
        processed: u32,
        ms: f64,
    },
    Text(String),
    Reasoning(ReasoningField, String),
    Call(Fragment),
    /// The last piece.
    Done {
        finish: String,
        usage: Usage,
    },
}

impl Piece {
    /// How much it adds to the answer. A fragment of a call never counts as nothing.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Reasoning(_, text) => text.len(),
            Self::Call(Fragment {
                id,
                name,
                arguments,
                ..
            }) => {
                let labels: usize = id.iter().chain(name).map(String::len).sum();
                (labels + arguments.len()).max(1)
            }
            Self::Progress { .. } | Self::Done { .. } => 0,
        }
    }
}
