//! Lists the files that records changed, with their added and removed lines.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use similar::{ChangeTag, TextDiff};

use super::{
    objects::Objects,
    state::{self, Name, Record, State},
};
use crate::{
    config::secrets,
    core::summary::{ChangeKind, ChangedFile, ChangedFiles},
    files::path,
};

const MAX_FILES: usize = 100;
const MAX_COMPARED_BYTES: usize = 1 << 20;
/// A turn waits this long for all its files to be compared.
const MAX_TIME: Duration = Duration::from_secs(1);

/// The diffs take `diff_bytes` in all. `None` if no file differs from what it was.
pub fn summary(
    records: &[Record],
    objects: &Objects,
    project: &Path,
    mut diff_bytes: usize,
) -> Option<ChangedFiles> {
    let mut ends = state::net_changes(records);
    ends.retain(|_, (before, after)| {
        before.object().or(after.object()).is_some() && !before.is_like(after)
    });
    let by_name = records.iter().filter(|record| !record.by_command);
    let named = HashSet::<_>::from_iter(by_name.flat_map(|it| &it.changes).map(|it| &it.name));
    let ignored = ignored_directories(ends.keys().copied(), project);
    // Commands fill ignored directories with caches.
    ends.retain(|name, _| {
        let is_ignored = |parent: Name| ignored.contains(&parent.within(project));
        named.contains(name) || !(path::is_in_git(name.as_path()) || name.parents().any(is_ignored))
    });

    let deadline = Instant::now() + MAX_TIME;
    let text = |state: &State| match state {
        State::Absent | State::Directory(_) => Some(String::new()),
        _ if Instant::now() > deadline => None,
        _ => {
            let bytes = objects.read(state.object()?).ok()?;
            let is_text = bytes.len() <= MAX_COMPARED_BYTES && !bytes.contains(&0);
            is_text.then(|| String::from_utf8_lossy(&bytes).into())
        }
    };
    let files = ends.iter().take(MAX_FILES).map(|(name, (before, after))| {
        let mut file = ChangedFile {
            path: name.shown(),
            kind: match (before, after) {
                (State::Absent, _) => ChangeKind::Created,
                (_, State::Absent) => ChangeKind::Deleted,
                _ => ChangeKind::Modified,
            },
            lines: None,
            diff: String::new(),
        };
        let Some((before, after)) = text(before).zip(text(after)) else {
            return file;
        };
        let diff = TextDiff::configure()
            .deadline(deadline)
            .diff_lines(&before, &after);
        let count = |tag| diff.iter_all_changes().filter(|it| it.tag() == tag).count() as u32;
        file.lines = Some((count(ChangeTag::Insert), count(ChangeTag::Delete)));
        if diff_bytes > 0 && !secrets::has_secret_name(name.as_path()) {
            let hunks = diff.unified_diff().to_string();
            if let Some(left) = diff_bytes.checked_sub(hunks.len()) {
                (file.diff, diff_bytes) = (hunks, left);
            }
        }
        file
    });
    let files = Vec::from_iter(files);
    let unlisted = (ends.len() - files.len()) as u32;
    (!files.is_empty()).then_some(ChangedFiles { files, unlisted })
}

/// Those directories above `names` that exist, and that `.gitignore` excludes.
fn ignored_directories<'a>(
    names: impl Iterator<Item = &'a Name>,
    project: &Path,
) -> HashSet<PathBuf> {
    let parents = names.flat_map(Name::parents).map(|it| it.within(project));
    let mut parents = HashSet::<_>::from_iter(parents);
    parents.retain(|it| it.starts_with(project) && it != project && it.is_dir());
    if !parents.is_empty() {
        let (mut walk, wanted) = (path::walk(project, Vec::new()), parents.clone());
        walk.filter_entry(move |entry| wanted.contains(entry.path()));
        for visible in walk.build().flatten() {
            parents.remove(visible.path());
        }
    }
    parents
}
