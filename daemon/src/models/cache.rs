//! What one server is believed to have cached, and how its models treat that cache.
//!
//! No server tells before it is asked to read, and asking for less than it holds makes it drop the
//! rest. So the daemon keeps track.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;
use uuid::Uuid;

use super::{manner::Manner, template::Template};
use crate::core::chat::Prompt;

/// A session that so many others have followed is simply displaced.
const MAX_SLOTS: usize = 64;

#[derive(Default)]
pub(super) struct Cache {
    /// One for each recent user of the server, the latest first. Only that one is sure to be whole,
    /// since servers clear idle slots when they need the room.
    slots: Vec<Slot>,
    habits: HashMap<String, Habits>,
    /// For each model, the probe's name for its template and what rendering that showed.
    pub templates: HashMap<String, (Option<Uuid>, Option<Template>)>,
}

struct Slot {
    /// A session's id, or the gateway or the doctor.
    owner: String,
    model: String,
    content: Cached,
    /// Set while the engine holds more of the session than it has saved.
    unsaved: Option<Resume>,
}

/// What a session's next prompt will begin with.
pub enum Resume {
    /// The body of a chat request that ends in the latest answer.
    Chat(Value),
    Text(String),
}

/// What a server has of one session.
#[derive(Clone)]
pub enum Cached {
    Holds(Read),
    /// The server has restarted or reloaded the model since.
    Lost,
    /// The server has worked for somebody else since.
    Displaced,
    Unknown,
}

/// A prompt that a server has read.
#[derive(Clone)]
pub enum Read {
    Messages(Prompt),
    /// As the model's template renders them.
    Text(Arc<str>),
}

/// What the daemon has seen a model do, where no rendering of its template could tell.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// The cache cannot go back to where a slice's placeholder question began.
    pub rereads_slices: bool,
    /// The template leaves out the reasoning of earlier turns.
    pub drops_reasoning: bool,
    /// Turning reasoning off changes the start of the prompt.
    pub switch_rewrites_prefix: bool,
    /// The manner that got past a refusal.
    pub manner: Option<Manner>,
}

impl Cache {
    pub fn of(&self, owner: &str, model: &str) -> Cached {
        match self.slots.iter().find(|slot| slot.is(owner, model)) {
            Some(slot) => slot.content.clone(),
            None if self
                .slots
                .first()
                .is_some_and(|latest| latest.owner != owner) =>
            {
                Cached::Displaced
            }
            None => Cached::Unknown,
        }
    }

    pub fn is_in_use(&self, model: &str) -> bool {
        self.slots
            .iter()
            .any(|slot| slot.model == model && !matches!(slot.content, Cached::Lost))
    }

    /// A request goes out for this owner.
    pub fn occupy(&mut self, owner: &str, model: &str) {
        if self.slots.first().is_some_and(|slot| slot.is(owner, model)) {
            return;
        }
        self.slots.retain(|slot| slot.owner != owner);
        self.slots.truncate(MAX_SLOTS - 1);
        if let Some(previous) = self
            .slots
            .first_mut()
            .filter(|slot| !matches!(slot.content, Cached::Lost))
        {
            (previous.content, previous.unsaved) = (Cached::Displaced, None);
        }
        let (owner, model) = (owner.into(), model.into());
        self.slots.insert(
            0,
            Slot {
                owner,
                model,
                content: Cached::Unknown,
                unsaved: None,
            },
        );
    }

    /// Counts only if nobody else has sent a request in the meantime.
    pub fn set(&mut self, owner: &str, content: Cached) {
        if let Some(latest) = self.slots.first_mut().filter(|slot| slot.owner == owner) {
            latest.content = content;
        }
    }

    pub fn set_unsaved(&mut self, owner: &str, resume: Resume) {
        if let Some(latest) = self.slots.first_mut().filter(|slot| slot.owner == owner) {
            latest.unsaved = Some(resume);
        }
    }

    /// The latest user and what there is to save of it.
    pub fn take_unsaved(&mut self, unless_owner: Option<&str>) -> Option<(String, Resume)> {
        let latest = self
            .slots
            .first_mut()
            .filter(|slot| unless_owner != Some(&slot.owner))?;
        Some((latest.owner.clone(), latest.unsaved.take()?))
    }

    /// The server has ended.
    pub fn lose_all(&mut self) {
        self.habits.clear();
        for slot in &mut self.slots {
            (slot.content, slot.unsaved) = (Cached::Lost, None);
        }
    }

    /// The model has been unloaded or restarted, maybe with another template.
    pub fn lose(&mut self, model: &str) {
        self.habits.remove(model);
        for slot in self.slots.iter_mut().filter(|slot| slot.model == model) {
            slot.content = Cached::Lost;
        }
    }

    pub fn habits(&mut self, model: &str) -> &mut Habits {
        self.habits.entry(model.into()).or_default()
    }
}

impl Slot {
    fn is(&self, owner: &str, model: &str) -> bool {
        self.owner == owner && self.model == model
    }
}
