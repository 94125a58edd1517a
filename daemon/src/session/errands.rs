//! What a client can have done between turns: compact, switch models, undo.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Session;
use crate::{
    backend::Load,
    compaction::{self, Purpose},
    config::{Choice, Environment},
    context::{Budget, notes},
    error::{Error, Result},
    event::{Compacted, Event, Severity, Undone},
    ledger::Change,
    work::{Work, Workspace},
};

/// What a switch costs.
pub struct Switch {
    pub model: String,
    pub reread_tokens: u32,
    pub window: Option<u32>,
    pub compacts: bool,
}

impl Session {
    pub async fn compact(&self, environment: &Environment, focus: String) -> Result<Compacted> {
        let (workspace, caller) = (self.workspace.clone(), environment.clone());
        self.errand(environment, async move {
            compact(&workspace, &caller, None, &focus).await
        })
        .await
    }

    /// Applies the flags that a session is opened with, if they change anything.
    pub async fn choose(&self, environment: &Environment, flags: &Choice) -> Result<()> {
        let (current, last) = self
            .workspace
            .journal
            .read(|state| (state.ledger.choice.clone(), state.ledger.last_setup.clone()));
        let choice = current.overridden(flags);
        match last {
            _ if choice == current => Ok(()),
            Some(_) => self.switch(environment, flags, false).await.map(drop),
            None => {
                self.call(|task| task.journal().append_to(0, Event::Chose(choice)).map(drop))
                    .await
            }
        }
    }

    pub async fn switch(
        &self,
        environment: &Environment,
        flags: &Choice,
        dry_run: bool,
    ) -> Result<Switch> {
        let workspace = self.workspace.clone();
        let journal = &workspace.journal;
        let choice = journal.read(|state| state.ledger.choice.overridden(flags));
        let settings = workspace
            .services
            .settings(environment, &journal.directory, &choice)?;
        let work = Work::open(&workspace, &Arc::new(settings), Load::Never).await?;
        let (setup, warnings) = work.new_setup(work.tool_style()).await?;

        let conversation = journal.conversation();
        let unchanged = conversation.setup() == Some(&setup);
        let tokens = conversation.with_setup(&setup).tokens();
        let too_small = work
            .budget()
            .filter(|budget| work.settings.compaction && tokens > budget.limit());
        let switch = Switch {
            model: work.route.model.clone(),
            reread_tokens: if unchanged { 0 } else { tokens },
            window: work.window,
            compacts: too_small.is_some(),
        };
        if dry_run {
            return Ok(switch);
        }
        let caller = environment.clone();
        let switching = async move {
            let journal = &workspace.journal;
            // The old model still has the history cached, and room for it.
            if too_small.is_some()
                && let Err(error) = compact(&workspace, &caller, too_small, "").await
            {
                journal.notice(Severity::Warning, error.to_string())?;
            }
            if !(unchanged && journal.read(|state| state.ledger.choice == choice)) {
                journal.append(Event::Chose(choice))?;
                journal.append(Event::Configured(setup))?;
            }
            work.announce();
            for warning in warnings {
                journal.notice(Severity::Warning, warning)?;
            }
            Ok(switch)
        };
        self.errand(environment, switching).await
    }

    /// Without a turn, of the latest one that changed something.
    pub async fn diff(
        &self,
        environment: &Environment,
        turn: Option<u64>,
        as_patch: bool,
    ) -> Result<Vec<u8>> {
        let status = self.workspace.journal.status();
        if let Some(turn) = turn.filter(|&turn| turn > status.row.digest.last_event) {
            return Err(Error::NotFound(format!("there is no turn {turn}")));
        }
        let Some(change) = change(&self.workspace, turn) else {
            return Ok(Vec::new());
        };
        let checkpoints = &self.workspace.checkpoints;
        let after = match &change.after {
            Some(after) => after.clone(),
            None if status.is_busy() => {
                return Err(Error::Blocked("the turn is still running".into()));
            }
            None => {
                let saved = checkpoints.save(Some(change.start()), environment).await;
                saved.map_err(|off| Error::Blocked(off.to_string()))?.tree
            }
        };
        let diff = checkpoints
            .diff((&change.before, &after), as_patch, environment)
            .await;
        diff.map_err(|error| Error::Blocked(format!("cannot show the changes: {error:#}")))
    }

