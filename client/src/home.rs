//! Paths as people write them, with `~` for the home directory.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

static HOME: LazyLock<Option<PathBuf>> = LazyLock::new(env::home_dir);

pub fn resolve(name: &str, directory: &Path) -> PathBuf {
    match name.strip_prefix("~/").zip(HOME.as_ref()) {
        Some((rest, home)) => home.join(rest),
        None => directory.join(name),
    }
}

pub fn with_tilde(path: &str) -> String {
    let home = HOME.as_ref().and_then(|home| home.to_str());
    match home.and_then(|home| path.strip_prefix(home.trim_end_matches('/'))) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => ["~", rest].concat(),
        _ => path.into(),
    }
}
