//! Reads the checkpoints of format 1: a git tree before and after each turn, with a file of notes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Context;
use bstr::ByteSlice;
use serde::Deserialize;

use super::{
    git::Git,
    objects::Id,
    snapshot::Camera,
    state::{self, CRASHED, Change, Name, Record, State},
    survey::{Found, Treatment},
};
use crate::files::atomic::Attributes;

#[derive(Deserialize)]
struct Notes {
    /// Files and directories that were there, but are not in the tree.
    unsaved: BTreeSet<String>,
    directories: BTreeMap<String, u32>,
    /// The permissions of files, other than the two that git knows.
    modes: BTreeMap<String, u32>,
    moved_in: BTreeSet<String>,
}

type Files = BTreeMap<Name, State>;

/// What a turn made of the tree `before`. `after` is `None` if a crash ended the turn, and `now`
/// then lists the project. Its changes cannot be told from later ones, so all of them stay.
pub fn record(
    git: &Git,
    camera: &Camera,
    notes: &Path,
    (before, after): (&str, Option<&str>),
    now: Found,
) -> anyhow::Result<Record> {
    let load = |tree| state::load::<Notes>(&notes.join(tree))?.context("the checkpoint is gone");
    let (noted, has_crashed) = (load(before)?, after.is_none());
    let mut old = files(git, before, &noted.modes)?;
    let (mut new, moved_in) = match after {
        Some(after) => (files(git, after, &noted.modes)?, load(after)?.moved_in),
        None => {
            let saved = now.into_iter().filter(|(_, it)| it.1 == Treatment::Save);
            let names = saved.map(|(name, _)| name).chain(old.keys().cloned());
            let states = names.map(|name| Ok((name.clone(), camera.state(&name)?)));
            let mut files: Files = states.collect::<anyhow::Result<_>>()?;
            files.retain(|_, state| state.object().is_some());
            (files, BTreeSet::new())
        }
    };
    old.retain(|name, state| {
        let is_same = new.get(name).is_some_and(|it| it.is_like(state));
        !(is_same && new.remove(name).is_some())
    });

    let mut changes = BTreeMap::new();
    let names: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
    for name in names {
        let before = old.remove(&name).unwrap_or_default();
        let lineage = || name.parents().chain([name.clone()]).map(|it| it.shown());
        let only_looks_new =
            before == State::Absent && lineage().any(|it| noted.unsaved.contains(&it));
        for parent in name.parents().filter(|it| !it.as_bytes().is_empty()) {
            let now = camera.state(&parent)?;
            let (before, after) = match (noted.directories.get(&parent.shown()), now) {
                (Some(&mode), State::Absent) => (State::Directory(bare(mode)), State::Absent),
                (None, now @ State::Directory(_)) => (State::Absent, now),
                _ => continue,
            };
            let change = Change::new(&parent, before, after, has_crashed);
            changes.entry(parent).or_insert(change);
        }
        let stays = has_crashed || only_looks_new || moved_in.contains(&name.shown());
        let (before, after) =
            with_present_attributes(before, new.remove(&name), camera.state(&name)?);
        changes.insert(name.clone(), Change::new(&name, before, after, stays));
    }
    Ok(Record {
        changes: changes.into_values().collect(),
        notes: Vec::from_iter(has_crashed.then(|| CRASHED.into())),
        ..Record::default()
    })
}

/// The objects that these trees need.
pub fn reachable(git: &Git, trees: &[String]) -> anyhow::Result<Vec<Id>> {
    let walk = ["rev-list", "--objects", "--no-object-names", "--stdin"];
    let ids = String::from_utf8(git.run(&walk, (trees.join("\n") + "\n").as_bytes())?)?;
    Ok(ids.lines().map(|id| Id(id.into())).collect())
}

fn files(git: &Git, tree: &str, modes: &BTreeMap<String, u32>) -> anyhow::Result<Files> {
    let listing = git.run(&["ls-tree", "-r", "-z", tree], &[])?;
    let file = |line: &[u8]| {
        let (fields, name) = line.split_once_str("\t")?;
        let (mode, id) = fields.to_str().ok()?.split_once(" blob ")?;
        let (name, id) = (Name::from_bytes(name), Id(id.into()));
        let usual = if mode == "100755" { 0o755 } else { 0o644 };
        let attributes = bare(modes.get(&name.shown()).copied().unwrap_or(usual));
        let state = match mode {
            "120000" => State::Link(id, attributes),
            _ => State::File(id, attributes),
        };
        Some((name, state))
    };
    Ok(listing.split_str("\0").filter_map(file).collect())
}

/// A tree has no owners, and the modes after a turn were not noted. The file's own will do.
fn with_present_attributes(mut before: State, after: Option<State>, now: State) -> (State, State) {
    if let (State::File(_, old), State::File(_, present)) = (&mut before, &now) {
        (old.owner, old.extended) = (present.owner, present.extended.clone());
    }
    match after {
        Some(after) if after.object() == now.object() => (before, now),
        after => (before, after.unwrap_or_default()),
    }
}

fn bare(mode: u32) -> Attributes {
    Attributes {
        mode,
        owner: None,
        extended: Vec::new(),
    }
}
