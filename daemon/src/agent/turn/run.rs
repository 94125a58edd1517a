//! A turn from its question to its `TurnEnded` event.

use std::{sync::Arc, time::Instant};

use super::{end::End, notify, schema, server_wait::ServerWait, steps::Steps, until};
use crate::{
    agent::session_agent::Agent,
    config::{Environment, Settings},
    core::{
        context::notes,
        error::{Error, Result},
        event::{Asked, Event, Outcome, Question, Severity},
    },
    log::Writer,
    models::{Model, Unresolved},
};

/// What a turn needs of the client that asked for it. It is never stored.
#[derive(Clone)]
pub struct Asker {
    pub environment: Environment,
    pub can_approve: bool,
}

/// Runs a queued question. `stop` ends it early.
pub async fn run(
    agent: &Agent,
    (number, question): (u64, &Question),
    asker: &Asker,
    stop: impl Future<Output = Outcome>,
) -> Result<()> {
    let (workspace, log) = (agent.workspace(), agent.log());
    let mut settings = match workspace.settings(&asker.environment) {
        Ok(settings) => settings,
        Err(error) => return log.end_turn(number, Outcome::Failed, error.to_string()),
    };
    settings.adopt(question.mode, question.think());
    settings.allow.extend_from_slice(&question.allow);
    let (settings, started) = (Arc::new(settings), Instant::now());

    let conversing = async {
        let model = begin(agent, &settings, number, question).await?;
        let mut steps = Steps::new(agent, model, (number, question), asker.can_approve);
        match &question.until {
            Some(until) => until::work(&mut steps, until).await?,
            None => steps.work().await?,
        }
        match &question.schema {
            Some(schema) => schema::enforce(&mut steps, schema).await,
            None => Ok(()),
        }
    };
    // Dropping `conversing` closes the connection and ends the running tool.
    let end = tokio::select! {
        biased;
        end = conversing => end.err().unwrap_or_else(|| End::new(Outcome::Completed, "")),
        outcome = stop => match outcome {
            Outcome::Cancelled => End::new(outcome, "cancelled"),
            _ => End::new(outcome, Writer::INTERRUPTED),
        },
        Err(error) = log.save_partial_answers() => error.into(),
    };
    workspace
        .toolbox()
        .end_turn(end.outcome == Outcome::Cancelled);
    agent.record_changes(&settings.environment).await?;
    for warning in workspace.toolbox().check_left_running() {
        log.notice(Severity::Warning, warning)?;
    }
    let summary = (agent.summary_of_turn(number, started, &settings.environment)).await;
    workspace.checkpoints().tidy(&settings.environment);
    tracing::info!(session = log.id(), turn = number, outcome = ?end.outcome, "turn ended");
    notify::turn_ended(log, &settings, &end, started.elapsed());
    log.end_turn_with(number, end.outcome, end.message, Some(summary))
}

/// Puts the question into the conversation and finds the model.
async fn begin(
    agent: &Agent,
    settings: &Arc<Settings>,
    number: u64,
    question: &Question,
) -> Result<Model, End> {
    let (workspace, log) = (agent.workspace(), agent.log());
    let (facts, warnings) = workspace.facts(settings, !question.no_tools);
    let (mut preface, facts) = log.conversation().preface(facts, workspace.budget());
    preface.extend(notes::conditions(question, settings.mode).map(|note| note + "\n\n"));
    let asked = Asked {
        queued: number,
        label: question.label.clone(),
        mode: settings.mode,
        preface,
        facts,
    };
    log.append_to(number, Event::Asked(asked))?;
    agent.warn(settings.warnings.iter().cloned().chain(warnings))?;
    agent.warn(question.warning.clone())?;
    agent.record_changes(&settings.environment).await?;

    let mut wait = ServerWait::new(log, settings);
    loop {
        match workspace.model(settings).await {
            Ok(model) => return Ok(model),
            Err(Unresolved::Loading(words)) => wait.pause(&words, || words.clone()).await?,
            Err(unresolved) => return Err(Error::from(unresolved).into()),
        }
    }
}
