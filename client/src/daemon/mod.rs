//! The connection to `mmd`, and what this client tells it about itself.

pub mod launch;
mod link;
pub mod service;
pub mod upgrade;

use std::{
    env, io,
    path::{self, Path},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use mm_proto::v1::{Caller, Overrides, StatusResponse, agent_service_client::AgentServiceClient};
use rustix::fs::Mode;
use tonic::{Code, Status, Streaming};

pub use self::link::Link;

#[derive(Clone)]
pub struct Daemon {
    link: Link,
    name: Arc<str>,
    directory: Arc<str>,
    umask: u32,
    managed: bool,
}

impl Daemon {
    /// Reaches the daemon, and starts it if none answers.
    ///
    /// `remote_dir` says that the socket leads to another machine, and where to work there.
    pub async fn connect(remote_dir: Option<String>) -> Result<Self> {
        let link = Link::from_env()?;
        link.set_remote(remote_dir.is_some());
        let mut status = reach(&link).await?;
        let remote = remote_dir.is_some() || is_elsewhere(&status);
        link.set_remote(remote);
        if !remote {
            status = upgrade::replace_if_outdated(&link, status).await?;
        }
        upgrade::check_protocol(&status, remote)?;
        let directory = match remote_dir {
            Some(directory) => directory,
            None if remote => String::new(),
            None => real_directory(Path::new("."))?,
        };
        let mut name = terminal_name().unwrap_or_else(|| "script".into());
        if remote {
            name = format!("{name}@{}", host_name());
        }
        Ok(Self {
            link,
            name: name.into(),
            directory: directory.into(),
            umask: umask(),
            managed: status.managed,
        })
    }

    /// This client under another name.
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// This client as if it ran in another directory of its own machine.
    pub fn within(mut self, directory: &Path) -> Result<Self> {
        if !self.is_remote() {
            self.directory = real_directory(directory)?.into();
        }
        Ok(self)
    }

    pub fn rpc(&self) -> AgentServiceClient<Link> {
        self.link.rpc()
    }

    /// Waits for a stream's next message, unless the daemon stops answering.
    pub async fn next<T>(&self, stream: &mut Streaming<T>) -> Result<Option<T>, Status> {
        self.link.unless_stalled(stream.message()).await
    }

    /// What other clients call this one, such as "pts/3".
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where new sessions work. Empty means the home directory of a remote daemon.
    pub fn directory(&self) -> &str {
        &self.directory
    }

    /// True if tools run on another machine, where this one's paths mean nothing.
    pub fn is_remote(&self) -> bool {
        self.link.is_remote()
    }

    pub fn caller(&self, overrides: &Overrides) -> Caller {
        let variables = env::vars_os().filter(|_| !self.is_remote());
        let as_text = variables.filter_map(|(name, mut value)| {
            if name == "MM_CONFIG" {
                value = path::absolute(&value).map_or(value, Into::into);
            }
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Caller {
            name: self.name().into(),
            directory: self.directory().into(),
            environment: as_text.collect(),
            umask: (!self.is_remote()).then_some(self.umask),
            overrides: Some(overrides.clone()),
        }
    }

    /// Starts the daemon again if it has stopped. For when the user acts while disconnected.
    pub async fn ensure_running(&self) -> Result<()> {
        upgrade::check_protocol(&reach(&self.link).await?, self.is_remote())
    }

    /// True if the daemon died and nothing else will bring it back. One that is told to stop
    /// removes its socket.
    pub async fn has_crashed(&self) -> bool {
        !self.is_remote() && !self.managed && self.link.is_stale().await
    }
}

async fn reach(link: &Link) -> Result<StatusResponse> {
    match link.status().await? {
        Some(status) => Ok(status),
        None if link.is_remote() => bail!(
            "no remote mmd answers at {}; check the tunnel, and that mmd runs there",
            link.paths().socket.display()
        ),
        None => launch::start(link).await,
    }
}

/// Words an error or a failed call for people. The text may hold anything: filter it.
pub fn explain(error: impl Into<anyhow::Error>) -> String {
    let error = error.into();
    let mut parts = Vec::new();
    for cause in error.chain() {
        if let Some(status) = cause.downcast_ref::<Status>() {
            parts.push(explain_status(status).to_owned());
            break;
        }
        parts.push(cause.to_string());
    }
    parts.join(": ")
}

fn explain_status(status: &Status) -> &str {
    if is_disconnection(status) {
        "lost the connection to mmd; `mm daemon logs` may say why"
    } else if status.code() == Code::Unimplemented {
        "the running mmd is too old for this; run `mm daemon stop` and try again"
    } else if status.message().is_empty() {
        status.code().description()
    } else {
        status.message()
    }
}

/// True if the transport failed. A status that the daemon sent has no cause attached.
pub fn is_disconnection(status: &Status) -> bool {
    std::error::Error::source(status).is_some()
}

pub fn is_elsewhere(status: &StatusResponse) -> bool {
    status.host != host_name()
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// The only way to read the mask is to set it.
fn umask() -> u32 {
    let mask = rustix::process::umask(Mode::RWXG | Mode::RWXO);
    rustix::process::umask(mask);
    #[allow(clippy::useless_conversion, reason = "it has 16 bits on macOS")]
    mask.bits().into()
}

fn terminal_name() -> Option<String> {
    let path = rustix::termios::ttyname(io::stderr(), Vec::new()).ok()?;
    Some(path.to_str().ok()?.trim_start_matches("/dev/").into())
}

fn real_directory(path: &Path) -> Result<String> {
    let real = path.canonicalize();
    let path = real.with_context(|| format!("cannot work in the directory {path:?}"))?;
    let text = path.to_str().map(String::from);
    text.with_context(|| format!("the name of the directory {path:?} is not UTF-8"))
}
