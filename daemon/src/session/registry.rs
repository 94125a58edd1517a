//! All sessions: those in the store, and which of them are in memory.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{
    sync::mpsc,
    task::{JoinHandle, block_in_place},
};
use tokio_util::sync::CancellationToken;

use super::{Session, Task};
use crate::{
    error::{Error, Result},
    event::{Event, Outcome},
    journal::{Journal, Status, now_ms},
    store::{Found, Row},
    work::{Services, Workspace},
};

const MAX_NAME_CHARS: usize = 100;
const MAX_SEARCH_BYTES: usize = 4096;

pub struct Sessions {
    pub services: Arc<Services>,
    loaded: Mutex<HashMap<i64, Loaded>>,
    /// Held while a session is read from the store or leaves it. Those in memory do not wait for it.
    moving: Mutex<()>,
    shutdown: CancellationToken,
}

struct Loaded {
    session: Arc<Session>,
    task: JoinHandle<()>,
}

impl Sessions {
    pub fn new(services: Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            services,
            loaded: Mutex::default(),
            moving: Mutex::default(),
            shutdown: CancellationToken::new(),
        })
    }

    /// Loads the session if it is not in memory.
    pub fn open(self: &Arc<Self>, name: &str) -> Result<Arc<Session>> {
        let store = &self.services.store;
        match self.in_memory(store.session(name)?.key) {
            Some(session) => Ok(session),
            None => self.while_moving(|| self.load(store.session(name)?)),
        }
    }

    pub fn create(self: &Arc<Self>, name: Option<&str>, directory: &Path) -> Result<Arc<Session>> {
        self.add(name, directory, None)
    }

    /// `turns` counts finished turns from the first.
    pub async fn fork(
        self: &Arc<Self>,
        source: &str,
        name: Option<&str>,
        turns: Option<usize>,
    ) -> Result<Arc<Session>> {
        let source = self.open(source)?;
        let journal = &source.workspace.journal;
        let row = journal.status().row.clone();
        let last = journal.read(|state| {
            let ledger = &state.ledger;
            match (turns, &ledger.running) {
                (Some(turns), _) => ledger
                    .finished
                    .get(turns - 1)
                    .map(|&(_, end)| end)
                    .ok_or_else(|| {
                        let had = ledger.finished.len();
                        Error::Invalid(format!("{} has only {had} finished turns", row.name))
                    }),
                (None, Some(running)) => Ok(running.since - 1),
                (None, None) => Ok(row.digest.last_event),
            }
        })?;
        let fork = self.add(name, &row.directory, Some((row.key, last)))?;
        let copy = &fork.workspace.journal;
        for (turn, _) in copy.read(|state| state.ledger.queue.clone()) {
            copy.end_turn(turn, Outcome::Withdrawn, "left with the original".into())?;
        }
        copy.append_to(0, Event::Forked)?;
        self.services
            .tools
            .fork(&row.id, &copy.id)
            .map_err(|error| Error::Storage(error.to_string()))?;
        let sources = copy.read(|state| state.ledger.changes.sources());
        let shared = source
            .workspace
            .checkpoints
            .share(sources, copy.id.clone())
            .await;
        shared
            .map_err(|error| Error::Storage(format!("the fork has no checkpoints: {error:#}")))?;
        Ok(fork)
    }

    pub fn rename(self: &Arc<Self>, session: &str, name: &str) -> Result<()> {
        check_name(name)?;
        self.open(session)?.workspace.journal.rename(name)
    }

    /// Returns the id that it had.
    pub async fn delete(self: &Arc<Self>, name: String) -> Result<String> {
        // A task of its own, so that a client that goes away cannot leave it half done.
        let sessions = self.clone();
        let removed = tokio::spawn(async move { sessions.remove(&name).await }).await;
        removed.unwrap_or_else(|_| Err(Error::stopping()))
    }

    async fn remove(&self, name: &str) -> Result<String> {
        let Services {
            store,
            tools,
            vaults,
            ..
        } = &*self.services;
        let (row, loaded, deleted) = self.while_moving(|| {
            let row = store.session(name)?;
            let entry = self.lock().remove(&row.key);
            if let Some(Loaded { session, .. }) = &entry {
                let removed = Error::NotFound(format!("the session {} was removed", row.name));
                session.workspace.journal.close(removed);
            }
            let deleted = store.delete_session(row.key);
            Ok((row, entry, deleted))
        })?;
        if let Some(Loaded { task, .. }) = loaded {
            let _ = task.await;
        }
        let output = tools.remove(&row.id);
        let removed = vaults.checkpoints(&row.id, &row.directory).remove().await;
        // On a full disk, the room that the files have left may be what the database needed.
        deleted.or_else(|_| self.while_moving(|| store.delete_session(row.key)))?;
        let remain =
            |error| Error::Storage(format!("some of the session's files remain: {error:#}"));
        removed.and(output.map_err(Into::into)).map_err(remain)?;
        Ok(row.id)
    }

    /// The status of a stored session, without loading it.
    pub fn status(&self, row: Row) -> Arc<Status> {
        let loaded = self.lock();
        let journal = loaded.get(&row.key).map(|it| &it.session.workspace.journal);
        match journal.filter(|journal| journal.closed().is_none()) {
            Some(journal) => journal.status(),
            None => Arc::new(Status::stored(row)),
        }
    }

    /// The most recently used first, without those that were opened and left at once.
    pub fn list(
        &self,
        directory: Option<&Path>,
    ) -> Result<impl Iterator<Item = Arc<Status>> + use<'_>> {
        let directory =
            directory.map(|path| fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        let directory = directory.as_deref().map(Path::to_string_lossy);
        let rows = self.services.store.sessions(directory.as_deref())?;
        let statuses = rows.into_iter().map(|row| self.status(row));
        Ok(statuses.filter(|it| !it.row.is_blank() || !it.clients.is_empty()))
    }

    pub async fn search(&self, text: String) -> Result<Vec<Found>> {
        if text.is_empty() || text.len() > MAX_SEARCH_BYTES {
            return Err(Error::Invalid(format!(
                "search for 1 to {MAX_SEARCH_BYTES} bytes of text"
            )));
        }
        let store = self.services.store.clone();
        let found = tokio::task::spawn_blocking(move || store.search(&text)).await;
        found.unwrap_or_else(|_| Err(Error::stopping()))
    }

    /// How many are in memory, and how many of those are busy.
    pub fn counts(&self) -> (usize, usize) {
        let loaded = self.lock();
        let journals = loaded.values().map(|it| &it.session.workspace.journal);
        let busy = journals.filter(|it| it.closed().is_none() && it.status().is_busy());
        (loaded.len(), busy.count())
    }

    /// Ends every running turn, so that its session is sendable.
    pub async fn shutdown(&self) {
        self.shutdown.cancel();
        let loaded: Vec<_> = self.lock().drain().collect();
        for (_, Loaded { task, .. }) in loaded {
            let _ = task.await;
        }
    }

    fn add(
        self: &Arc<Self>,
        name: Option<&str>,
        directory: &Path,
        copy: Option<(i64, u64)>,
    ) -> Result<Arc<Session>> {
        name.map(check_name).transpose()?;
        let directory = directory.to_str();
        let directory =
            directory.ok_or_else(|| Error::Invalid("the directory's name is not UTF-8".into()))?;
        self.while_moving(|| {
            self.load(
                self.services
                    .store
                    .create_session(name, directory, now_ms(), copy)?,
            )
        })
    }

    /// For work that grows with a session's length, and so must not hold up the runtime's thread.
    fn while_moving<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        block_in_place(|| {
            let _moving = self.moving.lock().unwrap_or_else(PoisonError::into_inner);
            work()
        })
    }

    fn in_memory(&self, key: i64) -> Option<Arc<Session>> {
        let session = self.lock().get(&key).map(|it| it.session.clone());
        session.filter(|session| session.workspace.journal.closed().is_none())
    }

    fn load(self: &Arc<Self>, row: Row) -> Result<Arc<Session>> {
        if self.shutdown.is_cancelled() {
            return Err(Error::stopping());
        }
        let key = row.key;
        if let Some(session) = self.in_memory(key) {
            return Ok(session);
        }
        let journal = Journal::load(self.services.store.clone(), row)?;
        let workspace = Arc::new(Workspace::new(self.services.clone(), journal));
        let (commands, inbox) = mpsc::unbounded_channel();
        let sessions = self.clone();
        let unload = move || sessions.unload(key);
        let task =
            tokio::spawn(Task::new(workspace.clone()).run(inbox, self.shutdown.clone(), unload));
        let session = Arc::new(Session {
            workspace,
            commands,
        });
        let entry = Loaded {
            session: session.clone(),
            task,
        };
        self.lock().insert(key, entry);
        Ok(session)
    }

    /// Handles are cloned only under the lock, so nobody can be about to use the last one.
    fn unload(&self, key: i64) {
        let mut loaded = self.lock();
        let unused = |it: &Loaded| Arc::strong_count(&it.session) == 1;
        if loaded.get(&key).is_some_and(unused)
            && let Some(Loaded { session, .. }) = loaded.remove(&key)
        {
            session.workspace.journal.close(Error::stopping());
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, Loaded>> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn check_name(name: &str) -> Result<()> {
    let printable = !name.chars().any(char::is_control) && name.trim() == name;
    if printable && (1..=MAX_NAME_CHARS).contains(&name.chars().count()) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a session's name has 1 to {MAX_NAME_CHARS} printable characters, and no space at its ends"
    )))
}
