//! What the user's own repository says: which files it tracks, and whether a command committed.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use super::{git::Git, state::Name};
use crate::files::path;

/// The length of the log of `HEAD`, which grows with each commit, checkout and reset.
pub fn length(project: &Path) -> u64 {
    let log = git_file(project, "logs/HEAD").and_then(|log| log.metadata().ok());
    log.map_or(0, |log| log.len())
}

/// A sentence on what was logged past that length, if anything was.
pub fn note_since(project: &Path, length: u64) -> Option<String> {
    let mut log = File::open(git_file(project, "logs/HEAD")?).ok()?;
    log.seek(SeekFrom::Start(length)).ok()?;
    let added = io::read_to_string(io::Read::take(log, 1 << 20)).ok()?;
    let moves: Vec<_> = added
        .lines()
        .filter_map(|it| Some(it.split_once('\t')?.1))
        .collect();
    Some(match moves.iter().rfind(|it| it.starts_with("commit")) {
        Some(commit) => format!("The turn's commit stays in git's history ({commit})."),
        None => format!("What the turn did to git's HEAD stays ({}).", moves.last()?),
    })
}

/// Read through the private directory, so that the repository's settings play no part.
pub fn tracked(git: &Git, project: &Path, index: &Path) -> anyhow::Result<Vec<Name>> {
    let top = path::repository(project).unwrap_or(project);
    let mut list = git.command(&["ls-files", "-z"]);
    list.env("GIT_INDEX_FILE", index);
    let listing = git.output(list, &[], usize::MAX)?;
    let files = listing
        .split_str("\0")
        .map(|it| Name::from_bytes(it).within(top));
    let files = files.filter(|file| file.starts_with(project));
    Ok(files.map(|file| Name::of(&file, project)).collect())
}

/// A file of the repository that holds the project, if it has one of that name.
pub fn git_file(project: &Path, name: &str) -> Option<PathBuf> {
    let git = path::repository(project)?.join(".git");
    // In a linked worktree or a submodule, a file points the way.
    let directory = path::named_in(&git, "gitdir:").unwrap_or(git);
    Some(directory.join(name)).filter(|file| file.is_file())
}
