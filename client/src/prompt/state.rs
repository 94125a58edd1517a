//! What the inline prompt holds beside the chat: the draft, its history and its menus.

use std::{mem, path::PathBuf, time::Duration};

use anyhow::Result;
use mm_proto::v1::{Decision, Severity};
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::Instant,
};

use super::{
    complete::{self, Completion},
    editor::Editor,
    terminal::Terminal,
};
use crate::{
    chat::{Chat, Picker},
    history::{self, History},
    render::{menu::Menu, paint::Ink},
};

/// After this long without a key, the server may read the draft.
const TYPING_PAUSE: Duration = Duration::from_millis(500);

pub struct Prompt {
    pub chat: Chat,
    pub terminal: Terminal,
    pub editor: Editor,
    pub history: History,
    /// Entries that wait to learn which session they belong to.
    pub unsaved: Vec<String>,
    /// A list that has the keyboard.
    pub picker: Option<Picker>,
    pub completions: Option<Menu<Completion>>,
    /// The answer that the arrow keys have chosen, with the number of its approval.
    pub chosen: Option<(u64, Decision)>,
    /// Takes the place of the status line until the next key.
    pub hint: Option<&'static str>,
    /// The project's paths, while an `@word` is being typed.
    pub paths: Option<Vec<String>>,
    pub indexing: Option<JoinHandle<Vec<String>>>,
    /// When typing counts as paused.
    pub pause: Option<Instant>,
}

impl Prompt {
    pub fn new(chat: Chat, ink: Ink) -> Result<Self> {
        Ok(Self {
            chat,
            editor: Editor::new(),
            history: History::load(history::path()?),
            unsaved: Vec::new(),
            picker: None,
            completions: None,
            chosen: None,
            hint: None,
            paths: None,
            indexing: None,
            pause: None,
            terminal: Terminal::take(ink)?,
        })
    }

    /// The number of the approval that waits.
    pub fn approval(&self) -> Option<u64> {
        self.chat.client.approval.as_ref().map(|it| it.number)
    }

    pub fn typed_decision(&self) -> Option<Decision> {
        let approval = self.chat.client.approval.as_ref()?;
        Some(approval.read(&self.editor.text())?.0)
    }

    pub fn chosen_decision(&self) -> Option<Decision> {
        let (number, decision) = self.chosen?;
        (self.approval()? == number).then_some(decision)
    }

    pub fn save_history(&mut self) {
        if self.chat.pending.is_moving() {
            return;
        }
        for entry in mem::take(&mut self.unsaved) {
            if let Err(error) = self.history.save(&entry, &self.chat.client.session.id) {
                let warning = format!("Cannot save the history: {error}");
                self.chat.transcript.notice(Severity::Warning, &warning);
            }
        }
    }

    /// Replaces the draft as if the user had typed `text`.
    pub fn recall(&mut self, text: &str) {
        self.completions = None;
        self.editor.set(text);
        self.typed();
    }

    /// Follows each change that the user makes to the draft.
    pub fn typed(&mut self) {
        let is_first_letter = |draft: String| draft.chars().count() == 1;
        if self.pause.is_none() && self.question_so_far().is_some_and(is_first_letter) {
            self.chat.preread(String::new());
        }
        self.pause = Some(Instant::now() + TYPING_PAUSE);
    }

    pub fn paused(&mut self) {
        self.pause = None;
        if let Some(draft) = self.question_so_far() {
            self.chat.preread(draft);
        }
    }

    fn question_so_far(&self) -> Option<String> {
        let draft = self.editor.text().trim_end().to_owned();
        let is_question = !draft.is_empty() && !draft.starts_with(['/', '!']);
        (is_question && !self.chat.is_running()).then_some(draft)
    }

    /// Offers completions for the word at the cursor.
    pub fn complete(&mut self) {
        let (word, first) = self.editor.word();
        let menu = if let Some(path) = word.strip_prefix('@')
            && !self.chat.daemon().is_remote()
        {
            let directory = PathBuf::from(&self.chat.client.session.directory);
            let menu = complete::paths(path, &directory, self.paths.as_deref().unwrap_or_default());
            if self.paths.is_none() && self.indexing.is_none() {
                self.indexing = Some(spawn_blocking(move || complete::index(&directory)));
            }
            Some(menu)
        } else {
            self.paths = None;
            let name = word.strip_prefix('/').filter(|_| first);
            name.map(|name| complete::commands(name, &self.chat.custom_commands))
        };
        self.completions = menu.filter(|menu| !menu.choices.is_empty());
    }
}
