//! Picks the cheapest way to make room while the user waits.

use super::summary::{NoSummary, Purpose, summarise};
use crate::{
    agent::{history::Trial, session_agent::Agent},
    core::{
        context::{Budget, Conversation},
        error::Error,
        event::Rewrite,
    },
    models::{Failure, Lease, Model},
};

/// Tokens a second, until the server's own are known. Only their ratio matters.
const USUAL_SPEEDS: (f64, f64) = (500.0, 30.0);

/// Why a prompt cannot be sent.
pub enum NoRoom {
    /// The question alone is too large.
    Question(String),
    /// The server failed. That is no reason to give up history.
    Server(Failure),
    Failed(Error),
}

/// Compacts in the foreground if the next prompt would not leave room for an answer.
/// `crowded` says that an answer has just found the usual room too small.
///
/// A summary is logged at once. Whatever else makes room is left in the trial.
pub async fn make_room(agent: &Agent, lease: &Lease, crowded: bool) -> Result<Trial, NoRoom> {
    let mut trial = Trial::of(agent.history());
    let is_tight = |budget: &Budget| crowded || trial.conversation.tokens() > budget.limit();
    let Some(budget) = lease.budget().filter(is_tight) else {
        return Ok(trial);
    };
    let alone = trial.conversation.tokens_of_question_alone();
    if let Some(tokens) = alone.filter(|&tokens| tokens > budget.ceiling()) {
        return Err(NoRoom::Question(too_large(
            lease,
            "the question, with instructions and tools, needs",
            tokens,
        )));
    }
    if lease.settings().compaction {
        compact_now(agent, lease, budget, &mut trial).await?;
        // What has to stay word for word may be too much by itself.
        for last_resort in [Conversation::squeezed, Conversation::dropped] {
            let conversation = &trial.conversation;
            if conversation.tokens() > budget.ceiling()
                && let Some(rewrite) = last_resort(conversation, budget)
                && conversation.freed(&rewrite) > 0
            {
                trial.rewrite(rewrite);
            }
        }
    }
    let tokens = trial.conversation.tokens();
    if tokens <= budget.ceiling() {
        return Ok(trial);
    }
    let mut message = too_large(lease, "the conversation needs", tokens);
    if !lease.settings().compaction {
        message += ", run `mm compact`, or turn `compaction.enabled` on";
    }
    Err(match alone {
        Some(_) if lease.settings().compaction => NoRoom::Question(message),
        _ => NoRoom::Failed(Error::Blocked(message)),
    })
}

fn too_large(model: &Model, what: &str, tokens: u32) -> String {
    let window = model.window().unwrap_or_default();
    let advice = match model.settings().context_window {
        Some(setting) if setting == window => "raise `context_window`",
        _ => model.server().provider().window_advice,
    };
    format!(
        "{what} about {tokens} tokens and room for an answer, but the window is {window}: {advice}"
    )
}

async fn compact_now(
    agent: &Agent,
    lease: &Lease,
    budget: Budget,
    trial: &mut Trial,
) -> Result<(), NoRoom> {
    let conversation = trial.conversation.clone().in_a_hurry(true);
    let pending = agent.pending_summary(&conversation, budget);
    let Some(summarised) = conversation.summarised_by(budget, &pending) else {
        return Ok(());
    };
    let unwritten = conversation.left_to_write(budget, &pending);
    if let Some(shortened) = cheaper_shortening(&conversation, budget, &summarised, unwritten) {
        trial.rewrite(shortened);
        return Ok(());
    }
    // A summary would be longer than what it replaces.
    if conversation.freed(&summarised) <= budget.summary() {
        return Ok(());
    }
    let purpose = Purpose {
        budget,
        focus: "",
        background: false,
        hurried: true,
    };
    let problem = match summarise(agent, lease, purpose).await {
        Ok(_) => {
            *trial = Trial::of(agent.history());
            return Ok(());
        }
        Err(NoSummary::Server(failure)) if !matches!(failure, Failure::Overflow { .. }) => {
            return Err(NoRoom::Server(failure));
        }
        Err(NoSummary::Failed(error)) => return Err(error.into()),
        Err(other) => other.into_error(lease),
    };
    let shortened = ample_shortening(&conversation, budget);
    let (rewrite, instead) = match (shortened, conversation.dropped(budget)) {
        (Some(shortened), _) => (shortened, "old tool output was shortened"),
        (None, Some(dropped)) => (dropped, "the oldest turns were dropped from the prompt"),
        (None, None) => return Ok(()),
    };
    trial.warn(format!("{problem}; {instead} instead"));
    trial.rewrite(rewrite);
    Ok(())
}

/// Shortens old tool output, if that costs less waiting than a summary with so many tokens unwritten.
pub fn cheaper_shortening(
    conversation: &Conversation,
    budget: Budget,
    summarised: &Rewrite,
    unwritten: u32,
) -> Option<Rewrite> {
    let rival = wait_per_token(conversation, summarised, unwritten);
    ample_shortening(conversation, budget).filter(|it| wait_per_token(conversation, it, 0) <= rival)
}

fn ample_shortening(conversation: &Conversation, budget: Budget) -> Option<Rewrite> {
    conversation.shortened(budget).filter(|it| {
        conversation.freed(it) > 0 && conversation.rewritten(it).tokens() <= budget.limit() * 3 / 4
    })
}

/// The seconds that the user waits for each token that a rewrite frees.
fn wait_per_token(conversation: &Conversation, rewrite: &Rewrite, summary_tokens: u32) -> f64 {
    let gauge = conversation.gauge();
    let speeds = gauge.read_speed().zip(gauge.write_speed());
    let (read_speed, write_speed) = speeds.unwrap_or(USUAL_SPEEDS);
    let reading = f64::from(conversation.reread(rewrite) + summary_tokens) / read_speed;
    let writing = f64::from(summary_tokens) / write_speed;
    let freed = conversation.freed(rewrite).saturating_sub(summary_tokens);
    (reading + writing) / f64::from(freed)
}

impl From<Error> for NoRoom {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
