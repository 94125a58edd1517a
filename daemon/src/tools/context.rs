//! What a tool is given: the turn's settings, the session's state, and where paths lead.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    jobs::{Background, Jobs},
    mcp,
    permissions::{private::PrivateFiles, rule::Rule},
    sandbox::{guarded::History, session::SessionSandbox},
    seen::Seen,
};
use crate::{
    config::{self, Environment, McpServer, secrets},
    core::choice::Mode,
    files::path,
};

/// What one turn may do.
#[derive(Clone, Default)]
pub struct Scope {
    /// The client's, without the variable that holds the model server's key.
    pub environment: Environment,
    pub mode: Mode,
    pub allow: Vec<Rule>,
    pub sandbox: config::Sandbox,
    pub mcp: BTreeMap<String, McpServer>,
    /// The built-in tools on offer; all but `task` if unset.
    pub builtin: Option<Vec<String>>,
    /// The user's settings file.
    pub config_file: PathBuf,
    /// Holds the user's skills.
    pub user_directory: PathBuf,
    /// The cap on a result's text.
    pub output_bytes: usize,
    pub sees_images: bool,
    /// Stays out of a sandboxed command's reach.
    pub model_server: Option<Url>,
    /// Where a running call asks for more than it began with.
    pub requests: Option<mpsc::Sender<Request>>,
}

/// An approval that a call needs while it runs.
pub struct Request {
    pub reason: String,
    pub rules: Vec<Rule>,
    /// Takes the reason if it is denied.
    pub answer: oneshot::Sender<Option<String>>,
}

/// What outlasts a call. All its paths are resolved.
pub struct SessionState {
    pub id: String,
    /// Holds the output that did not fit in a result.
    pub saved_output: PathBuf,
    /// `TMPDIR` in the sandbox.
    pub temporary: PathBuf,
    pub seen: Seen,
    pub jobs: Jobs,
    /// Holds what commands write to the package caches.
    pub enclosure_files: PathBuf,
    pub sandbox: Arc<SessionSandbox>,
    /// The sandbox's copies, by git directory.
    pub histories: Mutex<HashMap<PathBuf, History>>,
    pub shared: Arc<Shared>,
}

/// What all sessions share.
pub struct Shared {
    pub data: PathBuf,
    pub logs: PathBuf,
    /// Holds a temporary directory for each session, until the daemon stops.
    pub temporary: PathBuf,
    pub background: Background,
    /// By session. One outlasts its session's time in memory while it has a background command.
    pub sandboxes: Mutex<HashMap<String, Weak<SessionSandbox>>>,
    pub mcp: mcp::Servers,
}

pub struct CallContext {
    /// The session's directory, resolved.
    pub project: PathBuf,
    pub session: Arc<SessionState>,
    pub scope: Scope,
    /// Tells a tool on a thread of its own to stop.
    pub cancelled: CancellationToken,
    secrets: OnceLock<Vec<PathBuf>>,
    private: OnceLock<PrivateFiles>,
}

/// Where a path from the model leads, and what makes that place a secret.
pub struct Target {
    pub path: PathBuf,
    /// Whether the path is among [`CallContext::secrets`].
    pub is_credential: bool,
    /// Those of its names, such as `.env`, that say that it holds secrets.
    pub private_names: Vec<PathBuf>,
}

impl CallContext {
    pub fn new(project: &Path, session: &Arc<SessionState>, scope: &Scope) -> Self {
        Self {
            project: project.into(),
            session: session.clone(),
            scope: scope.clone(),
            cancelled: CancellationToken::new(),
            secrets: OnceLock::new(),
            private: OnceLock::new(),
        }
    }

    pub async fn blocking<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Self) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let task = spawn_blocking(move || work(&self));
        task.await.context("The tool failed")?
    }

    /// Asks the user in the middle of a call. Returns the reason if that is denied.
    pub async fn ask(&self, reason: String, rules: Vec<Rule>) -> Option<String> {
        let (answer, answered) = oneshot::channel();
        if let Some(requests) = &self.scope.requests {
            _ = requests
                .send(Request {
                    reason,
                    rules,
                    answer,
                })
                .await;
        } else {
            drop(answer);
        }
        (answered.await).unwrap_or_else(|_| Some("nobody is there to approve it".into()))
    }

    /// Where a path from the model really leads.
    pub fn resolve(&self, path: &str) -> anyhow::Result<PathBuf> {
        ensure!(path.len() <= 4096, "The path is too long");
        let absolute = self.scope.environment.absolute(path, &self.project);
        path::resolve(&absolute).with_context(|| format!("Cannot follow {path}"))
    }

    pub fn target(&self, path: &str) -> anyhow::Result<Target> {
        let asked = self.scope.environment.absolute(path, &self.project);
        Ok(self.target_at(&asked, self.resolve(path)?))
    }

    /// `asked` is absolute, and leads to `resolved`.
    pub fn target_at(&self, asked: &Path, resolved: PathBuf) -> Target {
        Target {
            is_credential: self.secrets().iter().any(|it| resolved.starts_with(it)),
            private_names: self.private().names(asked, &resolved),
            path: resolved,
        }
    }

    /// Guards against a symlink that appeared while a call waited for approval.
    pub fn confirm(&self, resolved: &Path) -> anyhow::Result<()> {
        let name = self.shown(resolved);
        let is_same = path::resolve(resolved).is_ok_and(|now| now == resolved);
        ensure!(is_same, "{name} now leads elsewhere. Try again.");
        Ok(())
    }

    pub fn shown(&self, path: &Path) -> String {
        path::shown(path, &self.project)
    }

    /// mm's own data and the usual homes of credentials, whether or not they exist.
    pub fn secrets(&self) -> &[PathBuf] {
        self.secrets.get_or_init(|| {
            let Shared { data, logs, .. } = &*self.session.shared;
            let own = vec![
                path::real(&self.scope.config_file),
                data.clone(),
                logs.clone(),
            ];
            [secrets::credentials(&self.scope.environment), own].concat()
        })
    }

    pub fn private(&self) -> &PrivateFiles {
        (self.private).get_or_init(|| PrivateFiles::new(&self.project, &self.scope.environment))
    }
}
