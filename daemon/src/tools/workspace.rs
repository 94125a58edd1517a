//! The places that a session's tools work in, and those that they keep out of.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;

use super::{Scope, Shared, guarded, private::Private, seen::Seen};
use crate::{config::secrets, files::path};

/// All its paths are resolved.
pub struct Workspace {
    pub shared: Arc<Shared>,
    pub session: String,
    pub project: PathBuf,
    /// Holds the output that did not fit in a result.
    pub saved_output: PathBuf,
    /// `TMPDIR` in the sandbox.
    pub temporary: PathBuf,
    pub seen: Seen,
    pub guarded: Mutex<guarded::Cache>,
}

pub struct Target {
    pub path: PathBuf,
    /// Whether it is among [`Workspace::secrets`].
    pub is_credential: bool,
    /// Those of its names, such as `.env`, that say that it holds secrets.
    pub private_names: Vec<PathBuf>,
}

impl Workspace {
    pub fn new(shared: Arc<Shared>, session: &str, directory: &Path) -> Self {
        Self {
            temporary: shared.temporary.join(session),
            saved_output: shared.scratch(session).join("out"),
            seen: shared.seen(session),
            guarded: Mutex::default(),
            shared,
            session: session.into(),
            project: path::real(directory),
        }
    }

    /// Where a path from the model really leads.
    pub fn resolve(&self, path: &str, scope: &Scope) -> anyhow::Result<PathBuf> {
        ensure!(path.len() <= 4096, "The path is too long");
        let absolute = scope.environment.absolute(path, &self.project);
        path::resolve(&absolute).with_context(|| format!("Cannot follow {path}"))
    }

    /// Where a path from the model leads, and what makes that place a secret.
    pub fn target(&self, path: &str, scope: &Scope) -> anyhow::Result<Target> {
        let resolved = self.resolve(path, scope)?;
        let asked = scope.environment.absolute(path, &self.project);
        Ok(self.target_at(&asked, resolved, scope))
    }

    /// `asked` is absolute, and leads to `resolved`.
    pub fn target_at(&self, asked: &Path, resolved: PathBuf, scope: &Scope) -> Target {
        Target {
            is_credential: self.is_secret(&resolved, scope),
            private_names: Private::new(self, scope).names(asked, &resolved),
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
    pub fn secrets(&self, scope: &Scope) -> Vec<PathBuf> {
        let credentials = secrets::credentials(&scope.environment).into_iter();
        credentials
            .chain([path::real(&scope.config_file)])
            .chain([self.shared.data.clone(), self.shared.logs.clone()])
            .collect()
    }

    pub fn is_secret(&self, resolved: &Path, scope: &Scope) -> bool {
        self.secrets(scope)
            .iter()
            .any(|secret| resolved.starts_with(secret))
    }

    /// Whether the project is the home directory or above it, where files run at each login.
    pub fn holds_home(&self, scope: &Scope) -> bool {
        let home = scope.environment.home();
        home.is_some_and(|home| path::real(&home).starts_with(&self.project))
    }
}
