//! The service manager, where it owns the daemon: systemd's user instance, or launchd.

use std::{env, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

const SERVICE: &str = "mmd.service";
const SOCKET: &str = "mmd.socket";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manager {
    Systemd,
    Launchd,
}

impl Manager {
    /// The manager that the user has set up to run the daemon.
    pub async fn in_charge() -> Option<Self> {
        let manager = Self::present()?;
        let reply = match manager {
            Self::Systemd => systemctl(&["is-enabled", SOCKET, SERVICE]).await,
            Self::Launchd => launchctl(&["print"]).await,
        };
        reply.ok().map(|_| manager)
    }

    /// The manager whose service is this process.
    pub async fn running(pid: u32) -> Option<Self> {
        let manager = Self::present()?;
        let (reply, expected) = match manager {
            Self::Systemd => (
                systemctl(&["show", "--property=MainPID", SERVICE]).await,
                format!("MainPID={pid}"),
            ),
            Self::Launchd => (launchctl(&["print"]).await, format!("pid = {pid}")),
        };
        let owns = reply.ok()?.lines().any(|line| line.trim() == expected);
        owns.then_some(manager)
    }

    /// The services listen at the default socket, so a moved one is never theirs.
    fn present() -> Option<Self> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        if is_set("MM_SOCKET") {
            None
        } else if cfg!(target_os = "macos") {
            (!is_set("XDG_DATA_HOME")).then_some(Self::Launchd)
        } else {
            let units = Path::new(&env::var_os("XDG_RUNTIME_DIR")?).join("systemd");
            units.is_dir().then_some(Self::Systemd)
        }
    }

    pub async fn start(self) -> Result<()> {
        match self {
            Self::Systemd => systemctl(&["start", SOCKET, SERVICE]).await?,
            Self::Launchd => launchctl(&["kickstart"]).await?,
        };
        Ok(())
    }

    /// Stops the socket unit too, or any client that is waiting to reconnect would undo this.
    pub async fn stop(self) -> Result<()> {
        match self {
            Self::Systemd => systemctl(&["stop", SOCKET, SERVICE]).await?,
            Self::Launchd => launchctl(&["kill", "SIGTERM"]).await?,
        };
        Ok(())
    }
}

/// The command that prints what the daemon logged under systemd.
pub fn journal(lines: usize, follow: bool) -> std::process::Command {
    let mut command = std::process::Command::new("journalctl");
    command.args(["--user", "--unit", SERVICE, "--no-pager", "--output=cat"]);
    command
        .arg(format!("--lines={lines}"))
        .args(follow.then_some("--follow"));
    command
}

async fn systemctl(args: &[&str]) -> Result<String> {
    run("systemctl", &[&["--user"], args].concat()).await
}

async fn launchctl(args: &[&str]) -> Result<String> {
    let service = format!("gui/{}/dev.mm.mmd", rustix::process::getuid().as_raw());
    run("launchctl", &[args, &[&service]].concat()).await
}

async fn run(program: &str, args: &[&str]) -> Result<String> {
    let mut command = Command::new(program);
    let output = command.args(args).stdin(Stdio::null()).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let reason = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{program} {}` failed: {}",
        args.join(" "),
        reason.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
