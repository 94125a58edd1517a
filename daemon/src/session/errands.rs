//! What a client can have done between turns: compact, or switch models.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::Session;
use crate::{
    agent::{
        compaction::{self, Purpose},
        work::{Work, Workspace},
    },
    config::Environment,
    core::{
        choice::Choice,
        context::Budget,
        error::{Error, Result},
        event::{Compacted, Event, Severity},
    },
    models::Load,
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
            .log
            .read(|state| (state.turns.choice.clone(), state.turns.last_setup.clone()));
        let choice = current.overridden(flags);
        match last {
            _ if choice == current => Ok(()),
            Some(_) => self.switch(environment, flags, false).await.map(drop),
            None => {
                self.call(|task| task.log().append_to(0, Event::Chose(choice)).map(drop))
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
        let log = &workspace.log;
        let choice = log.read(|state| state.turns.choice.overridden(flags));
        let settings = workspace
            .services
            .settings(environment, &log.directory, &choice)?;
        let work = Work::open(&workspace, &Arc::new(settings), Load::Never).await?;
        let (setup, warnings) = work.new_setup(work.tool_style()).await?;

        let conversation = log.conversation();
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
            let log = &workspace.log;
            // The old model still has the history cached, and room for it.
            if too_small.is_some()
                && let Err(error) = compact(&workspace, &caller, too_small, "").await
            {
                log.notice(Severity::Warning, error.to_string())?;
            }
            if !(unchanged && log.read(|state| state.turns.choice == choice)) {
                log.append(Event::Chose(choice))?;
                log.append(Event::Configured(setup))?;
            }
            work.announce();
            for warning in warnings {
                log.notice(Severity::Warning, warning)?;
            }
            Ok(switch)
        };
        self.errand(environment, switching).await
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
        self.run_errand(environment, true, job.boxed(), replied)
            .await
    }

    /// Like `errand`, but neither the client's leaving, a cancel nor a shutdown stops it half-way.
    pub(super) async fn errand_to_its_end<T: Send + 'static>(
        &self,
        environment: &Environment,
        errand: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let job = errand.map(|result| drop(reply.send(result)));
        self.run_errand(environment, false, job.boxed(), replied)
            .await
    }

    async fn run_errand<T>(
        &self,
        environment: &Environment,
        can_stop: bool,
        job: BoxFuture<'static, ()>,
        replied: oneshot::Receiver<Result<T>>,
    ) -> Result<T> {
        let environment = environment.clone();
        self.call(move |task| task.start_errand(environment, can_stop, job))
            .await?;
        let closed = || self.workspace.log.closed();
        let cancelled = || closed().unwrap_or(Error::Blocked("cancelled".into()));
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
        .log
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
