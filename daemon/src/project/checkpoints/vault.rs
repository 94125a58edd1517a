//! One project's private directory: the contents, the latest snapshot, and each session's records.

use std::{
    collections::HashSet,
    fs, io, iter,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;
use tempfile::NamedTempFile;

use super::{
    format1,
    git::Git,
    objects::{Id, Objects},
    repository,
    snapshot::Camera,
    state::{self, Name, Record, Snapshot},
    survey::{Found, Survey, TooLarge},
};
use crate::{
    config::{Environment, secrets},
    core::turns::Source,
    files::{path, stamp::Stamp},
};

const BEFORE_CALL: &str = "before";
const SNAPSHOT: &str = "snapshot";

pub struct Vault {
    root: PathBuf,
    pub camera: Camera,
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
        let objects = Objects(root.join("objects"));
        Self {
            root,
            camera: Camera { project, objects },
            own,
            latest: None,
            is_stored: false,
            recorded: HashSet::new(),
            has_garbage: false,
            tracked: None,
        }
    }

    pub fn git(&self, environment: &Environment) -> anyhow::Result<Git<'_>> {
        Git::open(&self.root, &self.camera.project, environment)
    }

    pub fn records(&self, session: &str) -> PathBuf {
        self.root.join("records").join(session)
    }

    /// Holds the files as they were before the session's running call.
    pub fn before_call(&self, session: &str) -> PathBuf {
        self.records(session).join(BEFORE_CALL)
    }

    /// Format 1 has a file here for each tree that the session needs.
    pub fn notes(&self, session: &str) -> PathBuf {
        self.root.join("notes").join(session)
    }

    pub fn survey(&mut self, environment: &Environment) -> Result<Found, TooLarge> {
        let (project, own) = (self.camera.project.clone(), self.own.clone());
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
        let snapshot = self.camera.take(found, &known)?;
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
        share(&self.root.join(SNAPSHOT), &self.before_call(session))?;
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

    /// Gives a fork the files that hold these changes.
    pub fn share(&self, sources: &[Source], session: &str, fork: &str) -> io::Result<()> {
        let files = |source: &Source, session| match source {
            Source::Record(number) => vec![self.records(session).join(number.to_string())],
            Source::Trees(before, after) => {
                let trees = after.iter().chain([before]);
                trees.map(|it| self.notes(session).join(it)).collect()
            }
            Source::Uncovered(_) => Vec::new(),
        };
        let pairs = sources
            .iter()
            .flat_map(|it| iter::zip(files(it, session), files(it, fork)));
        let mut pairs = pairs.filter(|(file, _)| file.exists());
        pairs.try_for_each(|(file, copy)| share(&file, &copy))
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
        let files = [list(&folders[0])?, list(&folders[1])?].concat();
        let is_shared = |file: &PathBuf| file.metadata().is_ok_and(|it| it.nlink() > 1);
        let forks_need_all = !files.is_empty() && files.iter().all(is_shared);
        for folder in &folders {
            path::remove_tree(folder)?;
        }
        if forks_need_all {
            return Ok(());
        }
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
        let mut needed: HashSet<_> = self.latest.iter().flat_map(|it| objects_in(it)).collect();
        let mut read = HashSet::new();
        for file in self.of_all_sessions("records")? {
            // Forks have links to their original's records.
            if !read.insert(file.metadata()?.ino()) {
                continue;
            }
            if file.ends_with(BEFORE_CALL) {
                needed.extend(state::load(&file)?.iter().flat_map(objects_in));
            } else {
                needed.extend(state::load(&file)?.iter().flat_map(objects_of));
            }
        }
        let notes = self.of_all_sessions("notes")?;
        let name = |file: &PathBuf| Some(file.file_name()?.to_str()?.into());
        let trees: Vec<_> = notes.iter().filter_map(name).collect();
        if !trees.is_empty() {
            needed.extend(format1::reachable(&self.git(environment)?, &trees)?);
        }
        Ok(self.camera.objects.keep_only(&needed)?)
    }

    fn of_all_sessions(&self, folder: &str) -> io::Result<Vec<PathBuf>> {
        let sessions = list(&self.root.join(folder))?;
        let files = sessions.iter().map(|session| list(session));
        Ok(files.collect::<io::Result<Vec<_>>>()?.concat())
    }

    fn latest(&mut self) -> Arc<Snapshot> {
        let load = || state::load(&self.root.join(SNAPSHOT)).ok().flatten();
        let stored = || load().unwrap_or_default();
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
        let index = repository::git_file(&self.camera.project, "index")?;
        let stamp = Stamp::of(&index.metadata().ok()?);
        if self.tracked.as_ref().is_none_or(|it| it.0 != stamp) {
            let names =
                repository::tracked(&self.git(environment).ok()?, &self.camera.project, &index);
            self.tracked = Some((stamp, names.unwrap_or_default()));
        }
        self.tracked.as_ref().map(|(_, names)| names.clone())
    }
}

/// Gives a file a second name. Files here are replaced and never changed, so the two stay apart.
fn share(file: &Path, copy: &Path) -> io::Result<()> {
    copy.parent().map(path::create_private).transpose()?;
    _ = fs::remove_file(copy);
    fs::hard_link(file, copy).or_else(|_| fs::copy(file, copy).map(drop))
}

fn objects_in(snapshot: &Snapshot) -> impl Iterator<Item = Id> + use<'_> {
    (snapshot.values()).filter_map(|it| it.state.object().cloned())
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
