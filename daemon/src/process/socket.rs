//! The Unix socket that clients connect to.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use futures_util::{Stream, stream};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::files::path::{create_private, socket_place};

/// Asks the daemon to make its socket again, since logging out empties the runtime directory.
/// Any other process ignores this signal.
pub const REBIND: Signal = Signal::URG;

pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    /// False if the service manager made the socket, whose file is then left in place.
    is_ours: bool,
    /// Holds the socket if its usual path is too long for one.
    _directory: Option<TempDir>,
}

impl Socket {
    /// The caller holds the lock, so a socket that refuses connections is stale.
    pub fn open(path: &Path, inherited: Option<net::UnixListener>) -> Result<Self> {
        let Some(listener) = inherited else {
            return Self::create(path);
        };
        listener.set_nonblocking(true)?;
        Ok(Self {
            path: listener.local_addr()?.as_pathname().unwrap_or(path).into(),
            listener: UnixListener::from_std(listener)?,
            is_ours: false,
            _directory: None,
        })
    }

    /// If the usual path is too long, clients find the other in the lock.
    fn create(usual: &Path) -> Result<Self> {
        let (path, directory) = socket_place(usual)
            .context("the socket's path is too long: set MM_SOCKET to a shorter one")?;
        Ok(Self {
            listener: bind(&path)
                .with_context(|| format!("cannot listen on {}", path.display()))?,
            path,
            is_ours: true,
            _directory: directory,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn connections(self) -> Result<impl Stream<Item = io::Result<UnixStream>>> {
        let rebind = signal(SignalKind::from_raw(REBIND.as_raw()))?;
        Ok(stream::unfold(
            (self, rebind),
            async |(mut socket, mut rebind)| {
                loop {
                    tokio::select! {
                        accepted = socket.listener.accept() => match accepted {
                            Ok((stream, _)) => return Some((Ok(stream), (socket, rebind))),
                            Err(error) => {
                                // Out of file descriptors, most likely. Some may be closed soon.
                                tracing::warn!(%error, "cannot accept a client");
                                sleep(Duration::from_millis(100)).await;
                            }
                        },
                        _ = rebind.recv() => socket.restore(),
                    }
                }
            },
        ))
    }

    fn restore(&mut self) {
        if self.path.exists() {
            return;
        }
        match bind(&self.path) {
            Ok(listener) => (self.listener, self.is_ours) = (listener, true),
            Err(error) => tracing::warn!(%error, "cannot make the socket again"),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn bind(path: &Path) -> Result<UnixListener> {
    path.parent().map(create_private).transpose()?;
    if let Ok(metadata) = fs::symlink_metadata(path) {
        if !metadata.file_type().is_socket() {
            bail!("it exists and is not a socket");
        }
        if net::UnixStream::connect(path).is_ok() {
            bail!("another program listens there; set MM_SOCKET to use another path");
        }
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}
