//! The `bash` tool.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    pin::pin,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::{Child, Command},
    time::{interval, sleep, timeout},
};

use super::{
    Action, Output, Scope, Work,
    capture::Capture,
    policy,
    process::{self, Group},
    sandbox,
    workspace::Workspace,
};
use crate::core::choice::Mode;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a background command is watched, to catch one that fails at once.
const START_UP: Duration = Duration::from_secs(1);
/// How long to read on after the shell has gone, if something else holds its pipe.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// Linux takes no longer argument than 128 KiB.
const MAX_COMMAND_BYTES: usize = 120 << 10;
/// Watchers get at most this much in each `LIVE_PERIOD`.
const LIVE_BYTES: usize = 16 << 10;
const LIVE_PERIOD: Duration = Duration::from_millis(50);

/// With a process group's id, it ends a background command.
const STOP: &str = "kill -- -";

/// Nobody is there to close an editor or a pager, or to type a password.
const UNATTENDED: [(&str, &str); 9] = [
    ("EDITOR", "false"),
    ("GIT_EDITOR", "true"),
    ("GIT_PAGER", "cat"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("TERM", "dumb"),
    ("VISUAL", "false"),
];

#[derive(Deserialize)]
pub struct Arguments {
    command: String,
    timeout: Option<u64>,
    background: Option<bool>,
    /// Not in the schema, but models that know other agents send it.
    workdir: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Job {
    command: String,
    /// Where it runs, if not in the project's own directory.
    directory: Option<PathBuf>,
    timeout: Duration,
    background: bool,
    sandbox: Option<sandbox::Policy>,
}

pub fn prepare(
    arguments: Arguments,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Action> {
    let command = arguments.command;
    ensure!(!command.trim().is_empty(), "The command is empty.");
    ensure!(
        command.len() <= MAX_COMMAND_BYTES,
        "The command is over 120 KiB. Put it in a file."
    );
    // In the sandbox, one command cannot signal another's processes.
    let id = command
        .trim()
        .strip_prefix(STOP)
        .and_then(|id| id.parse().ok());
    let is_meant =
        |job: &process::Job| job.session == workspace.session && Some(job.group.id()) == id;
    if let Some(id) = id.filter(|_| workspace.shared.background.has(is_meant)) {
        return Ok(Action {
            may_write: false,
            work: Work::Stop(id),
            ..Job::of_user(&command).into_action(workspace)
        });
    }
    let directory = directory(arguments.workdir.as_deref(), workspace, scope)?;
    let is_outside = |directory: &PathBuf| !directory.starts_with(&workspace.project);
    let leaves_project = scope.mode != Mode::Full && directory.as_ref().is_some_and(is_outside);
    let sandbox = match scope.mode {
        Mode::Auto => sandbox::Policy::new(workspace, scope)
            .map_err(|why| format!("it would run without the sandbox, because {why}")),
        _ => Err("it runs a command".into()),
    };
    let (sandbox, approval) = match sandbox {
        Ok(policy) => (Some(policy), None),
        Err(reason) if leaves_project => {
            let reason = format!("{reason}, in a directory outside the project");
            (None, policy::ask_each_time(&reason))
        }
        Err(reason) => (None, policy::for_command(&command, reason, scope)),
    };
    let seconds = arguments.timeout.filter(|&seconds| seconds > 0);
    let timeout = seconds.map_or(DEFAULT_TIMEOUT, Duration::from_secs);
    let job = Job {
        command,
        directory,
        timeout: timeout.min(MAX_TIMEOUT),
        background: arguments.background.unwrap_or(false),
        sandbox,
    };
    Ok(Action {
        approval,
        ..job.into_action(workspace)
    })
}

fn directory(
    workdir: Option<&str>,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Option<PathBuf>> {
    let workdir = workdir.unwrap_or_default();
    let directory = workspace.resolve(workdir, scope)?;
    ensure!(
        directory.is_dir(),
        "Cannot run in {workdir}: it is not a directory."
    );
    Ok((directory != workspace.project).then_some(directory))
}

pub async fn run(
    job: Job,
    workspace: &Workspace,
    scope: &Scope,
    on_output: &(dyn Fn(&str) + Sync),
) -> anyhow::Result<Output> {
    let directory = job.directory.as_ref().unwrap_or(&workspace.project);
    workspace.confirm(directory)?;
    let (mut child, group, pipe) = job
        .spawn(directory, workspace, scope)
        .with_context(|| format!("Cannot start a shell in {}", directory.display()))?;
    let mut reader = Reader {
        pipe: Some(pipe),
        capture: Capture::new(&workspace.saved_output, scope.output_bytes),
        unsent: Vec::new(),
    };
    let patience = if job.background {
        START_UP
    } else {
        job.timeout
    };
    let status = reader.follow(&mut child, patience, on_output).await?;

    let mut notes = Vec::from_iter(status.and_then(describe));
    let timed_out = status.is_none() && !job.background;
    let group = if timed_out {
        notes.push(format!(
            "Stopped after {} s. Set a longer timeout, or background for a server.",
            patience.as_secs()
        ));
        _ = tokio::join!(group.end(), timeout(START_UP, child.wait()));
        None
    } else {
        Some(group)
    };
    _ = timeout(LAST_WORDS, reader.read_to_end()).await;
    reader.send(on_output);

    if let Some(group) = group {
        if reader.pipe.is_some() && group.is_alive() {
            let (id, file) = (group.id(), reader.capture.save());
            let file = file.map(|file| format!(" Its output goes to {}", file.display()));
            let file = file.unwrap_or_default();
            notes.push(format!("Still running; `{STOP}{id}` stops it.{file}"));
        }
        job.leave(group, workspace);
    }
    let notes: String = notes.iter().map(|note| format!("\n[{note}]")).collect();
    let room = scope.output_bytes.saturating_sub(notes.len());
    let printed = reader.capture.text(room);
    // A process that is still running would block on a full pipe, or die on a closed one.
    tokio::spawn(async move { tokio::join!(reader.read_to_end(), child.wait()) });

    let failed = timed_out || status.is_some_and(|status| !status.success());
    let may_be_blocked = job.sandbox.is_some() && failed;
    let refusal = may_be_blocked.then(|| sandbox::refusal(&printed)).flatten();
    let text = match (printed.trim_end(), notes.trim_start()) {
        ("", "") => "[No output]".into(),
        ("", notes) => notes.into(),
        (printed, _) => format!("{printed}{notes}"),
    };
    Ok(Output {
        failed,
        outside: refusal.map(|line| job.outside(line, workspace)),
        ..text.into()
    })
}

fn describe(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(0), _) | (None, None) => None,
        (Some(code), _) => Some(format!("Exit code {code}")),
        (None, Some(signal)) => Some(format!("Killed by signal {signal}")),
    }
}

impl Job {
    pub fn of_user(command: &str) -> Self {
        Self {
            command: command.into(),
            directory: None,
            timeout: MAX_TIMEOUT,
            background: false,
            sandbox: None,
        }
    }

    fn into_action(self, workspace: &Workspace) -> Action {
        let subject = match &self.directory {
            Some(directory) => format!("(in {}) {}", workspace.shown(directory), self.command),
            None => self.command.clone(),
        };
        Action {
            subject,
            path: None,
            diff: None,
            may_write: true,
            approval: None,
            work: Work::Bash(self),
        }
    }

    fn outside(mut self, refusal: &str, workspace: &Workspace) -> Action {
        let said: String = refusal.trim().chars().take(200).collect();
        self.sandbox = None;
        Action {
            approval: policy::ask_each_time(&format!(
                "this runs it again outside the sandbox, which seems to have blocked it: {said}"
            )),
            ..self.into_action(workspace)
        }
    }

    fn spawn(
        &self,
        directory: &Path,
        workspace: &Workspace,
        scope: &Scope,
    ) -> io::Result<(Child, Group, pipe::Receiver)> {
        let shell = scope.environment.program("bash", &workspace.project);
        let shell = shell.unwrap_or_else(|| "/bin/sh".into());
        let unattended = scope.environment.iter().chain(UNATTENDED);
        let mut command = match &self.sandbox {
            Some(policy) => policy.command(&shell, unattended)?,
            None => {
                let mut command = Command::new(shell);
                command.env_clear().envs(unattended);
                command
            }
        };
        // One pipe for both streams keeps their lines in order.
        let (output, input) = io::pipe()?;
        command
            .args(["-c", "--", &self.command])
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(input.try_clone()?)
            .stderr(input);
        process::set_umask(&mut command, scope.environment.umask());
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let (child, group) = Group::spawn(command)?;
        Ok((child, group, output))
    }

    /// Hands what is left of the command over to the session.
    fn leave(&self, group: Group, workspace: &Workspace) {
        if !group.is_alive() {
            return group.release();
        }
        workspace.shared.background.adopt(process::Job {
            session: workspace.session.clone(),
            group,
            ends_on_cancel: !self.background,
        });
    }
}

struct Reader {
    /// `None` once every process has closed it.
    pipe: Option<pipe::Receiver>,
    capture: Capture,
    /// The latest output that watchers have not had.
    unsent: Vec<u8>,
}

impl Reader {
    /// Reads until the shell exits, or returns `None` when patience runs out.
    async fn follow(
        &mut self,
        shell: &mut Child,
        patience: Duration,
        on_output: &(dyn Fn(&str) + Sync),
    ) -> io::Result<Option<ExitStatus>> {
        let mut deadline = pin!(sleep(patience));
        let mut ticks = interval(LIVE_PERIOD);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                status = shell.wait() => return status.map(Some),
                () = &mut deadline => return Ok(None),
                _ = ticks.tick(), if !self.unsent.is_empty() => self.send(on_output),
                () = self.read(), if self.pipe.is_some() => {}
            }
        }
    }

    async fn read_to_end(&mut self) {
        while self.pipe.is_some() {
            self.read().await;
        }
    }

    async fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let start = self.unsent.len();
        self.unsent.reserve(64 << 10);
        if let Ok(0) | Err(_) = pipe.read_buf(&mut self.unsent).await {
            self.pipe = None;
        }
        self.capture.push(&self.unsent[start..]);
        let excess = self.unsent.len().saturating_sub(LIVE_BYTES);
        self.unsent.drain(..excess);
    }

    /// Holds back a character whose last bytes have not arrived.
    fn send(&mut self, on_output: &(dyn Fn(&str) + Sync)) {
        let last = self.unsent.utf8_chunks().last();
        let whole = self.unsent.len() - last.map_or(0, |chunk| chunk.invalid().len());
        if whole > 0 {
            on_output(&String::from_utf8_lossy(&self.unsent[..whole]));
            self.unsent.drain(..whole);
        }
    }
}
