//! The files that may hold a user's secrets, though they are in reach of the tools: `.env` and its
//! kin, and all dotfiles of a project that holds the home directory.

use std::{
    fs, iter,
    path::{Path, PathBuf},
};

use crate::{
    config::{Environment, secrets::is_secret_entry},
    files::path,
};

pub struct PrivateFiles {
    project: PathBuf,
    /// Whether the project is the home directory or above it, where files run at each login.
    pub holds_home: bool,
    /// Such names at the top of the project or the home that are symlinks, and where they lead.
    links: Vec<(PathBuf, PathBuf)>,
}

impl PrivateFiles {
    pub fn new(project: &Path, environment: &Environment) -> Self {
        let home = environment.home().map(|home| path::real(&home));
        let home = home.filter(|home| home.starts_with(project));
        let mut private = Self {
            project: project.into(),
            holds_home: home.is_some(),
            links: Vec::new(),
        };
        let tops = iter::once(project.into()).chain(home);
        private.links = (tops.flat_map(fs::read_dir).flatten().flatten())
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
            .map(|entry| (entry.path(), path::real(&entry.path())))
            .filter(|(link, to)| private.is_named_so(link) && !project.starts_with(to))
            .collect();
        private
    }

    /// Whether this very entry is private, whatever the directories above it are.
    pub fn is_entry(&self, entry: &Path) -> bool {
        self.is_named_so(entry) || self.links.iter().any(|(_, target)| target == entry)
    }

    /// Whether its name, or that of a directory of the project above it, makes a path private.
    pub fn covers(&self, path: &Path) -> bool {
        let is_below = |dir: &&Path| dir.starts_with(&self.project) && *dir != self.project;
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
            || self.holds_home && name.starts_with(b".") && entry.starts_with(&self.project)
    }
}
