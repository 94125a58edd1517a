//! Takes changes back, file by file. Undo does that to a turn's changes, and redo to an undo's.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::{
        ffi::OsStringExt,
        fs::{lchown, symlink},
    },
    path::Path,
};

use anyhow::Context;

use super::{
    snapshot::Camera,
    state::{Change, Name, Record, State},
};
use crate::files::{atomic, path};

#[derive(Default)]
pub struct Plan {
    /// In the order of their names, so that a directory comes before what it holds.
    pub changes: Vec<Change>,
    /// Left as they are.
    pub kept: Vec<Name>,
    /// Taken back only as far as somebody else's change between two calls.
    pub partly: Vec<Name>,
}

impl Plan {
    /// Saves each file as it is now. `unfinished` is the plan of an attempt that failed half-way.
    pub fn new(records: &[Record], unfinished: &[Change], camera: &Camera) -> io::Result<Self> {
        let unfinished: BTreeMap<_, _> = unfinished.iter().map(|it| (&it.name, it)).collect();
        let mut plan = Self::default();
        for (name, latest_first) in histories(records) {
            let now = camera.state(name)?;
            if let Some(&done) = unfinished.get(name).filter(|it| it.after.is_like(&now)) {
                plan.changes.push(done.clone());
                continue;
            }
            let mut target = &now;
            for (change, stays) in &latest_first {
                if *stays || !target.is_like(&change.after) {
                    break;
                }
                target = &change.before;
            }
            let is_whole = latest_first
                .last()
                .is_some_and(|(it, _)| it.before.is_like(target));
            let is_file = latest_first.iter().any(|(it, _)| it.is_of_a_file());
            match (is_whole || !is_file, *target == now) {
                (true, _) => {}
                (false, true) => plan.kept.push(name.clone()),
                (false, false) => plan.partly.push(name.clone()),
            }
            if *target != now {
                plan.changes
                    .push(Change::new(name, now.clone(), target.clone(), false));
            }
        }
        Ok(plan)
    }

    /// Leaves in `changes` what was really done.
    pub fn carry_out(&mut self, camera: &Camera) -> anyhow::Result<()> {
        let failed = |change: &Change| format!("cannot restore {}", change.name.shown());
        let is_directory = |it: &&Change| camera.metadata(&it.name).is_some_and(|it| it.is_dir());
        // The call may have made a directory read-only.
        for change in self.changes.iter().filter(is_directory) {
            if matches!(change.before, State::Directory(_)) {
                path::unlock(&change.name.within(&camera.project));
            }
        }
        // Removals come first: a new file may stand where an old directory belongs.
        for change in self.changes.iter().rev() {
            clear(change, camera).with_context(|| failed(change))?;
        }
        for change in &self.changes {
            fill(change, camera).with_context(|| failed(change))?;
        }
        // Last, since a directory may be read-only.
        for change in self.changes.iter().rev().filter(is_directory) {
            if let State::Directory(attributes) = &change.after {
                let directory = File::open(change.name.within(&camera.project));
                _ = directory.and_then(|it| attributes.apply(&it));
            }
        }
        for mut change in std::mem::take(&mut self.changes) {
            let now = camera.state(&change.name)?;
            if now.is_like(&change.after) {
                change.after = now;
                self.changes.push(change);
            } else if change.is_of_a_file() {
                self.kept.push(change.name);
            }
        }
        self.kept.sort();
        Ok(())
    }
}

/// Each file's changes, the latest first, and whether they stay.
fn histories(records: &[Record]) -> BTreeMap<&Name, Vec<(&Change, bool)>> {
    let mut histories: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let mut removed_unsaved = false;
    for record in records.iter().rev() {
        removed_unsaved |= record.removed_unsaved;
        for change in &record.changes {
            let may_be_its_copy =
                removed_unsaved && record.by_command && change.before == State::Absent;
            let history = histories.entry(&change.name).or_default();
            history.push((change, change.stays || may_be_its_copy));
        }
    }
    histories
}

/// Removes what is there, unless a rename can replace it. A directory goes only if it is empty.
fn clear(change: &Change, camera: &Camera) -> io::Result<()> {
    let file = change.name.within(&camera.project);
    match (camera.metadata(&change.name), &change.after) {
        (None, _) => Ok(()),
        (Some(there), State::Directory(_)) if there.is_dir() => Ok(()),
        (Some(there), _) if there.is_dir() => fs::remove_dir(file).or(Ok(())),
        (Some(_), State::Absent | State::Directory(_)) if is_as_planned(change, camera)? => {
            fs::remove_file(file)
        }
        (Some(_), _) => Ok(()),
    }
}

/// Creates or replaces a file, unless something of somebody else's is in its way.
fn fill(change: &Change, camera: &Camera) -> io::Result<()> {
    let file = change.name.within(&camera.project);
    let is_free = match camera.metadata(&change.name) {
        Some(there) => !there.is_dir() && is_as_planned(change, camera)?,
        None => path::is_direct(&file) && !is_below_a_file(&file),
    };
    if !is_free || change.after == State::Absent {
        return Ok(());
    }
    let directory = file.parent().unwrap_or(&camera.project);
    fs::create_dir_all(directory)?;
    match &change.after {
        State::File(id, attributes) => {
            atomic::replace(&file, &camera.objects.read(id)?[..], attributes)
        }
        State::Link(id, attributes) => {
            let target = OsString::from_vec(camera.objects.read(id)?);
            let link = |draft: &Path| symlink(&target, draft);
            let draft = (tempfile::Builder::new().prefix(".mm-")).make_in(directory, link)?;
            let (user, group) = attributes.owner.unzip();
            _ = lchown(draft.path(), user, group);
            Ok(draft.persist(&file)?)
        }
        State::Directory(_) => fs::create_dir(file),
        State::Absent | State::Unsaved => Ok(()),
    }
}

/// Looked at again at the last moment, since a large undo takes a while.
fn is_as_planned(change: &Change, camera: &Camera) -> io::Result<bool> {
    Ok(camera.state(&change.name)?.is_like(&change.before))
}

fn is_below_a_file(file: &Path) -> bool {
    let nearest = file.ancestors().find_map(|it| it.symlink_metadata().ok());
    nearest.is_some_and(|it| !it.is_dir())
}
