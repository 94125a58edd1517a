//! The files that may hold a user's secrets, though they are in reach of the tools: `.env` and its
//! kin, and all dotfiles of a project that holds the home directory.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use super::{Scope, workspace::Workspace};
use crate::{config::secrets::is_secret_entry, files::path};

pub struct Private<'a> {
    project: &'a Path,
    holds_home: bool,
    /// Such names at the top of the project or the home that are symlinks, and where they lead.
    links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Private<'a> {
    pub fn new(workspace: &'a Workspace, scope: &Scope) -> Self {
        let mut private = Self {
            project: &workspace.project,
            holds_home: workspace.holds_home(scope),
            links: Vec::new(),
        };
        let home = scope.environment.home().filter(|_| private.holds_home);
        let tops = iter::once(workspace.project.clone()).chain(home.map(|it| path::real(&it)));
        private.links = (tops.flat_map(fs::read_dir).flatten().flatten())
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| (entry.path(), path::real(&entry.path())))
            .filter(|(link, to)| private.is_named_so(link) && !workspace.project.starts_with(to))
            .collect();
        private
    }

    /// Whether this very entry is private, whatever the directories above it are.
    pub fn is_entry(&self, entry: &Path) -> bool {
        self.is_named_so(entry) || self.links.iter().any(|(_, target)| target == entry)
    }

    /// Whether its name, or that of a directory of the project above it, makes a path private.
    pub fn covers(&self, path: &Path) -> bool {
        let is_below = |dir: &&Path| dir.starts_with(self.project) && *dir != self.project;
        path != self.project && self.is_named_so(path)
            || (path.ancestors().take_while(is_below)).any(|dir| self.is_named_so(dir))
    }

    /// The private names of a file: its own, and those of the symlinks that lead to it.
    /// `asked` is absolute, and leads to `resolved`.
    pub fn names(&self, asked: &Path, resolved: &Path) -> Vec<PathBuf> {
        let placed = |link: &Path| Some(path::real(link.parent()?).join(link.file_name()?));
        let follow = |link: &PathBuf| placed(&link.parent()?.join(fs::read_link(link).ok()?));
        let linked = self.links.iter().filter_map(|(link, target)| {
            let below = resolved.strip_prefix(target).ok()?;
            Some(link.components().chain(below.components()).collect())
        });
        let hops = iter::successors(placed(asked), follow).take(40);
        let names = hops.chain(linked).chain([resolved.into()]);
        let mut names: Vec<_> = names.filter(|name| self.covers(name)).collect();
        names.sort();
        names.dedup();
        names
    }

    fn is_named_so(&self, entry: &Path) -> bool {
        let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
        is_secret_entry(entry)
            || self.holds_home && name.starts_with(b".") && entry.starts_with(self.project)
    }
}
