//! What going back needs of a session's log.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use super::queries::Log;
use crate::core::{
    error::{Error, Result},
    event::{Event, Question},
    turns::{Begun, Running, Step},
};

impl Log {
    /// The turns that are still part of the conversation, the latest first.
    pub fn standing_turns(&self) -> Vec<Begun> {
        let state = self.state.borrow();
        let begun = state.turns.begun.iter().rev();
        begun.filter(|it| !it.is_rewound).copied().collect()
    }

    pub fn question_of(&self, turn: u64) -> Result<Arc<Question>> {
        match self.store.event(self.key, turn)? {
            Event::Queued(question) => Ok(question),
            _ => Err(Error::NotFound(format!("there is no turn {turn}"))),
        }
    }

    /// What was said to steer a turn that began at this event.
    pub fn steering_since(&self, event: u64) -> Result<Vec<Arc<Question>>> {
        let mut queued = Vec::new();
        self.store
            .visit(self.key, event - 1, |record| match &record.event {
                Event::Asked(asked) if asked.queued != record.turn => queued.push(asked.queued),
                _ => {}
            })?;
        queued.into_iter().map(|it| self.question_of(it)).collect()
    }

    /// What undo would take back of the turns from the one that began at this event, the latest first.
    pub fn steps_since(&self, event: u64) -> Vec<Step> {
        self.state.borrow().turns.steps_since(event)
    }

    /// What undo would take back next, if that is this turn's.
    pub fn step_of(&self, turn: u64) -> Option<Step> {
        self.step_to_undo().filter(|step| step.turn == turn)
    }

    /// The files that calls have named, from this event on.
    pub fn files_used_since(&self, event: u64) -> Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        self.store.visit(self.key, event - 1, |record| {
            if let Event::ToolStarted { action, .. } = &record.event {
                files.extend(action.path.clone());
            }
        })?;
        Ok(files)
    }

    /// The number of the running turn's first answer.
    pub fn first_answer(&self) -> Option<u64> {
        self.of_running(|running| running.first_answer)
    }

    /// The text of the running turn's latest answer.
    pub fn final_message(&self) -> Result<String> {
        let Some(number) = self.of_running(|running| running.last_answer) else {
            return Ok(String::new());
        };
        Ok(match self.store.event(self.key, number)? {
            Event::Answer(answer) => answer.text,
            _ => String::new(),
        })
    }

    /// The number of the event that began the sub-task under way.
    pub fn subtask_since(&self) -> Option<u64> {
        self.of_running(|running| Some(running.subtask.as_ref()?.since))
    }

    /// The ids of the calls that have no result yet.
    pub fn open_calls(&self) -> Vec<String> {
        let ids = |it: &Running| Some(it.open_calls.iter().map(|call| call.id.clone()).collect());
        self.of_running(ids).unwrap_or_default()
    }

    fn of_running<T>(&self, read: impl FnOnce(&Running) -> Option<T>) -> Option<T> {
        read(self.state.borrow().turns.running.as_ref()?)
    }
}
