//! One project's private directory: the contents, the latest snapshot, and each session's records.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;
use tempfile::NamedTempFile;

use super::{
    format1,
    git::Git,
    history,
    objects::{Id, Objects},
    snapshot::Camera,
    state::{self, Name, Record, Snapshot, Stamp},
    survey::{Found, Survey, TooLarge},
};
use crate::{
    config::{Environment, secrets},
    files::path,
};

/// In a session's folder: the files as they were before the call that is running.
pub const BEFORE_CALL: &str = "before";
const SNAPSHOT: &str = "snapshot";

pub struct Vault {
    pub root: PathBuf,
    pub project: PathBuf,
    pub objects: Objects,
    /// mm's own directories, which may be inside the project.
    own: Arc<[PathBuf]>,
    /// The project when it was last looked at, which tells which files need no reading.
    latest: Option<Arc<Snapshot>>,
    is_stored: bool,
    /// Contents that a record has needed since the last look, which are therefore no garbage.
    recorded: HashSet<Id>,
    has_garbage: bool,
    tracked: Option<(Stamp, Vec<Name>)>,
}

impl Vault {
    pub fn new(root: PathBuf, project: PathBuf, own: Arc<[PathBuf]>) -> Self {
        Self {
            objects: Objects(root.join("objects")),
            root,
            project,
            own,
            latest: None,
            is_stored: false,
            recorded: HashSet::new(),
            has_garbage: false,
            tracked: None,
        }
    }

