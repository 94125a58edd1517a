//! Finds the secrets of other projects: of those beside this one, and where a command points.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    config::secrets::has_secret_name,
    files::path::{self, files_below},
    tools::CallContext,
};

const MAX_WORDS: usize = 64;
/// Each costs every command a mount.
const MAX_FILES: usize = 256;

/// `directory` is where the command runs.
pub fn secrets(command: &str, directory: &Path, context: &CallContext) -> BTreeSet<PathBuf> {
    let (project, environment) = (&*context.project, &context.scope.environment);
    let command = command.replace("${HOME}", "~").replace("$HOME", "~");
    let words = command.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=,".contains(c));
    // A quoted path may hold spaces.
    let words = BTreeSet::from_iter(words.chain(command.split(['"', '\''])));
    let is_path = |word: &&&str| word.starts_with(['/', '~']) || word.contains("..");
    let paths = words.iter().filter(is_path).take(MAX_WORDS);
    let paths = paths.map(|word| path::real(&environment.absolute(word, directory)));

    // A glob stands for the directory that it begins with.
    let named = paths.filter(|it| !it.is_file()).chain([directory.into()]);
    let named = named.filter_map(|it| it.ancestors().find(|it| it.is_dir()).map(PathBuf::from));
    let mut places =
        Vec::from_iter(named.filter(|it| !it.starts_with(project) && it.parent().is_some()));
    let names = words.iter().filter(|word| has_secret_name(word.as_ref()));
    let mut found = Vec::new();
    for name in names.take(MAX_WORDS) {
        let starts = places.iter().map(|it| &**it).chain([directory]);
        found.extend(starts.map(|start| environment.absolute(name, start)));
    }
    found.retain(|file| file.is_file());

    let top = path::repository(project).unwrap_or(project);
    places.extend([top].into_iter().chain(top.parent()).map(PathBuf::from));
    let near = context
        .session
        .sandbox
        .neighbours
        .lock()
        .scan_near(places, project);
    // Outside a project, a name such as `go.env` is more likely a toolchain's.
    let near = (near.secrets.into_iter()).filter(|it| path::file_name(it).starts_with('.'));
    found.extend(near.flat_map(files_below).filter(|file| file.is_file()));
    found.retain(|file| !path::real(file).starts_with(project));
    found.into_iter().take(MAX_FILES).collect()
}
