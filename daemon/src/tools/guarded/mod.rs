//! What a sandboxed command must leave alone although it lies in the project: repositories'
//! history, files such as `.env`, and the files that decide what later runs outside the sandbox.
//!
//! Mounts protect all that can be read-only. Git must write to the rest of a repository, and a file
//! that does not exist cannot be mounted over, so a [`Guard`] mends those after the command.

mod git_config;
mod guard;
mod history;
mod layout;
mod planted;
mod refs;
mod repository;
mod restore;
mod scan;

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use self::{git_config::Configs, history::History, repository::Repository, scan::Scanner};
pub use self::{guard::Guard, history::recover, layout::Layout};
use super::{Scope, workspace::Workspace};
use crate::files::path;

const SETTINGS: &str = "mm.yaml";

/// What makes guarding a session's next command cheap.
#[derive(Default)]
pub struct Cache {
    scanner: Scanner,
    /// By git directory.
    histories: HashMap<PathBuf, History>,
}

/// Whether a resolved path is guarded, by its name or as the target of a guarded symlink.
pub fn covers(file: &Path, workspace: &Workspace, scope: &Scope) -> bool {
    let name = file.file_name().unwrap_or_default();
    let tops = file.ancestors().filter(|it| it.join(".git").exists());
    let mut configs = Configs::default();
    let mut guarded = (tops.chain(path::repository(&workspace.project)))
        .flat_map(|top| Repository::at(&top.join(".git"), scope, &mut configs).controls)
        .chain(settings_files(workspace))
        .chain([scope.config_file.clone()]);
    name.eq_ignore_ascii_case(SETTINGS)
        // A `HEAD` can make a bare repository of a directory.
        || name == "HEAD"
        || path::is_in_git(file)
        || file.ancestors().any(repository::is_git_directory)
        || guarded.any(|guarded| file.starts_with(path::real(&guarded)))
}

fn settings_files(workspace: &Workspace) -> impl Iterator<Item = PathBuf> {
    let directories = path::up_to_repository(&workspace.project);
    directories.map(|directory| directory.join(SETTINGS))
}

/// Only a regular file: opening a pipe would block.
fn read(file: &Path) -> Option<Vec<u8>> {
    file.is_file().then(|| fs::read(file))?.ok()
}

fn read_text(file: &Path) -> String {
    String::from_utf8_lossy(&read(file).unwrap_or_default()).into()
}

/// The files below a path, or the path itself if it is not a directory.
fn files(path: PathBuf) -> Vec<PathBuf> {
    match path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        true => path::entries(&path).into_iter().flat_map(files).collect(),
        false => vec![path],
    }
}

/// Gives a directory's owner back the rights that a command may have taken.
fn unlock(directory: &Path) {
    if let Ok(metadata) = directory.metadata()
        && metadata.mode() & 0o700 != 0o700
    {
        _ = fs::set_permissions(directory, Permissions::from_mode(metadata.mode() | 0o700));
    }
}
