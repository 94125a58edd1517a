//! The files that decide what later runs outside the sandbox: mm's settings, git's and its hooks.
//!
//! Landlock cannot take them out of a writable project, so a command's change is reported instead.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{Scope, seen::fingerprint, workspace::Workspace};
use crate::files::path;

const SETTINGS: &str = "mm.yaml";
const MAX_BYTES: u64 = 1 << 20;
/// Includes may form a loop.
const MAX_CONFIGS: usize = 32;

/// Whether a resolved path is guarded, by its name or as the target of a guarded symlink.
pub fn covers(file: &Path, workspace: &Workspace, scope: &Scope) -> bool {
    let name = file.file_name().unwrap_or_default();
    let is_target = |guarded: &PathBuf| file.starts_with(path::real(guarded));
    name.eq_ignore_ascii_case(SETTINGS)
        || path::is_in_git(file)
        || list(workspace, scope).iter().any(is_target)
}

/// Compares the guarded files before and after commands.
#[derive(Default)]
pub struct Watch(Mutex<Option<(State, Scope)>>);

type State = BTreeMap<PathBuf, (u32, String)>;

impl Watch {
    /// An earlier state is kept if its command was cancelled or is still running.
    pub fn begin(&self, workspace: &Workspace, scope: &Scope) {
        let mut before = self.0.lock().unwrap();
        before.get_or_insert_with(|| (state(workspace, scope), scope.clone()));
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }

    pub fn report(&self, workspace: &Workspace) -> Option<String> {
        let mut kept = self.0.lock().unwrap();
        let (before, scope) = kept.take()?;
        // Asked first, since a command may make its change just before it ends.
        let goes_on = workspace
            .shared
            .background
            .has(|job| job.session == workspace.session);
        let now = state(workspace, &scope);
        let changed: BTreeSet<_> = (before.keys().chain(now.keys()))
            .filter(|&file| before.get(file) != now.get(file))
            .map(|file| workspace.shown(file))
            .collect();
        *kept = goes_on.then_some((now, scope));
        let changed = Vec::from_iter(changed).join(", ");
        (!changed.is_empty()).then(|| {
            format!("a command changed {changed}, which can run things outside the sandbox")
        })
    }
}

fn state(workspace: &Workspace, scope: &Scope) -> State {
    let describe = |file: PathBuf| {
        let mode = fs::metadata(&file).ok()?.permissions().mode();
        let content = fingerprint(&read(&file)?);
        Some((file, (mode, content)))
    };
    let files = list(workspace, scope);
    files.into_iter().filter_map(describe).collect()
}

fn list(workspace: &Workspace, scope: &Scope) -> Vec<PathBuf> {
    let mut files = vec![scope.config_file.clone()];
    for directory in path::up_to_repository(&workspace.project) {
        files.extend([directory.join(SETTINGS), directory.join(".git")]);
    }
    let Some(top) = path::repository(&workspace.project) else {
        return files;
    };
    // In a worktree or submodule, files point the way to the real git directory.
    let own = follow(top, ".git", "gitdir:").unwrap_or_else(|| top.join(".git"));
    let common = follow(&own, "commondir", "").unwrap_or_else(|| own.clone());
    let mut configs = vec![common.join("config"), own.join("config.worktree")];
    let mut configured = Vec::new();
    for index in 0..MAX_CONFIGS {
        let Some(config) = configs.get(index).cloned() else {
            break;
        };
        let absolute = |path, base| scope.environment.absolute(path, base);
        let beside = config.parent().unwrap_or(top);
        configured.extend(values(&config, "hookspath").map(|hooks| absolute(hooks, top)));
        configs.extend(values(&config, "path").map(|included| absolute(included, beside)));
    }
    // Husky's own hooks only call the scripts in `.husky`.
    let usual = [common.join("hooks"), top.join(".husky")];
    for hooks in configured.into_iter().chain(usual) {
        let is_sample = |hook: &PathBuf| hook.extension().is_some_and(|e| e == "sample");
        files.extend(path::entries(&hooks).into_iter().filter(|h| !is_sample(h)));
        files.push(hooks);
    }
    files.push(own.join("commondir"));
    files.extend(
        configs
            .iter()
            .take(MAX_CONFIGS)
            .map(|config| path::real(config)),
    );
    files
}

/// The directory that a file names, after a prefix.
fn follow(directory: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(read(&directory.join(file))?).ok()?;
    let target = text.strip_prefix(prefix)?.trim();
    Some(path::real(&directory.join(target)))
}

/// The values of a key in any section of a git config. Asking git could hang on a planted pipe.
fn values(config: &Path, key: &str) -> impl Iterator<Item = String> {
    let text = read(config).unwrap_or_default();
    let value = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let is_key = name.rsplit(']').next()?.trim().eq_ignore_ascii_case(key);
        let value = match value.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next()?,
            None => value.split(['#', ';']).next()?.trim(),
        };
        (is_key && !value.is_empty()).then(|| value.to_owned())
    };
    Vec::from_iter(String::from_utf8_lossy(&text).lines().filter_map(value)).into_iter()
}

/// Only a regular file: opening a pipe would block.
fn read(file: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = file.is_file().then(|| File::open(file))?.ok()?;
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
