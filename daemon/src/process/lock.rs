//! The lock that makes a daemon the only one on its data directory.

use std::{
    fs::{File, TryLockError},
    io::Write,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use mm_proto::paths::Paths;
use rustix::process::{Pid, kill_process};

use super::socket::REBIND;
use crate::files::path::open_private;

const PATIENCE: Duration = Duration::from_secs(9);
const POLL: Duration = Duration::from_millis(5);
/// A holder that takes no connections for this long may have lost its socket file.
const SUSPICIOUS: Duration = Duration::from_millis(200);

/// Held until the process ends. The file is never deleted, or two daemons could each lock one.
pub struct Lock(File);

pub enum Claim {
    Ours(Lock),
    /// Another daemon holds the lock, and listens on this socket.
    Taken(PathBuf),
}

/// Waits while the holder is starting or stopping.
pub fn claim(paths: &Paths) -> Result<Claim> {
    let file = open_private(&paths.lock())?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => {
                replace(
                    &open_private(&paths.pid_file())?,
                    &process::id().to_string(),
                )?;
                return Ok(Claim::Ours(Lock(file)));
            }
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(error)) => {
                return Err(error)
                    .with_context(|| format!("cannot lock {}", paths.lock().display()));
            }
        }
        let socket = paths.announced_socket();
        if let Some(socket) = socket.filter(|socket| UnixStream::connect(socket).is_ok()) {
            return Ok(Claim::Taken(socket));
        }
        let holder = paths.holder();
        if started.elapsed() > PATIENCE {
            let holder = holder.map_or("a process".into(), |pid| format!("process {pid}"));
            let lock = paths.lock();
            bail!(
                "{holder} holds {} but does not answer: end it",
                lock.display()
            );
        }
        if started.elapsed() > SUSPICIOUS
            && let Some(pid) = holder.and_then(Pid::from_raw)
        {
            let _ = kill_process(pid, REBIND);
        }
        thread::sleep(POLL);
    }
}

impl Lock {
    /// Writes the socket's path into the lock file, where clients look for it.
    pub fn announce(&self, socket: &Path) -> Result<()> {
        replace(&self.0, &socket.to_string_lossy())
    }
}

fn replace(mut file: &File, line: &str) -> Result<()> {
    let written = file
        .set_len(0)
        .and_then(|()| file.write_all(format!("{line}\n").as_bytes()));
    written.context("cannot write to the data directory")
}
