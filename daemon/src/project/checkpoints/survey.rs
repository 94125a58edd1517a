//! Lists the files that a checkpoint saves, and notes what a git tree cannot hold.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, Metadata},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use anyhow::Context;
use ignore::WalkState;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::path;

const MAX_ENTRIES: usize = 20_000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
const MAX_FILE_BYTES: u64 = 8 << 20;

static USER: LazyLock<u32> = LazyLock::new(|| rustix::process::geteuid().as_raw());

#[derive(Default)]
pub struct Survey {
    pub files: HashSet<String>,
    /// Set if the project is over the limit. `files` then has only those that were carried.
    pub excess: Option<String>,
    pub notes: Notes,
    entries: usize,
    bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    /// Files and directories that were there but not saved. Without this, one that a turn stops
    /// ignoring would look new, and undo would delete it.
    unsaved: BTreeSet<String>,
    /// The permissions of every directory.
    pub directories: BTreeMap<String, u32>,
    /// The permissions of files, other than the two that git knows.
    pub modes: BTreeMap<String, u32>,
    /// Of a state that a turn ended with: files that it seems to have moved in from where nothing
    /// was saved, and which may so be the only copy.
    #[serde(default)]
    pub moved_in: BTreeSet<String>,
}

impl Survey {
    pub fn take(project: &Path, data: PathBuf, carried: &[String]) -> Self {
        let survey = Mutex::new(Self::default());
        path::walk(project, vec![data]).build_parallel().run(|| {
            Box::new(|entry| {
                let found = entry
                    .ok()
                    .and_then(|entry| Found::at(entry.path(), project));
                let mut survey = survey.lock().unwrap();
                survey.add(found);
                if survey.is_over_limit() {
                    WalkState::Quit
                } else {
                    WalkState::Continue
                }
            })
        });
        let mut survey = survey.into_inner().unwrap();
        if survey.is_over_limit() {
            let project = project.display();
            survey = Self::default();
            survey.excess = Some(format!(
                "{project} holds over 20,000 files or 256 MiB that .gitignore does not exclude"
            ));
        }
        for name in carried {
            if !survey.files.contains(name) {
                let file = project.join(name);
                let is_direct = file
                    .parent()
                    .is_some_and(|parent| path::real(parent) == parent);
                survey.add(Found::at(&file, project).filter(|_| is_direct));
            }
        }
        survey
    }

    /// Completes the notes, for a state that a turn begins with.
    pub fn note_unsaved(&mut self, project: &Path) {
        let Notes {
            directories,
            unsaved,
            ..
        } = &mut self.notes;
        for directory in directories.keys() {
            let entries = fs::read_dir(project.join(directory))
                .into_iter()
                .flatten()
                .flatten();
            let names = entries.map(|entry| match &**directory {
                "." => entry.file_name().display().to_string(),
                _ => format!("{directory}/{}", entry.file_name().display()),
            });
            unsaved.extend(
                names.filter(|name| !self.files.contains(name) && !directories.contains_key(name)),
            );
        }
    }

    pub fn warning(&self) -> Option<String> {
        if let Some(excess) = &self.excess {
            return Some(format!(
                "undo will leave this turn's new files, since {excess}"
            ));
        }
        let is_blind =
            self.files.is_empty() && self.notes.unsaved.iter().any(|name| name != ".git");
        is_blind.then(|| {
            "undo cannot restore any file here: each is ignored by git, or too large".into()
        })
    }

    fn is_over_limit(&self) -> bool {
        self.entries > MAX_ENTRIES || self.bytes > MAX_TOTAL_BYTES
    }

    fn add(&mut self, found: Option<Found>) {
        self.entries += 1;
        let Some(Found { name, metadata }) = found else {
            return;
        };
        let mode = metadata.mode() & 0o777;
        if metadata.is_dir() {
            self.notes.directories.insert(name, mode);
            return;
        }
        if metadata.is_file() && !matches!(mode, 0o644 | 0o755) {
            self.notes.modes.insert(name.clone(), mode);
        }
        self.bytes += metadata.len();
        self.files.insert(name);
    }
}

/// A directory, link or file that can be saved.
struct Found {
    name: String,
    metadata: Metadata,
}

impl Found {
    fn at(entry: &Path, project: &Path) -> Option<Self> {
        let metadata = fs::symlink_metadata(entry.to_str()?).ok()?;
        let fits = metadata.is_dir() || metadata.is_file() && metadata.len() <= MAX_FILE_BYTES;
        // Most files are the user's own, which spares a system call for each.
        let is_readable = || {
            metadata.uid() == *USER && metadata.mode() & 0o400 != 0
                || access(entry, Access::READ_OK).is_ok()
        };
        let name = path::shown(entry, project);
        (metadata.is_symlink() || fits && is_readable()).then_some(Self { name, metadata })
    }
}

impl Notes {
    pub fn load(file: &Path) -> anyhow::Result<Self> {
        let json = fs::read(file).context("the checkpoint is gone")?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// States that differ only in unsaved files share a tree, so those add up.
    pub fn store(mut self, file: &Path, repository: &Path) -> anyhow::Result<()> {
        if let Ok(mut earlier) = Self::load(file) {
            self.unsaved.append(&mut earlier.unsaved);
            self.moved_in.append(&mut earlier.moved_in);
        }
        // Not beside it, where every name is taken for a tree's.
        let mut draft = NamedTempFile::new_in(repository)?;
        draft.write_all(&serde_json::to_vec(&self)?)?;
        draft.persist(file)?;
        Ok(())
    }

    pub fn was_unsaved(&self, file: &str) -> bool {
        let mut paths = Path::new(file).ancestors().filter_map(Path::to_str);
        paths.any(|path| self.unsaved.contains(path))
    }
}
