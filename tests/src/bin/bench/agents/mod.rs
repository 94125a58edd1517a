//! The three agents, each set up in a scratch home and driven as its own front end drives it.

mod mm;
mod opencode;
mod pi;

use std::{
    env, fmt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use mm_tests::Fixture;
use serde_json::{Value, json};
use tokio::process::Command;

pub use self::{mm::Mm, opencode::Opencode, pi::Pi};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Name {
    Mm,
    Pi,
    Opencode,
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// An open session of an agent.
pub trait Agent {
    /// How long the agent may take, in real time, to begin something by itself.
    const REACTION: Duration = Duration::ZERO;

    /// The user has typed this much.
    async fn typed(&mut self, _draft: &str) {}

    /// Presses Enter, and returns once the agent has the question.
    async fn ask(&mut self, question: &str) -> Result<()>;

    /// Returns once the agent has ended its turn. It is safe to drop this early.
    async fn answered(&mut self) -> Result<()>;

    /// Whether it works in the background.
    async fn is_busy(&self) -> bool {
        false
    }

    /// Returns once it has ended its turn and its background work.
    async fn settle(&mut self) -> Result<()> {
        self.answered().await?;
        while self.is_busy().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

/// An agent that is also timed on real servers, where no simulator keeps the books.
pub trait Measured: Agent {
    async fn compact(&mut self) -> Result<()>;

    fn reading(&self) -> Reading;
}

/// How the server read the latest question.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub first_word: Option<Instant>,
    /// Those that were not cached, if the server says.
    pub tokens: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Call {
    Read {
        path: String,
    },
    Edit {
        path: String,
        old: String,
        new: String,
    },
    Bash {
        command: String,
    },
}

impl Call {
    /// The tool's name and arguments.
    pub fn for_agent(&self, agent: Name) -> (&'static str, Value) {
        match (self, agent) {
            (Self::Bash { command }, _) => ("bash", json!({"command": command})),
            (Self::Read { path }, Name::Opencode) => ("read", json!({"filePath": path})),
            (Self::Read { path }, _) => ("read", json!({"path": path})),
            (Self::Edit { path, old, new }, _) => (
                "edit",
                match agent {
                    Name::Mm => json!({"path": path, "old": old, "new": new}),
                    Name::Pi => json!({"path": path, "edits": [{"oldText": old, "newText": new}]}),
                    Name::Opencode => json!({"filePath": path, "oldString": old, "newString": new}),
                },
            ),
        }
    }
}

#[derive(Args)]
pub struct Peers {
    /// Where tests/bench/install-peers put pi and opencode [default: ~/.cache/mm-bench]
    #[arg(long, env = "MM_BENCH_PEERS")]
    peers: Option<PathBuf>,
}

impl Peers {
    pub fn directory(&self) -> Result<PathBuf> {
        let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
        let directory = self
            .peers
            .clone()
            .or(cache.map(|cache| cache.join("mm-bench")));
        let directory = std::path::absolute(directory.context("set HOME or pass --peers")?)?;
        ensure!(
            directory.join("node_modules/.bin/pi").exists(),
            "pi is not in {}: run tests/bench/install-peers",
            directory.display()
        );
        Ok(directory)
    }
}

/// The server that an agent is told about.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub model: &'static str,
    pub window: usize,
    pub reasons: bool,
    /// Fields for every request.
    pub sampling: Value,
}

pub fn http_client() -> Result<reqwest::Client> {
    Ok(http_builder().build()?)
}

#[expect(deprecated, reason = "ring builds with a C compiler alone")]
pub fn http_builder() -> reqwest::ClientBuilder {
    // It fails only if it has been done before.
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

/// Runs a peer in the fixture's project and environment, until the command's child is dropped.
fn peer_command(fixture: &Fixture, peers: &Path, program: &str) -> Command {
    let program = peers.join("node_modules/.bin").join(program);
    let mut command = Command::from(fixture.command(&program.to_string_lossy()));
    command.kill_on_drop(true);
    command
}
