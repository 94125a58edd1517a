//! Changes one repository's folder in Hugging Face's cache, which other programs share.
//!
//! `blobs/SHA256` holds a file, `snapshots/COMMIT/NAME` links to it, and `refs/main` names the commit.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::{
    folders,
    model_name::{self, HubName},
};
use crate::{
    config::Environment,
    files::{atomic, path},
};

const PARTIAL: &str = ".incomplete";

#[derive(Clone)]
pub struct RepositoryFolder {
    pub path: PathBuf,
    umask: u32,
}

impl RepositoryFolder {
    /// The hub ignores case in names, so a folder that is there wins over the given spelling.
    pub fn of(repository: &str, environment: &Environment) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        let cache = folders::hub_cache(environment);
        let is_it = |it: &PathBuf| {
            it.file_name()
                .is_some_and(|it| it.eq_ignore_ascii_case(&name))
        };
        let existing = path::entries(&cache).into_iter().find(is_it);
        Self {
            path: existing.unwrap_or_else(|| cache.join(&name)),
            umask: environment.umask(),
        }
    }

    pub fn blobs(&self) -> PathBuf {
        self.path.join("blobs")
    }

    /// Its name holds the file's, so that `mm models rm` finds it without asking the hub.
    pub fn partial(&self, sha256: &str, file: &str) -> PathBuf {
        let file = file.replace('/', "%");
        self.blobs().join(format!("{sha256}.{file}{PARTIAL}"))
    }

    /// Gives a blob its name in a commit, and makes that commit the current one.
    pub fn link(&self, commit: &str, file: &str, sha256: &str) -> io::Result<()> {
        let link = self.path.join("snapshots").join(commit).join(file);
        fs::create_dir_all(link.parent().unwrap_or(&link))?;
        let up = "../".repeat(file.split('/').count() + 1);
        _ = fs::remove_file(&link);
        symlink(format!("{up}blobs/{sha256}"), &link)?;
        atomic::write(&self.path.join("refs/main"), commit.as_bytes(), self.umask)
    }

    /// The first file of the model that a name means, be it whole or partial.
    pub fn find(&self, name: &HubName) -> Option<String> {
        let mut firsts = Vec::from_iter(self.files().iter().map(|(file, _)| first_part(file)));
        firsts.sort();
        firsts.dedup();
        name.pick(firsts.iter().map(String::as_str)).map(Into::into)
    }

    /// Removes the model that starts with this file from every commit. Returns the bytes freed.
    pub fn remove(&self, first: &str) -> io::Result<u64> {
        let (doomed, kept): (Vec<_>, Vec<_>) =
            (self.files().into_iter()).partition(|(file, _)| first_part(file) == first);
        let in_use = Vec::from_iter(kept.iter().map(|(_, link)| path::real(link)));
        let blobs = path::real(&self.blobs());
        let mut freed = 0;
        for (_, link) in doomed {
            let blob = path::real(&link);
            freed += remove_file(&link)?;
            if blob.starts_with(&blobs) && !in_use.contains(&blob) && blob.exists() {
                freed += remove_file(&blob)?;
            }
        }
        if kept.is_empty() && path::entries(&blobs).is_empty() {
            _ = fs::remove_file(self.path.join("refs/main"));
            remove_if_empty(&self.path);
        }
        Ok(freed)
    }

    /// Each GGUF file's name in the repository, and its link or its partial download.
    fn files(&self) -> Vec<(String, PathBuf)> {
        let mut files = Vec::new();
        for snapshot in path::entries(&self.path.join("snapshots")) {
            let with_link = |file: String| (file.clone(), snapshot.join(file));
            files.extend(folders::gguf_files(&snapshot).into_iter().map(with_link));
        }
        let partial = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_suffix(PARTIAL)?;
            Some((name.split_once('.')?.1.replace('%', "/"), path))
        };
        files.extend(path::entries(&self.blobs()).into_iter().filter_map(partial));
        files
    }
}

fn first_part(file: &str) -> String {
    model_name::parts(file).swap_remove(0)
}

fn remove_file(path: &Path) -> io::Result<u64> {
    let metadata = path.symlink_metadata()?;
    fs::remove_file(path)?;
    Ok(if metadata.is_file() {
        metadata.len()
    } else {
        0
    })
}

/// Removes the directories that hold nothing but directories.
fn remove_if_empty(directory: &Path) {
    let inner = path::entries(directory).into_iter();
    inner
        .filter(|it| !it.is_symlink())
        .for_each(|it| remove_if_empty(&it));
    _ = fs::remove_dir(directory);
}
