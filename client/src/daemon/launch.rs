//! Starts and stops the daemon.

use std::{env, fs::File, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use mm_proto::v1::{ShutdownRequest, StatusResponse};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::{Instant, sleep},
};

use super::{
    errors::is_disconnection,
    link::{Link, is_elsewhere},
    service::Manager,
};

const PATIENCE: Duration = Duration::from_secs(15);
/// A daemon that stops first has the engine save its cache.
const EXIT_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// Returns once a daemon answers, whether this one or that of a client that raced us.
pub async fn start(link: &Link) -> Result<StatusResponse> {
    let deadline = Instant::now() + PATIENCE;
    let manager = Manager::in_charge().await;
    loop {
        match manager {
            Some(manager) => manager.start().await?,
            None => spawn_detached().await?,
        }
        if let Some(status) = link.status().await? {
            return Ok(status);
        }
        // The lock belongs to a daemon that is still stopping.
        if Instant::now() > deadline {
            let socket = link.paths().socket.display();
            bail!("mmd does not answer at {socket}; `mm daemon logs` may say why");
        }
        sleep(POLL).await;
    }
}

/// Uses only the calls that every protocol version has.
pub async fn stop(link: &Link, status: &StatusResponse) -> Result<()> {
    let local = !link.is_remote() && !is_elsewhere(status);
    if local && let Some(manager) = Manager::running(status.pid).await {
        manager.stop().await?;
    } else if let Err(error) = link.rpc().shutdown(ShutdownRequest::default()).await
        && !is_disconnection(&error)
    {
        return Err(error.into());
    }
    if local {
        wait_for_exit(link, status.pid).await?;
    }
    Ok(())
}

/// Waits until the daemon has let go of its data, or another has taken its place.
pub async fn wait_for_exit(link: &Link, pid: u32) -> Result<()> {
    let deadline = Instant::now() + EXIT_PATIENCE;
    loop {
        sleep(POLL).await;
        let lock = File::open(link.paths().lock());
        let locked = lock.is_ok_and(|lock| lock.try_lock_shared().is_err());
        if !locked || link.status().await?.is_some_and(|status| status.pid != pid) {
            return Ok(());
        }
        if Instant::now() > deadline {
            bail!("mmd (pid {pid}) does not stop; `mm daemon logs` may say why");
        }
    }
}

async fn spawn_detached() -> Result<()> {
    let mmd = find_mmd().context("cannot find mmd, which belongs beside mm or on PATH")?;
    let mut child = Command::new(&mmd)
        .arg("--detached")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", mmd.display()))?;
    let stdout = child.stdout.take().expect("stdout is piped");
    if BufReader::new(stdout).lines().next_line().await?.is_some() {
        return Ok(());
    }
    let output = child.wait_with_output().await?;
    let reason = String::from_utf8_lossy(&output.stderr);
    bail!("mmd did not start ({}): {}", output.status, reason.trim())
}

pub fn find_mmd() -> Option<PathBuf> {
    let beside = env::current_exe().ok().map(|mm| mm.with_file_name("mmd"));
    let path = env::var_os("PATH").unwrap_or_default();
    // A relative entry would run a file of whichever repository is the current directory.
    let on_path = env::split_paths(&path).filter(|directory| directory.is_absolute());
    let mut candidates = beside.into_iter().chain(on_path.map(|it| it.join("mmd")));
    candidates.find(|candidate| candidate.is_file())
}
