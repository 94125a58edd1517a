//! The repositories that there were when a command began. Its mounts protect only those.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    git_config::Configs,
    planted::{self, Disarmed},
    repository::Repository,
    scan::Scanner,
};
use crate::{config::Environment, files::path};

pub struct Baseline {
    pub project: PathBuf,
    pub environment: Environment,
    /// All that the command may write to.
    pub roots: Vec<PathBuf>,
    pub entrances: BTreeSet<PathBuf>,
    pub git_directories: BTreeSet<PathBuf>,
}

impl Baseline {
    /// Sets aside the hooks and configs of new repositories. Returns a note on each.
    pub fn disarm_new(&self, scanner: &mut Scanner) -> Vec<String> {
        let mut known = self.git_directories.clone();
        let mut configs = Configs::default();
        let mut disarmed = Vec::new();
        let found = scanner.scan(&self.project).repositories;
        for entrance in found.iter().filter(|it| !self.entrances.contains(*it)) {
            for directory in Repository::at(entrance, &self.environment, &mut configs).directories {
                let is_writable = self.roots.iter().any(|root| directory.starts_with(root));
                if is_writable && known.insert(directory.clone()) {
                    disarmed.extend(planted::disarm_repository(&directory));
                }
            }
        }
        disarmed.into_iter().map(|it| self.note(it)).collect()
    }

    pub fn note(&self, (file, outcome): Disarmed) -> String {
        let outcome = match outcome {
            Ok(kept) => format!("mm set it aside as {}", path::shown(&kept, &self.project)),
            Err(error) => format!("mm cannot set it aside: {error}"),
        };
        let name = path::shown(&file, &self.project);
        format!("the new {name} could run things outside the sandbox; {outcome}")
    }
}
