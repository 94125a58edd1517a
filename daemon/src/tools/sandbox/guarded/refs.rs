//! Reads the refs and reflogs of a git directory.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Component, Path},
    process::{Command, Stdio},
};

use bstr::ByteSlice;

use crate::{
    config::Environment,
    files::path::{self, read_text},
};

/// The id of each ref, by its name.
pub fn all(directory: &Path) -> BTreeMap<String, String> {
    let packed = read_text(&directory.join("packed-refs"));
    let packed = packed.lines().filter_map(|line| line.split_once(' '));
    let packed = packed.map(|(id, name)| (name.to_owned(), id.to_owned()));
    let loose = path::files_below(directory.join("refs")).into_iter();
    let id = |file: &Path| read_text(file).trim_end().into();
    let loose = loose.map(|it| (path::shown(&it, directory), id(&it)));
    let mut refs = BTreeMap::from_iter(packed.chain(loose));
    // An earlier command may have written the names.
    let stays_inside = |name: &Path| name.components().all(|c| matches!(c, Component::Normal(_)));
    refs.retain(|name, id| {
        let is_name = name.starts_with("refs/") && !name.ends_with(".lock");
        is_id(id) && is_name && stays_inside(name.as_ref())
    });
    refs
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn log(directory: &Path, name: &str) -> String {
    read_text(&directory.join("logs").join(name))
}

/// The id that a reflog's last entry gave its ref.
pub fn last_id(log: &str) -> Option<&str> {
    log.lines().last()?.split(' ').nth(1)
}

/// The old entries of a reflog and then the new ones, unless it has lost none.
pub fn merged_log(before: &[u8], now: &[u8]) -> Option<Vec<u8>> {
    // Dropping an entry rewrites the first word of the next.
    let tail = |line: &[u8]| line.split_once_str(" ").map(|(_, tail)| tail.to_vec());
    let known: HashSet<_> = before.lines_with_terminator().map(tail).collect();
    let is_entry = |line: &[u8]| line.to_str_lossy().split(' ').next().is_some_and(is_id);
    let new = (now.lines_with_terminator()).filter(|it| is_entry(it) && !known.contains(&tail(it)));
    (!now.starts_with(before)).then(|| before.iter().chain(new.flatten()).copied().collect())
}

/// Whether a branch or tag leads to this commit. If git cannot tell, none does.
pub fn reach(directory: &Path, id: &str) -> bool {
    let environment = Environment::login();
    let program = |name| environment.program(name, directory.parent().unwrap_or(directory));
    let (Some(timeout), Some(git)) = (program("timeout"), program("git")) else {
        return false;
    };
    // A command may have left a pipe where git expects a file.
    let output = Command::new(timeout)
        .arg("10")
        .arg(git)
        .args(["for-each-ref", "--count=1", "--contains", id])
        .args(["refs/heads", "refs/remotes", "refs/tags"])
        .env_clear()
        .env("GIT_DIR", directory)
        .env("GIT_NO_LAZY_FETCH", "1")
        .stdin(Stdio::null())
        .output();
    output.is_ok_and(|output| !output.stdout.is_empty())
}
