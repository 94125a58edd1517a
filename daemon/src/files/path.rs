//! Where paths really lead, which files belong to a project, and mm's own directories.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::{
        fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
        net::SocketAddr,
    },
    path::{Component, Path, PathBuf},
};

use ignore::WalkBuilder;
use rustix::io::Errno;
use tempfile::TempDir;

const MAX_LINKS: u32 = 40;

/// Follows every symlink and `..` of an absolute path, which need not exist.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    follow(&mut resolved, path, &mut 0)?;
    Ok(resolved)
}

/// Like `resolve`, for a path that others are compared with. One that loops stays as it is.
pub fn real(path: &Path) -> PathBuf {
    resolve(path).unwrap_or_else(|_| path.into())
}

/// Whether no symlink is on the way to this absolute path. It may be one itself.
pub fn is_direct(path: &Path) -> bool {
    path.parent().is_some_and(|parent| real(parent) == parent)
}

fn follow(resolved: &mut PathBuf, path: &Path, links: &mut u32) -> io::Result<()> {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = resolved.pop(),
            _ => {
                resolved.push(component);
                if let Ok(target) = fs::read_link(&resolved) {
                    *links += 1;
                    if *links > MAX_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    resolved.pop();
                    follow(resolved, &target, links)?;
                }
            }
        }
    }
    Ok(())
}

/// The path as model and user read it: relative if it is inside `directory`.
pub fn shown(path: &Path, directory: &Path) -> String {
    match path.strip_prefix(directory) {
        Ok(relative) if relative.as_os_str().is_empty() => ".".into(),
        Ok(relative) => relative.display().to_string(),
        Err(_) => path.display().to_string(),
    }
}

/// The top of the git repository that holds `directory`.
pub fn repository(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|dir| dir.join(".git").exists())
}

/// `directory` and its parents up to the top of its repository, nearest first.
pub fn up_to_repository(directory: &Path) -> impl Iterator<Item = &Path> {
    let top = repository(directory).unwrap_or(directory);
    directory
        .ancestors()
        .take_while(move |dir| dir.starts_with(top))
}

/// Whether the path is git's own. Some file systems ignore letter case.
pub fn is_in_git(path: &Path) -> bool {
    path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
}

/// The entries of a directory in a fixed order; none if it cannot be read.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The files below a path, or the path itself if it is not a directory.
pub fn files_below(path: PathBuf) -> Vec<PathBuf> {
    match path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        true => entries(&path).into_iter().flat_map(files_below).collect(),
        false => vec![path],
    }
}

/// Reads only a regular file: opening a pipe would block.
pub fn read_regular(file: &Path) -> Option<Vec<u8>> {
    file.is_file().then(|| fs::read(file))?.ok()
}

/// Like `read_regular`; empty if there is nothing to read.
pub fn read_text(file: &Path) -> String {
    String::from_utf8_lossy(&read_regular(file).unwrap_or_default()).into()
}

/// Where a file leads that names a directory after a prefix, as a worktree's `.git` does.
pub fn named_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(read_regular(file)?).ok()?;
    Some(real(
        &file.parent()?.join(text.strip_prefix(prefix)?.trim()),
    ))
}

/// Gives a directory's owner back the rights that a command may have taken.
pub fn unlock(directory: &Path) {
    if let Ok(metadata) = directory.metadata()
        && metadata.mode() & 0o700 != 0o700
    {
        _ = fs::set_permissions(directory, Permissions::from_mode(metadata.mode() | 0o700));
    }
}

/// Walks what `.gitignore` lets through, dotfiles too, but not `.git` or the `excluded` paths.
pub fn walk(root: &Path, excluded: Vec<PathBuf>) -> WalkBuilder {
    let is_in_repository = repository(root).is_some();
    let mut builder = WalkBuilder::new(root);
    builder
        .hidden(false)
        .ignore(false)
        // Git's global ignore file would be found through the daemon's environment.
        .git_global(false)
        // These keep out the ignore files above the repository or the project, such as a home's `*`.
        .require_git(is_in_repository)
        .parents(is_in_repository)
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && !excluded.iter().any(|path| path == entry.path())
        });
    builder
}

/// Creates a directory, and any missing above it, for this user alone.
pub fn create_private(directory: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    let created = builder.recursive(true).mode(0o700).create(directory);
    created.map_err(|error| failed("create", directory, &error))
}

/// Opens a file for appending. A new one is for this user alone.
pub fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let opened = options.append(true).create(true).mode(0o600).open(path);
    opened.map_err(|error| failed("open", path, &error))
}

/// Empty if the path has none, or if it is not UTF-8.
pub fn file_name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// What this user may still write to the disk that holds the directory.
pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(directory)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// A socket's path has about a hundred bytes at most. If the usual one has more, it goes into a new
/// private directory, which lasts as long as the second value. It is not under `TMPDIR`, which
/// may be as deep as the home.
pub fn socket_place(usual: &Path) -> io::Result<(PathBuf, Option<TempDir>)> {
    if SocketAddr::from_pathname(usual).is_ok() {
        return Ok((usual.into(), None));
    }
    let private = Permissions::from_mode(0o700);
    let directory = tempfile::Builder::new()
        .prefix("mmd-")
        .permissions(private)
        .tempdir_in("/tmp")?;
    Ok((
        directory.path().join(usual.file_name().unwrap_or_default()),
        Some(directory),
    ))
}

/// Removes a directory if it exists, also where commands have left parts of it read-only.
pub fn remove_tree(directory: &Path) -> io::Result<()> {
    let removed = fs::remove_dir_all(directory).or_else(|_| {
        let mut closed = vec![directory.to_owned()];
        while let Some(next) = closed.pop() {
            if next.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                unlock(&next);
                closed.extend(entries(&next));
            }
        }
        fs::remove_dir_all(directory)
    });
    match removed {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(failed("remove", directory, &error))
        }
        _ => Ok(()),
    }
}

fn failed(action: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot {action} {}: {error}", path.display()),
    )
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn resolves_paths_that_do_not_exist_yet() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("link")).unwrap();
        symlink(root.join("a/new"), root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let check = |path: &str, expected: Option<&str>| {
            let expected = expected.map(|path| root.join(path));
            assert_eq!(resolve(&root.join(path)).ok(), expected, "{path}");
        };
        check("link/new/file", Some("a/b/new/file"));
        check("link/../file", Some("a/file"));
        check("missing/../link/./file", Some("a/b/file"));
        check("dangling", Some("a/new"));
        check("loop/file", None);
    }
}
