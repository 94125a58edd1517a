//! The events that change earlier parts of the prompt.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compacted {
    pub rewrite: Rewrite,
    pub tokens_before: u32,
    pub tokens_after: u32,
    pub background: bool,
}

/// How a compaction changes the prompt. Messages are named by the events that made them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rewrite {
    /// `opening` replaces the messages before `keep_from`.
    Replace {
        keep_from: u64,
        opening: String,
        /// `None` if those messages were dropped without one.
        summary: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        saved: Option<SavedQuestions>,
        /// Shortens the turns that came after the summary was begun.
        #[serde(skip_serializing_if = "Option::is_none")]
        then: Option<Box<Rewrite>>,
    },
    Shorten {
        /// Answers before this one lose their reasoning.
        keep_from: u64,
        results: Vec<(u64, String)>,
    },
}

/// The files that an opening refers the model to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedQuestions {
    pub directory: PathBuf,
    /// The `Asked` events whose questions have a file of their own.
    pub questions: Vec<u64>,
}

/// Images that a server refused leave the prompt for good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImagesLeftOut {
    /// The event that made each one's message, and its index there. In order.
    pub images: Vec<(u64, usize)>,
    /// Ends the message's text, once for each image.
    pub note: String,
}
