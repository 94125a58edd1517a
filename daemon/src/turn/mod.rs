//! One turn: ask the model, run its calls, and repeat until it answers without any.

mod actions;
mod cache_report;
mod changes;
mod listen;
mod notify;
mod reply;
mod rut;

use std::{sync::Arc, time::Instant};

pub use changes::record_changes;
use reply::Patience;
use rut::Rut;

use crate::{
    backend::{Load, Rest},
    config::{Environment, Settings},
    context::notes,
    error::{Error, Result},
    event::{Asked, Event, Outcome, Question},
    journal::Journal,
    route::Unrouted,
    work::{Work, Workspace},
};

/// What a turn needs of the client that asked for it. It is never stored.
#[derive(Clone)]
pub struct Asker {
    pub environment: Environment,
    pub can_approve: bool,
}

/// How a turn ends.
#[derive(Debug)]
struct End {
    outcome: Outcome,
    message: String,
}

struct Turn<'a> {
    work: Work,
    number: u64,
    question: &'a Question,
    can_approve: bool,
    /// Its place on the server between two calls.
    rest: Option<Rest>,
    /// The server has answered in this turn, so it is worth waiting for.
    reached: bool,
    calls: u32,
    rut: Rut,
    /// The model was nudged for its last reply.
    nudged: bool,
    /// Its last reply ran into the end of the window.
    crowded: bool,
}

/// Runs a queued question's turn to its `TurnEnded` event. `stop` ends it early.
pub async fn run(
    workspace: &Arc<Workspace>,
    (number, question): (u64, &Question),
    asker: &Asker,
    stop: impl Future<Output = Outcome>,
) -> Result<()> {
    let journal = &workspace.journal;
    let settings = match settings(workspace, question, asker) {
        Ok(settings) => settings,
        Err(error) => return journal.end_turn(number, Outcome::Failed, error.to_string()),
    };
    let started = Instant::now();

    let conversing = async {
        let turn = Turn {
            work: begin(workspace, &settings, number, question).await?,
            number,
            question,
            can_approve: asker.can_approve,
            rest: None,
            reached: false,
            calls: 0,
            rut: Rut::default(),
            nudged: false,
            crowded: false,
        };
        turn.converse().await
    };
    // Dropping `conversing` closes the connection and ends the running tool.
    let end = tokio::select! {
        biased;
        end = conversing => end.err().unwrap_or_else(|| End::new(Outcome::Completed, "")),
        outcome = stop => End::stopped(outcome),
        Err(error) = journal.save_partial_answers() => error.into(),
    };
    workspace
        .toolbox
        .end_turn(end.outcome == Outcome::Cancelled);
    record_changes(workspace, &settings.environment).await?;
    workspace.checkpoints.tidy(&settings.environment);
    tracing::info!(session = journal.id, turn = number, outcome = ?end.outcome, "turn ended");
    notify::turn_ended(journal, &settings, &end, started.elapsed());
    journal.end_turn(number, end.outcome, end.message)
}

fn settings(workspace: &Workspace, question: &Question, asker: &Asker) -> Result<Arc<Settings>> {
    let mut settings = workspace.settings(&asker.environment)?;
    settings.adopt(question.mode, question.think());
    settings.allow.extend_from_slice(&question.allow);
    Ok(Arc::new(settings))
}

/// Puts the question into the conversation and finds the model.
async fn begin(
    workspace: &Arc<Workspace>,
    settings: &Arc<Settings>,
    number: u64,
    question: &Question,
) -> Result<Work, End> {
    let journal = &workspace.journal;
    let (facts, warnings) = workspace.facts(settings);
    let budget = workspace.budget();
    let (preface, facts) = journal.read(|state| state.conversation.preface(facts, budget));
    let asked = Asked {
        queued: number,
        label: question.label.clone(),
        mode: settings.mode,
        preface,
        facts,
    };
    journal.append_to(number, Event::Asked(asked))?;
    warn(workspace, settings.warnings.iter().cloned().chain(warnings))?;
    record_changes(workspace, &settings.environment).await?;

    let mut patience = Patience::new(journal, settings);
    loop {
        match Work::open(workspace, settings, Load::Never).await {
            Ok(work) => return Ok(work),
            Err(Unrouted::Loading(words)) => patience.wait(&words, || words.clone()).await?,
            Err(unrouted) => return Err(Error::from(unrouted).into()),
        }
    }
}

impl Turn<'_> {
    async fn converse(mut self) -> Result<(), End> {
        loop {
            self.take_steering()?;
            let Some(calls) = self.reply().await? else {
                continue;
            };
            if calls.is_empty() {
                return Ok(());
            }
            self.run_calls(calls).await?;
        }
    }

    fn take_steering(&self) -> Result<()> {
        let journal = self.journal();
        let queue = journal.read(|state| state.ledger.queue.clone());
        for (queued, question) in queue {
            if question.steers == Some(self.number) {
                journal.append(Event::Asked(Asked {
                    queued,
                    label: question.label.clone(),
                    mode: self.work.settings.mode,
                    preface: notes::STEERING.into(),
                    facts: None,
                }))?;
            }
        }
        Ok(())
    }

    fn journal(&self) -> &Journal {
        self.work.journal()
    }
}

/// Tells the user each of these once.
fn warn(workspace: &Workspace, warnings: impl IntoIterator<Item = String>) -> Result<()> {
    workspace.warn(warnings)
}

impl End {
    fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { outcome, message }
    }

    fn stopped(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Cancelled => Self::new(outcome, "cancelled"),
            _ => Self::new(outcome, Journal::INTERRUPTED),
        }
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::new(Outcome::Failed, error.to_string())
    }
}
