//! Finds a project's repositories, settings and secrets, also where `.gitignore` hides them.

use std::{
    collections::{HashMap, VecDeque},
    fs,
    path::{Path, PathBuf},
};

use super::repository::is_git_directory;
use crate::{
    config::secrets,
    files::{path, stamp::Stamp},
};

/// A project's files that can name programs for mm to run.
pub const SETTINGS: [&str; 2] = ["mm.yaml", ".mcp.json"];
/// Every command pays for a look at each of these.
const NEAR_DIRECTORIES: usize = 200;
const NEAR_DEPTH: u32 = 2;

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
        self.walk(vec![project.into()], usize::MAX, |_, _| true)
    }

    /// Looks a short way below these places, nearest first, and not into the project.
    pub fn scan_near(&mut self, places: Vec<PathBuf>, project: &Path) -> Found {
        self.walk(places, NEAR_DIRECTORIES, |directory, depth| {
            let name = path::file_name(directory);
            let is_system = ["/dev", "/proc", "/sys"]
                .iter()
                .any(|it| directory.starts_with(it));
            let is_skipped = depth > 0 && (name.starts_with('.') || name == "node_modules");
            depth <= NEAR_DEPTH && directory != project && !is_system && !is_skipped
        })
    }

    fn walk(
        &mut self,
        roots: Vec<PathBuf>,
        most: usize,
        enters: impl Fn(&Path, u32) -> bool,
    ) -> Found {
        let mut listings = HashMap::with_capacity(self.0.len());
        let mut all = Found::default();
        let roots = roots.into_iter().filter(|root| enters(root, 0));
        let mut pending = VecDeque::from_iter(roots.map(|root| (root, 0)));
        while let Some((directory, depth)) = pending.pop_front() {
            let metadata = directory.symlink_metadata().ok();
            let Some(metadata) = metadata.filter(|_| !listings.contains_key(&directory)) else {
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
            let room = most.saturating_sub(listings.len() + pending.len());
            let below = listing
                .directories
                .iter()
                .filter(|it| enters(it, depth + 1));
            pending.extend(below.take(room).map(|it| (it.clone(), depth + 1)));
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
            if SETTINGS.iter().any(|it| name == *it) {
                found.settings.push(entry.path());
            } else if secrets::is_secret_entry(&entry.path()) && !path::is_in_git(directory) {
                found.secrets.push(entry.path());
            }
        }
        listing
    }
}
