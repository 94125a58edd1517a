//! Where Hugging Face's tools and LM Studio keep models, and the GGUF files that are there.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::model_name::stem;
use crate::{config::Environment, files::path};

/// How many folders deep a repository keeps its files.
const MAX_DEPTH: u32 = 3;

/// One revision of a repository, on disk.
pub struct Checkout {
    pub repository: String,
    pub directory: PathBuf,
    /// Its GGUF files, relative to `directory`.
    pub files: Vec<String>,
}

/// Holds Hugging Face's token and, unless that is moved, its cache.
fn hub_home(environment: &Environment) -> PathBuf {
    let caches = directory(environment, "XDG_CACHE_HOME");
    let caches = caches.unwrap_or_else(|| in_home(environment, ".cache"));
    directory(environment, "HF_HOME").unwrap_or_else(|| caches.join("huggingface"))
}

/// Where `hf auth login` leaves the user's token.
pub fn hub_token(environment: &Environment) -> PathBuf {
    directory(environment, "HF_TOKEN_PATH").unwrap_or_else(|| hub_home(environment).join("token"))
}

pub fn hub_cache(environment: &Environment) -> PathBuf {
    directory(environment, "HF_HUB_CACHE")
        .or_else(|| directory(environment, "HUGGINGFACE_HUB_CACHE"))
        .unwrap_or_else(|| hub_home(environment).join("hub"))
}

/// Hugging Face's come first, and of each repository there the current revision.
pub fn checkouts(environment: &Environment) -> Vec<Checkout> {
    let mut found = Vec::new();
    for folder in path::entries(&hub_cache(environment)) {
        let Some(repository) = path::file_name(&folder).strip_prefix("models--") else {
            continue;
        };
        let current = fs::read_to_string(folder.join("refs/main")).unwrap_or_default();
        let mut snapshots = path::entries(&folder.join("snapshots"));
        snapshots.sort_by_key(|snapshot| path::file_name(snapshot) != current.trim());
        let repository = repository.replace("--", "/");
        found.extend(snapshots.into_iter().map(|it| (repository.clone(), it)));
    }
    for studio in [".lmstudio/models", ".cache/lm-studio/models"] {
        for owner in path::entries(&in_home(environment, studio)) {
            let named = |it: PathBuf| {
                (
                    format!("{}/{}", path::file_name(&owner), path::file_name(&it)),
                    it,
                )
            };
            found.extend(path::entries(&owner).into_iter().map(named));
        }
    }
    let checkout = |(repository, directory): (String, PathBuf)| Checkout {
        files: gguf_files(&directory),
        repository,
        directory,
    };
    found.into_iter().map(checkout).collect()
}

/// Their paths relative to the directory. A link whose file is gone does not count.
pub fn gguf_files(directory: &Path) -> Vec<String> {
    gguf_files_within(directory, MAX_DEPTH)
}

fn gguf_files_within(directory: &Path, depth: u32) -> Vec<String> {
    let mut files = Vec::new();
    for entry in path::entries(directory) {
        let name = path::file_name(&entry);
        if entry.is_file() {
            files.extend(stem(name).map(|_| name.to_owned()));
        } else if depth > 0 {
            let inner = gguf_files_within(&entry, depth - 1);
            files.extend(inner.into_iter().map(|file| format!("{name}/{file}")));
        }
    }
    files
}

/// A relative path is ignored, since the daemon's own directory must not count.
fn directory(environment: &Environment, variable: &str) -> Option<PathBuf> {
    let path = environment.absolute(environment.get(variable)?, Path::new(""));
    path.is_absolute().then_some(path)
}

fn in_home(environment: &Environment, path: &str) -> PathBuf {
    environment.home().unwrap_or_else(|| "/".into()).join(path)
}
