//! Lists what a command could change, and decides which of it is worth saving.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    fs::{self, Metadata},
    path::{Path, PathBuf},
};

use ignore::WalkState;
use parking_lot::Mutex;

use super::state::Name;
use crate::files::{path, stamp::Stamp};

const MAX_ENTRIES: usize = 100_000;
const MAX_IGNORED_ENTRIES: usize = 10_000;
const MAX_WATCHED_ENTRIES: usize = 10_000;
pub const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_BYTES: u64 = 256 << 20;
const MAX_IGNORED_BYTES: u64 = 64 << 20;

/// Ignored directories of these names hold what a build or a package manager makes again.
const GENERATED: [&str; 24] = [
    ".angular",
    ".build",
    ".dart_tool",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".terraform",
    ".tox",
    ".turbo",
    ".venv",
    ".zig-cache",
    "Pods",
    "_build",
    "bower_components",
    "build",
    "coverage",
    "deps",
    "dist",
    "node_modules",
    "obj",
    "target",
    "vendor",
    "venv",
];

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the project holds over 100,000 files and directories that .gitignore does not exclude")]
pub struct TooLarge;

#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Save,
    /// Only a change to it is noticed. A directory is not entered.
    Watch,
    /// A directory that changes all the time, so that only its removal is worth a word.
    WatchPresence,
}

pub type Found = BTreeMap<Name, (Metadata, Treatment)>;

pub struct Survey<'a> {
    pub project: &'a Path,
    /// mm's own directories.
    pub own: &'a [PathBuf],
    pub credentials: &'a [PathBuf],
}

type Listing = Vec<(PathBuf, Metadata)>;

