//! Talks to systemd, if it started the daemon. Without one, all of this does nothing.

use std::{env, os::unix::net::UnixListener, path::Path};

use anyhow::{Context, Result};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use tokio::time::interval;

pub fn inherited_socket() -> Result<Option<UnixListener>> {
    let socket = ListenFd::from_env().take_unix_listener(0);
    socket.context("the service manager passed something other than a Unix stream socket")
}

/// Whether systemd or launchd runs this daemon.
pub fn is_managed() -> bool {
    env::var_os("NOTIFY_SOCKET").is_some()
        || env::var_os("XPC_SERVICE_NAME").is_some_and(|label| label == "dev.mm.mmd")
}

pub fn ready(socket: &Path) {
    let status = format!("Listening on {}", socket.display());
    notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            let mut ticks = interval(limit / 2);
            loop {
                ticks.tick().await;
                notify(&[NotifyState::Watchdog]);
            }
        });
    }
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot reach the service manager");
    }
}
