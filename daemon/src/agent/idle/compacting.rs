//! When and how a pause makes room.
//!
//! A user whose pauses are long gets a summary just before it is needed. With shorter ones it is
//! begun some turns earlier, and waits. Then one pause only has to cover reading the new prompt.

use std::time::Duration;

use super::policy;
use crate::{
    agent::{
        compaction::{self, Purpose},
        session_agent::Agent,
    },
    core::{
        context::{Budget, Conversation, pending::PendingSummary},
        error::{Error, Result},
    },
    log::Log,
    models::{Model, Priority},
};

/// Nobody reads an answer and asks again in fewer seconds.
const SHORTEST_PAUSE: f64 = 4.0;
/// Pauses vary, and a summary that goes on is first read again.
const MARGIN: f64 = 1.5;
/// What comes after a summary's start is shortened instead, so it begins at most this many turns early.
const MOST_TURNS_EARLY: u32 = 4;

/// A session that is large enough for a summary to be begun.
pub(super) struct Due<'a> {
    agent: &'a Agent,
    model: &'a Model,
    purpose: Purpose<'static>,
    history: Conversation,
    summary: PendingSummary,
    threshold: u32,
}

/// The size from which this session is compacted while idle, if it ever is.
pub fn threshold(log: &Log, model: &Model) -> Option<u32> {
    let budget = model
        .budget()
        .filter(|_| policy::against_summaries(model).is_none())?;
    Some(budget.idle_threshold(
        log.gauge().typical_turn(),
        model.settings().compaction_threshold,
    ))
}

pub(super) fn due<'a>(agent: &'a Agent, model: &'a Model) -> Option<Due<'a>> {
    let (log, budget) = (agent.log(), model.budget()?);
    let threshold = threshold(log, model)?;
    if log.setup().is_none() || !agent.may_summarise_idly() {
        return None;
    }
    let history = agent.history();
    let turns = match model.settings().compaction_threshold {
        Some(_) => 0,
        None => turns_early(&history, budget, model.settings().compaction_idle).unwrap_or(0),
    };
    let lead = (turns * history.gauge().mean_turn()).min(budget.window / 3);
    if log.tokens() + lead <= threshold {
        return None;
    }
    let history = history.in_a_hurry(turns > 0);
    Some(Due {
        agent,
        model,
        purpose: Purpose {
            budget,
            focus: "",
            background: true,
            hurried: turns > 0,
        },
        summary: agent.pending_summary(&history, budget),
        history,
        threshold,
    })
}

/// How many of this user's pauses a summary outlasts. A script, which makes none, gains nothing.
fn turns_early(history: &Conversation, budget: Budget, quiet: Duration) -> Option<u32> {
    let tokens = history.left_to_write(budget, &PendingSummary::default());
    let seconds = f64::from(tokens) / history.gauge().write_speed()?;
    let pause = history.gauge().typical_pause();
    let pause = pause
        .filter(|&it| it > quiet.as_secs_f64())?
        .max(SHORTEST_PAUSE);
    Some(((MARGIN * seconds / pause) as u32).min(MOST_TURNS_EARLY))
}

impl Due<'_> {
    /// Whether the next turn may not fit.
    pub fn is_needed(&self) -> bool {
        self.agent.log().tokens() > self.threshold
    }

    pub fn lacks_summary(&self) -> bool {
        !self.summary.is_finished
    }

    /// Makes the room that is needed if that takes no time of the model's. Returns whether it did.
    pub async fn compact_without_writing(&self) -> Result<bool> {
        if !self.is_needed() {
            return Ok(false);
        }
        let (history, budget) = (&self.history, self.purpose.budget);
        let unwritten = history.left_to_write(budget, &self.summary);
        // Some text shows that the server gets work done in these pauses. If not, later is cheaper.
        if self.purpose.hurried
            && !self.summary.text.is_empty()
            && let Some(summarised) = history.summarised_by(budget, &self.summary)
            && let Some(shortened) =
                compaction::cheaper_shortening(history, budget, &summarised, unwritten)
        {
            self.agent.compact(shortened, true)?;
            self.agent.tried_idle_summary(true);
            return Ok(true);
        }
        Ok(self.summary.is_finished && self.adopt(&self.summary).await)
    }

    /// Finishes the summary, and compacts if that is needed. Returns whether it did.
    pub async fn summarise(&self) -> Result<bool> {
        let lease = self.agent.acquire(self.model, Priority::Idle).await?;
        let summary = tokio::select! {
            summary = compaction::finish_summary(self.agent, &lease, self.purpose) => summary,
            _ = lease.wanted() => return Err(Error::displaced()),
        };
        match summary {
            Ok(summary) if self.is_needed() => return Ok(self.adopt(&summary).await),
            summary => self.agent.tried_idle_summary(summary.is_ok()),
        }
        Ok(false)
    }

    async fn adopt(&self, summary: &PendingSummary) -> bool {
        let compacted = compaction::adopt(self.agent, self.model, self.purpose, summary).await;
        self.agent.tried_idle_summary(compacted.is_ok());
        compacted.is_ok()
    }
}
