//! Puts checkpoints around each call that may write, and logs what it changed.

use std::{path::PathBuf, time::Instant};

use super::session_agent::Agent;
use crate::{
    config::{Environment, Settings},
    core::{
        error::Result,
        event::{Event, Severity},
        summary::{ChangedFiles, TurnSummary},
        turns::Source,
    },
    project::Coverage,
};

/// How much of a command's changes the log keeps as diffs.
const DIFF_BYTES: usize = 64 << 10;

impl Agent {
    /// Call it once `ToolStarted` is logged. The inner error says why the call must not run.
    pub(super) async fn before_call(
        &self,
        settings: &Settings,
        file: Option<PathBuf>,
    ) -> Result<Result<(), String>> {
        let why = match settings.checkpoints {
            false => "`checkpoints` is false".to_owned(),
            true => match self
                .workspace()
                .checkpoints()
                .before_call(file, &settings.environment)
                .await
            {
                Ok(Coverage::Covered) => return Ok(Ok(())),
                Ok(Coverage::Uncovered(why)) => {
                    self.warn([format!("undo does not cover commands here: {why}")])?;
                    why
                }
                Err(error) => {
                    let problem = format!("the files cannot be saved for undo first: {error:#}");
                    self.log()
                        .notice(Severity::Warning, format!("a call was not run: {problem}"))?;
                    return Ok(Err(format!("Not run: {problem}")));
                }
            },
        };
        self.log_change(Some(why)).map(Ok)
    }

    /// Records what the latest call changed, unless that is done. It may be one that a crash cut short.
    pub async fn record_changes(&self, environment: &Environment) -> Result<()> {
        let log = self.log();
        let Some(call) = log.unrecorded_call() else {
            return Ok(());
        };
        let left_running = self.workspace().toolbox().has_left_more_running();
        let recording = self
            .workspace()
            .checkpoints()
            .after_call(call, left_running, environment);
        let (uncovered, warnings) = match recording.await {
            Ok(None) => return Ok(()),
            Ok(Some(warnings)) => (None, warnings),
            Err(error) => {
                let why = format!("a call's changes could not be saved: {error:#}");
                (Some(why.clone()), vec![why])
            }
        };
        self.log_change(uncovered)?;
        let mut warnings = warnings.into_iter();
        warnings.try_for_each(|warning| log.notice(Severity::Warning, warning))
    }

    /// What the call with this `ToolStarted` event changed, once that is recorded.
    pub(super) async fn changes_of_call(
        &self,
        call: u64,
        environment: &Environment,
    ) -> Option<ChangedFiles> {
        let latest = self.log().step_to_undo()?.sources.pop();
        let own = latest.filter(|it| matches!(it, Source::Record(number) if *number == call))?;
        self.changed_files(vec![own], DIFF_BYTES, environment).await
    }

    pub(super) async fn summary_of_turn(
        &self,
        turn: u64,
        started: Instant,
        environment: &Environment,
    ) -> TurnSummary {
        let changes = match self.log().step_of(turn) {
            Some(step) => self.changed_files(step.sources, 0, environment).await,
            None => None,
        };
        TurnSummary {
            elapsed_ms: started.elapsed().as_millis() as u64,
            changes,
        }
    }

    /// Nothing depends on the list being whole, so a failure ends no turn.
    pub async fn changed_files(
        &self,
        sources: Vec<Source>,
        diff_bytes: usize,
        environment: &Environment,
    ) -> Option<ChangedFiles> {
        let checkpoints = self.workspace().checkpoints();
        let listed = checkpoints.summary(sources, diff_bytes, environment).await;
        let report = |error: &anyhow::Error| tracing::warn!(%error, "cannot list changed files");
        listed.inspect_err(report).ok()?
    }

    fn log_change(&self, uncovered: Option<String>) -> Result<()> {
        let log = self.log();
        if let Some(started) = log.unrecorded_call() {
            let call = started.number;
            log.append_to(started.turn, Event::Changed { call, uncovered })?;
        }
        Ok(())
    }
}
