//! Where the guarded files of a project are, and the mounts that protect them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use memchr::memmem;

use super::{
    Baseline, controls::settings_files, git_config::Configs, neighbours, repository::Repository,
};
use crate::{
    config::secrets,
    files::path::{self, files_below, read_regular, read_text},
    project::blob_hash,
    tools::{
        Access, CallContext, policy,
        sandbox::{self, Enclosure, Mounts, Policy, packages, policy::SHARED_MEMORY},
    },
};

pub struct Layout {
    pub(super) policy: Policy,
    /// None for a command that only looks, or where the machine has no namespaces for one.
    pub(super) enclosure: Option<Arc<Enclosure>>,
    repositories: Vec<Repository>,
    /// What decides what runs outside the sandbox, by the names that programs open it by.
    controls: BTreeSet<PathBuf>,
    /// The controls that a command could create, resolved.
    pub(super) absent: BTreeSet<PathBuf>,
    /// The files of secrets that may not be read.
    masked: Vec<PathBuf>,
    /// Those that git holds as they are, and would print anyway.
    unmasked: Vec<PathBuf>,
}

impl Layout {
    /// The error says why there can be no sandbox.
    pub fn of(context: &CallContext) -> Result<Self, String> {
        let mut layout = Self::survey(context)?;
        let is_apart = |cache: &PathBuf| {
            let overlaps = |root: &PathBuf| root.starts_with(cache) || cache.starts_with(root);
            !layout.policy.roots().any(overlaps)
        };
        let caches = || {
            let caches = packages::source_caches(&context.scope.environment);
            let all = caches.into_iter().chain([SHARED_MEMORY.into()]);
            all.filter(is_apart).collect()
        };
        let session = &context.session;
        layout.enclosure = session.sandbox.enclosure(&session.enclosure_files, caches);
        Ok(layout)
    }

    fn survey(context: &CallContext) -> Result<Self, String> {
        let mut policy = Policy::new(context)?;
        let (project, environment) = (&context.project, &context.scope.environment);
        let found = context.session.sandbox.scanner.lock().scan(project);
        let around = path::repository(project).map(|top| top.join(".git"));
        let entrances = BTreeSet::from_iter(around.into_iter().chain(found.repositories));
        let mut configs = Configs::default();
        let repository = |entrance: PathBuf| Repository::at(&entrance, environment, &mut configs);
        let mut repositories = Vec::from_iter(entrances.into_iter().map(repository));
        let at_top = repositories.iter_mut().find(|it| it.top == *project);
        let is_open = |shared: &PathBuf| {
            let overlaps = |it: &PathBuf| it.starts_with(shared) || shared.starts_with(it);
            !policy.hidden.iter().any(overlaps)
        };
        let shared = at_top.and_then(Repository::share).filter(is_open);
        policy.writable.extend(shared);

        // A new `mm.yaml` runs nothing until it is trusted.
        let settings = settings_files(context).chain(found.settings);
        let controls = (repositories.iter().flat_map(|it| it.controls.clone()))
            .chain(settings.filter(|it| it.exists()))
            .chain([context.scope.config_file.clone()])
            .collect();
        let above = project.ancestors().skip(1).flat_map(path::entries);
        let above = above.filter(|it| secrets::has_secret_name(it) && it.is_file());
        let (unmasked, masked) = (found.secrets.into_iter().flat_map(files_below).chain(above))
            .filter(|file| file.is_file() && asks_to_read(file, context))
            .partition(|file| is_in_index(file, &repositories));
        let mut layout = Self {
            policy,
            enclosure: None,
            repositories,
            controls,
            absent: BTreeSet::new(),
            masked,
            unmasked,
        };
        layout.absent = (layout.controls.iter().map(|file| path::real(file)))
            .filter(|file| layout.is_writable(file) && !file.exists())
            .collect();
        Ok(layout)
    }

    /// For a command that may only look: it writes nowhere but in `TMPDIR`, and opens no socket.
    /// The error says why this machine or project cannot hold a command to that.
    pub fn looking(context: &CallContext) -> Result<Self, String> {
        let mut layout = Self::survey(context)?;
        sandbox::check_mounts()?;
        let is_tracked = |file: &&PathBuf| is_tracked(file, &layout.repositories);
        let mut in_git = (layout.unmasked.iter()).chain(layout.masked.iter().filter(is_tracked));
        if let Some(file) = in_git.next() {
            return Err(format!("git could show {}", context.shown(file)));
        }
        layout.policy.writable.clear();
        layout.policy.network = false;
        layout.absent.clear();
        Ok(layout)
    }

    /// Why the sandbox cannot protect all of it, if it cannot.
    pub fn gap(&self, context: &CallContext) -> Option<String> {
        // Git directories are sealed after a command, but what it leaves running can write elsewhere.
        let directories = self.git_directories();
        let is_open = |file: &&PathBuf| !directories.iter().any(|it| file.starts_with(it));
        if let Some(file) = self.absent.iter().find(is_open) {
            let name = context.shown(file);
            return Some(format!(
                "it could create {name}, which decides what runs outside the sandbox"
            ));
        }
        let mounts = self.mounts(&[], false);
        let lack = (!mounts.is_empty()).then(|| self.check_mounts().err());
        let is_exposed = self.policy.network && self.enclosure.is_none();
        lack.flatten().or(is_exposed.then(|| {
            "with `sandbox.network` it could reach this machine's services (see `mm doctor`)".into()
        }))
    }

