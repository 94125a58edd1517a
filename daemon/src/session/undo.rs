//! Undo, redo and diff.

use std::sync::Arc;

use super::{handle::Session, task::Stoppable};
use crate::{
    agent::{Agent, Direction},
    config::Environment,
    core::{
        error::{Error, Result},
        event::Undone,
    },
};

impl Session {
    pub async fn undo(&self, environment: &Environment) -> Result<Undone> {
        let undo = |agent, environment| reverse(agent, environment, Direction::Undo);
        self.maintain(environment, Stoppable::No, undo).await
    }

    pub async fn redo(&self, environment: &Environment) -> Result<Undone> {
        let redo = |agent, environment| reverse(agent, environment, Direction::Redo);
        self.maintain(environment, Stoppable::No, redo).await
    }

    /// Without a turn, of the one that undo would take back.
    pub async fn diff(
        &self,
        environment: &Environment,
        turn: Option<u64>,
        as_patch: bool,
    ) -> Result<Vec<u8>> {
        let log = self.log();
        if let Some(turn) = turn.filter(|&turn| turn > log.last_event()) {
            return Err(Error::NotFound(format!("there is no turn {turn}")));
        }
        if log.running_turn().is_none() && log.unrecorded_call().is_some() {
            self.maintain(environment, Stoppable::No, async |agent, environment| {
                agent.record_changes(&environment).await
            })
            .await?;
        }
        let turn = turn.or_else(|| Some(log.step_to_undo()?.turn));
        let Some(sources) = turn.and_then(|turn| log.changes_of(turn)) else {
            return Ok(Vec::new());
        };
        let diff = self
            .workspace()
            .checkpoints()
            .diff(sources, as_patch, environment)
            .await;
        diff.map_err(|error| Error::Blocked(format!("cannot show the changes: {error:#}")))
    }
}

async fn reverse(
    agent: Arc<Agent>,
    environment: Environment,
    direction: Direction,
) -> Result<Undone> {
    let log = agent.log();
    agent.record_changes(&environment).await?;
    let step = match direction {
        Direction::Undo => log.step_to_undo(),
        Direction::Redo => log.step_to_redo(),
    };
    let nothing = || Error::Blocked(format!("there is nothing to {}", direction.verb()));
    agent
        .reverse(step.ok_or_else(nothing)?, direction, &environment)
        .await
}