    pub async fn undo(&self, environment: &Environment) -> Result<Undone> {
        let (workspace, caller) = (self.workspace.clone(), environment.clone());
        // A task of its own, so that a client that goes away cannot leave it half done.
        let undoing = async move { tokio::spawn(undo(workspace, caller)).await };
        let undoing = undoing.map(|joined| joined.unwrap_or_else(|_| Err(Error::stopping())));
        self.errand(environment, undoing).await
    }

    pub async fn redo(&self, _: &Environment) -> Result<Undone> {
        Err(Error::Blocked("there is nothing to redo".into()))
    }

    /// Runs it as the session's one job. It is dropped if the client stops waiting.
    async fn errand<T: Send + 'static>(
        &self,
        environment: &Environment,
        errand: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (mut reply, replied) = oneshot::channel();
        let job = async move {
            tokio::select! {
                result = errand => drop(reply.send(result)),
                () = reply.closed() => {}
            }
        };
        let environment = environment.clone();
        self.call(|task| task.start_errand(environment, job.boxed()))
            .await?;
        let cancelled = || {
            self.workspace
                .journal
                .closed()
                .unwrap_or(Error::Blocked("cancelled".into()))
        };
        replied.await.unwrap_or_else(|_| Err(cancelled()))
    }
}

/// `budget` is that of the window that the result has to suit, if it is not the present one.
async fn compact(
    workspace: &Arc<Workspace>,
    environment: &Environment,
    budget: Option<Budget>,
    focus: &str,
) -> Result<Compacted> {
    if workspace
        .journal
        .read(|state| state.conversation.setup().is_none())
    {
        return Err(Error::Blocked("there is nothing to compact yet".into()));
    }
    let settings = Arc::new(workspace.settings(environment)?);
    let mut work = Work::open(workspace, &settings, Load::Never).await?;
    work.check_destination()?;
    let _permit = work.enter_queue(false).await;
    work.probe_again(Load::Always).await?;
    let purpose = Purpose {
        budget: budget.or(work.budget()).unwrap_or(Budget::ASSUMED),
        focus,
        background: false,
    };
    let summary = compaction::summarise(&work, purpose).await;
    summary.map_err(|no_summary| no_summary.into_error(&work))
}

async fn undo(workspace: Arc<Workspace>, environment: Environment) -> Result<Undone> {
    let change = change(&workspace, None);
    let change = change.ok_or_else(|| Error::Blocked("there is nothing to undo".into()))?;
    let Some(after) = &change.after else {
        return Err(Error::Blocked(
            "the project was not saved after the last turn that changed it, so that turn's changes \
             cannot be told from yours. `mm diff` shows all since its start, and \
             `git apply --reverse` takes such a patch back".into(),
        ));
    };
    let files = workspace
        .checkpoints
        .undo((&change.before, after), &environment)
        .await;
    let files = files.map_err(|error| Error::Blocked(format!("cannot undo: {error:#}")))?;
    let undone = Undone {
        turn: change.turn,
        note: notes::undone(&crate::clip::some_names(&files.restored)),
        restored: files.restored,
        kept: files.kept,
        ..Undone::default()
    };
    workspace
        .journal
        .append_to(0, Event::Undone(undone.clone()))?;
    Ok(undone)
}

fn change(workspace: &Workspace, turn: Option<u64>) -> Option<Change> {
    workspace.journal.read(|state| {
        let mut changes = state.ledger.changes.iter();
        changes
            .rfind(|change| turn.is_none_or(|turn| turn == change.turn))
            .cloned()
    })
}
