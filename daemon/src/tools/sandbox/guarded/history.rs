//! The copy of a git directory that is kept while a command may write to it.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io, mem,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    thread,
};

use tempfile::TempDir;

use super::{
    repository::is_git_directory,
    restore::{self, is_unchanged},
};
use crate::files::path;

/// A larger object or pack is read-only instead.
const MAX_COPIED_BYTES: u64 = 1 << 20;
/// These are too large to copy, or cannot be mended file by file.
const READ_ONLY: [&str; 3] = ["annex", "lfs/objects", "reftable"];
/// Configs may hold credentials, and a command cannot change them or the hooks.
const LEFT_OUT: [&str; 3] = ["config", "config.worktree", "hooks"];

const PREFIX: &str = "history-";
const COPY: &str = "copy";
/// A link to the git directory, for as long as a command may damage it.
const AT_RISK: &str = "at-risk";

pub struct History(PathBuf);

impl History {
    pub fn new(parent: &Path) -> io::Result<Self> {
        path::create_private(parent)?;
        Ok(Self(TempDir::with_prefix_in(PREFIX, parent)?.keep()))
    }

    /// Brings the copy up to date. Returns what has no copy, and must be read-only.
    pub fn copy(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let (copy, link) = (self.0.join(COPY), self.0.join(AT_RISK));
        // The last restore failed, as on a full disk, so the copy may be all that is left.
        if link.is_symlink() {
            self.restore(false)?;
        }
        let trash = TempDir::new_in(&self.0)?.keep();
        let mut mirror = Mirror {
            directory,
            copy,
            trash,
            discarded: 0,
            uncopied: Vec::new(),
        };
        let mirrored = mirror.update(Path::new(""));
        remove_later(mirror.trash);
        mirrored?;
        symlink(directory, link)?;
        Ok(mirror.uncopied)
    }

    /// Puts back what has been destroyed since the copy, and returns whether there was any.
    pub fn restore(&self, pops_stash: bool) -> io::Result<bool> {
        restore_from(&self.0, pops_stash)
    }
}

impl Drop for History {
    fn drop(&mut self) {
        let kept = mem::take(&mut self.0);
        if !kept.join(AT_RISK).is_symlink() {
            remove_later(kept);
        }
    }
}

/// Removing thousands of objects takes seconds, which no call should wait for.
fn remove_later(directory: PathBuf) {
    thread::spawn(move || path::remove_tree(&directory));
}

/// Restores the histories that a daemon was guarding when it was killed.
pub fn recover(parent: &Path) {
    for kept in path::entries(parent) {
        if path::shown(&kept, parent).starts_with(PREFIX)
            && kept.join(AT_RISK).is_symlink()
            && let Err(error) = restore_from(&kept, false)
        {
            tracing::warn!("cannot restore a repository's history: {error}");
        }
    }
}

fn restore_from(kept: &Path, pops_stash: bool) -> io::Result<bool> {
    let link = kept.join(AT_RISK);
    let copied_at = link.symlink_metadata()?.modified()?;
    let directory = fs::read_link(&link)?;
    let restored = restore::run(&kept.join(COPY), copied_at, &directory, pops_stash)?;
    fs::remove_file(link)?;
    Ok(restored)
}

/// One update of a copy.
struct Mirror<'a> {
    directory: &'a Path,
    copy: PathBuf,
    /// Takes the outdated parts of the copy, such as every loose object after `git gc`.
    trash: PathBuf,
    discarded: usize,
    uncopied: Vec<PathBuf>,
}

impl Mirror<'_> {
    fn update(&mut self, below: &Path) -> io::Result<()> {
        let here = self.copy.join(below);
        if !here.is_dir() {
            self.discard(&here)?;
            fs::create_dir(&here)?;
        }
        let mut outdated: HashSet<_> = path::entries(&here).into_iter().collect();
        for file in path::entries(&self.directory.join(below)) {
            let name = below.join(file.file_name().unwrap_or_default());
            let Ok(metadata) = file.symlink_metadata() else {
                continue;
            };
            let is_among = |names: &[&str]| names.iter().any(|it| name == Path::new(it));
            let is_object = name.starts_with("objects");
            let is_large = is_object && metadata.is_file() && metadata.len() > MAX_COPIED_BYTES;
            if is_large || is_among(&READ_ONLY) {
                self.uncopied.push(file);
                continue;
            }
            if is_among(&LEFT_OUT) || name.extension().is_some_and(|it| it == "lock") {
                continue;
            }
            if metadata.is_file() {
                self.copy_file(&file, &metadata, &self.copy.join(&name))?;
            // Submodules and worktrees have histories of their own.
            } else if metadata.is_dir() && (is_object || !is_git_directory(&file)) {
                self.update(&name)?;
            } else {
                continue;
            }
            outdated.remove(&self.copy.join(name));
        }
        outdated.iter().try_for_each(|it| self.discard(it))
    }

    fn copy_file(&mut self, file: &Path, metadata: &Metadata, copy: &Path) -> io::Result<()> {
        if is_unchanged(file, copy) {
            return Ok(());
        }
        self.discard(copy)?;
        match fs::copy(file, copy) {
            Ok(_) => File::open(copy)?.set_modified(metadata.modified()?),
            // The user's git has just removed it, or cannot read it either.
            Err(_) if File::open(file).is_err() => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn discard(&mut self, outdated: &Path) -> io::Result<()> {
        self.discarded += 1;
        match outdated.exists() {
            true => fs::rename(outdated, self.trash.join(self.discarded.to_string())),
            false => Ok(()),
        }
    }
}
