//! All sessions: those in the store, and which of them are in memory.

use std::{collections::HashMap, fs, path::Path, sync::Arc};

use parking_lot::Mutex;
use tokio::task::{JoinHandle, block_in_place};
use tokio_util::sync::CancellationToken;

use super::handle::Session;
use crate::{
    agent::{Agent, Services},
    core::{
        error::{Error, Result},
        event::{Event, Outcome},
    },
    log::{Status, now_ms},
    store::{Found, Purpose, Row},
};

const MAX_NAME_CHARS: usize = 100;
const MAX_SEARCH_BYTES: usize = 4096;

pub struct Sessions {
    pub services: Arc<Services>,
    loaded: Mutex<HashMap<i64, Loaded>>,
    /// Held while a session is read from the store or leaves it. Those in memory do not wait for it.
    loading: Mutex<()>,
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
            loading: Mutex::default(),
            shutdown: CancellationToken::new(),
        })
    }

    /// Loads the session if it is not in memory.
    pub fn open(self: &Arc<Self>, name: &str) -> Result<Arc<Session>> {
        let store = &self.services.store;
        match self.in_memory(store.session(name)?.key) {
            Some(session) => Ok(session),
            None => self.one_at_a_time(|| self.load(store.session(name)?)),
        }
    }

    pub fn create(self: &Arc<Self>, name: Option<&str>, directory: &Path) -> Result<Arc<Session>> {
        self.add(name, directory, None)
    }

    /// `count` counts finished turns from the first.
    pub async fn fork(
        self: &Arc<Self>,
        source: &str,
        name: Option<&str>,
        count: Option<usize>,
    ) -> Result<Arc<Session>> {
        let source = self.open(source)?;
        let log = source.log();
        let row = log.status().row.clone();
        let last = count.map_or(Some(log.last_settled_event()), |count| {
            log.end_of_turns(count)
        });
        let last = last.ok_or_else(|| {
            let had = log.finished_turns();
            Error::Invalid(format!("{} has only {had} finished turns", row.name))
        })?;
        let fork = self.add(name, &row.directory, Some((row.key, last)))?;
        fork.write(|copy| {
            for (turn, _) in copy.queue() {
                copy.end_turn(turn, Outcome::Withdrawn, "left with the original".into())?;
            }
            copy.append_to(0, Event::Forked).map(drop)
        })
        .await?;
        let copy = fork.log();
        let files = block_in_place(|| self.services.tools.fork(&row.id, copy.id()));
        files.map_err(|error| Error::Storage(error.to_string()))?;
        let checkpoints = source.workspace().checkpoints();
        let shared = checkpoints
            .share(copy.all_changes(), copy.id().into())
            .await;
        shared
            .map_err(|error| Error::Storage(format!("the fork has no checkpoints: {error:#}")))?;
        Ok(fork)
    }

    pub async fn rename(self: &Arc<Self>, session: &str, name: String) -> Result<()> {
        check_name(&name)?;
        self.open(session)?
            .write(move |log| log.rename(&name))
            .await
    }

    /// Returns the id that it had.
    pub async fn delete(self: &Arc<Self>, name: String) -> Result<String> {
        // A task of its own, so that a client that goes away cannot leave it half done.
        let sessions = self.clone();
        let removed = tokio::spawn(async move { sessions.remove(&name).await }).await;
        removed.unwrap_or_else(|_| Err(Error::stopping()))
    }

    async fn remove(&self, name: &str) -> Result<String> {
        let (services, store) = (&self.services, &self.services.store);
        let (row, loaded, deleted) = self.one_at_a_time(|| {
            let row = store.session(name)?;
            let entry = self.loaded.lock().remove(&row.key);
            if let Some(Loaded { session, .. }) = &entry {
                let removed = Error::NotFound(format!("the session {} was removed", row.name));
                session.log().close(removed);
            }
            let deleted = store.remove_session(row.key);
            Ok((row, entry, deleted))
        })?;
        if let Some(Loaded { task, .. }) = loaded {
            let _ = task.await;
        }
        let caches = services.models.engine().remove_session(&row.id).await;
        let output = block_in_place(|| services.tools.remove(&row.id)).and(caches);
        let checkpoints = services.vaults.checkpoints(&row.id, &row.directory);
        let removed = checkpoints.remove().await;
        // On a full disk, the room that the files have left may be what the database needed.
        deleted.or_else(|_| self.one_at_a_time(|| store.remove_session(row.key)))?;
        store.erase_removed(|| self.counts().1 > 0)?;
        let remain =
            |error| Error::Storage(format!("some of the session's files remain: {error:#}"));
        removed.and(output.map_err(Into::into)).map_err(remain)?;
        Ok(row.id)
    }

    /// The status of a stored session, without loading it.
    pub fn status(&self, row: Row) -> Arc<Status> {
        let loaded = self.loaded.lock();
        let log = loaded.get(&row.key).map(|it| it.session.log());
        match log.filter(|log| log.closed().is_none()) {
            Some(log) => log.status(),
            None => Arc::new(Status::stored(row)),
        }
    }

    /// The most recently used first, without those that were opened and left at once.
    pub fn list(
        &self,
        directory: Option<&Path>,
        one_offs_last: bool,
    ) -> Result<impl Iterator<Item = Arc<Status>> + use<'_>> {
        let directory =
            directory.map(|path| fs::canonicalize(path).unwrap_or_else(|_| path.into()));
        let directory = directory.as_deref().map(Path::to_string_lossy);
        let mut rows = self.services.store.sessions(directory.as_deref())?;
        let purposes = self.services.store.purposes()?;
        rows.retain(|row| purposes.get(&row.key) != Some(&Purpose::Ephemeral));
        if one_offs_last {
            rows.sort_by_key(|row| purposes.contains_key(&row.key) && row.name == row.id);
        }
        let statuses = rows.into_iter().map(|row| self.status(row));
        Ok(statuses.filter(|it| !it.row.is_blank() || !it.clients.is_empty()))
    }

    pub fn search(&self, text: &str) -> Result<Vec<Found>> {
        if text.is_empty() || text.len() > MAX_SEARCH_BYTES {
            return Err(Error::Invalid(format!(
                "search for 1 to {MAX_SEARCH_BYTES} bytes of text"
            )));
        }
        let mut found = self.services.store.search(text)?;
        found.retain(|it| !self.is_ephemeral(it.session.key));
        Ok(found)
    }

    /// How many are in memory, and how many of those are busy.
    pub fn counts(&self) -> (usize, usize) {
        let loaded = self.loaded.lock();
        let logs = loaded.values().map(|it| it.session.log());
        let busy = logs.filter(|it| it.closed().is_none() && it.status().is_busy());
        (loaded.len(), busy.count())
    }

    /// Ends every running turn, so that its session is sendable.
    pub async fn shutdown(&self) {
        self.shutdown.cancel();
        let loaded: Vec<_> = self.loaded.lock().drain().collect();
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
        let store = &self.services.store;
        self.one_at_a_time(|| self.load(store.create_session(name, directory, now_ms(), copy)?))
    }

    /// For work that grows with a session's length, and so must not hold up the runtime's thread.
    fn one_at_a_time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        block_in_place(|| {
            let _loading = self.loading.lock();
            work()
        })
    }

    fn in_memory(&self, key: i64) -> Option<Arc<Session>> {
        let session = self.loaded.lock().get(&key).map(|it| it.session.clone());
        session.filter(|session| session.log().closed().is_none())
    }

    fn load(self: &Arc<Self>, row: Row) -> Result<Arc<Session>> {
        if self.shutdown.is_cancelled() {
            return Err(Error::stopping());
        }
        let key = row.key;
        if let Some(session) = self.in_memory(key) {
            return Ok(session);
        }
        let (session, task) = Session::new(Agent::load(&self.services, row)?);
        let (session, sessions) = (Arc::new(session), self.clone());
        let task = tokio::spawn(task.run(self.shutdown.clone(), move || sessions.unload(key)));
        let entry = Loaded {
            session: session.clone(),
            task,
        };
        self.loaded.lock().insert(key, entry);
        Ok(session)
    }

    /// Handles are cloned only under the lock, so nobody can be about to use the last one.
    fn unload(self: &Arc<Self>, key: i64) {
        let is_ephemeral = self.is_ephemeral(key);
        let mut loaded = self.loaded.lock();
        let unused = |it: &Loaded| Arc::strong_count(&it.session) == 1;
        if loaded.get(&key).is_some_and(unused)
            && let Some(Loaded { session, .. }) = loaded.remove(&key)
        {
            session.log().close(Error::stopping());
            if is_ephemeral {
                self.discard(session.log().id().into());
            }
        }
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
