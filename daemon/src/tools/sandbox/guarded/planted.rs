//! Makes new hooks and configs harmless. It deletes nothing: they may be the user's own work.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::git_config::Config;
use crate::files::path;

const CONFIGS: [&str; 2] = ["config", "config.worktree"];

/// A file, and where it is now.
pub type Disarmed = (PathBuf, io::Result<PathBuf>);

/// For a resolved path at which there was nothing. A config keeps its harmless entries.
pub fn disarm(file: &Path) -> Option<Disarmed> {
    let links = file.ancestors().filter(|step| step.is_symlink());
    if let Some(link) = links.last() {
        return Some((link.into(), set_aside(link)));
    }
    let is_config = CONFIGS.iter().any(|name| file.ends_with(name));
    let outcome = match is_config && file.is_file() {
        true => strip(file).transpose()?,
        false => file.exists().then(|| set_aside(file))?,
    };
    Some((file.into(), outcome))
}

/// For the resolved git directory of a new repository.
pub fn disarm_repository(directory: &Path) -> Vec<Disarmed> {
    let hooks = directory.join("hooks");
    let mut hooks = match hooks.is_symlink() {
        true => vec![hooks],
        false => path::entries(&hooks),
    };
    // Git runs no hook with a dot in its name, such as its samples.
    hooks.retain(|hook| hook.extension().is_none());
    let files = hooks
        .into_iter()
        .chain(CONFIGS.map(|it| directory.join(it)));
    files.filter_map(|file| disarm(&file)).collect()
}

fn strip(config: &Path) -> io::Result<Option<PathBuf>> {
    let Some(harmless) = Config::read(config).disarmed() else {
        return Ok(None);
    };
    let kept = set_aside(config)?;
    File::create_new(config)?.write_all(&harmless)?;
    Ok(Some(kept))
}

pub fn set_aside(file: &Path) -> io::Result<PathBuf> {
    let mut kept = file.with_added_extension("blocked");
    while kept.symlink_metadata().is_ok() {
        kept.add_extension("blocked");
    }
    path::unlock(file.parent().unwrap_or(file));
    fs::rename(file, &kept)?;
    Ok(kept)
}
