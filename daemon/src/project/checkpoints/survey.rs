//! Lists the files that a checkpoint saves, and notes what a git tree cannot hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::path;

const MAX_ENTRIES: usize = 20_000;
const MAX_TOTAL_BYTES: u64 = 256 << 20;
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct Survey {
    pub files: BTreeSet<String>,
    /// Set if the project is over the limit. `files` then has only those that were carried.
    pub excess: Option<String>,
    pub notes: Notes,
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
}

impl Survey {
    pub fn take(project: &Path, data: PathBuf, carried: &[String]) -> Self {
        let mut survey = Self::default();
        let mut bytes = 0;
        for (count, entry) in path::walk(project, vec![data])
            .build()
            .flatten()
            .enumerate()
        {
            bytes += survey.add(entry.path(), project).unwrap_or(0);
            if count > MAX_ENTRIES || bytes > MAX_TOTAL_BYTES {
                let project = project.display();
                survey = Self::default();
                survey.excess = Some(format!(
                    "{project} holds over 20,000 files or 256 MiB that .gitignore does not exclude"
                ));
                break;
            }
        }
        for name in carried {
            let file = project.join(name);
            let is_direct = |parent: &Path| path::real(parent) == parent;
            if !survey.files.contains(name) && file.parent().is_some_and(is_direct) {
                survey.add(&file, project);
            }
        }
        let Self { files, notes, .. } = &mut survey;
        notes.unsaved = (notes.directories.keys())
            .flat_map(|directory| path::entries(&project.join(directory)))
            .map(|entry| path::shown(&entry, project))
            .filter(|name| !files.contains(name) && !notes.directories.contains_key(name))
            .collect();
        survey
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

    /// Returns how many bytes the entry adds, if it is a file that can be saved.
    fn add(&mut self, entry: &Path, project: &Path) -> Option<u64> {
        let metadata = fs::symlink_metadata(entry.to_str()?).ok()?;
        let name = path::shown(entry, project);
        let mode = metadata.permissions().mode() & 0o777;
        if !metadata.is_symlink() {
            access(entry, Access::READ_OK).ok()?;
            if metadata.is_dir() {
                self.notes.directories.insert(name, mode);
                return None;
            }
            if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
                return None;
            }
            if !matches!(mode, 0o644 | 0o755) {
                self.notes.modes.insert(name.clone(), mode);
            }
        }
        self.files.insert(name);
        Some(metadata.len())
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
