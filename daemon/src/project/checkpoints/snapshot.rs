//! Saves files as they are now, and tells what differs between two such moments.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

use super::{
    objects::Objects,
    state::{Change, Entry, Name, Record, Snapshot, Stamp, State},
    survey::{Found, MAX_FILE_BYTES, Treatment},
};
use crate::files::{atomic::Attributes, path};

/// A saved file that a call makes too large is saved once more, so that the call can be undone.
const MAX_GROWN_BYTES: u64 = 4 * MAX_FILE_BYTES;
/// How coarsely file systems keep times: most of them, and those that count whole seconds.
const FINE_GRAIN: Duration = Duration::from_millis(20);
const COARSE_GRAIN: Duration = Duration::from_secs(2);

pub struct Camera<'a> {
    pub project: &'a Path,
    pub objects: &'a Objects,
}

impl Camera<'_> {
    /// Reads only the files whose stamp differs from that in `known`.
    pub fn take(&self, found: Found, known: &Snapshot) -> io::Result<Snapshot> {
        let entry = |(name, (metadata, treatment)): (Name, _)| {
            let entry = self.entry(&name, &metadata, treatment, known.get(&name))?;
            Ok((name, entry))
        };
        found.into_iter().map(entry).collect()
    }

    /// Adds what `before` has and a survey missed or would no longer save, lest it look deleted.
    pub fn carry_over(&self, before: &Snapshot, found: &mut Found) {
        for (name, old) in before {
            let saves = |metadata: &Metadata| {
                old.state != State::Unsaved && metadata.len() <= MAX_GROWN_BYTES
            };
            if let Some((metadata, treatment)) = found.get_mut(name) {
                if saves(metadata) {
                    *treatment = Treatment::Save;
                }
            } else if let Some(metadata) = self.metadata(name) {
                let treatment = match saves(&metadata) {
                    true => Treatment::Save,
                    false => Treatment::Watch,
                };
                found.insert(name.clone(), (metadata, treatment));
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
        let file = name.within(self.project);
        file.symlink_metadata()
            .ok()
            .filter(|_| path::is_direct(&file))
    }

    fn entry(
        &self,
        name: &Name,
        metadata: &Metadata,
        treatment: Treatment,
        known: Option<&Entry>,
    ) -> io::Result<Entry> {
        let stamp = Some(Stamp::of(metadata));
        let known = known.filter(|it| it.stamp == stamp && it.state != State::Unsaved);
        let (stamp, state) = match (treatment, known) {
            (Treatment::Save, Some(known)) => return Ok(known.clone()),
            (Treatment::Save, None) => {
                let is_fresh = is_fresh(metadata);
                let state = self.save(name, metadata)?;
                (
                    stamp.filter(|_| !is_fresh || state == State::Unsaved),
                    state,
                )
            }
            (Treatment::Watch, _) => (stamp, State::Unsaved),
            (Treatment::WatchPresence, _) => (None, State::Unsaved),
        };
        Ok(Entry { stamp, state })
    }

    /// Fails only if the copy cannot be stored.
    fn save(&self, name: &Name, metadata: &Metadata) -> io::Result<State> {
        let file = name.within(self.project);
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
        let state = |snapshot: &Snapshot, name: &Name| {
            snapshot
                .get(name)
                .map_or(State::Absent, |it| it.state.clone())
        };
        let mut record = Record::default();
        for name in names {
            let (old, new) = (before.get(name), after.get(name));
            let was_hidden = || {
                name.parents()
                    .any(|it| state(before, &it) == State::Unsaved)
            };
            match (state(before, name), state(after, name)) {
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
                    record
                        .changes
                        .extend(before.object().is_some().then(|| Change {
                            name: name.clone(),
                            before,
                            after: State::Unsaved,
                            stays: true,
                        }));
                }
                (before, after) if before == after => {}
                (before, after) => record.changes.push(Change {
                    name: name.clone(),
                    before,
                    after,
                    stays: false,
                }),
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
                let born = metadata
                    .created()
                    .ok()
                    .filter(|_| change.before == State::Absent);
                let mut times = born.into_iter().chain(metadata.modified());
                change.stays = times.any(|time| time < began - COARSE_GRAIN);
            }
        }
    }
}

fn is_fresh(metadata: &Metadata) -> bool {
    let grain = match metadata.ctime_nsec() {
        0 => COARSE_GRAIN,
        _ => FINE_GRAIN,
    };
    let changed = Duration::from_nanos(Stamp::of(metadata).changed_ns.unsigned_abs());
    SystemTime::UNIX_EPOCH + changed + grain > SystemTime::now()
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
