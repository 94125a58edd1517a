//! Puts checkpoints around each call that may write, and logs what it changed.

use std::path::PathBuf;

use crate::{
    config::{Environment, Settings},
    error::Result,
    event::{Event, Severity},
    project::Coverage,
    work::Workspace,
};

/// Call it once `ToolStarted` is logged. The inner error says why the call must not run.
pub(super) async fn before_call(
    workspace: &Workspace,
    settings: &Settings,
    file: Option<PathBuf>,
) -> Result<Result<(), String>> {
    let why = match settings.checkpoints {
        false => "`checkpoints` is false".to_owned(),
        true => match workspace
            .checkpoints
            .before_call(file, &settings.environment)
            .await
        {
            Ok(Coverage::Covered) => return Ok(Ok(())),
            Ok(Coverage::Uncovered(why)) => {
                workspace.warn([format!("undo does not cover commands here: {why}")])?;
                why
            }
            Err(error) => {
                let problem = format!("the files cannot be saved for undo first: {error:#}");
                workspace
                    .journal
                    .notice(Severity::Warning, format!("a call was not run: {problem}"))?;
                return Ok(Err(format!("Not run: {problem}")));
            }
        },
    };
    log_change(workspace, Some(why)).map(Ok)
}

/// Records what the latest call changed, unless that is done. It may be one that a crash cut short.
pub async fn record_changes(workspace: &Workspace, environment: &Environment) -> Result<()> {
    let journal = &workspace.journal;
    let Some(call) = journal.read(|state| state.ledger.changes.open_call) else {
        return Ok(());
    };
    let has_left_running = workspace.toolbox.has_left_more_running();
    let recording = workspace
        .checkpoints
        .after_call(call, has_left_running, environment);
    let (uncovered, warnings) = match recording.await {
        Ok(None) => return Ok(()),
        Ok(Some(warnings)) => (None, warnings),
        Err(error) => {
            let why = format!("a call's changes could not be saved: {error:#}");
            (Some(why.clone()), vec![why])
        }
    };
    log_change(workspace, uncovered)?;
    let mut warnings = warnings.into_iter();
    warnings.try_for_each(|warning| journal.notice(Severity::Warning, warning))
}

fn log_change(workspace: &Workspace, uncovered: Option<String>) -> Result<()> {
    let journal = &workspace.journal;
    if let Some(started) = journal.read(|state| state.ledger.changes.open_call) {
        let call = started.number;
        journal.append_to(started.turn, Event::Changed { call, uncovered })?;
    }
    Ok(())
}
