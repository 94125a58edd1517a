//! Undo, redo and diff.

use std::sync::Arc;

use super::Session;
use crate::{
    agent::{turn::record_changes, work::Workspace},
    config::Environment,
    core::{
        clip::some_names,
        context::notes,
        error::{Error, Result},
        event::{Event, Undone},
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Undo,
    Redo,
}

impl Session {
    pub async fn undo(&self, environment: &Environment) -> Result<Undone> {
        let undoing = reverse(self.workspace.clone(), environment.clone(), Direction::Undo);
        self.errand_to_its_end(environment, undoing).await
    }

    pub async fn redo(&self, environment: &Environment) -> Result<Undone> {
        let redoing = reverse(self.workspace.clone(), environment.clone(), Direction::Redo);
        self.errand_to_its_end(environment, redoing).await
    }

    /// Without a turn, of the one that undo would take back.
    pub async fn diff(
        &self,
        environment: &Environment,
        turn: Option<u64>,
        as_patch: bool,
    ) -> Result<Vec<u8>> {
        let (workspace, caller) = (self.workspace.clone(), environment.clone());
        let log = &self.workspace.log;
        let status = log.status();
        if let Some(turn) = turn.filter(|&turn| turn > status.row.digest.last_event) {
            return Err(Error::NotFound(format!("there is no turn {turn}")));
        }
        if !status.is_busy() && log.read(|state| state.turns.changes.open_call.is_some()) {
            let recording = async move { record_changes(&workspace, &caller).await };
            self.errand_to_its_end(environment, recording).await?;
        }
        let sources = log.read(|state| {
            let changes = &state.turns.changes;
            let turn = turn.or(changes.done.last().map(|step| step.turn))?;
            changes.by_turn.get(&turn).cloned()
        });
        let Some(sources) = sources else {
            return Ok(Vec::new());
        };
        let diff = self
            .workspace
            .checkpoints
            .diff(sources, as_patch, environment)
            .await;
        diff.map_err(|error| Error::Blocked(format!("cannot show the changes: {error:#}")))
    }
}

async fn reverse(
    workspace: Arc<Workspace>,
    environment: Environment,
    direction: Direction,
) -> Result<Undone> {
    let log = &workspace.log;
    record_changes(&workspace, &environment).await?;
    let (verb, step) = log.read(|state| match direction {
        Direction::Undo => ("undo", state.turns.changes.done.last().cloned()),
        Direction::Redo => ("redo", state.turns.changes.undone.last().cloned()),
    });
    let step = step.ok_or_else(|| Error::Blocked(format!("there is nothing to {verb}")))?;
    let reversed = workspace.checkpoints.reverse(step, &environment).await;
    let mut undone = reversed.map_err(|error| {
        Error::Blocked(format!(
            "cannot {verb}: {error:#}. No file is half written: {verb} again to finish"
        ))
    })?;
    let files = some_names(&[&undone.restored[..], &undone.deleted].concat());
    let event = match direction {
        Direction::Undo => {
            undone.note = notes::undone(&files);
            Event::Undone(undone.clone())
        }
        Direction::Redo => {
            undone.note = notes::redone(&files);
            // What undo could not reach is in place anyway.
            undone.notes.clear();
            Event::Redone(undone.clone())
        }
    };
    log.append_to(0, event)?;
    Ok(undone)
}
