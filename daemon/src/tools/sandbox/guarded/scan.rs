//! Finds a project's repositories, settings and secrets, also where `.gitignore` hides them.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use super::repository::is_git_directory;
use crate::{
    config::secrets,
    files::{path, stamp::Stamp},
};

pub const SETTINGS: &str = "mm.yaml";

/// Lists only the directories that have changed since its last scan.
#[derive(Default)]
pub struct Scanner(HashMap<PathBuf, Listing>);

#[derive(Clone, Default)]
pub struct Found {
    /// Each `.git`, and each git directory by another name.
    pub repositories: Vec<PathBuf>,
    pub settings: Vec<PathBuf>,
    pub secrets: Vec<PathBuf>,
}

#[derive(Default)]
struct Listing {
    stamp: Option<Stamp>,
    directories: Vec<PathBuf>,
    found: Found,
}

impl Scanner {
    pub fn scan(&mut self, project: &Path) -> Found {
        let mut listings = HashMap::with_capacity(self.0.len());
        let mut all = Found::default();
        let mut pending = vec![project.to_owned()];
        while let Some(directory) = pending.pop() {
            let Ok(metadata) = directory.symlink_metadata() else {
                continue;
            };
            let known = self.0.remove(&directory);
            let listing = known.filter(|listing| listing.stamp == Some(Stamp::of(&metadata)));
            let listing = listing.unwrap_or_else(|| Listing {
                stamp: Stamp::settled(&metadata),
                ..Listing::of(&directory)
            });
            let found = listing.found.clone();
            all.repositories.extend(found.repositories);
            all.settings.extend(found.settings);
            all.secrets.extend(found.secrets);
            pending.extend_from_slice(&listing.directories);
            listings.insert(directory, listing);
        }
        self.0 = listings;
        all
    }
}

impl Listing {
    fn of(directory: &Path) -> Self {
        let mut listing = Self::default();
        let found = &mut listing.found;
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name == ".git" {
                found.repositories.push(entry.path());
            } else if name == "HEAD" && is_git_directory(directory) {
                found.repositories.push(directory.into());
            }
            let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_directory && !(name == "objects" && directory.ends_with(".git")) {
                listing.directories.push(entry.path());
            }
            if name == SETTINGS {
                found.settings.push(entry.path());
            } else if secrets::is_secret_entry(&entry.path()) && !path::is_in_git(directory) {
                found.secrets.push(entry.path());
            }
        }
        listing
    }
}
