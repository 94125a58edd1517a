//! The files that decide what runs outside the sandbox: hooks, git's configs and mm's settings.

use std::path::{Path, PathBuf};

use super::{
    git_config::Configs,
    repository::{self, Repository},
    scan::SETTINGS,
};
use crate::{files::path, tools::context::CallContext};

/// Whether a resolved path is guarded, by its name or as the target of a guarded symlink.
pub fn covers(file: &Path, context: &CallContext) -> bool {
    let name = file.file_name().unwrap_or_default();
    let tops = file.ancestors().filter(|it| it.join(".git").exists());
    let mut configs = Configs::default();
    let mut guarded = (tops.chain(path::repository(&context.project)))
        .flat_map(|top| {
            Repository::at(&top.join(".git"), &context.scope.environment, &mut configs).controls
        })
        .chain(settings_files(context))
        .chain([context.scope.config_file.clone()]);
    SETTINGS.iter().any(|it| name.eq_ignore_ascii_case(it))
        // A `HEAD` can make a bare repository of a directory.
        || name == "HEAD"
        || path::is_in_git(file)
        || file.ancestors().any(repository::is_git_directory)
        || guarded.any(|guarded| file.starts_with(path::real(&guarded)))
}

pub fn settings_files(context: &CallContext) -> impl Iterator<Item = PathBuf> {
    let directories = path::up_to_repository(&context.project);
    directories.flat_map(|directory| SETTINGS.map(|name| directory.join(name)))
}