impl Survey<'_> {
    /// `tracked` names the files of the user's repository, which count even in an ignored directory.
    pub fn take(&self, tracked: impl FnOnce() -> Vec<Name>) -> Result<Found, TooLarge> {
        let mut visible = self.visible()?;
        let mut found = Found::new();
        let ignored = self.ignored(&visible, &mut found);
        if found.keys().any(|name| !path::is_in_git(name.as_path())) {
            let is_hidden = |name: &Name| name.parents().any(|it| found.contains_key(&it));
            let files = tracked().into_iter().filter(is_hidden);
            let files = files.map(|name| name.within(self.project));
            let files = files.filter(|file| !self.is_credential(file) && path::is_direct(file));
            visible.extend(files.filter_map(with_metadata));
        }
        self.admit(visible, MAX_BYTES, &mut found);
        self.admit(ignored, MAX_IGNORED_BYTES, &mut found);
        Ok(found)
    }

    fn is_credential(&self, entry: &Path) -> bool {
        self.credentials.iter().any(|it| entry.starts_with(it))
    }

    /// What `.gitignore` lets through.
    fn visible(&self) -> Result<Listing, TooLarge> {
        let listing = Mutex::new(Vec::new());
        let excluded = self.credentials.iter().chain(self.own);
        let excluded = excluded.filter(|it| it.starts_with(self.project)).cloned();
        let walk = path::walk(self.project, excluded.collect());
        walk.build_parallel().run(|| {
            Box::new(|entry| {
                let entry = entry.ok().and_then(|it| with_metadata(it.into_path()));
                let mut listing = listing.lock();
                listing.extend(entry);
                match listing.len() > MAX_ENTRIES {
                    true => WalkState::Quit,
                    false => WalkState::Continue,
                }
            })
        });
        let listing = Some(listing.into_inner());
        listing.filter(|it| it.len() <= MAX_ENTRIES).ok_or(TooLarge)
    }

    /// The rest, level by level while there is room. Directories that stay closed go into `found`.
    fn ignored(&self, visible: &Listing, found: &mut Found) -> Listing {
        let known: HashSet<_> = visible.iter().map(|(entry, _)| entry.as_os_str()).collect();
        let directories = visible.iter().filter(|(_, metadata)| metadata.is_dir());
        let mut level: Vec<_> = directories.flat_map(|(it, _)| children(it)).collect();
        level.retain(|entry| !known.contains(entry.as_os_str()));
        let mut listing = Vec::new();
        let mut room = MAX_IGNORED_ENTRIES;
        while !level.is_empty() {
            level.sort();
            level.retain(|entry| !self.own.contains(entry));
            let entries = std::mem::take(&mut level).into_iter();
            for (entry, metadata) in entries.filter_map(with_metadata) {
                let mut treatment = self.treatment(&entry, &metadata);
                if treatment == Treatment::Save && metadata.is_dir() {
                    let inside: Vec<_> = children(&entry).take(room + 1).collect();
                    match room.checked_sub(inside.len()) {
                        Some(left) => {
                            room = left;
                            level.extend(inside);
                        }
                        None => treatment = Treatment::Watch,
                    }
                }
                match treatment {
                    Treatment::Save => listing.push((entry, metadata)),
                    _ => _ = found.insert(Name::of(&entry, self.project), (metadata, treatment)),
                }
            }
        }
        listing
    }

    fn treatment(&self, ignored: &Path, metadata: &Metadata) -> Treatment {
        let name = ignored.file_name().unwrap_or_default();
        let holds = |marker| ignored.join(marker).exists();
        match () {
            () if self.credentials.iter().any(|it| it == ignored) => Treatment::Watch,
            () if !metadata.is_dir() => Treatment::Save,
            () if name == ".git" || name == "__pycache__" || holds("CACHEDIR.TAG") => {
                Treatment::WatchPresence
            }
            () if GENERATED.iter().any(|it| name == *it) || holds("pyvenv.cfg") => Treatment::Watch,
            () => Treatment::Save,
        }
    }

    /// The smallest files get the room first.
    fn admit(&self, mut listing: Listing, mut room: u64, found: &mut Found) {
        let bytes = |metadata: &Metadata| u64::from(metadata.is_file()) * metadata.len();
        if listing.iter().map(|(_, it)| bytes(it)).sum::<u64>() > room {
            listing.sort_by(|(a, one), (b, other)| (bytes(one), a).cmp(&(bytes(other), b)));
        }
        let holds_only_credentials = self.is_credential(self.project);
        for (entry, metadata) in listing.into_iter().filter(|(it, _)| it != self.project) {
            let mut treatment = Treatment::Watch;
            if bytes(&metadata) <= room.min(MAX_FILE_BYTES) && !holds_only_credentials {
                room -= bytes(&metadata);
                treatment = Treatment::Save;
            }
            found.insert(Name::of(&entry, self.project), (metadata, treatment));
        }
    }
}

/// Those of the unsaved `directories` in which something has changed since that time, going by
/// the entries nearest to their tops.
pub fn changed_inside<'a>(
    project: &Path,
    directories: impl Iterator<Item = &'a Name>,
    since_ns: i64,
) -> BTreeSet<&'a Name> {
    let mut queue: VecDeque<_> = directories.map(|it| (it, it.within(project))).collect();
    let (mut changed, mut room) = (BTreeSet::new(), MAX_WATCHED_ENTRIES);
    while let Some((top, directory)) = queue.pop_front().filter(|_| room > 0) {
        if changed.contains(top) {
            continue;
        }
        for entry in children(&directory).take(room) {
            room -= 1;
            match entry.symlink_metadata() {
                Ok(it) if Stamp::of(&it).changed_ns >= since_ns => _ = changed.insert(top),
                Ok(it) if it.is_dir() => queue.push_back((top, entry)),
                _ => {}
            }
        }
    }
    changed
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Sockets, pipes and devices have no content to lose.
fn with_metadata(entry: PathBuf) -> Option<(PathBuf, Metadata)> {
    let metadata = entry.symlink_metadata().ok()?;
    (metadata.is_file() || metadata.is_dir() || metadata.is_symlink()).then_some((entry, metadata))
}
