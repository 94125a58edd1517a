//! Saves files as they are now, and tells what differs between two such moments.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    objects::Objects,
    state::{Change, Entry, Name, Record, Snapshot, State, state_in},
    survey::{Found, MAX_FILE_BYTES, Treatment},
};
use crate::files::{
    atomic::Attributes,
    path,
    stamp::{COARSE_GRAIN, Stamp},
};

/// A saved file that a call makes too large is saved once more, so that the call can be undone.
const MAX_GROWN_BYTES: u64 = 4 * MAX_FILE_BYTES;

/// Takes snapshots of a project, and saves the contents that they name.
pub struct Camera {
    pub project: PathBuf,
    pub objects: Objects,
}

impl Camera {
    /// Reads only the files whose stamp differs from that in `known`.
    pub fn take(&self, found: Found, known: &Snapshot) -> io::Result<Snapshot> {
        let entry = |(name, (metadata, treatment)): (Name, _)| {
            let stamp = Some(Stamp::of(&metadata));
            let known = known
                .get(&name)
                .filter(|it| it.stamp == stamp && it.state != State::Unsaved);
            let (stamp, state) = match (treatment, known) {
                (Treatment::Save, Some(known)) => (stamp, known.state.clone()),
                // In this order, since the file may change while it is read.
                (Treatment::Save, None) => {
                    match (Stamp::settled(&metadata), self.save(&name, &metadata)?) {
                        (_, State::Unsaved) => (stamp, State::Unsaved),
                        saved => saved,
                    }
                }
                (Treatment::Watch, _) => (stamp, State::Unsaved),
                (Treatment::WatchPresence, _) => (None, State::Unsaved),
            };
            Ok((name, Entry { stamp, state }))
        };
        found.into_iter().map(entry).collect()
    }

    /// Adds what `before` has and a survey missed or would no longer save, lest it look deleted.
    pub fn carry_over(&self, before: &Snapshot, found: &mut Found) {
        for (name, old) in before {
            if !found.contains_key(name)
                && let Some(metadata) = self.metadata(name)
            {
                found.insert(name.clone(), (metadata, Treatment::Watch));
            }
            if let Some((metadata, treatment)) = found.get_mut(name)
                && old.state != State::Unsaved
                && metadata.len() <= MAX_GROWN_BYTES
            {
                *treatment = Treatment::Save;
            }
        }
    }

    /// Saves one file as it is now.
    pub fn state(&self, name: &Name) -> io::Result<State> {
        match self.metadata(name) {
            Some(metadata) => self.save(name, &metadata),
            None => Ok(State::Absent),
        }
    }

    /// `None` also if the way to it leads through a link, where it would be another file.
    pub fn metadata(&self, name: &Name) -> Option<Metadata> {
        let file = name.within(&self.project);
        file.symlink_metadata()
            .ok()
            .filter(|_| path::is_direct(&file))
    }

    /// Fails only if the copy cannot be stored.
    fn save(&self, name: &Name, metadata: &Metadata) -> io::Result<State> {
        let file = name.within(&self.project);
        let attributes = Attributes::of(&file, metadata);
        if metadata.is_dir() {
            return Ok(State::Directory(attributes));
        }
        let content = match metadata.is_symlink() {
            true => fs::read_link(&file).map(|it| it.into_os_string().into_encoded_bytes()),
            false => read(&file, metadata),
        };
        Ok(match content {
            Ok(target) if metadata.is_symlink() => {
                State::Link(self.objects.save(&target)?, attributes)
            }
            Ok(content) => State::File(self.objects.save(&content)?, attributes),
            Err(_) => State::Unsaved,
        })
    }

    /// What a call that `began` at this time has made of `before`.
    pub fn compare(&self, before: &Snapshot, after: &Snapshot, began: SystemTime) -> Record {
        let changed = before
            .iter()
            .filter(|(name, it)| after.get(name) != Some(it));
        let added = after.keys().filter(|name| !before.contains_key(name));
        let names: BTreeSet<_> = changed.map(|(name, _)| name).chain(added).collect();
        let mut record = Record::default();
        for name in names {
            let (old, new) = (before.get(name), after.get(name));
            let was_hidden = || {
                name.parents()
                    .any(|it| state_in(before, &it) == State::Unsaved)
            };
            match (state_in(before, name), state_in(after, name)) {
                (State::Absent, _) if was_hidden() => {}
                (State::Unsaved, State::Absent) => {
                    record.removed_unsaved |= old.is_some_and(|it| it.stamp.is_some());
                    record.unsaved.push(name.shown());
                }
                (State::Unsaved, _) => {
                    let now = self.metadata(name).map(|it| Stamp::of(&it));
                    if let Some(old) = old.and_then(|it| it.stamp).filter(|it| Some(*it) != now) {
                        record.removed_unsaved |= now.is_some_and(|it| it.bytes < old.bytes);
                        record.unsaved.push(name.shown());
                    }
                }
                (State::Absent, State::Unsaved) if new.is_some_and(|it| it.stamp.is_none()) => {}
                (before, State::Unsaved) => {
                    record.unsaved.push(name.shown());
                    // Undo cannot replace what it cannot save, but a diff still gives the old content.
                    if before.object().is_some() {
                        (record.changes).push(Change::new(name, before, State::Unsaved, true));
                    }
                }
                (before, after) if before == after => {}
                (before, after) => record.changes.push(Change::new(name, before, after, false)),
            }
        }
        self.mark_moved_in(&mut record.changes, began);
        record
    }

    /// A file that is older than the call came from where nothing was saved, and may be the only copy.
    fn mark_moved_in(&self, changes: &mut [Change], began: SystemTime) {
        let saved = changes.iter().filter_map(|it| it.before.object().cloned());
        let saved: HashSet<_> = saved.collect();
        for change in changes {
            if change.after.object().is_some_and(|it| !saved.contains(it))
                && let Some(metadata) = self.metadata(&change.name)
            {
                // A file that was changed in place keeps its time of birth too.
                let is_new = change.before == State::Absent;
                let born = metadata.created().into_iter().filter(|_| is_new);
                let mut times = born.chain(metadata.modified());
                change.stays = times.any(|time| time < began - COARSE_GRAIN);
            }
        }
    }
}

fn read(file: &Path, metadata: &Metadata) -> io::Result<Vec<u8>> {
    if !metadata.is_file() || metadata.len() > MAX_GROWN_BYTES {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let mut content = Vec::with_capacity(metadata.len() as usize + 1);
    File::open(file)?
        .take(2 * MAX_GROWN_BYTES)
        .read_to_end(&mut content)?;
    Ok(content)
}
