//! The sandbox of `auto` mode. The daemon runs itself as `mmd sandbox`, which gives up its rights
//! and then becomes the shell.

#[cfg(target_os = "linux")]
mod enclosure;
pub(super) mod guarded;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod namespace;
#[cfg_attr(
    not(target_os = "linux"),
    expect(unused, reason = "only an enclosure makes connections")
)]
pub(super) mod network;
#[cfg(not(target_os = "linux"))]
mod no_enclosure;
mod packages;
mod policy;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(
    target_os = "linux",
    expect(dead_code, reason = "only its tests run here")
)]
mod seatbelt;
pub(super) mod session;
mod variables;

use std::{
    env,
    ffi::OsString,
    fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use tempfile::{NamedTempFile, TempDir};
use tokio::process::Command;

use self::policy::{Joining, Mounts, Policy, own_command};
pub use self::system::check;
#[cfg(target_os = "linux")]
use self::{
    enclosure::{Enclosure, hold},
    linux as system,
};
#[cfg(not(target_os = "linux"))]
use self::{
    no_enclosure::{Enclosure, hold},
    seatbelt as system,
};
use super::context::{CallContext, Scope};
use crate::files::path;

/// Goes before the names of a command's variables until it is confined. `LD_LIBRARY_PATH` may lead
/// into the project, and would else load the model's code into a process that is still free.
const WRAPPED: &str = "MM_SANDBOXED_";

/// What programs print when the sandbox refuses them a file, in lower case.
const SIGNS: [&str; 11] = [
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
];
/// The same for the network. In an enclosure, mm knows of each attempt without them.
const NETWORK_SIGNS: [&str; 8] = [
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
    #[command(flatten)]
    joining: Joining,
    program: OsString,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

/// Holds a session's namespaces until standard input closes.
#[derive(Debug, clap::Args)]
pub struct Holding {
    /// Takes what commands write to the caches.
    directory: PathBuf,
    caches: Vec<PathBuf>,
}

impl Holding {
    pub fn run(&self) -> anyhow::Result<()> {
        hold(&self.directory, &self.caches)
    }
}

/// What commands cannot do on this machine although it has a sandbox. It tries in `data`.
pub fn limitation(data: &Path) -> Option<String> {
    let trial = || {
        let directory = TempDir::new_in(data)?.keep();
        let cache = directory.join("cache");
        let opened = fs::create_dir(&cache).and_then(|()| Enclosure::open(&directory, &[cache]));
        let has_overlays = opened.map(|enclosure| {
            let overlaid = enclosure.joining().overlaid;
            enclosure.close();
            !overlaid.is_empty()
        });
        path::remove_tree(&directory).and(has_overlays)
    };
    match trial() {
        Ok(true) => None,
        Ok(false) => Some(format!(
            "cargo and go cannot download in auto mode: overlayfs does not work in {}",
            data.display()
        )),
        Err(error) => Some(format!(
            "commands in auto mode get no network and no loopback, and ask if `sandbox.network` \
             is on: {error}"
        )),
    }
}

/// Whether this machine lets the sandbox have mounts. The error says how to change that.
pub fn check_mounts() -> Result<(), String> {
    // A failure is not remembered, so that a fix needs no restart.
    static WORKED: AtomicBool = AtomicBool::new(false);
    let mut trial = own_command("sandbox");
    trial.args(["--temporary", "/", "--read-only", "/"]);
    trial.args(["--", "/bin/sh", "-c", ":"]);
    if !WORKED.load(Ordering::Relaxed) && !trial.output().is_ok_and(|it| it.status.success()) {
        return Err("the sandbox cannot protect git's files and secrets without user namespaces \
                    (allow them with sysctl: user.max_user_namespaces above 0 and, on Ubuntu, \
                    kernel.apparmor_restrict_unprivileged_userns=0; in a container, allow `unshare`)"
            .into());
    }
    WORKED.store(true, Ordering::Relaxed);
    Ok(())
}

/// Returns only if it fails. Call it before any thread starts: the limits bind the calling thread.
pub fn exec(arguments: &Arguments) -> anyhow::Error {
    let (policy, program) = (&arguments.policy, &arguments.program);
    let mut command = match system::confine(policy, &arguments.mounts, &arguments.joining, program)
    {
        Ok(command) => command,
        Err(error) => return error.context("cannot enter the sandbox"),
    };
    let unwrap = |(name, value): (OsString, _)| {
        Some((name.to_str()?.strip_prefix(WRAPPED)?.to_owned(), value))
    };
    let error = command
        .args(&arguments.arguments)
        .env_clear()
        .envs(env::vars_os().filter_map(unwrap))
        .env("TMPDIR", &policy.temporary)
        .exec();
    anyhow::Error::new(error).context(format!("cannot run {}", program.display()))
}

/// The first line of the output that looks like the sandbox's doing.
fn refusal(output: &str, is_enclosed: bool) -> Option<&str> {
    let of_network = NETWORK_SIGNS.iter().filter(|_| !is_enclosed);
    let signs = SIGNS.iter().chain(of_network);
    output.lines().find(|line| {
        let line = line.to_lowercase();
        signs.clone().any(|sign| line.contains(sign))
    })
}

impl Policy {
    /// The error says why there can be no sandbox.
    fn new(context: &CallContext) -> Result<Self, String> {
        check()?;
        if context.private().holds_home {
            return Err("the project holds your home directory".into());
        }
        let project = &context.project;
        let writable: Vec<_> = (context.scope.sandbox.writable.iter())
            .map(|path| context.scope.environment.granted(path, project))
            .filter(|path| !path.starts_with(project))
            .chain([project.clone()])
            .collect();
        let mut hidden = context.secrets().to_vec();
        hidden.retain(|secret| secret.exists());
        // Landlock cannot take back part of what it grants. The settings file gets a mount.
        let settings = path::real(&context.scope.config_file);
        for secret in hidden.iter().filter(|&secret| *secret != settings) {
            if let Some(root) = writable.iter().find(|root| secret.starts_with(root)) {
                let (root, secret) = (root.display(), secret.display());
                return Err(format!("{root} would be writable and holds {secret}"));
            }
        }
        Ok(Self {
            temporary: context.session.temporary.clone(),
            writable,
            hidden,
            readable: vec![context.session.saved_output.clone()],
            network: context.scope.sandbox.network.unwrap_or(false),
        })
    }

    /// A command that runs `program` in the sandbox. `excludes` is git's `core.excludesFile`.
    fn command(
        &self,
        program: &Path,
        (mounts, joining): (&Mounts, &Joining),
        excludes: Option<String>,
        scope: &Scope,
        overrides: &[(&str, &str)],
    ) -> io::Result<Command> {
        path::create_private(&self.temporary)?;
        let mut variables = variables::passed(scope, overrides);
        // Git's upkeep goes on after the command, and would leave its locks in a sealed directory.
        variables::configure_git(&mut variables, "maintenance.auto", "false".into());
        variables::configure_git(&mut variables, "gc.auto", "0".into());
        if let Some(patterns) = excludes {
            let excludes = self.provide(".git-excludes", &patterns)?;
            variables::configure_git(&mut variables, "core.excludesFile", excludes);
        }
        let environment = &scope.environment;
        packages::move_caches(&mut variables, &self.temporary, &self.writable, environment);
        let npm_settings = variables::without_secrets(&packages::npm_settings(environment));
        if !npm_settings.is_empty() {
            let file = self.provide(".npmrc", &npm_settings)?;
            packages::set(&mut variables, "npm_config_userconfig", file);
        }
        let mut command = Command::from(own_command("sandbox"));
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
            ("--overlaid", &joining.overlaid),
            ("--resolver", &Vec::from_iter(joining.resolver.clone())),
        ] {
            for path in paths {
                command.arg(flag).arg(path);
            }
        }
        command.args(joining.holder.map(|id| format!("--holder={id}")));
        command.args(self.network.then_some("--network"));
        command.args(mounts.frozen.then_some("--frozen"));
        command.arg("--").arg(program);
        Ok(command)
    }

    /// Puts a file into `TMPDIR`, and returns its path.
    fn provide(&self, name: &str, content: &str) -> io::Result<String> {
        let place = self.temporary.join(name);
        // By renaming, since an earlier command may have left a symlink there.
        let mut file = NamedTempFile::new_in(&self.temporary)?;
        file.write_all(content.as_bytes())?;
        file.persist(&place)?;
        Ok(place.display().to_string())
    }
}
