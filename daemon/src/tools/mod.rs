//! The tools that a model can call, and what decides whether a call needs approval.
//!
//! A call is first prepared, which checks it and changes nothing, and then run.

mod bash;
mod builtin;
mod capture;
mod change;
mod guarded;
mod mcp;
mod parameter;
mod placeholder;
mod policy;
mod private;
mod process;
mod read;
mod replace;
mod rule;
pub mod sandbox;
mod search;
mod seen;
mod syntax;
mod text;
mod toolbox;
mod workspace;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mm_proto::paths::Paths;

pub use self::{mcp::mcp_server_of, rule::Rule, toolbox::Toolbox};
use self::{process::Background, seen::Seen, workspace::Workspace};
use crate::{
    config::{self, Environment, McpServer},
    core::{chat::Content, choice::Mode},
    files::path,
};

/// What all sessions share: MCP servers and background commands.
pub struct Tools(Arc<Shared>);

struct Shared {
    data: PathBuf,
    logs: PathBuf,
    /// Holds a temporary directory for each session, until the daemon stops.
    temporary: PathBuf,
    background: Background,
    mcp: mcp::Servers,
}

/// What one turn may do.
#[derive(Clone, Debug)]
pub struct Scope {
    /// The client's, without the variable that holds the model server's key.
    pub environment: Environment,
    pub mode: Mode,
    pub allow: Vec<Rule>,
    pub sandbox: config::Sandbox,
    pub mcp: BTreeMap<String, McpServer>,
    /// The built-in tools on offer; all of them if unset.
    pub builtin: Option<Vec<String>>,
    /// The user's settings file.
    pub config_file: PathBuf,
    /// Holds the user's skills.
    pub user_directory: PathBuf,
    /// The cap on a result's text.
    pub output_bytes: usize,
    pub sees_images: bool,
}

/// A checked call that has not run.
#[derive(Debug)]
pub struct Action {
    /// The command, the path, the pattern, or an MCP tool's arguments.
    pub subject: String,
    pub path: Option<PathBuf>,
    pub diff: Option<String>,
    pub may_write: bool,
    /// Set if a person must agree before it runs.
    pub approval: Option<Approval>,
    work: Work,
}

#[derive(Debug)]
enum Work {
    Bash(bash::Job),
    /// Ends the background command whose process group this is.
    Stop(i32),
    Read(read::Job),
    Change(change::Job),
    Search(Box<search::Job>),
    Mcp(mcp::Job),
    Refuse(anyhow::Error),
}

#[derive(Clone, Debug)]
pub struct Approval {
    pub reason: String,
    /// What "always" would add. Empty if that is not on offer.
    pub rules: Vec<Rule>,
}

#[derive(Debug, Default)]
pub struct Output {
    pub content: Content,
    pub failed: bool,
    /// For the user.
    pub warnings: Vec<String>,
    /// If the sandbox seems to have blocked a command: the same command outside it.
    pub outside: Option<Action>,
}

impl Tools {
    pub fn new(paths: &Paths) -> Self {
        let data = path::real(&paths.data);
        let temporary = data.join("tmp");
        // Left by a daemon that was killed.
        guarded::recover(&temporary);
        _ = path::remove_tree(&temporary);
        Self(Arc::new(Shared {
            mcp: mcp::Servers::new(data.join("mcp")),
            temporary,
            data,
            logs: path::real(&paths.logs),
            background: Background::default(),
        }))
    }

    pub fn toolbox(&self, session: &str, directory: &Path) -> Toolbox {
        Toolbox::new(Workspace::new(self.0.clone(), session, directory))
    }

    /// Lets a fork's model know the files that its parent's has seen.
    pub fn fork(&self, from_session: &str, to_session: &str) -> io::Result<()> {
        self.0.seen(from_session).copy_to(&self.0.seen(to_session))
    }

    /// Ends the session's background commands and deletes its saved output.
    pub fn remove(&self, session: &str) -> io::Result<()> {
        self.0.background.end(|job| job.session == session);
        path::remove_tree(&self.0.scratch(session))?;
        path::remove_tree(&self.0.temporary.join(session))
    }

    pub async fn shutdown(&self) {
        tokio::join!(
            self.0.background.end_and_wait(|_| true),
            self.0.mcp.shutdown()
        );
        _ = path::remove_tree(&self.0.temporary);
    }
}

impl Shared {
    fn scratch(&self, session: &str) -> PathBuf {
        self.data.join("tools").join(session)
    }

    fn seen(&self, session: &str) -> Seen {
        Seen::new(self.scratch(session).join("seen"))
    }
}

impl Scope {
    /// Resolves a path that the settings grant, unless it is in the project: a symlink there may be
    /// the model's work, and must not stretch the grant.
    fn granted(&self, path: &Path, project: &Path) -> PathBuf {
        let path = self.environment.absolute(path, project);
        match path.starts_with(project) && path.iter().all(|name| name != "..") {
            true => path,
            false => path::real(&path),
        }
    }
}

impl Output {
    fn failure(text: String) -> Self {
        Self {
            failed: true,
            ..text.into()
        }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            content: text.into(),
            ..Self::default()
        }
    }
}
