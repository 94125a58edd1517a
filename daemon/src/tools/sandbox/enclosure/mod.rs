//! The namespaces that a session's commands share: a network with nothing but a loopback, process
//! ids of their own, and overlays on the user's package caches.
//!
//! Nothing routes out of that network. The daemon hears of each `connect` and `listen` in it, and
//! relays the connections that are allowed, so the relay can only add to what a command reaches.

mod calls;
mod descriptors;
mod holder;
mod loopback;
mod supervisor;

use std::{
    fs,
    io::{self, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::loopback::Loopback;
pub use self::{calls::report_to_daemon, holder::hold};
use super::{
    network::{Gate, Names},
    policy::{self, Joining},
};
use crate::files::path;

/// A little longer than the holder gives its processes to end.
const CLOSING: Duration = Duration::from_secs(2);

pub struct Enclosure {
    holder: Mutex<Child>,
    loopback: Arc<Loopback>,
    names: Arc<Names>,
    resolver: PathBuf,
    overlaid: Vec<PathBuf>,
    _answering: AbortOnDropHandle<()>,
}

impl Enclosure {
    /// What commands write to the `caches` goes into `directory`. The error names what is missing.
    pub fn open(directory: &Path, caches: &[PathBuf]) -> io::Result<Self> {
        path::create_private(directory)?;
        let resolver = directory.join("resolv.conf");
        fs::write(&resolver, format!("nameserver {}\n", Names::SERVER.ip()))?;
        let (channel, far_end) = UnixStream::pair()?;
        let mut holder = policy::own_command("enclosure")
            .arg(directory)
            .args(caches)
            .current_dir("/")
            .stdin(OwnedFd::from(far_end))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut errors = holder.stderr.take().expect("it is piped");
        let Ok((name_server, mounted)) = descriptors::receive(&channel) else {
            let mut error = String::new();
            errors.read_to_string(&mut error)?;
            holder.wait()?;
            return Err(io::Error::other(error.trim().trim_start_matches("mmd: ")));
        };
        let is_mounted = |&(index, _): &(usize, _)| mounted >> index & 1 == 1;
        let overlaid = caches.iter().cloned().enumerate().filter(is_mounted);
        let names = Arc::new(Names::default());
        let name_server = UdpSocket::from_std(name_server.into())?;
        Ok(Self {
            loopback: Arc::new(Loopback::new(channel, holder.id())),
            holder: Mutex::new(holder),
            _answering: AbortOnDropHandle::new(tokio::spawn(names.clone().serve(name_server))),
            names,
            resolver,
            overlaid: overlaid.map(|(_, cache)| cache).collect(),
        })
    }

    pub fn is_open(&self) -> bool {
        matches!(self.holder.lock().try_wait(), Ok(None))
    }

    pub fn joining(&self) -> Joining {
        Joining {
            holder: Some(self.holder.lock().id()),
            resolver: Some(self.resolver.clone()),
            overlaid: self.overlaid.clone(),
        }
    }

    /// Serves a command's connections. The token is cancelled when its last process has ended.
    pub fn supervise(
        &self,
        command: &mut Command,
        gate: Arc<Gate>,
    ) -> io::Result<CancellationToken> {
        let (channel, far_end) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(far_end));
        channel.set_nonblocking(true)?;
        let supervisor = supervisor::Supervisor {
            loopback: self.loopback.clone(),
            names: self.names.clone(),
            gate,
        };
        let ended = CancellationToken::new();
        tokio::spawn(supervisor.run(channel.try_into()?, ended.clone().drop_guard()));
        Ok(ended)
    }

    /// Ends every process inside, and blocks until they have gone.
    pub fn close(&self) {
        self.loopback.close();
        let start = Instant::now();
        while self.is_open() && start.elapsed() < CLOSING {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
