//! A client's environment variables and umask.

use std::{
    collections::BTreeMap,
    env, fmt, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::files::path;

/// Held in memory only. It may hold keys, so it does not print them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Environment {
    variables: Arc<BTreeMap<String, String>>,
    umask: Option<u32>,
}

impl Environment {
    /// An empty value counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables
            .iter()
            .map(|(name, value)| (&**name, &**value))
    }

    pub fn without(&self, names: &[String]) -> Self {
        let kept = |(name, _): &(&str, &str)| !names.iter().any(|other| other == name);
        Self::from_iter(self.iter().filter(kept)).with_umask(self.umask)
    }

    pub fn with_umask(self, umask: Option<u32>) -> Self {
        Self { umask, ..self }
    }

    /// The permissions that new files do not get.
    pub fn umask(&self) -> u32 {
        self.umask.unwrap_or(0o022) & 0o777
    }

    /// For a caller that brings none: who the daemon's user is, and where programs and settings are.
    pub fn login() -> Self {
        const NAMES: [&str; 11] = [
            "HF_HOME",
            "HF_HUB_CACHE",
            "HOME",
            "LANG",
            "LOGNAME",
            "MM_CONFIG",
            "PATH",
            "SHELL",
            "USER",
            "XDG_CACHE_HOME",
            "XDG_CONFIG_HOME",
        ];
        let value = |name| Some((name, env::var(name).ok()?));
        NAMES.into_iter().filter_map(value).collect()
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from)
    }

    /// Expands a leading `~` and makes the path absolute.
    pub fn absolute(&self, path: impl AsRef<Path>, directory: &Path) -> PathBuf {
        match (path.as_ref().strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => directory.join(path),
        }
    }

    /// Resolves a path that the settings grant, unless it is in the project: a symlink there may be
    /// the model's work, and must not stretch the grant.
    pub fn granted(&self, path: &Path, project: &Path) -> PathBuf {
        let path = self.absolute(path, project);
        match path.starts_with(project) && path.iter().all(|name| name != "..") {
            true => path,
            false => path::real(&path),
        }
    }

    /// Finds a program on the `PATH`, but not in the project, where a model could plant one.
    pub fn program(&self, name: &str, project: &Path) -> Option<PathBuf> {
        let listed = env::split_paths(self.get("PATH").unwrap_or_default());
        let project = path::real(project);
        listed
            .filter(|directory| {
                directory.is_absolute() && !path::real(directory).starts_with(&project)
            })
            .chain(["/usr/bin".into(), "/bin".into()])
            .map(|directory| directory.join(name))
            .find(|file| {
                fs::metadata(file)
                    .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
            })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Environment {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(variables: I) -> Self {
        let variables = variables.into_iter();
        Self {
            variables: Arc::new(variables.map(|(k, v)| (k.into(), v.into())).collect()),
            umask: None,
        }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Environment({} variables)", self.variables.len())
    }
}
