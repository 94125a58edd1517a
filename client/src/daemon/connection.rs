//! The connection to `mmd`, and what this client tells it about itself.

use std::{
    env, io,
    path::{self, Path},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use mm_proto::v1::{
    self as pb, Caller, Overrides, agent_service_client::AgentServiceClient,
    engine_service_client::EngineServiceClient,
};
use rustix::fs::Mode;
use tonic::{Status, Streaming};

use super::{
    launch,
    link::{Link, host_name, is_elsewhere},
    upgrade,
};
use crate::args::{Args, Options};

#[derive(Clone)]
pub struct Daemon {
    /// The flags that every call carries.
    pub options: Options,
    link: Link,
    name: Arc<str>,
    directory: Arc<str>,
    umask: u32,
    managed: bool,
}

impl Daemon {
    /// Reaches the daemon, and starts it if none answers.
    pub async fn connect(args: &Args) -> Result<Self> {
        let link = Link::from_env(args.remote_dir.is_some())?;
        let mut status = reach(&link).await?;
        let remote = link.is_remote() || is_elsewhere(&status);
        link.set_remote(remote);
        if !remote {
            status = upgrade::replace_if_outdated(&link, status).await?;
        }
        upgrade::check_protocol(&status, remote)?;
        let directory = match args.remote_dir.clone() {
            Some(directory) => directory,
            None if remote => String::new(),
            None => real_directory(Path::new("."))?,
        };
        let mut name = terminal_name().unwrap_or_else(|| "script".into());
        if remote {
            name = format!("{name}@{}", host_name());
        }
        Ok(Self {
            options: args.options.clone(),
            link,
            name: name.into(),
            directory: directory.into(),
            umask: umask(),
            managed: status.managed,
        })
    }

    pub fn set_name(&mut self, name: &str) {
        self.name = name.into();
    }

    /// This client with other flags for the server and the model.
    pub fn with_model(&self, model: Overrides) -> Self {
        let mut daemon = self.clone();
        daemon.options.set_model(model);
        daemon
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

    pub fn engine(&self) -> EngineServiceClient<Link> {
        EngineServiceClient::new(self.link.clone())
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

    pub fn caller(&self) -> Option<Caller> {
        let variables = env::vars_os().filter(|_| !self.is_remote());
        let as_text = variables.filter_map(|(name, mut value)| {
            if name == "MM_CONFIG" {
                value = path::absolute(&value).map_or(value, Into::into);
            }
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Some(Caller {
            name: self.name().into(),
            directory: self.directory().into(),
            environment: as_text.collect(),
            umask: (!self.is_remote()).then_some(self.umask),
            overrides: Some(self.options.overrides()),
        })
    }

    /// The latest sessions of `directory`. An empty one and a `limit` of zero stand for all.
    pub async fn sessions(&self, directory: &str, limit: u32) -> Result<Vec<pb::Session>> {
        let directory = directory.into();
        let request = pb::ListSessionsRequest {
            directory,
            limit,
            one_offs_last: false,
        };
        let reply = self.rpc().list_sessions(request).await?;
        Ok(reply.into_inner().sessions)
    }

    /// The id of the session that `--continue` stands for.
    pub async fn latest_session(&self, one_offs_last: bool) -> Result<String> {
        let request = pb::ListSessionsRequest {
            directory: self.directory().into(),
            limit: 1,
            one_offs_last,
        };
        let reply = self.rpc().list_sessions(request).await?;
        let latest = reply.into_inner().sessions.pop().map(|session| session.id);
        latest.context("this directory has no session to continue")
    }

    pub async fn models(&self) -> Result<pb::ListModelsResponse> {
        let caller = self.caller();
        let request = pb::ListModelsRequest { caller };
        Ok(self.rpc().list_models(request).await?.into_inner())
    }

    /// The user's own slash commands, for a session that works in `directory`.
    pub async fn custom_commands(&self, directory: &str) -> Result<Vec<pb::CustomCommand>> {
        let mut caller = self.caller();
        caller.get_or_insert_default().directory = directory.into();
        let request = pb::ListCommandsRequest { caller };
        let reply = self.rpc().list_commands(request).await?;
        Ok(reply.into_inner().commands)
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

async fn reach(link: &Link) -> Result<pb::StatusResponse> {
    match link.status().await? {
        Some(status) => Ok(status),
        None if link.is_remote() => bail!(
            "no remote mmd answers at {}; check the tunnel, and that mmd runs there",
            link.paths().socket.display()
        ),
        None => launch::start(link).await,
    }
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