    pub(super) fn check_mounts(&self) -> Result<(), String> {
        match self.enclosure {
            Some(_) => Ok(()),
            None => sandbox::check_mounts(),
        }
    }

    /// Hides the secrets of the other projects that are near, or that the command names.
    pub(super) fn hide_neighbours(
        &mut self,
        command: &str,
        directory: &Path,
        context: &CallContext,
    ) {
        let mut files = neighbours::secrets(command, directory, context);
        files.retain(|file| !self.masked.contains(file) && asks_to_read(file, context));
        files.retain(|file| !is_in_index(file, &self.repositories));
        match files.is_empty() || self.check_mounts().is_ok() {
            true => self.masked.extend(files),
            // Slower than a mount.
            false => (self.policy.hidden).extend(files.iter().map(|it| path::real(it))),
        }
    }

    pub(super) fn baseline(&self, context: &CallContext) -> Baseline {
        Baseline {
            project: context.project.clone(),
            environment: context.scope.environment.clone(),
            roots: self.policy.roots().cloned().collect(),
            entrances: self
                .repositories
                .iter()
                .map(|it| it.entrance.clone())
                .collect(),
            git_directories: self.git_directories(),
        }
    }

    pub(super) fn is_writable(&self, resolved: &Path) -> bool {
        self.policy.roots().any(|root| resolved.starts_with(root))
    }

    pub(super) fn git_directories(&self) -> BTreeSet<PathBuf> {
        let all = self.repositories.iter().flat_map(|it| &it.directories);
        let writable = all.filter(|it| self.is_writable(it) && it.is_dir());
        writable.cloned().collect()
    }

    /// `uncopied` is the history that could not be put back.
    pub(super) fn mounts(&self, uncopied: &[PathBuf], is_background: bool) -> Mounts {
        let mut sealed = Vec::from_iter(self.git_directories());
        let mut read_only = Vec::from_iter(self.controls.iter().chain(uncopied).cloned());
        if is_background {
            read_only.append(&mut sealed);
        }
        let mut pinned = BTreeSet::new();
        for file in read_only.iter().chain(&self.masked) {
            add_way(file, &mut pinned);
        }
        let read_only: BTreeSet<_> = (read_only.iter().map(|file| path::real(file)))
            .filter(|file| self.is_writable(file) && file.exists())
            .collect();
        // A mount point is pinned as it is, and a writable root cannot be renamed.
        let can_move = |it: &PathBuf| it.parent().is_some_and(|it| self.is_writable(it));
        pinned.retain(|it| can_move(it) && !read_only.contains(it));
        Mounts {
            pinned: Vec::from_iter(pinned),
            sealed,
            read_only: Vec::from_iter(read_only),
            masked: self.masked.iter().map(|it| path::real(it)).collect(),
            frozen: self.policy.writable.is_empty(),
        }
    }

    /// Patterns that keep git from tripping over the masks. They take the place of the user's
    /// `core.excludesFile`, and so begin with it.
    pub fn excludes(&self) -> Option<String> {
        let pattern = |file: &PathBuf| {
            let file = path::real(file);
            let top = (self.repositories.iter()).rfind(|it| file.starts_with(&it.top));
            let name = path::shown(&file, &top?.top);
            let escaped = name.split('/').map(globset::escape);
            Some(format!("\n/{}", Vec::from_iter(escaped).join("/")))
        };
        let patterns = String::from_iter(self.masked.iter().filter_map(pattern));
        let repository = self.repositories.first().filter(|_| !patterns.is_empty())?;
        Some(read_text(&repository.excludes) + &patterns)
    }
}

fn asks_to_read(file: &Path, context: &CallContext) -> bool {
    let target = context.target_at(file, path::real(file));
    !target.private_names.is_empty() && policy::for_file(Access::Read, &target, context).is_some()
}

/// Whether `git show` prints this very content anyway. A mask would then only get in git's way.
fn is_in_index(file: &Path, repositories: &[Repository]) -> bool {
    let id = blob_hash(&read_regular(file).unwrap_or_default());
    an_index_holds(&id, file, repositories)
}

/// Whether git may hold another version of it. An index ends each path with a zero.
fn is_tracked(file: &Path, repositories: &[Repository]) -> bool {
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    an_index_holds(&[name, b"\0"].concat(), file, repositories)
}

fn an_index_holds(bytes: &[u8], file: &Path, repositories: &[Repository]) -> bool {
    let around = repositories.iter().filter(|it| file.starts_with(&it.top));
    let mut indexes = around.filter_map(|it| read_regular(&it.index));
    indexes.any(|index| memmem::find(&index, bytes).is_some())
}

/// Adds each directory and symlink that decides where a path leads.
fn add_way(file: &Path, way: &mut BTreeSet<PathBuf>) {
    for step in file.ancestors() {
        let (Some(parent), Some(name)) = (step.parent(), step.file_name()) else {
            continue;
        };
        let parent = path::real(parent);
        let entry = parent.join(name);
        if entry.symlink_metadata().is_ok()
            && way.insert(entry.clone())
            && let Ok(target) = fs::read_link(entry)
        {
            add_way(&parent.join(target), way);
        }
    }
}
