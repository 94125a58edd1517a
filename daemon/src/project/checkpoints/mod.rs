//! Copies of what each call changes, for undo, redo and diff. A project's sessions share them.

mod diff;
mod format1;
mod git;
mod history;
mod objects;
mod recorder;
mod restore;
mod snapshot;
mod state;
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

use self::{
    recorder::Recorder,
    restore::Plan,
    state::{Name, Record, State},
    survey::TooLarge,
    vault::Vault,
};
use crate::{
    config::Environment,
    core::{
        clip::some_names,
        event::Undone,
        turns::{Source, StartedCall, Step},
    },
    files::path,
};

/// The checkpoints of all projects.
pub struct Vaults {
    root: PathBuf,
    own: Arc<[PathBuf]>,
    open: parking_lot::Mutex<HashMap<PathBuf, Weak<Mutex<Shared>>>>,
}

/// One session's.
pub struct Checkpoints {
    shared: Arc<Mutex<Shared>>,
    session: Arc<str>,
    /// Set once, so that a huge directory is not walked for every command.
    too_large: OnceLock<TooLarge>,
}

struct Shared {
    vault: Vault,
    recorder: Recorder,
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
        let shared = open
            .get(directory)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, directory.as_os_str().as_bytes());
                let vault = Vault::new(
                    self.root.join(id.to_string()),
                    path::real(directory),
                    self.own.clone(),
                );
                let recorder = Recorder::default();
                Arc::new(Mutex::new(Shared { vault, recorder }))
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
        let saved = self.with(
            environment,
            move |Shared { vault, recorder }, session, environment| {
                match file {
                    Some(file) => recorder.before_file(vault, session, &file, environment)?,
                    None => {
                        let found = vault.survey(environment)?;
                        recorder.before_command(vault, session, found)?;
                    }
                }
                Ok(Coverage::Covered)
            },
        );
        saved.await.or_else(|error| {
            let why: TooLarge = error.downcast()?;
            Ok(Coverage::Uncovered(
                self.too_large.get_or_init(|| why).to_string(),
            ))
        })
    }

    /// Records what the call changed. Returns `None` if it changed nothing, else warnings for the user.
    pub async fn after_call(
        &self,
        call: StartedCall,
        has_left_running: bool,
        environment: &Environment,
    ) -> anyhow::Result<Option<Vec<String>>> {
        self.with(
            environment,
            move |Shared { vault, recorder }, session, environment| {
                let record = recorder.after(vault, session, (call, has_left_running), environment);
                let record = record.inspect_err(|_| recorder.forget(vault, session))?;
                Ok(record.map(|record| Vec::from_iter(unsaved_note(&record.unsaved))))
            },
        )
        .await
    }

    /// Frees unneeded copies in the background.
    pub fn tidy(&self, environment: &Environment) {
        let (shared, environment) = (self.shared.clone(), environment.clone());
        // The next time takes what this one leaves.
        spawn_blocking(move || _ = shared.blocking_lock().vault.tidy(&environment));
    }

    pub async fn diff(
        &self,
        sources: Vec<Source>,
        as_patch: bool,
        environment: &Environment,
    ) -> anyhow::Result<Vec<u8>> {
        self.with(
            environment,
            move |Shared { vault, .. }, session, environment| {
                let records = records(vault, session, &sources, environment)?;
                diff::diff(&vault.git(environment)?, &records, as_patch)
            },
        )
        .await
    }

    /// Takes a step back, and records that as a step of its own. After a failure, call it again.
    pub async fn reverse(&self, step: Step, environment: &Environment) -> anyhow::Result<Undone> {
        self.with(
            environment,
            move |Shared { vault, recorder }, session, environment| {
                let records = records(vault, session, &step.sources, environment)?;
                let unfinished = vault.record(session, step.event)?.unwrap_or_default();
                let mut plan = Plan::new(&records, &unfinished.changes, &vault.camera())?;
                let mut record = Record {
                    changes: plan.changes.clone(),
                    ..Record::default()
                };
                for earlier in &records {
                    extend_new(&mut record.unsaved, &earlier.unsaved);
                    extend_new(&mut record.notes, &earlier.notes);
                }
                for replaced in plan.changes.iter().filter_map(|it| it.before.object()) {
                    vault.objects.flush(replaced)?;
                }
                vault.keep_record(session, step.event, &record)?;
                plan.carry_out(&vault.camera())?;
                record.changes.clone_from(&plan.changes);
                vault.keep_record(session, step.event, &record)?;
                recorder.disown(&record.changes, u64::MAX);
                Ok(report(&step, &plan, record))
            },
        )
        .await
    }

    /// Gives these to a fork too.
    pub async fn share(&self, sources: Vec<Source>, fork: String) -> anyhow::Result<()> {
        self.with(
            &Environment::default(),
            move |Shared { vault, .. }, session, _| {
                for source in sources {
                    let (folder, names): (fn(&Vault, &str) -> PathBuf, _) = match source {
                        Source::Record(number) => (Vault::records, vec![number.to_string()]),
                        Source::Trees(before, after) => {
                            (Vault::notes, [before].into_iter().chain(after).collect())
                        }
                        Source::Uncovered(_) => continue,
                    };
                    for name in names
                        .iter()
                        .filter(|name| folder(vault, session).join(name).exists())
                    {
                        vault::share(
                            &folder(vault, session).join(name),
                            &folder(vault, &fork).join(name),
                        )?;
                    }
                }
                Ok(())
            },
        )
        .await
    }

    pub async fn remove(&self) -> anyhow::Result<()> {
        self.with(
            &Environment::default(),
            |Shared { vault, recorder }, session, _| {
                recorder.forget(vault, session);
                vault.remove(session)
            },
        )
        .await
    }

    /// The work runs to its end even if the future is dropped, and the next waits for it.
    async fn with<T: Send + 'static>(
        &self,
        environment: &Environment,
        work: impl FnOnce(&mut Shared, &str, &Environment) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut shared = self.shared.clone().lock_owned().await;
        let (session, environment) = (self.session.clone(), environment.clone());
        let work = move || {
            shared.vault.adopt_private_store(&session)?;
            work(&mut shared, &session, &environment)
        };
        spawn_blocking(work).await?
    }
}

