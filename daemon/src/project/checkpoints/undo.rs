//! Takes back a turn's changes, file by file.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Context;

use super::{Undone, git::Git, survey::Notes};

/// File systems keep times this coarsely at worst.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// The ids of a file's content in two states. `None` where it does not exist.
struct Change {
    old: Option<String>,
    new: Option<String>,
}

/// The files that came between two states with content and times from before the first.
pub async fn moved_in(
    git: &Git,
    (before, after): (&str, &str),
    began: SystemTime,
) -> anyhow::Result<BTreeSet<String>> {
    let changes = changes(git, before, after).await?;
    let recoverable: HashSet<_> = changes.values().filter_map(|it| it.old.as_ref()).collect();
    let is_moved = |(file, change): &(&String, &Change)| {
        let Ok(metadata) = git.project.join(file).symlink_metadata() else {
            return false;
        };
        // A file that was changed in place keeps its time of birth too.
        let born = metadata.created().ok().filter(|_| change.old.is_none());
        let mut times = born.into_iter().chain(metadata.modified());
        change
            .new
            .as_ref()
            .is_some_and(|new| !recoverable.contains(new))
            && times.any(|time| time < began - TIME_GRAIN)
    };
    Ok(changes
        .iter()
        .filter(is_moved)
        .map(|(file, _)| file.clone())
        .collect())
}

pub async fn undo(
    git: &Git,
    notes: &Notes,
    moved_in: &BTreeSet<String>,
    [before, after, now]: [&str; 3],
) -> anyhow::Result<Undone> {
    let by_turn = changes(git, before, after).await?;
    let by_user = changes(git, after, now).await?;
    let in_all = changes(git, before, now).await?;

    let mut undone = Undone::default();
    let mut to_write = Vec::new();
    for (file, change) in by_turn
        .iter()
        .filter(|(file, _)| in_all.contains_key(*file))
    {
        let is_added = change.old.is_none();
        if by_user.contains_key(file)
            || moved_in.contains(file)
            || is_added && notes.was_unsaved(file)
        {
            undone.kept.push(file.clone());
        } else if is_added {
            remove(&git.project, file, notes).with_context(|| format!("cannot remove {file}"))?;
            undone.restored.push(file.clone());
        } else {
            to_write.push((file.clone(), change));
        }
    }
    // Only now, since a file that the turn added may have stood where an old one belongs.
    let mut files = Vec::new();
    for (file, change) in to_write {
        if change.new.is_some() || is_vacant(&git.project, &file) {
            files.push(file);
        } else {
            undone.kept.push(file);
        }
    }
    write(git, before, &files, notes).await?;
    undone.restored.append(&mut files);
    undone.restored.sort();
    undone.kept.sort();
    Ok(undone)
}

async fn changes(git: &Git, from: &str, to: &str) -> anyhow::Result<BTreeMap<String, Change>> {
    let fields = git
        .names(&["diff-tree", "-r", "-z", "--raw", from, to])
        .await?;
    let change = |pair: &[String]| {
        let mut ids = pair[0].split(' ').skip(2);
        let mut id = || {
            ids.next()
                .filter(|id| id.contains(|c| c != '0'))
                .map(String::from)
        };
        let (old, new) = (id(), id());
        (pair[1].clone(), Change { old, new })
    };
    Ok(fields.chunks_exact(2).map(change).collect())
}

/// Writes files as they are in `tree`, with their permissions and those of missing directories.
async fn write(git: &Git, tree: &str, files: &[String], notes: &Notes) -> anyhow::Result<()> {
    let of_files = files
        .iter()
        .filter_map(|file| notes.modes.get_key_value(file));
    let is_missing = |(name, _): &(&String, _)| git.project.join(name).symlink_metadata().is_err();
    let of_directories: Vec<_> = notes.directories.iter().filter(is_missing).collect();
    git.run(&["read-tree", "--reset", tree], []).await?;
    let checkout = ["checkout-index", "--force", "-z", "--stdin"];
    git.run(&checkout, files.iter().map(String::as_str)).await?;
    for (name, &mode) in of_files.chain(of_directories) {
        // A directory is still missing if none of its files was written.
        _ = fs::set_permissions(git.project.join(name), Permissions::from_mode(mode));
    }
    Ok(())
}

/// Removes a file, and the new directories that this leaves empty.
fn remove(project: &Path, file: &str, notes: &Notes) -> std::io::Result<()> {
    fs::remove_file(project.join(file))?;
    for parent in Path::new(file).ancestors().skip(1).filter_map(Path::to_str) {
        let is_old = parent.is_empty() || notes.directories.contains_key(parent);
        if is_old || fs::remove_dir(project.join(parent)).is_err() {
            break;
        }
    }
    Ok(())
}

/// Whether the file can be created without replacing anything.
fn is_vacant(project: &Path, file: &str) -> bool {
    let kind = |path| fs::symlink_metadata(project.join(path)).ok();
    let mut parents = Path::new(file).ancestors().skip(1);
    kind(Path::new(file)).is_none() && parents.all(|path| kind(path).is_none_or(|k| k.is_dir()))
}
