//! Keeps a turn at work until the user's command passes.

use std::pin::pin;

use tokio::{runtime::Handle, task::block_in_place, time::timeout};

use super::{
    actions::worth_of_cache, check::prepare_command, end::End, steps::Steps, test_files::is_test,
};
use crate::{
    agent::rewind::Direction,
    core::{
        choice::Mode,
        clip::{clip, some_names},
        context::notes,
        error::{Error, Result},
        event::{Checked, Event, Outcome, Part, Rewound, Severity, Until},
        summary::ChangedFile,
    },
    log::ActivityKind,
    models::Demand,
    tools::Output,
};

const DEFAULT_ATTEMPTS: u32 = 3;
const MAX_ATTEMPTS: u32 = 100;
const MAX_COMMAND_BYTES: usize = 4096;
/// A model that has missed this often is usually stuck with its own wrong idea.
const FAILURES_IN_AN_ATTEMPT: u32 = 3;
/// How much of a failed attempt's diff the later ones are shown.
const DIFF_BYTES: usize = 1000;

/// An empty command stands for none, and zero attempts for the usual number.
pub fn parse_until(command: String, attempts: u32) -> Result<Option<Until>> {
    if command.is_empty() {
        return Ok(None);
    }
    if command.trim().is_empty() || command.len() > MAX_COMMAND_BYTES || attempts > MAX_ATTEMPTS {
        return Err(Error::Invalid(format!(
            "until takes a command of 1 to {MAX_COMMAND_BYTES} bytes, and {MAX_ATTEMPTS} attempts at most"
        )));
    }
    let attempts = if attempts == 0 {
        DEFAULT_ATTEMPTS
    } else {
        attempts
    };
    Ok(Some(Until { command, attempts }))
}

pub(super) async fn work(steps: &mut Steps<'_>, until: &Until) -> Result<(), End> {
    let has_worked = is_planning(steps);
    if has_worked {
        steps.work().await?;
    }
    // What fails at the start becomes part of the prefix that all attempts share.
    let fails_at_first = !check(steps, until, 0, true).await?;
    if has_worked && !fails_at_first {
        return Ok(warn_of_changed_tests(steps, until).await?);
    }
    let mut failed_attempts = Vec::new();
    for number in 1..=until.attempts {
        if attempt(steps, until, number, fails_at_first).await? {
            return Ok(warn_of_changed_tests(steps, until).await?);
        }
        if number < until.attempts {
            stop_if_planning(steps, until)?;
            start_over(steps, number, &mut failed_attempts).await?;
        }
    }
    let Until { command, attempts } = until;
    let plural = if *attempts == 1 { "" } else { "s" };
    let message = format!("`{command}` still fails after {attempts} attempt{plural}");
    Err(End::new(Outcome::Limit, message))
}

/// Returns whether the command passes in the end.
async fn attempt(
    steps: &mut Steps<'_>,
    until: &Until,
    number: u32,
    is_failing: bool,
) -> Result<bool, End> {
    for round in 1..=FAILURES_IN_AN_ATTEMPT {
        if is_failing || round > 1 {
            steps.replies.demand(Some(Demand::Call));
        }
        let worked = steps.work().await;
        let limit = steps.survive(worked)?;
        if let Some(limit) = &limit {
            steps.agent.log().notice(Severity::Warning, limit)?;
        }
        let goes_on = limit.is_none() && round < FAILURES_IN_AN_ATTEMPT;
        let passed = check(steps, until, number, goes_on).await?;
        if passed || !goes_on {
            return Ok(passed);
        }
    }
    Ok(false)
}

/// Runs the command and logs what came of it. With `tells`, the model hears of a failure.
async fn check(
    steps: &mut Steps<'_>,
    until: &Until,
    attempt: u32,
    tells: bool,
) -> Result<bool, End> {
    stop_if_planning(steps, until)?;
    let log = steps.agent.log();
    let output = run(steps, &until.command).await?;
    for warning in output.warnings {
        log.notice(Severity::Warning, warning)?;
    }
    let (passed, output) = (!output.failed, output.content.text);
    let note = (tells && !passed).then(|| notes::check_failed(&until.command, &output));
    log.append(Event::Checked(Checked {
        until: until.clone(),
        attempt,
        passed,
        output,
        note: note.unwrap_or_default(),
    }))?;
    Ok(passed)
}

