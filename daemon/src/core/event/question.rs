//! A question as it is queued, and as it enters the conversation.

use std::{ops::Not, path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::core::{
    chat::Content,
    choice::Mode,
    think::{Effort, Think},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    pub label: Label,
    /// What the model gets, with commands expanded and attachments added.
    pub content: Content,
    /// The user's own words, where `content` also has piped or attached text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typed: Option<String>,
    /// The files that `content` has whole, as they were on disk.
    #[serde(skip)]
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// What the custom command behind it asked for and does not get.
    #[serde(skip)]
    pub warning: Option<String>,
    pub key: Option<String>,
    /// The running turn that this question should enter.
    pub steers: Option<u64>,
    pub mode: Option<Mode>,
    pub no_reasoning: bool,
    /// Reasoning is on, whatever the settings say. Format 1 stores it beside `no_reasoning`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reasoning: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    pub no_tools: bool,
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Until>,
    /// The JSON Schema that the answer must be valid for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Arc<serde_json::Value>>,
}

/// A turn's work is done only when this command passes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Until {
    pub command: String,
    pub attempts: u32,
}

/// A question as people see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub asker: String,
    pub text: String,
    pub attachments: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    pub queued: u64,
    pub label: Label,
    pub mode: Mode,
    /// The notes that go before the question's text.
    pub preface: String,
    /// Set if the preface tells the model of new facts.
    pub facts: Option<Facts>,
}

/// What varies between projects and days, and therefore stays out of the system prompt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub directory: PathBuf,
    pub instructions: String,
    /// The project's files and git state when the session began. It is told only once.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub overview: String,
    pub date: String,
    pub mode: Mode,
    /// Where the questions that left the prompt are, once the model has been told of any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_in: Option<PathBuf>,
}

impl Question {
    /// Makes one question of this and a later message.
    pub fn extend(&mut self, later: &Self) {
        if self.typed.is_some() || later.typed.is_some() {
            let typed = [&*self, later].map(|it| it.typed.as_deref().unwrap_or(&it.content.text));
            self.typed = Some(typed.join("\n\n"));
        }
        self.label.text += &format!("\n\n{}", later.label.text);
        self.label
            .attachments
            .extend_from_slice(&later.label.attachments);
        self.content.text += &format!("\n\n{}", later.content.text);
        self.content.images.extend_from_slice(&later.content.images);
    }

    /// `None` leaves it to the settings.
    pub fn think(&self) -> Option<Think> {
        let on = (self.reasoning || self.no_reasoning).then_some(self.reasoning);
        Think::of(on, self.effort)
    }
}
