//! Runs the user's `notify` command when a turn wants attention.

use std::{process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

use super::end::End;
use crate::{
    config::Settings,
    core::event::{Action, Outcome},
    log::Log,
};

/// The user is still looking at a turn that ends sooner.
const LONG_TURN: Duration = Duration::from_secs(10);
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A variable cannot hold much, and a notification shows less.
const MESSAGE_CHARS: usize = 200;

pub(super) fn turn_ended(log: &Log, settings: &Settings, end: &End, took: Duration) {
    match end.outcome {
        Outcome::Completed if took >= LONG_TURN => run(log, settings, "completed", "done"),
        Outcome::Failed | Outcome::Limit => run(log, settings, "failed", &end.message),
        _ => {}
    }
}

pub(super) fn approval_needed(log: &Log, settings: &Settings, action: &Action) {
    let message = format!("{} {}", action.tool, action.subject);
    run(log, settings, "approval", &message);
}

/// The details go into variables, so that nothing a model wrote becomes part of a command.
fn run(log: &Log, settings: &Settings, event: &str, message: &str) {
    let Some(script) = &settings.notify else {
        return;
    };
    let printable = message
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", script])
        .current_dir(settings.environment.home().unwrap_or_else(|| "/".into()))
        .env_clear()
        .envs(settings.tool_environment().iter())
        .env("MM_SESSION", &log.status().row.name)
        .env("MM_EVENT", event)
        .env(
            "MM_MESSAGE",
            printable.take(MESSAGE_CHARS).collect::<String>(),
        )
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    tokio::spawn(async move {
        match timeout(TIME_LIMIT, command.status()).await {
            Ok(Ok(status)) if status.success() => {}
            result => tracing::warn!(?result, "the notify command failed"),
        }
    });
}