fn records(
    vault: &mut Vault,
    session: &str,
    sources: &[Source],
    environment: &Environment,
) -> anyhow::Result<Vec<Record>> {
    let uncovered =
        |why: &str| Record::note(format!("Undo does not cover all of this turn: {why}."));
    let record = |source: &Source| match source {
        Source::Record(number) => Ok(vault
            .record(session, *number)?
            .unwrap_or_else(|| uncovered("its checkpoint is gone"))),
        Source::Uncovered(why) => Ok(uncovered(why)),
        Source::Trees(before, _) if !vault.notes(session).join(before).exists() => {
            Ok(uncovered("its checkpoint is gone"))
        }
        Source::Trees(before, after) => {
            let now = after
                .is_none()
                .then(|| vault.survey(environment).unwrap_or_default());
            let saved = now
                .into_iter()
                .flatten()
                .filter(|(_, (_, it))| *it == survey::Treatment::Save);
            let tools = (&vault.git(environment)?, &vault.camera());
            let trees = (&**before, after.as_deref());
            format1::record(
                tools,
                &vault.notes(session),
                trees,
                saved.map(|(name, _)| name),
            )
        }
    };
    sources.iter().map(record).collect()
}

fn report(step: &Step, plan: &Plan, record: Record) -> Undone {
    let shown = |names: &[Name]| names.iter().map(Name::shown).collect::<Vec<_>>();
    let mut undone = Undone {
        turn: step.turn,
        kept: shown(&plan.kept),
        notes: record.notes,
        record: Some(step.event),
        ..Undone::default()
    };
    for change in plan.changes.iter().filter(|change| change.is_of_a_file()) {
        match change.after {
            State::Absent => undone.deleted.push(change.name.shown()),
            _ => undone.restored.push(change.name.shown()),
        }
    }
    undone.notes.extend(unsaved_note(&record.unsaved));
    if !plan.partly.is_empty() {
        let names = some_names(&shown(&plan.partly));
        undone.notes.push(format!(
            "Only the turn's later changes to {names} were taken back, since the earlier ones are mixed with work that mm cannot restore. `mm diff --turn {}` shows them.",
            step.turn
        ));
    }
    undone
}

fn unsaved_note(names: &[String]) -> Option<String> {
    let names = some_names(names);
    (!names.is_empty()).then(|| {
        format!("Undo cannot take back the changes to {names}: large files, credentials, and build and dependency directories are not saved.")
    })
}

fn extend_new(all: &mut Vec<String>, more: &[String]) {
    all.extend_from_slice(more);
    all.sort();
    all.dedup();
}
