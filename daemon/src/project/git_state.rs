//! The branch and the changed files of a project's repository.
//!
//! A repository's settings can name programs for `git status` to run. So git is given a directory of
//! its own, which has no settings and links to the repository's objects, refs and index.

use std::{fs, io, os::unix::fs::symlink, path::Path, process::Stdio, time::Duration};

use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    runtime::Handle,
    time::timeout,
};

use crate::{config::Environment, files::path};

/// In a repository that takes longer, only the branch is told.
const PATIENCE: Duration = Duration::from_millis(200);
const MOST_FILES: usize = 10;
const LONGEST_LINE: usize = 160;

/// The file that each of git's unfinished operations leaves.
const OPERATIONS: [(&str, &str); 6] = [
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisect"),
];

pub struct GitState {
    heading: String,
    status: Option<(Child, TempDir)>,
}

impl GitState {
    /// `None` outside a repository.
    pub fn begin(directory: &Path, environment: &Environment) -> Option<Self> {
        let top = path::repository(directory)?;
        let own = path::named_in(&top.join(".git"), "gitdir:").unwrap_or(top.join(".git"));
        let head = path::read_text(&own.join("HEAD"));
        let head = Some(head.trim()).filter(|head| is_plain(head))?;
        let mut heading = match head.strip_prefix("ref: refs/heads/") {
            // A repository that keeps its refs in a table has this in place of the branch.
            Some(".invalid") => return None,
            Some(branch) => format!("Git at the start: branch {branch}"),
            None if head.bytes().all(|it| it.is_ascii_hexdigit()) => {
                format!("Git at the start: detached at {}", head.get(..10)?)
            }
            None => return None,
        };
        if let Some((_, name)) = OPERATIONS.iter().find(|(file, _)| own.join(file).exists()) {
            heading += &format!(", in the middle of a {name}");
        }
        let git = environment.program("git", top);
        let status = git.and_then(|git| status(&git, directory, top, &own, head).ok());
        Some(Self { heading, status })
    }

    /// Whole lines. It blocks.
    pub fn finish(self) -> String {
        let heading = self.heading;
        let printed = self.status.and_then(|(git, _directory)| {
            let ended = Handle::current().block_on(timeout(PATIENCE, git.wait_with_output()));
            let output = ended.ok()?.ok().filter(|it| it.status.success())?;
            Some(String::from_utf8_lossy(&output.stdout).into_owned())
        });
        match printed.as_deref() {
            None => format!("{heading}\n"),
            Some("") => format!("{heading}, no changes\n"),
            Some(printed) => {
                let lines = printed.lines().filter(|line| is_plain(line));
                let mut lines: Vec<_> = lines.take(MOST_FILES).map(String::from).collect();
                if let more @ 1.. = printed.lines().count() - lines.len() {
                    lines.push(format!("(and {more} more)"));
                }
                format!("{heading}, with changes:\n{}\n", lines.join("\n"))
            }
        }
    }
}

fn status(
    git: &Path,
    directory: &Path,
    top: &Path,
    own: &Path,
    head: &str,
) -> io::Result<(Child, TempDir)> {
    let common = path::named_in(&own.join("commondir"), "").unwrap_or_else(|| own.into());
    let private = tempfile::Builder::new().prefix("mmd-").tempdir_in("/tmp")?;
    fs::write(private.path().join("HEAD"), head)?;
    for name in ["objects", "refs", "packed-refs", "info"] {
        symlink(common.join(name), private.path().join(name))?;
    }
    let child = Command::new(git)
        .args(["--no-optional-locks", "-c", "core.quotePath=false"])
        .args(["-c", "core.fileMode=false", "status", "--short"])
        .args(["--no-renames", "--ignore-submodules=all", "--", "."])
        .current_dir(directory)
        .env_clear()
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_DIR", private.path())
        .env("GIT_INDEX_FILE", own.join("index"))
        .env("GIT_WORK_TREE", top)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    Ok((child, private))
}

/// Whether a line can go into a note without ending it or swamping it.
fn is_plain(line: &str) -> bool {
    line.len() <= LONGEST_LINE && !line.contains(|c: char| c.is_control() || c == '<')
}
