//! What others hold of a session: they read its log, and ask its task for every change.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::task::{Command, Stoppable, Task};
use crate::{
    agent::{Agent, Workspace, idle::Hint, turn::Asker},
    config::{Environment, Settings},
    core::{
        context::notes,
        error::{Error, Result},
        event::{Event, Question, Verdict},
    },
    log::{Cursor, Follower, Log, Writer},
};

/// The session stays in memory while one is held.
pub struct Session {
    workspace: Arc<Workspace>,
    commands: mpsc::UnboundedSender<Command>,
}

impl Session {
    pub(super) fn new(agent: Agent) -> (Self, Task) {
        let (commands, inbox) = mpsc::unbounded_channel();
        let workspace = agent.workspace().clone();
        (
            Self {
                workspace,
                commands,
            },
            Task::new(agent, inbox),
        )
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    pub fn log(&self) -> &Arc<Log> {
        self.workspace.log()
    }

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
        let Some(stopped) = self.call(move |task| task.cancel(turn)).await? else {
            return Ok(false);
        };
        stopped.cancelled().await;
        self.log().closed().map_or(Ok(true), Err)
    }

    /// For a client that has gone, and cannot wait.
    pub fn abandon(&self, turn: u64) {
        let _ = self
            .commands
            .send(Box::new(move |task| drop(task.cancel(Some(turn)))));
    }

    pub async fn preread(&self, settings: Settings, draft: String) -> Result<()> {
        let hint = Hint {
            settings: Arc::new(settings),
            draft: Some(draft),
        };
        self.call(|task| {
            task.work_idly(hint);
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
        let log = self.log();
        let turns = log.finished_turns() + usize::from(log.running_turn().is_some());
        let skipped = log
            .end_of_turns(turns.saturating_sub(last_turns))
            .filter(|_| last_turns > 0);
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
        let ran = workspace.toolbox().run_for_user(&command, &scope).await;
        let event = Event::CommandRan {
            note: notes::command_ran(&command, &ran.content.text),
            asker,
            command,
            output: ran.content.text,
            failed: ran.failed,
        };
        self.write(|log| log.append_to(0, event).map(drop)).await
    }

    /// Has the task change the log, beside whatever job it runs.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Writer) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(|task| change(task.agent().log())).await
    }

    /// Runs it as the session's one job.
    pub(super) async fn maintain<
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    >(
        &self,
        environment: &Environment,
        stoppable: Stoppable,
        work: impl FnOnce(Arc<Agent>, Environment) -> F + Send + 'static,
    ) -> Result<T> {
        let (mut reply, replied) = oneshot::channel();
        let environment = environment.clone();
        self.call(move |task| {
            let work = work(task.agent().clone(), environment.clone());
            let job = async move {
                tokio::select! {
                    result = work => drop(reply.send(result)),
                    () = reply.closed(), if stoppable == Stoppable::Yes => {}
                }
            };
            task.start_maintenance(environment, stoppable, job.boxed())
        })
        .await?;
        let cancelled = || {
            self.log()
                .closed()
                .unwrap_or(Error::Blocked("cancelled".into()))
        };
        replied.await.unwrap_or_else(|_| Err(cancelled()))
    }

    async fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Task) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self
            .commands
            .send(Box::new(|task| drop(reply.send(command(task)))));
        let gone = || self.log().closed().unwrap_or_else(Error::stopping);
        replied.await.unwrap_or_else(|_| Err(gone()))
    }
}
