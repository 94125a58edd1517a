//! Where a repository keeps its history, its configs and its hooks.

use std::path::{Path, PathBuf};

use super::git_config::Configs;
use crate::{config::Environment, files::path};

/// Includes may form a loop.
const MAX_CONFIGS: usize = 32;

pub struct Repository {
    /// Its `.git`, or a git directory by another name.
    pub entrance: PathBuf,
    pub top: PathBuf,
    /// The git directory of this work tree, and the one that all its work trees share.
    pub directories: [PathBuf; 2],
    pub index: PathBuf,
    /// The files and directories that decide what git runs, whether or not they exist.
    pub controls: Vec<PathBuf>,
    /// The user's patterns of files to ignore.
    pub excludes: PathBuf,
}

/// Whether git would take a directory for its own, whatever its name.
pub fn is_git_directory(directory: &Path) -> bool {
    let has = |name| directory.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

impl Repository {
    pub fn at(entrance: &Path, environment: &Environment, parsed: &mut Configs) -> Self {
        let holder = entrance.parent().filter(|_| entrance.ends_with(".git"));
        let top = holder.unwrap_or(entrance);
        // In a worktree or submodule, files point the way to the real git directory.
        let own = path::named_in(entrance, "gitdir:").unwrap_or_else(|| path::real(entrance));
        let common = path::named_in(&own.join("commondir"), "").unwrap_or_else(|| own.clone());
        let in_top = |path: PathBuf| environment.absolute(path, top);
        let variable = |name, default| in_top(environment.get(name).unwrap_or(default).into());
        let of_user = variable("XDG_CONFIG_HOME", "~/.config").join("git");

        let mut configs = vec![
            of_user.join("config"),
            variable("GIT_CONFIG_GLOBAL", "~/.gitconfig"),
            common.join("config"),
            own.join("config.worktree"),
        ];
        // Husky's own hooks only call the scripts in `.husky`.
        let husky = Some(top.join(".husky")).filter(|husky| husky.exists());
        let mut hooks = Vec::from_iter(husky.into_iter().chain([common.join("hooks")]));
        let mut excludes = of_user.join("ignore");
        for index in 0..MAX_CONFIGS {
            let Some(file) = configs.get(index).cloned() else {
                break;
            };
            let config = parsed.get(&file);
            let beside = |path| environment.absolute(path, file.parent().unwrap_or(top));
            let included = ["include", "includeIf"].map(|it| config.paths(it, "path"));
            configs.extend(included.concat().into_iter().map(beside));
            hooks.extend(config.paths("core", "hooksPath").into_iter().map(in_top));
            excludes = (config.paths("core", "excludesFile").pop()).map_or(excludes, in_top);
        }

        let linked_hooks = hooks.iter().flat_map(|it| path::entries(it));
        let linked_hooks = Vec::from_iter(linked_hooks.filter(|hook| hook.is_symlink()));
        let pointer = match entrance.is_dir() {
            // By this name too, which may be a symlink's.
            true => entrance.join("commondir"),
            false => entrance.into(),
        };
        let pointers = vec![pointer, own.join("commondir")];
        Self {
            entrance: entrance.into(),
            top: top.into(),
            index: own.join("index"),
            directories: [own, common],
            controls: [configs, hooks, linked_hooks, pointers].concat(),
            excludes,
        }
    }

    /// For a linked worktree, returns the git directory that it shares, and adds to its controls
    /// what belongs to the other work trees there.
    ///
    /// A command can write a `.git` that points anywhere, so that place must point back.
    pub fn share(&mut self) -> Option<PathBuf> {
        let [own, common] = &self.directories;
        let (worktrees, back) = (common.join("worktrees"), own.join("gitdir"));
        let is_linked =
            own.parent() == Some(&worktrees) && path::named_in(&back, "")? == self.entrance;
        if !is_linked || own.starts_with(&self.top) {
            return None;
        }
        let others = path::entries(&worktrees).into_iter().filter(|it| it != own);
        let of_main = ["HEAD", "index"].map(|it| common.join(it));
        let of_main = of_main.into_iter().filter(|it| it.exists());
        let named = ["commondir", "config.worktree", "modules"].map(|it| common.join(it));
        (self.controls).extend(others.chain(of_main).chain(named).chain([back]));
        Some(common.clone())
    }
}
