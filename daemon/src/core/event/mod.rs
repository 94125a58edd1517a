//! What a session's log holds.
//!
//! The serde form of these types is the stored format. Whatever the model was told is stored as the
//! very text that was sent, so that a later release sends the same bytes.

mod question;
mod rewrite;

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

pub use self::{
    question::{Asked, Facts, Label, Question, Until},
    rewrite::{Compacted, ImagesLeftOut, Rewrite, SavedQuestions},
};
use crate::core::{
    chat::{Call, Content, ReasoningField, ToolSpec, Usage, arguments},
    choice::{Choice, Mode},
    summary::{ChangedFiles, TurnSummary},
    think::Effort,
};

#[derive(Clone, Debug)]
pub struct Record {
    /// Counts from 1 in each session.
    pub number: u64,
    pub time_ms: i64,
    /// The number of the `Queued` event that began its turn, or zero.
    pub turn: u64,
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The user picked a model. The next turn configures the session anew.
    Chose(Choice),
    Configured(Arc<Setup>),
    Queued(Arc<Question>),
    Asked(Asked),
    Answer(Answer),
    ApprovalAsked {
        action: Action,
        reason: String,
        rules: Vec<String>,
    },
    ApprovalAnswered {
        approval: u64,
        verdict: Verdict,
    },
    /// Rules of "for this session" hold no longer.
    Revoked(Vec<String>),
    /// For the running turn, and the questions that this client has queued.
    ModeChanged {
        mode: Mode,
        client: String,
    },
    /// The model hears of that, at the turn's next step.
    ModeTold {
        mode: Mode,
        note: String,
    },
    ToolStarted {
        action: Action,
        count: u32,
        limit: u32,
    },
    ToolFinished {
        action: Action,
        status: ToolStatus,
        content: Content,
    },
    /// A note for the model in the middle of a turn.
    Nudged(String),
    /// Format 1's checkpoint: a git tree, before a turn's first call that may write and after that turn.
    Saved(String),
    /// A call changed files. The checkpoints have a record of it, unless it is `uncovered`.
    Changed {
        /// The number of its `ToolStarted` event.
        call: u64,
        /// Why there is no record.
        uncovered: Option<String>,
    },
    TurnEnded {
        outcome: Outcome,
        message: String,
        denied_calls: u32,
        /// `None` if the turn never began, or a crash ended it.
        #[serde(skip_serializing_if = "Option::is_none")]
        summary: Option<TurnSummary>,
    },
    Notice {
        severity: Severity,
        text: String,
    },
    Compacted(Compacted),
    ImagesLeftOut(ImagesLeftOut),
    CommandRan {
        asker: String,
        command: String,
        output: String,
        failed: bool,
        note: String,
    },
    /// Within a turn the model hears of it at once, and else with the next question.
    JobEnded(JobEnd),
    Undone(Undone),
    Redone(Undone),
    Rewound(Rewound),
    /// The command of `until` was run.
    Checked(Checked),
    /// A sub-task begins. Until it ends, each open call has this stand-in for a result, by its id.
    Delegated(Vec<(String, String)>),
    /// The answer as JSON that is valid for the question's schema.
    Validated(String),
    /// The events before this one were copied from another session.
    Forked,
}

/// What every request of a session begins with, and where it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub profile: Option<String>,
    pub provider: String,
    pub base_url: String,
    pub model: String,
    pub system: String,
    pub tools: Arc<[ToolSpec]>,
    pub style: ToolStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStyle {
    Native,
    /// The template cannot carry tools, so the system prompt describes them.
    Text,
    /// The session was started without tools.
    Omitted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checked {
    pub until: Until,
    /// Counts from 1. Zero is the run before the model begins.
    pub attempt: u32,
    pub passed: bool,
    pub output: String,
    /// For the model. Empty if it need not hear of this run.
    pub note: String,
}

/// The prompt goes back to what it was before an earlier event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rewound {
    /// The first event that leaves the prompt.
    pub from: u64,
    pub part: Part,
    /// For the model, unless it is empty.
    pub note: String,
}

/// What a rewind takes out of the prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Turns {
        /// The earliest of them, and its question.
        first: u64,
        question: Label,
        count: u32,
        /// Their changes that are still in place.
        kept_files: Vec<String>,
    },
    /// What the running turn has done to make a command pass.
    Attempt,
    Subtask,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// As shown: without the markup of calls and reasoning.
    pub text: String,
    pub reasoning: String,
    /// Set if the server sent reasoning in a field of its own.
    pub reasoning_field: Option<ReasoningField>,
    /// This many bytes went out live as text, before a closing tag showed them to be the reasoning.
    #[serde(default)]
    pub reasoning_as_text: usize,
    /// The content as the model wrote it, where that differs from `text`.
    pub written: Option<String>,
    /// The calls were recovered from `written`.
    pub recovered: bool,
    pub calls: Vec<Call>,
    pub usage: Usage,
    pub window: Option<u32>,
    /// Which start of the server wrote it, where that can be told.
    pub server_instance: Option<String>,
    /// The level of reasoning that it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    pub end: AnswerEnd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerEnd {
    #[default]
    Complete,
    Cut,
    Interrupted,
    /// The answer stays in the transcript but out of the prompt.
    Discarded,
}

/// A tool call, described for people.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Action {
    pub call_id: String,
    pub tool: String,
    pub subject: String,
    pub path: Option<PathBuf>,
    pub diff: Option<String>,
    /// What it was seen to change, if it names no file. Set once it has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangedFiles>,
    /// The first and last line that it read, unless that was the whole file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<(u32, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub decision: Decision,
    pub reason: String,
    pub client: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Once,
    Session,
    Always,
    Deny,
    /// The mode changed before anybody answered.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolStatus {
    Ok,
    Failed,
    Denied,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed,
    Failed,
    Cancelled,
    Interrupted,
    Limit,
    /// The question cannot fit the window, and leaves the prompt again.
    Refused,
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

/// A background job has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobEnd {
    /// For the user.
    pub text: String,
    /// For the model.
    pub note: String,
}

/// What an undo or a redo did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Undone {
    pub turn: u64,
    pub restored: Vec<String>,
    pub deleted: Vec<String>,
    pub kept: Vec<String>,
    /// For the user: what else could not be taken back.
    pub notes: Vec<String>,
    /// For the model.
    pub note: String,
    /// The checkpoints' record of it. Format 1 has none, and so no redo.
    pub record: Option<u64>,
}

impl Answer {
    /// Whether it was the window, and not `max_tokens`, that cut it off.
    pub fn filled_window(&self) -> bool {
        let counts = [self.usage.prompt_tokens, self.usage.completion_tokens];
        let total: u64 = counts.into_iter().flatten().map(u64::from).sum();
        self.end == AnswerEnd::Cut && self.window.is_some_and(|window| total + 1 >= window.into())
    }

    pub fn discarded(self) -> Self {
        let end = AnswerEnd::Discarded;
        Self { end, ..self }
    }
}

impl Action {
    /// For a call that never got as far as being understood.
    pub fn of(call: &Call) -> Self {
        Self {
            call_id: call.id.clone(),
            tool: call.name.clone(),
            subject: arguments::subject(&call.arguments).unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl Event {
    /// The text that a search looks at.
    pub fn searchable(&self) -> Vec<&str> {
        match self {
            Self::Queued(question) => vec![&question.label.text],
            Self::Answer(answer) => vec![&answer.text],
            Self::ToolFinished {
                action, content, ..
            } => vec![&action.subject, &content.text],
            Self::CommandRan {
                command, output, ..
            } => vec![command, output],
            _ => Vec::new(),
        }
    }
}
