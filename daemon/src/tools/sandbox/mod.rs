//! The sandbox of `auto` mode. The daemon runs itself as `mmd sandbox`, which gives up its rights
//! and then becomes the shell.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod namespace;
#[cfg(not(target_os = "linux"))]
mod unsupported;
mod variables;

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process,
    sync::OnceLock,
};

use tempfile::NamedTempFile;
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
const SIGNS: [&str; 19] = [
    "read-only file system",
    "resource busy",
    "erofs",
    "ebusy",
    // Git's words for a masked file.
    "can only add regular files",
    "unsupported file type",
    "cannot hash",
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
    #[command(flatten)]
    mounts: Mounts,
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

/// What Landlock cannot do: exceptions within the writable paths.
#[derive(Debug, Default, clap::Args)]
pub(super) struct Mounts {
    /// A path that may not be renamed or removed.
    #[arg(long)]
    pub pinned: Vec<PathBuf>,
    /// A directory that becomes read-only when the program exits, for what it leaves running.
    #[arg(long)]
    pub sealed: Vec<PathBuf>,
    /// A path that may not be changed.
    #[arg(long)]
    pub read_only: Vec<PathBuf>,
    /// A file that may not be opened.
    #[arg(long)]
    pub masked: Vec<PathBuf>,
}

impl Mounts {
    pub fn is_empty(&self) -> bool {
        let lists = [&self.pinned, &self.sealed, &self.read_only, &self.masked];
        lists.iter().all(|paths| paths.is_empty())
    }
}

/// Whether this machine lets the sandbox have mounts. The error says how to change that.
pub fn check_mounts() -> Result<(), String> {
    // A failure is not remembered, so that a fix needs no restart.
    static WORKED: OnceLock<()> = OnceLock::new();
    let works = || {
        let mut trial = own_command();
        trial.args([
            "--temporary",
            "/",
            "--read-only",
            "/",
            "--",
            "/bin/sh",
            "-c",
            ":",
        ]);
        trial.output().is_ok_and(|output| output.status.success())
    };
    if WORKED.get().is_none() && !works() {
        return Err("the sandbox cannot protect git's files and secrets without user namespaces \
                    (allow them with sysctl: user.max_user_namespaces above 0 and, on Ubuntu, \
                    kernel.apparmor_restrict_unprivileged_userns=0; in a container, allow `unshare`)"
            .into());
    }
    WORKED.get_or_init(|| ());
    Ok(())
}

fn own_command() -> process::Command {
    // This link leads to the running daemon even after an upgrade has replaced its file.
    let mut command = process::Command::new("/proc/self/exe");
    command.arg0("mmd").arg("sandbox").env_clear();
    command
}

/// Returns only if it fails. Call it before any thread starts: the limits bind the calling thread.
pub fn exec(arguments: Arguments) -> anyhow::Error {
    let Arguments {
        policy,
        mounts,
        program,
        arguments,
    } = arguments;
    if let Err(error) = system::enter(&policy, &mounts) {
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
        if workspace.holds_home(scope) {
            return Err("the project holds your home directory".into());
        }
        let project = &workspace.project;
        let writable: Vec<_> = (scope.sandbox.writable.iter())
            .map(|path| scope.granted(path, project))
            .filter(|path| !path.starts_with(project))
            .chain([project.clone()])
            .collect();
        let mut hidden = workspace.secrets(scope);
        hidden.retain(|secret| secret.exists());
        // Landlock cannot take back part of what it grants. The settings file gets a mount.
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

    /// All that may be written.
    pub(super) fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().chain([&self.temporary])
    }

    /// A command that runs `program` in the sandbox. `excludes` is git's `core.excludesFile`.
    pub(super) fn command(
        &self,
        program: &Path,
        mounts: &Mounts,
        excludes: Option<String>,
        scope: &Scope,
        overrides: &[(&str, &str)],
    ) -> io::Result<Command> {
        path::create_private(&self.temporary)?;
        let mut variables = variables::passed(scope);
        variables.extend(
            overrides
                .iter()
                .map(|&(name, value)| (name.into(), value.into())),
        );
        // Git's upkeep goes on after the command, and would leave its locks in a sealed directory.
        variables::configure_git(&mut variables, "maintenance.auto", "false".into());
        variables::configure_git(&mut variables, "gc.auto", "0".into());
        if let Some(patterns) = excludes {
            // By renaming, since an earlier command may have left a symlink there.
            let excludes = self.temporary.join(".git-excludes");
            let mut file = NamedTempFile::new_in(&self.temporary)?;
            file.write_all(patterns.as_bytes())?;
            file.persist(&excludes)?;
            let excludes = excludes.display().to_string();
            variables::configure_git(&mut variables, "core.excludesFile", excludes);
        }
        let mut command = Command::from(own_command());
        command.envs((variables.iter()).map(|(name, value)| (format!("{WRAPPED}{name}"), value)));
        command.arg("--temporary").arg(&self.temporary);
        for (flag, paths) in [
            ("--writable", &self.writable),
            ("--hidden", &self.hidden),
            ("--readable", &self.readable),
            ("--pinned", &mounts.pinned),
            ("--sealed", &mounts.sealed),
            ("--read-only", &mounts.read_only),
            ("--masked", &mounts.masked),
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
