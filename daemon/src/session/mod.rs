//! Sessions in memory. Each is owned by one task, which takes commands from a channel.

mod errands;
mod opening;
mod question;
mod registry;
mod task;
mod undo;

use std::sync::Arc;

pub use opening::Opening;
pub use question::{Attachment, Draft};
pub use registry::Sessions;
use task::{Command, Task};
use tokio::sync::{mpsc, oneshot};

use crate::{
    agent::{idle::Wish, turn::Asker, work::Workspace},
    config::{Environment, Settings},
    core::{
        context::notes,
        error::{Error, Result},
        event::{Event, Question, Verdict},
    },
    log::{Cursor, Follower},
};

/// A handle on a session. The session stays in memory while one is held.
pub struct Session {
    pub workspace: Arc<Workspace>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Session {
    /// Returns the question's turn once the question is stored.
    pub async fn ask(&self, question: Question, steer: bool, asker: Asker) -> Result<u64> {
        self.call(move |task| task.ask(question, steer, asker))
            .await
    }

    pub async fn confirm(&self, turn: Option<u64>, asker: Asker) -> Result<()> {
        self.call(move |task| task.confirm(turn, &asker)).await
    }

    pub async fn approve(&self, approval: u64, verdict: Verdict) -> Result<()> {
        self.call(move |task| task.approve(approval, verdict)).await
    }

    /// Returns whether there was something to stop, once it has stopped.
    pub async fn cancel(&self, turn: Option<u64>) -> Result<bool> {
        let turn = turn.or(self.workspace.log.status().turn);
        let cancelled = self.call(move |task| task.cancel(turn)).await?;
        if let Some(turn) = turn {
            self.workspace
                .log
                .until(|status| !status.has_turn(turn))
                .await?;
        }
        Ok(cancelled)
    }

    /// For a client that has gone, and cannot wait.
    pub fn abandon(&self, turn: u64) {
        let _ = self
            .commands
            .send(Box::new(move |task| drop(task.cancel(Some(turn)))));
    }

    pub async fn preread(&self, settings: Settings, draft: String) -> Result<()> {
        let wish = Wish {
            settings: Arc::new(settings),
            draft: Some(draft),
        };
        self.call(|task| {
            task.wish(wish);
            Ok(())
        })
        .await
    }

    /// Without a name it is a replay, which ends at the end of the log.
    pub fn follow(
        &self,
        mut cursor: Cursor,
        last_turns: usize,
        name: Option<String>,
    ) -> Result<Follower> {
        let log = &self.workspace.log;
        let skipped = log.read(|state| {
            let turns = &state.turns;
            let count = turns.finished.len() + usize::from(turns.running.is_some());
            let last_skipped = count
                .checked_sub(last_turns + 1)
                .filter(|_| last_turns > 0)?;
            Some(turns.finished.get(last_skipped)?.1)
        });
        if let Some(after) = skipped.filter(|&after| after > cursor.after) {
            cursor = Cursor {
                after,
                ..Cursor::default()
            };
        }
        Follower::new(log.clone(), cursor, name)
    }

    /// Runs a command that the user typed. The model hears of it with the next question.
    pub async fn run_command(
        &self,
        asker: String,
        environment: &Environment,
        command: String,
    ) -> Result<()> {
        let workspace = &self.workspace;
        let scope = workspace.scope(&workspace.settings(environment)?, workspace.budget())?;
        let ran = workspace.toolbox.run_for_user(&command, &scope).await;
        let event = Event::CommandRan {
            note: notes::command_ran(&command, &ran.content.text),
            asker,
            command,
            output: ran.content.text,
            failed: ran.failed,
        };
        self.call(|task| task.log().append_to(0, event).map(drop))
            .await
    }

    async fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Task) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self
            .commands
            .send(Box::new(|task| drop(reply.send(command(task)))));
        replied.await.unwrap_or_else(|_| Err(self.gone()))
    }

    fn gone(&self) -> Error {
        self.workspace.log.closed().unwrap_or_else(Error::stopping)
    }
}
