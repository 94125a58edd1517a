//! The `bash` tool.

mod reader;

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use tokio::{
    net::unix::pipe,
    process::{Child, Command},
    task::block_in_place,
    time::timeout,
};

use self::reader::Reader;
use super::{
    Action, Output, Scope, Work,
    capture::Capture,
    guarded::{Guard, Layout},
    policy,
    process::{self, Group},
    sandbox::{self, Mounts},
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
    sandbox: Option<Box<Sandbox>>,
}

#[derive(Clone, Debug)]
struct Sandbox {
    policy: sandbox::Policy,
    layout: Layout,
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
    let (sandbox, reason) = match sandbox {
        Ok(policy) => {
            let layout = Layout::of(workspace, scope, &policy);
            let gap = layout.gap(workspace);
            (Some(Box::new(Sandbox { policy, layout })), gap)
        }
        Err(reason) => (None, Some(reason)),
    };
    let approval = reason.and_then(|reason| match leaves_project {
        true => policy::ask_each_time(&format!("{reason}, in a directory outside the project")),
        false => policy::for_command(&command, reason, scope),
    });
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
    // Made before the group, so that a cancel drops the group first.
    let mut guard =
        (job.sandbox.as_ref()).map(|it| Guard::new(&it.layout, &job.command, workspace, scope));
    let (mut child, group, pipe) =
        block_in_place(|| job.spawn(directory, guard.as_mut(), workspace, scope))
            .with_context(|| format!("Cannot start a shell in {}", directory.display()))?;
    let mut reader = Reader::new(
        pipe,
        Capture::new(&workspace.saved_output, scope.output_bytes),
    );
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
        if reader.is_open() && group.is_alive() {
            let (id, file) = (group.id(), reader.capture.save());
            let file = file.map(|file| format!(" Its output goes to {}", file.display()));
            let file = file.unwrap_or_default();
            notes.push(format!("Still running; `{STOP}{id}` stops it.{file}"));
        }
        job.leave(group, workspace);
    }
    let warnings = guard.map_or_else(Vec::new, |mut guard| block_in_place(|| guard.mend()));
    let undone = (!warnings.is_empty()).then(|| warnings.join("; "));
    notes.extend_from_slice(&warnings);
    let notes: String = notes.iter().map(|note| format!("\n[{note}]")).collect();
    let room = scope.output_bytes.saturating_sub(notes.len());
    let printed = reader.capture.text(room);
    // A process that is still running would block on a full pipe, or die on a closed one.
    tokio::spawn(async move { tokio::join!(reader.read_to_end(), child.wait()) });

    let failed = timed_out || undone.is_some() || status.is_some_and(|status| !status.success());
    let may_be_blocked = job.sandbox.is_some() && failed;
    let refusal = may_be_blocked.then(|| sandbox::refusal(&printed)).flatten();
    let refusal = undone.as_deref().or(refusal);
    let text = match (printed.trim_end(), notes.trim_start()) {
        ("", "") => "[No output]".into(),
        ("", notes) => notes.into(),
        (printed, _) => format!("{printed}{notes}"),
    };
    Ok(Output {
        failed,
        warnings,
        outside: refusal.map(|line| job.clone().outside(line, workspace)),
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
        mut guard: Option<&mut Guard>,
        workspace: &Workspace,
        scope: &Scope,
    ) -> io::Result<(Child, Group, pipe::Receiver)> {
        let shell = scope.environment.program("bash", &workspace.project);
        let shell = shell.unwrap_or_else(|| "/bin/sh".into());
        let mut command = match self.sandbox.as_ref().zip(guard.as_mut()) {
            Some((sandbox, guard)) => {
                let mut mounts = guard.prepare(self.background)?;
                // Without namespaces, the command has needed approval instead.
                if !mounts.is_empty() && sandbox::check_mounts().is_err() {
                    mounts = Mounts::default();
                }
                let excludes = sandbox.layout.excludes();
                (sandbox.policy).command(&shell, &mounts, excludes, scope, &UNATTENDED)?
            }
            None => {
                let mut command = Command::new(shell);
                command.env_clear();
                command.envs(scope.environment.iter().chain(UNATTENDED));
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
        if let Some(guard) = guard {
            guard.follow(group.members());
        }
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
