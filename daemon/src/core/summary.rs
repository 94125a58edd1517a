//! What a turn or a command did, for people. The serde form is part of the stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TurnSummary {
    pub elapsed_ms: u64,
    pub changes: Option<ChangedFiles>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedFiles {
    pub files: Vec<ChangedFile>,
    /// How many more there are.
    pub unlisted: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: String,
    pub kind: ChangeKind,
    /// Lines added and removed. `None` if the file is no text, or too large to compare.
    pub lines: Option<(u32, u32)>,
    /// The hunks of a unified diff. Empty for a whole turn, a file of secrets or a long change.
    pub diff: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Created,
    Modified,
    Deleted,
}
