//! The `bash` tool.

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

use super::{
    attend::{Ending, attend},
    descriptor::Descriptor,
    parameter::{Kind::*, Role::*},
    pipe_reader::PipeReader,
    start_up,
};
use crate::{
    core::choice::Mode,
    tools::{
        Action, Approval, CallContext, Capture, Group, Matching, OnOutput, Output, looking, policy,
        sandbox::{
            guarded::{Guard, Layout},
            network::Gate,
        },
        set_umask,
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// How long a shell that was told to end is waited for.
const DYING: Duration = Duration::from_secs(1);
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

pub const TOOL: Descriptor = Descriptor {
    name: "bash",
    other_names: "shell sh run exec execute terminal runcommand executecommand executebash runshellcommand",
    description: "Run a shell command. timeout is in seconds.",
    parameters: &[
        Required.of("command", Shell, "commandline"),
        Optional.of("timeout", Count, "timeoutseconds timeoutsecs timeoutsec"),
        Optional.of("background", Flag, "runinbackground isbackground"),
        Unlisted.of("timeout_ms", Milliseconds("timeout"), ""),
        Unlisted.of(
            "workdir",
            Text,
            "cwd dir directory dirpath folder path workingdir workingdirectory",
        ),
        Unlisted.of(
            "requires_approval",
            Only("false"),
            "requireuserapproval withescalatedpermissions dangerouslydisablesandbox",
        ),
    ],
    rules: Matching::Commands,
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout: Option<u64>,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    workdir: String,
}

pub struct ShellCommand {
    command: String,
    /// Where the command runs, if not in the project's own directory.
    directory: Option<PathBuf>,
    timeout: Duration,
    background: bool,
    sandbox: Option<Layout>,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let arguments: Arguments = TOOL.bind(arguments)?;
    let command = arguments.command;
    ensure!(!command.trim().is_empty(), "The command is empty.");
    ensure!(
        command.len() <= MAX_COMMAND_BYTES,
        "The command is over 120 KiB. Put it in a file."
    );
    // In the sandbox, one command cannot signal another's processes.
    let id = command.trim().strip_prefix(STOP);
    let is_running = |id: &i32| context.session.jobs.ids().contains(id);
    if let Some(id) = id.and_then(|id| id.parse().ok()).filter(is_running) {
        return Ok(stop(command, id, context.scope.mode));
    }
    let workdir = arguments.workdir;
    let directory = context.resolve(&workdir)?;
    ensure!(
        directory.is_dir(),
        "Cannot run in {workdir}: it is not a directory."
    );
    let leaves_project =
        context.scope.mode != Mode::Full && !directory.starts_with(&context.project);
    let sandbox = match context.scope.mode {
        Mode::Auto => Layout::of(context)
            .map_err(|why| format!("it would run without the sandbox, because {why}")),
        _ => Err("it runs a command".into()),
    };
    let reason = match &sandbox {
        Ok(layout) => layout.gap(context),
        Err(reason) => Some(reason.clone()),
    };
    let approval = reason.and_then(|reason| match leaves_project {
        true => policy::ask_each_time(&format!("{reason}, in a directory outside the project")),
        false => policy::for_command(&command, reason, &context.scope),
    });
    let seconds = arguments.timeout.filter(|&seconds| seconds > 0);
    let usual = if arguments.background {
        start_up::PATIENCE
    } else {
        DEFAULT_TIMEOUT
    };
    let timeout = seconds.map_or(usual, Duration::from_secs);
    let looking = match arguments.background {
        true => None,
        false => looking::admit(&command, &directory, context)?,
    };
    let may_write = looking.is_none();
    let (sandbox, approval) = match looking {
        Some(layout) => (Ok(layout), None),
        None => (sandbox, approval),
    };
    let command = ShellCommand {
        command,
        directory: (directory != context.project).then_some(directory),
        timeout: timeout.min(MAX_TIMEOUT),
        background: arguments.background,
        sandbox: sandbox.ok(),
    };
    Ok(Action {
        may_write,
        ..command.into_action(approval, context)
    })
}

/// Ends the background command whose process group this is.
fn stop(command: String, id: i32, mode: Mode) -> Action {
    let mut action = Action::new(command, None, move |context, _| {
        Box::pin(async move {
            context.session.jobs.stop(id, None).await;
            Ok(String::from("Stopped").into())
        })
    });
    // Plan mode stops nothing.
    action.may_write = mode == Mode::Plan;
    action
}

fn describe(status: ExitStatus) -> Option<String> {
    match status.code() {
        Some(code) => (code != 0).then(|| format!("Exit code {code}")),
        None => Some(format!("Killed by signal {}", status.signal()?)),
    }
}

impl ShellCommand {
    pub fn of_user(command: &str) -> Self {
        Self {
            command: command.into(),
            directory: None,
            timeout: MAX_TIMEOUT,
            background: false,
            sandbox: None,
        }
    }

    fn into_action(self, approval: Option<Approval>, context: &CallContext) -> Action {
        let subject = match &self.directory {
            Some(directory) => format!("(in {}) {}", context.shown(directory), self.command),
            None => self.command.clone(),
        };
        Action::new(subject, approval, |context, on_output| {
            Box::pin(self.run(context, on_output))
        })
    }

    fn outside(self, refusal: &str, context: &CallContext) -> Action {
        let said: String = refusal.trim().chars().take(200).collect();
        let reason = "this runs it again outside the sandbox, which seems to have blocked it";
        self.into_action(policy::ask_each_time(&format!("{reason}: {said}")), context)
    }

    pub async fn run(
        mut self,
        context: &CallContext,
        on_output: OnOutput<'_>,
    ) -> anyhow::Result<Output> {
        let session = &context.session;
        let directory = self.directory.as_ref().unwrap_or(&context.project);
        // Made before the group, so that a cancel drops the group first.
        let mut guard =
            (self.sandbox.take()).map(|it| Guard::new(it, &self.command, directory, context));
        let (mut child, group, pipe) = block_in_place(|| {
            context.confirm(directory)?;
            let spawned = self.spawn(directory, guard.as_mut(), context);
            spawned.with_context(|| format!("Cannot start a shell in {}", directory.display()))
        })?;
        let mut reader = PipeReader::new(pipe, Capture::new(context));
        let (patience, gate) = (self.timeout, guard.as_ref().and_then(Guard::gate));
        let shell = (&mut reader, &mut child);
        let (ending, progress) = match self.background {
            true => {
                start_up::watch(shell, &group.members(), patience, gate, context, on_output).await?
            }
            false => (
                attend(shell, patience, gate, context, on_output).await?,
                None,
            ),
        };
        let status = ending.status();

        let mut notes = Vec::from_iter(status.and_then(describe));
        let timed_out = status.is_none() && !self.background;
        notes.extend(progress);
        let mut group = Some(group);
        if let Some(group) = group.take_if(|_| timed_out) {
            notes.push(match ending {
                Ending::Stalled => "Stopped, since it was waiting for the network".into(),
                _ => format!(
                    "Stopped after {} s. Set a longer timeout, or background for a server.",
                    patience.as_secs()
                ),
            });
            _ = tokio::join!(group.end(), timeout(DYING, child.wait()));
        }
        _ = timeout(LAST_WORDS, reader.read_to_end()).await;
        reader.send(on_output);

        let mut job = None;
        if let Some(group) = group {
            let is_alive = group.members().are_alive();
            let is_named = is_alive && (reader.is_open() || self.background);
            if is_named {
                let (id, file) = (group.id(), reader.capture.save());
                let file = file.map(|file| format!(" Its output goes to {}", file.display()));
                let file = file.unwrap_or_default();
                notes.push(format!("Still running; `{STOP}{id}` stops it.{file}"));
            }
            match is_alive {
                true => {
                    job = Some(session.jobs.adopt(group, &self.command, !self.background))
                        .filter(|_| is_named);
                }
                false => group.release(),
            }
        }
        notes.extend(gate.and_then(Gate::take_refusal));
        let moved = gate.map(Gate::take_moved_ports).unwrap_or_default();
        let mend = |guard: &mut Guard| block_in_place(|| guard.mend());
        let mut warnings = guard.as_mut().map(mend).unwrap_or_default();
        let undone = (!warnings.is_empty()).then(|| warnings.join("; "));
        warnings.extend(moved);
        notes.extend_from_slice(&warnings);
        let failed =
            timed_out || undone.is_some() || status.is_some_and(|status| !status.success());
        let guard = guard.as_ref().filter(|_| failed);
        notes.extend(
            guard
                .and_then(Guard::gate)
                .map(Gate::failures)
                .unwrap_or_default(),
        );
        let notes: String = notes.iter().map(|note| format!("\n[{note}]")).collect();
        let room = context.scope.output_bytes.saturating_sub(notes.len());
        let printed = reader.capture.digest(room);
        tokio::spawn(start_up::read_on(reader, child, job));

        let refusal = undone.or_else(|| guard?.refusal(&printed));
        let text = match (printed.trim_end(), notes.trim_start()) {
            ("", "") => "[No output]".into(),
            ("", notes) => notes.into(),
            (printed, _) => format!("{printed}{notes}"),
        };
        Ok(Output {
            failed,
            warnings,
            outside: refusal.map(|line| self.outside(&line, context)),
            ..text.into()
        })
    }

    fn spawn(
        &self,
        directory: &Path,
        mut guard: Option<&mut Guard>,
        context: &CallContext,
    ) -> io::Result<(Child, Group, pipe::Receiver)> {
        let shell = context.scope.environment.program("bash", &context.project);
        let shell = shell.unwrap_or_else(|| "/bin/sh".into());
        let mut command = match &mut guard {
            Some(guard) => guard.command(&shell, self.background, &UNATTENDED)?,
            None => {
                let mut command = Command::new(shell);
                command.env_clear().stdin(Stdio::null());
                command.envs(context.scope.environment.iter().chain(UNATTENDED));
                command
            }
        };
        // One pipe for both streams keeps their lines in order.
        let (output, input) = io::pipe()?;
        command
            .args(["-c", "--", &self.command])
            .current_dir(directory)
            .stdout(input.try_clone()?)
            .stderr(input);
        set_umask(&mut command, context.scope.environment.umask());
        let output = pipe::Receiver::from_owned_fd(output.into())?;
        let (child, group) = Group::spawn(command)?;
        if let Some(guard) = guard {
            guard.follow(group.members());
        }
        Ok((child, group, output))
    }
}
