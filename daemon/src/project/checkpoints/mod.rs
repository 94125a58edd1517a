//! Copies of what each call changes, for undo, redo and diff. A project's sessions share them.

mod diff;
mod format1;
mod git;
mod objects;
mod recorder;
mod repository;
mod restore;
mod reverse;
mod snapshot;
mod state;
mod summary;
mod survey;
mod vault;

use std::{
    collections::HashMap,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
};

use mm_proto::paths::Paths;
use tokio::{sync::Mutex, task::spawn_blocking};
use uuid::Uuid;

pub use self::objects::blob_hash;
use self::{
    recorder::{Recorder, RunningCalls},
    survey::TooLarge,
    vault::Vault,
};
use crate::{
    config::Environment,
    core::{
        event::Undone,
        summary::ChangedFiles,
        turns::{Source, StartedCall, Step},
    },
    files::path,
};

/// What a project's sessions share.
type Shared = Mutex<(Vault, RunningCalls)>;

/// The checkpoints of all projects.
pub struct Vaults {
    root: PathBuf,
    own: Arc<[PathBuf]>,
    open: parking_lot::Mutex<HashMap<PathBuf, Weak<Shared>>>,
}

/// One session's checkpoints.
pub struct Checkpoints {
    shared: Arc<Shared>,
    session: Arc<str>,
    /// Set once, so that a huge directory is not walked for every command.
    too_large: OnceLock<TooLarge>,
}

pub enum Coverage {
    Covered,
    /// Why undo cannot take the call back.
    Uncovered(String),
}

impl Vaults {
    pub fn new(paths: &Paths) -> Self {
        Self {
            root: paths.data.join("checkpoints"),
            own: [&paths.data, &paths.logs].map(|it| path::real(it)).into(),
            open: parking_lot::Mutex::default(),
        }
    }

    pub fn checkpoints(&self, session: &str, directory: &Path) -> Checkpoints {
        let mut open = self.open.lock();
        open.retain(|_, shared| shared.strong_count() > 0);
        let known = open.get(directory).and_then(Weak::upgrade);
        let shared = known.unwrap_or_else(|| {
            let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, directory.as_os_str().as_bytes());
            let root = self.root.join(id.to_string());
            let vault = Vault::new(root, path::real(directory), self.own.clone());
            Arc::new(Mutex::new((vault, RunningCalls::new())))
        });
        open.insert(directory.into(), Arc::downgrade(&shared));
        Checkpoints {
            shared,
            session: session.into(),
            too_large: OnceLock::new(),
        }
    }
}

impl Checkpoints {
    /// Saves what a call is about to change: one file, or else the project.
    pub async fn before_call(
        &self,
        file: Option<PathBuf>,
        environment: &Environment,
    ) -> anyhow::Result<Coverage> {
        if let (None, Some(why)) = (&file, self.too_large.get()) {
            return Ok(Coverage::Uncovered(why.to_string()));
        }
        let saved = self.with(environment, |recorder| match file {
            Some(file) => Ok(recorder.before_file(&file)?),
            None => recorder.before_command(),
        });
        let Err(error) = saved.await else {
            return Ok(Coverage::Covered);
        };
        let why: TooLarge = error.downcast()?;
        _ = self.too_large.set(why);
        Ok(Coverage::Uncovered(why.to_string()))
    }

    /// Records what the call changed. Returns `None` if it changed nothing, else warnings for the user.
    pub async fn after_call(
        &self,
        call: StartedCall,
        has_left_running: bool,
        environment: &Environment,
    ) -> anyhow::Result<Option<Vec<String>>> {
        self.with(environment, move |recorder| {
            let record = recorder.after(&call, has_left_running);
            let record = record.inspect_err(|_| recorder.forget())?;
            Ok(record.map(|record| Vec::from_iter(reverse::unsaved_note(&record.unsaved))))
        })
        .await
    }

    /// Frees unneeded copies in the background.
    pub fn tidy(&self, environment: &Environment) {
        let (shared, environment) = (self.shared.clone(), environment.clone());
        // The next time takes what this one leaves.
        spawn_blocking(move || _ = shared.blocking_lock().0.tidy(&environment));
    }

    pub async fn diff(
        &self,
        sources: Vec<Source>,
        as_patch: bool,
        environment: &Environment,
    ) -> anyhow::Result<Vec<u8>> {
        self.with(environment, move |recorder| {
            let records = reverse::records(recorder, &sources)?;
            diff::diff(
                &recorder.vault.git(recorder.environment)?,
                &records,
                as_patch,
            )
        })
        .await
    }

    /// The files that `sources` changed, with diffs of `diff_bytes` in all.
    pub async fn summary(
        &self,
        sources: Vec<Source>,
        diff_bytes: usize,
        environment: &Environment,
    ) -> anyhow::Result<Option<ChangedFiles>> {
        self.with(environment, move |recorder| {
            let records = reverse::records(recorder, &sources)?;
            let camera = &recorder.vault.camera;
            let (objects, project) = (&camera.objects, &camera.project);
            Ok(summary::summary(&records, objects, project, diff_bytes))
        })
        .await
    }

    /// Takes a step back, and records that as a step of its own. After a failure, call it again.
    pub async fn reverse(&self, step: Step, environment: &Environment) -> anyhow::Result<Undone> {
        self.with(environment, move |recorder| {
            reverse::reverse(recorder, &step)
        })
        .await
    }

    /// Gives these to a fork too.
    pub async fn share(&self, sources: Vec<Source>, fork: String) -> anyhow::Result<()> {
        let share = move |it: &mut Recorder| Ok(it.vault.share(&sources, it.session, &fork)?);
        self.with(&Environment::default(), share).await
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        self.with(&Environment::default(), |recorder| {
            recorder.forget();
            recorder.vault.remove(recorder.session)
        })
        .await
    }

    /// The work runs to its end even if the future is dropped, and the next waits for it.
    async fn with<T: Send + 'static>(
        &self,
        environment: &Environment,
        work: impl FnOnce(&mut Recorder) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut shared = self.shared.clone().lock_owned().await;
        let (session, environment) = (self.session.clone(), environment.clone());
        let work = move || {
            let (vault, running) = &mut *shared;
            work(&mut Recorder {
                vault,
                running,
                session: &session,
                environment: &environment,
            })
        };
        spawn_blocking(work).await?
    }
}
