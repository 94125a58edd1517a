//! Decides which idle work is due, and does it in order.

use std::sync::Arc;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{policy, preread};
use crate::{
    agent::{
        compaction::{self, Purpose},
        session_agent::Agent,
    },
    config::Settings,
    core::{
        context::Budget,
        error::{Error, Result},
    },
    log::{ActivityKind, Log},
    models::{Model, Priority},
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
    if let Err(error) = follow(&agent, hints).await {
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
        if prereads {
            // A draft that follows this history would be read again after the summary.
            let draft = draft.filter(|_| summary_due(agent, &model).is_none());
            preread::run(agent, &model, draft, compacted).await?;
        }
        if let Some(budget) = summary_due(agent, &model) {
            tokio::select! {
                Ok(()) = hints.changed() => {}
                () = sleep_until(quiet) => compacted = summarise(agent, &model, budget).await?,
            }
        } else if !hints.has_changed().unwrap_or(false) {
            return Ok(());
        }
    }
}

/// The size from which this session is summarised while idle, if it ever is.
pub fn threshold(log: &Log, model: &Model) -> Option<u32> {
    let budget = model
        .budget()
        .filter(|_| policy::against_summaries(model).is_none())?;
    Some(budget.idle_threshold(
        log.gauge().typical_turn(),
        model.settings().compaction_threshold,
    ))
}

fn summary_due(agent: &Agent, model: &Model) -> Option<Budget> {
    let log = agent.log();
    let large = log.tokens() > threshold(log, model)?;
    model
        .budget()
        .filter(|_| large && log.setup().is_some() && agent.may_summarise_idly())
}

/// Returns whether it made one.
async fn summarise(agent: &Agent, model: &Model, budget: Budget) -> Result<bool> {
    let lease = agent.acquire(model, Priority::Idle).await?;
    let purpose = Purpose {
        budget,
        focus: "",
        background: true,
    };
    let made = tokio::select! {
        summary = compaction::summarise(agent, &lease, purpose) => summary.is_ok(),
        _ = lease.wanted() => return Err(Error::displaced()),
    };
    agent.tried_idle_summary(made);
    Ok(made)
}