fn stop_if_planning(steps: &Steps, until: &Until) -> Result<(), End> {
    if is_planning(steps) {
        let message = format!("`{}` is not run in plan mode", until.command);
        return Err(End::new(Outcome::Limit, message));
    }
    Ok(())
}

fn is_planning(steps: &Steps) -> bool {
    steps.agent.log().running_mode() == Some(Mode::Plan)
}

/// The user has named the command, so it needs no approval. It runs code that the model wrote, so
/// it gets the sandbox that the model's own commands get.
async fn run(steps: &mut Steps<'_>, command: &str) -> Result<Output> {
    let (workspace, log) = (steps.agent.workspace(), steps.agent.log());
    let scope = workspace.scope_of(&steps.replies.model)?;
    let action = prepare_command(command, steps.agent, &scope).await;
    let action = action.map_err(|why| Error::Blocked(format!("cannot run `{command}`: {why}")))?;
    // In `auto` nobody has seen that code, so only the sandbox or a rule can vouch for it.
    if let Some(approval) = action
        .approval
        .as_ref()
        .filter(|_| scope.mode == Mode::Auto)
    {
        return Err(Error::Blocked(format!(
            "`{command}` needs a rule in auto mode, since {}. Use --allow or --mode",
            approval.reason
        )));
    }
    let _showing = log
        .presence()
        .show(ActivityKind::RunningTool, false, command);
    let mut running = pin!(workspace.toolbox().run(action, &scope, &|_| {}));
    if let Ok(output) = timeout(worth_of_cache(log), &mut running).await {
        return Ok(output);
    }
    steps.replies.reservation = None;
    Ok(running.await)
}

/// Takes back an attempt's files and words. `failed` has a note for each earlier one.
async fn start_over(steps: &mut Steps<'_>, attempt: u32, failed: &mut Vec<String>) -> Result<()> {
    let (agent, settings) = (steps.agent, steps.replies.model.settings().clone());
    let changed = changed_files(steps, DIFF_BYTES).await;
    let diffs = changed.iter().map(|it| format!("{}\n{}", it.path, it.diff));
    let diff = clip(&diffs.collect::<String>(), DIFF_BYTES);
    let mut note = notes::attempt_failed(attempt, &diff);
    if let Some(step) = agent.log().step_of(steps.turn) {
        // Synchronous, so that a cancel cannot come between the undo and the event that redo needs.
        let undoing = agent.reverse(step, Direction::Undo, &settings.environment);
        let undone = block_in_place(|| Handle::current().block_on(undoing))?;
        if !undone.kept.is_empty() {
            let files = some_names(&undone.kept);
            note += &format!("\n{}", notes::changed_in_rewound_turns(&files));
            let warning = format!("the next attempt starts with these as they are now: {files}");
            agent.log().notice(Severity::Warning, warning)?;
        }
    }
    failed.push(note);
    let log = agent.log();
    agent.rewind(Rewound {
        from: log.first_answer().unwrap_or(log.last_event() + 1),
        part: Part::Attempt,
        note: failed.join("\n\n"),
    })?;
    steps.start_afresh();
    Ok(())
}

async fn warn_of_changed_tests(steps: &Steps<'_>, until: &Until) -> Result<()> {
    let changed = changed_files(steps, 0).await;
    let mut files = Vec::from_iter(changed.into_iter().map(|it| it.path));
    files.retain(|file| is_test(file, &until.command));
    if files.is_empty() {
        return Ok(());
    }
    let (command, files) = (&until.command, some_names(&files));
    let warning = format!("`{command}` passes, but the model changed the tests: {files}");
    steps.agent.log().notice(Severity::Warning, warning)
}

async fn changed_files(steps: &Steps<'_>, diff_bytes: usize) -> Vec<ChangedFile> {
    let own = steps.agent.log().step_of(steps.turn);
    let sources = own.map_or_else(Vec::new, |step| step.sources);
    let environment = &steps.replies.model.settings().environment;
    let changed = steps
        .agent
        .changed_files(sources, diff_bytes, environment)
        .await;
    changed.map_or_else(Vec::new, |it| it.files)
}
