//! What outlives compactions because code tracks it, whatever the model's summary forgets.

use std::{path::PathBuf, sync::Arc};

use super::notes;
use crate::core::event::{Action, Question, SavedQuestions};

const MOST_ITEMS: usize = 500;

#[derive(Clone, Default)]
pub(super) struct Memory {
    /// Every question and steering message, oldest first.
    said: Vec<Arc<Said>>,
    /// The last compaction took the messages before this event out of the prompt.
    pub kept_from: u64,
    pub saved: Option<SavedQuestions>,
    /// Files that tools used, the latest last, and whether they were changed.
    files: Vec<(PathBuf, bool)>,
    pub summary: Option<Arc<str>>,
    /// What mm has told the model of the latest turn's job: its conditions, and an open sub-task.
    pub orders: Vec<String>,
    /// The plan that is being carried out, and the number of its answer.
    pub plan: Option<(u64, Arc<str>)>,
}

/// A question or a steering message.
pub(super) struct Said {
    pub number: u64,
    pub turn: u64,
    /// The user's own words. A custom command counts as what it stands for.
    pub typed: Arc<str>,
    /// All that the model got.
    pub text: Arc<str>,
    /// Names the part of `text` that may have to go to a file.
    pub what_came_with: String,
}

impl Said {
    /// Whether text was piped or attached.
    pub fn has_material(&self) -> bool {
        self.typed != self.text
    }
}

impl Memory {
    pub fn hear(&mut self, number: u64, turn: u64, question: &Question) {
        let text = Arc::<str>::from(&*question.content.text);
        let names = &question.label.attachments;
        // Format 1 did not record the typed part, but its attachments can be told by their tags.
        let before_files = || notes::before_attachments(&text).filter(|_| !names.is_empty());
        let typed = question.typed.as_deref().or_else(before_files);
        let what_came_with = match (typed, &names[..]) {
            (None, _) => "a long question".into(),
            (Some(_), []) => "piped text".into(),
            (Some(_), names) => format!("attached {}", names.join(", ")),
        };
        self.said.push(Arc::new(Said {
            number,
            turn,
            typed: typed.map_or_else(|| text.clone(), Arc::from),
            text,
            what_came_with,
        }));
    }

    pub fn unhear(&mut self, turn: u64) {
        self.said.retain(|said| said.turn != turn);
    }

    pub fn touch(&mut self, action: &Action) {
        let Some(path) = action.path.as_ref().filter(|_| action.tool != "search") else {
            return;
        };
        let known = self.files.iter().position(|(file, _)| file == path);
        let changed_before = known.is_some_and(|index| self.files.remove(index).1);
        let changed = changed_before || action.diff.is_some();
        self.files.push((path.clone(), changed));
        self.files
            .drain(..self.files.len().saturating_sub(MOST_ITEMS));
    }

    pub fn said_before(&self, number: u64) -> impl Iterator<Item = &Said> {
        let said = self.said.iter().map(Arc::as_ref);
        said.take_while(move |said| said.number < number)
    }

    /// The questions that have a file of their own.
    pub fn saved_questions(&self) -> impl Iterator<Item = &Said> {
        let has_file = move |said: &&Said| {
            self.saved
                .iter()
                .any(|it| it.questions.contains(&said.number))
        };
        self.said_before(self.kept_from).filter(has_file)
    }

    /// The latest first.
    pub fn files(&self, changed: bool) -> impl Iterator<Item = &PathBuf> {
        let files = self.files.iter().rev();
        files.filter_map(move |(path, was)| (*was == changed).then_some(path))
    }
}
