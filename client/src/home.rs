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
    match HOME
        .as_ref()
        .and_then(|home| Path::new(path).strip_prefix(home).ok())
    {
        Some(rest) => Path::new("~")
            .join(rest)
            .to_string_lossy()
            .trim_end_matches('/')
            .into(),
        None => path.into(),
    }
}
