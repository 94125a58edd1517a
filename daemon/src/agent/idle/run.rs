//! Decides which idle work is due, and does it in order.

use std::{future, sync::Arc};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    compacting::{Due, due},
    policy, preread,
};
use crate::{
    agent::session_agent::Agent, config::Settings, core::error::Result, log::ActivityKind,
};

/// What the next question will most likely be asked with.
#[derive(Clone)]
pub struct Hint {
    pub settings: Arc<Settings>,
    /// What a person at the prompt has typed so far. `None` if the work just follows a turn.
    pub draft: Option<String>,
}

/// Returns once the work is done.
pub async fn run(agent: Arc<Agent>, hints: watch::Receiver<Hint>) {
    work(&agent, hints).await;
}

/// Uses the time while an approval waits, and never returns.
pub async fn during_approval<T>(agent: &Agent, settings: &Settings) -> T {
    agent.count_approval();
    let (_sender, hints) = watch::channel(Hint {
        settings: Arc::new(settings.clone()),
        draft: None,
    });
    work(agent, hints).await;
    future::pending().await
}

async fn work(agent: &Agent, hints: watch::Receiver<Hint>) {
    if let Err(error) = follow(agent, hints).await {
        let (session, kind) = (agent.log().id(), error.kind());
        tracing::debug!(session, kind, "idle work stopped");
    }
}

async fn follow(agent: &Agent, mut hints: watch::Receiver<Hint>) -> Result<()> {
    let log = agent.log();
    let quiet = Instant::now() + hints.borrow().settings.compaction_idle;
    let mut compacted = false;
    loop {
        let Hint { settings, draft } = hints.borrow_and_update().clone();
        let mut model = agent.workspace().model(&settings).await?;
        agent.announce(&model);
        if draft.is_some() {
            model.set_focus(log.id());
        }
        let prereads = policy::against_preread(&model).is_none();
        if prereads && draft.is_some() {
            // The server may have restarted or unloaded the model a moment ago.
            model.expire_probe();
            model.refresh().await?;
            if !model.probe().loaded {
                let _showing =
                    log.presence()
                        .show(ActivityKind::Waiting, true, "loading the model");
                model.load_for(log.id()).await?;
                agent.announce(&model);
            }
        }
        if !model.probe().loaded {
            return Ok(());
        }
        // First, so that all of the pause is left for reading the new prompt.
        if let Some(due) = due(agent, &model) {
            compacted |= due.compact_without_writing().await?;
        }
        let due = due(agent, &model);
        if prereads {
            // A draft that follows this history would be read again after the summary.
            let draft = draft.filter(|_| !due.as_ref().is_some_and(Due::is_needed));
            preread::run(agent, &model, draft, compacted).await?;
        }
        if let Some(due) = due.filter(Due::lacks_summary) {
            tokio::select! {
                Ok(()) = hints.changed() => {}
                () = sleep_until(quiet) => compacted |= due.summarise().await?,
            }
        } else if !hints.has_changed().unwrap_or(false) {
            return Ok(());
        }
    }
}