    pub fn camera(&self) -> Camera<'_> {
        Camera {
            project: &self.project,
            objects: &self.objects,
        }
    }

    pub fn git(&self, environment: &Environment) -> anyhow::Result<Git<'_>> {
        Git::open(&self.root, &self.project, environment)
    }

    pub fn records(&self, session: &str) -> PathBuf {
        self.root.join("records").join(session)
    }

    /// Format 1 has a file here for each tree that the session needs.
    pub fn notes(&self, session: &str) -> PathBuf {
        self.root.join("notes").join(session)
    }

    /// Moves in the store that a session of format 1 may have to itself, beside the project's.
    pub fn adopt_private_store(&self, session: &str) -> io::Result<()> {
        let store = self.root.with_file_name(session);
        if !store.exists() {
            return Ok(());
        }
        for folder in list(&store.join("objects"))? {
            let objects = self.objects.0.join(folder.file_name().unwrap_or_default());
            share_all(&folder, &objects)?;
        }
        share_all(&store.join("notes"), &self.notes(session))?;
        path::remove_tree(&store)
    }

    pub fn survey(&mut self, environment: &Environment) -> Result<Found, TooLarge> {
        let (project, own) = (self.project.clone(), self.own.clone());
        let credentials = &secrets::credentials(environment);
        let survey = Survey {
            project: &project,
            own: &own,
            credentials,
        };
        survey.take(|| self.tracked(environment).unwrap_or_default())
    }

    /// Saves the project, reading only what has changed since the last time.
    pub fn snapshot(&mut self, found: Found) -> io::Result<Arc<Snapshot>> {
        let known = self.latest();
        let snapshot = self.camera().take(found, &known)?;
        if snapshot == *known {
            return Ok(known);
        }
        self.is_stored = false;
        Ok(self.latest.insert(Arc::new(snapshot)).clone())
    }

    /// Like `snapshot`, and leaves it in the session's folder, where it outlasts a crash.
    pub fn snapshot_before_call(
        &mut self,
        found: Found,
        session: &str,
    ) -> io::Result<Arc<Snapshot>> {
        let known = self.latest();
        let snapshot = self.snapshot(found)?;
        self.has_garbage |= known.iter().any(|(name, old)| {
            let now = snapshot.get(name).and_then(|it| it.state.object());
            (old.state.object()).is_some_and(|id| Some(id) != now && !self.recorded.contains(id))
        });
        self.recorded.clear();
        self.store_latest()?;
        share(
            &self.root.join(SNAPSHOT),
            &self.records(session).join(BEFORE_CALL),
        )?;
        Ok(snapshot)
    }

    pub fn record(&self, session: &str, number: u64) -> io::Result<Option<Record>> {
        state::load(&self.records(session).join(number.to_string()))
    }

    pub fn keep_record(&mut self, session: &str, number: u64, record: &Record) -> io::Result<()> {
        self.recorded.extend(objects_of(record));
        self.store(&self.records(session).join(number.to_string()), record)
    }

    pub fn store(&self, file: &Path, value: &impl Serialize) -> io::Result<()> {
        file.parent().map(path::create_private).transpose()?;
        let draft = NamedTempFile::new_in(&self.root)?;
        fs::write(&draft, serde_json::to_vec(value)?)?;
        draft.persist(file)?;
        Ok(())
    }

    /// Deletes the versions that the user's own edits have replaced.
    pub fn tidy(&mut self, environment: &Environment) -> anyhow::Result<()> {
        if std::mem::take(&mut self.has_garbage) {
            // The stored snapshot must not name what is about to go.
            self.store_latest()?;
            self.prune(environment)?;
        }
        Ok(())
    }

    /// Deletes all that only this session needed.
    pub fn remove(&mut self, session: &str) -> anyhow::Result<()> {
        let folders = [self.records(session), self.notes(session)];
        if !folders.iter().any(|folder| folder.exists()) {
            return Ok(());
        }
        folders
            .iter()
            .try_for_each(|folder| path::remove_tree(folder))?;
        // The snapshot, like format 1's index, may hold files that only this session saw.
        (self.latest, self.is_stored) = (None, false);
        for name in [SNAPSHOT, "index"] {
            _ = fs::remove_file(self.root.join(name));
        }
        if list(&self.root.join("records"))?.is_empty()
            && list(&self.root.join("notes"))?.is_empty()
        {
            return Ok(path::remove_tree(&self.root)?);
        }
        self.prune(&Environment::login())
    }

    fn prune(&self, environment: &Environment) -> anyhow::Result<()> {
        let of_snapshot = |snapshot: &Snapshot| -> Vec<Id> {
            snapshot
                .values()
                .filter_map(|it| it.state.object().cloned())
                .collect()
        };
        let mut needed: HashSet<_> = self.latest.iter().flat_map(|it| of_snapshot(it)).collect();
        for file in self.of_all_sessions("records")? {
            if file.ends_with(BEFORE_CALL) {
                needed.extend(state::load(&file)?.iter().flat_map(of_snapshot));
            } else {
                needed.extend(state::load(&file)?.iter().flat_map(objects_of));
            }
        }
        let notes = self.of_all_sessions("notes")?;
        let trees: Vec<_> = notes
            .iter()
            .filter_map(|it| Some(it.file_name()?.to_str()?.into()))
            .collect();
        if !trees.is_empty() {
            needed.extend(format1::reachable(&self.git(environment)?, &trees)?);
        }
        Ok(self.objects.keep_only(&needed)?)
    }

    fn of_all_sessions(&self, folder: &str) -> io::Result<Vec<PathBuf>> {
        let sessions = list(&self.root.join(folder))?;
        let files = sessions.iter().map(|session| list(session));
        Ok(files.collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn latest(&mut self) -> Arc<Snapshot> {
        let stored = || {
            state::load(&self.root.join(SNAPSHOT))
                .ok()
                .flatten()
                .unwrap_or_default()
        };
        self.latest.get_or_insert_with(stored).clone()
    }

    fn store_latest(&mut self) -> io::Result<()> {
        if !self.is_stored {
            let latest = self.latest();
            self.store(&self.root.join(SNAPSHOT), &latest)?;
            self.is_stored = true;
        }
        Ok(())
    }

    fn tracked(&mut self, environment: &Environment) -> Option<Vec<Name>> {
        let index = history::index(&self.project)?;
        let stamp = Stamp::of(&index.metadata().ok()?);
        if self
            .tracked
            .as_ref()
            .is_none_or(|(known, _)| *known != stamp)
        {
            let names = history::tracked(&self.git(environment).ok()?, &self.project, &index);
            self.tracked = Some((stamp, names.unwrap_or_default()));
        }
        self.tracked.as_ref().map(|(_, names)| names.clone())
    }
}

/// Gives a file a second name. Files here are replaced and never changed, so the two stay apart.
pub fn share(file: &Path, copy: &Path) -> io::Result<()> {
    copy.parent().map(path::create_private).transpose()?;
    _ = fs::remove_file(copy);
    fs::hard_link(file, copy).or_else(|_| fs::copy(file, copy).map(drop))
}

fn share_all(from: &Path, to: &Path) -> io::Result<()> {
    let share_one = |file: &PathBuf| share(file, &to.join(file.file_name().unwrap_or_default()));
    list(from)?.iter().try_for_each(share_one)
}

fn objects_of(record: &Record) -> impl Iterator<Item = Id> + use<'_> {
    let states = record.changes.iter().flat_map(|it| [&it.before, &it.after]);
    states.filter_map(|state| state.object().cloned())
}

/// A directory that cannot be read is an error, lest what it names be taken for unneeded.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
