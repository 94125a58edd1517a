//! The sandbox of `auto` mode. The daemon runs itself as `mmd sandbox`, which gives up its rights
//! and then becomes the shell.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod unsupported;

use std::{
    env,
    ffi::OsString,
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process,
};

use tokio::process::Command;

#[cfg(target_os = "linux")]
use self::linux as system;
pub use self::system::check;
#[cfg(not(target_os = "linux"))]
use self::unsupported as system;
use super::{Scope, workspace::Workspace};
use crate::files::path;

/// Goes before the names of a command's variables until it is confined. `LD_LIBRARY_PATH` may lead
/// into the project, and would else load the model's code into a process that is still free.
const WRAPPED: &str = "MM_SANDBOXED_";

/// What programs print when the sandbox refuses them a file or a socket, in lower case.
const SIGNS: [&str; 12] = [
    "permission denied",
    "operation not permitted",
    "eacces",
    "eperm",
    "could not resolve",
    "couldn't resolve",
    "couldn't connect",
    "failed to connect",
    "name resolution",
    "eai_again",
    "enotfound",
    "dns error",
];

/// Runs a program in the sandbox.
#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    policy: Policy,
    program: OsString,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// What a command may do. It may read all that is not hidden.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct Policy {
    /// A writable directory that becomes TMPDIR.
    #[arg(long)]
    temporary: PathBuf,
    /// A path that may be read and written.
    #[arg(long)]
    writable: Vec<PathBuf>,
    /// A path whose files may not be read.
    #[arg(long)]
    hidden: Vec<PathBuf>,
    /// A path that may be read although it is below a hidden one.
    #[arg(long)]
    readable: Vec<PathBuf>,
    /// Allows IP sockets.
    #[arg(long)]
    network: bool,
}

/// Returns only if it fails. Call it before any thread starts: the limits bind the calling thread.
pub fn exec(arguments: Arguments) -> anyhow::Error {
    let Arguments {
        policy,
        program,
        arguments,
    } = arguments;
    if let Err(error) = system::enter(&policy) {
        return error.context("cannot enter the sandbox");
    }
    let unwrap = |(name, value): (OsString, _)| {
        Some((name.to_str()?.strip_prefix(WRAPPED)?.to_owned(), value))
    };
    let error = process::Command::new(&program)
        .args(arguments)
        .env_clear()
        .envs(env::vars_os().filter_map(unwrap))
        .env("TMPDIR", &policy.temporary)
        .exec();
    anyhow::Error::new(error).context(format!("cannot run {}", program.display()))
}

/// The first line of the output that looks like the sandbox's doing.
pub(super) fn refusal(output: &str) -> Option<&str> {
    output.lines().find(|line| {
        let line = line.to_lowercase();
        SIGNS.iter().any(|sign| line.contains(sign))
    })
}

impl Policy {
    /// The error says why there can be no sandbox.
    pub(super) fn new(workspace: &Workspace, scope: &Scope) -> Result<Self, String> {
        check()?;
        let project = &workspace.project;
        if workspace.holds_home(scope) {
            return Err("the project holds your home directory".into());
        }
        let configured = scope.sandbox.writable.iter();
        let writable: Vec<_> = configured
            .map(|path| scope.granted(path, project))
            .filter(|path| !path.starts_with(project))
            .chain([project.clone()])
            .collect();
        let mut hidden = workspace.secrets(scope);
        hidden.retain(|secret| secret.exists());
        // Landlock cannot take back part of what it grants. A change of the settings is reported.
        let settings = path::real(&scope.config_file);
        for secret in hidden.iter().filter(|&secret| *secret != settings) {
            if let Some(root) = writable.iter().find(|root| secret.starts_with(root)) {
                let (root, secret) = (root.display(), secret.display());
                return Err(format!("{root} would be writable and holds {secret}"));
            }
        }
        Ok(Self {
            temporary: workspace.temporary.clone(),
            writable,
            hidden,
            readable: vec![workspace.saved_output.clone()],
            network: scope.sandbox.network.unwrap_or(false),
        })
    }

    /// A command that runs `program` in the sandbox.
    pub(super) fn command<'a>(
        &self,
        program: &Path,
        environment: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> io::Result<Command> {
        path::create_private(&self.temporary)?;
        // This link leads to the running daemon even after an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("mmd").arg("sandbox");
        let wrapped = environment.map(|(name, value)| (format!("{WRAPPED}{name}"), value));
        command.env_clear().envs(wrapped);
        command.arg("--temporary").arg(&self.temporary);
        for (flag, paths) in [
            ("--writable", &self.writable),
            ("--hidden", &self.hidden),
            ("--readable", &self.readable),
        ] {
            for path in paths {
                command.arg(flag).arg(path);
            }
        }
        command.args(self.network.then_some("--network"));
        command.arg("--").arg(program);
        Ok(command)
    }
}
