//! Snapshots of a project's files, as trees in a private git directory that its sessions share.
//!
//! mm lists the files itself and hands git the list. Git so never opens the user's repository or a
//! nested one, whose configuration could run commands.

mod git;
mod prune;
mod survey;
mod undo;

use std::{
    collections::HashMap,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{self, Arc, OnceLock, Weak},
    time::SystemTime,
};

use anyhow::ensure;
use tokio::{sync::Mutex, task::spawn_blocking};
use uuid::Uuid;

use self::{
    git::Git,
    survey::{Notes, Survey},
};
use crate::{config::Environment, path};

const MAX_DIFF_BYTES: usize = 2 << 20;
const MAX_PATCH_BYTES: usize = 48 << 20;

/// The git directories of all projects.
pub struct Repositories {
    data: PathBuf,
    locks: sync::Mutex<HashMap<PathBuf, Weak<Mutex<()>>>>,
}

/// One session's.
pub struct Checkpoints {
    data: PathBuf,
    repository: PathBuf,
    /// Holds a file for each tree that the session needs, named by the tree's id.
    notes: PathBuf,
    directory: PathBuf,
    /// Set once, so that a huge directory is not walked at every turn.
    too_large: OnceLock<Off>,
    /// Held while the repository changes.
    lock: Arc<Mutex<()>>,
}

pub struct Saved {
    /// The id of the state.
    pub tree: String,
    /// For the user, if much is missing from it.
    pub warning: Option<String>,
}

/// Why there is no checkpoint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("checkpoints are off: {0}")]
pub struct Off(String);

/// Paths relative to the project.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Undone {
    pub restored: Vec<String>,
    /// Left alone, because they changed after the turn or may be older than it.
    pub kept: Vec<String>,
}

impl Repositories {
    pub fn new(data: &Path) -> Self {
        Self {
            data: data.into(),
            locks: sync::Mutex::default(),
        }
    }

    pub fn checkpoints(&self, session: &str, directory: &Path) -> Checkpoints {
        let root = self.data.join("checkpoints");
        let project = Uuid::new_v5(&Uuid::NAMESPACE_URL, directory.as_os_str().as_bytes());
        let (own, shared) = (root.join(session), root.join(project.to_string()));
        // In stored format 1, a session has a repository to itself.
        let (notes, repository) = match own.exists() {
            true => (own.join("notes"), own),
            false => (shared.join("notes").join(session), shared),
        };
        let mut locks = self.locks.lock().unwrap();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks
            .get(&repository)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        locks.insert(repository.clone(), Arc::downgrade(&lock));
        Checkpoints {
            data: self.data.clone(),
            repository,
            notes,
            directory: directory.into(),
            too_large: OnceLock::new(),
            lock,
        }
    }
}

impl Checkpoints {
    /// Saves the project as it is now. After a turn, `began` is the state and time that it began with.
    pub async fn save(
        &self,
        began: Option<(&str, SystemTime)>,
        environment: &Environment,
    ) -> Result<Saved, Off> {
        let _lock = self.lock.lock().await;
        let saved = async {
            let git = self.git(environment)?;
            let Some((before, time)) = began else {
                return self.snapshot(&git, &[]).await;
            };
            let saved = self.snapshot(&git, &[before]).await?;
            if saved.tree != before {
                let file = self.notes.join(&saved.tree);
                let mut notes = Notes::load(&file)?;
                notes.moved_in = undo::moved_in(&git, (before, &saved.tree), time).await?;
                notes.store(&file, &self.repository)?;
            }
            Ok(saved)
        };
        let saved = saved.await;
        saved.map_err(|error| {
            error
                .downcast()
                .unwrap_or_else(|error| Off(format!("{error:#}")))
        })
    }

    /// The changes between two saved states: a unified diff for people, or a patch with every byte.
    pub async fn diff(
        &self,
        (before, after): (&str, &str),
        as_patch: bool,
        environment: &Environment,
    ) -> anyhow::Result<Vec<u8>> {
        let (form, limit) = match as_patch {
            true => ("--binary", MAX_PATCH_BYTES),
            false => ("--patch", MAX_DIFF_BYTES),
        };
        let arguments = ["diff-tree", "-r", form, "--find-renames", before, after];
        let mut diff = self
            .git(environment)?
            .output(&arguments, String::new(), limit + 1)
            .await?;
        if diff.len() > limit {
            ensure!(!as_patch, "the patch is over {} MiB", limit >> 20);
            diff.extend(format!("\n[The diff is cut at {} MiB.]\n", limit >> 20).bytes());
        }
        Ok(diff)
    }

    /// Takes back the changes from `before` to `after`, in each file that is still as it was `after`.
    pub async fn undo(
        &self,
        (before, after): (&str, &str),
        environment: &Environment,
    ) -> anyhow::Result<Undone> {
        let _lock = self.lock.lock().await;
        let git = self.git(environment)?;
        let notes = Notes::load(&self.notes.join(before))?;
        let moved_in = Notes::load(&self.notes.join(after))?.moved_in;
        let now = self.snapshot(&git, &[before, after]).await?.tree;
        undo::undo(&git, &notes, &moved_in, [before, after, &now]).await
    }

    fn git(&self, environment: &Environment) -> anyhow::Result<Git> {
        Git::open(&self.repository, &path::real(&self.directory), environment)
    }

    /// The files of the `earlier` states are saved even if they are now ignored, or the project has
    /// outgrown the limit. Otherwise they would look deleted.
    async fn snapshot(&self, git: &Git, earlier: &[&str]) -> anyhow::Result<Saved> {
        if let (Some(off), []) = (self.too_large.get(), earlier) {
            return Err(off.clone().into());
        }
        path::create_private(&self.notes)?;
        let mut carried = Vec::new();
        for tree in earlier {
            carried.extend(
                git.names(&["ls-tree", "-r", "-z", "--name-only", tree])
                    .await?,
            );
        }
        let (data, project) = (path::real(&self.data), git.project.clone());
        let begins = earlier.is_empty();
        let survey = spawn_blocking(move || {
            let mut survey = Survey::take(&project, data, &carried);
            if begins {
                survey.note_unsaved(&project);
            }
            survey
        });
        let (survey, indexed) = tokio::join!(survey, git.names(&["ls-files", "-z"]));
        let survey = survey?;
        if let (Some(excess), []) = (&survey.excess, earlier) {
            return Err(self
                .too_large
                .get_or_init(|| Off(excess.clone()))
                .clone()
                .into());
        }

        // A save that was dropped half-way leaves its lock behind.
        _ = fs::remove_file(self.repository.join("index.lock"));
        let mut gone = indexed?;
        gone.retain(|name| !survey.files.contains(name));
        if !gone.is_empty() {
            let remove = ["update-index", "--force-remove", "-z", "--stdin"];
            git.run(&remove, gone.iter().map(String::as_str)).await?;
        }
        let add = ["update-index", "--add", "--remove", "-z", "--stdin"];
        // Git puts each new name into a sorted list, which is cheap only at its end.
        let mut files: Vec<_> = survey.files.iter().map(String::as_str).collect();
        files.sort_unstable();
        git.run(&add, files).await?;
        let tree = git.run(&["write-tree"], []).await?.trim().to_owned();
        let (file, warning) = (self.notes.join(&tree), survey.warning());
        // A later state must not replace what is noted of the same tree at the start of a turn.
        match earlier {
            [] => survey.notes.store(&file, &self.repository)?,
            _ if file.exists() => {}
            _ => Notes::default().store(&file, &self.repository)?,
        }
        Ok(Saved { tree, warning })
    }
}
