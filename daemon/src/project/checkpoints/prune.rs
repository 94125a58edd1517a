//! Deletes from a project's repository what none of its sessions can reach any more.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use tokio::task::spawn_blocking;

use super::{Checkpoints, git::Git};
use crate::{config::Environment, path};

impl Checkpoints {
    /// Gives up the session's other states. The space is freed in the background.
    pub fn keep_only(&self, trees: &HashSet<String>, environment: &Environment) {
        let mut unneeded = path::entries(&self.notes);
        unneeded.retain(|note| !trees.contains(&name(note)));
        for note in &unneeded {
            _ = fs::remove_file(note);
        }
        if let (false, Ok(git)) = (unneeded.is_empty(), self.git(environment)) {
            let lock = self.lock.clone();
            tokio::spawn(async move {
                let _lock = lock.lock().await;
                // The next prune takes what this one leaves.
                _ = prune(git).await;
            });
        }
    }

    pub async fn remove(self) -> anyhow::Result<()> {
        let _lock = self.lock.lock().await;
        if !self.notes.exists() {
            return Ok(());
        }
        path::remove_tree(&self.notes)?;
        if list(&self.repository.join("notes"))?.is_empty() {
            let repository = self.repository.clone();
            return Ok(spawn_blocking(move || path::remove_tree(&repository)).await??);
        }
        // It may name files that only this session saw.
        _ = fs::remove_file(self.repository.join("index"));
        prune(self.git(&Environment::login())?).await
    }
}

async fn prune(mut git: Git) -> anyhow::Result<()> {
    // The project may be gone.
    git.project = git.store.clone();
    let mut trees = String::new();
    let mut notes = list(&git.store.join("notes"))?;
    while let Some(note) = notes.pop() {
        match note.metadata() {
            Ok(it) if it.is_dir() => notes.extend(list(&note)?),
            _ => trees += &(name(&note) + "\n"),
        }
    }
    let walk = [
        "rev-list",
        "--objects",
        "--no-object-names",
        "--indexed-objects",
        "--stdin",
    ];
    let reachable = String::from_utf8(git.output(&walk, trees, usize::MAX).await?)?;
    spawn_blocking(move || {
        let reachable: HashSet<_> = reachable.lines().collect();
        // Nothing here packs objects, so each is a file named by its id, split after two digits.
        for folder in path::entries(&git.store.join("objects")) {
            for object in path::entries(&folder) {
                if name(&folder).len() == 2
                    && !reachable.contains(&*(name(&folder) + &name(&object)))
                {
                    fs::remove_file(object)?;
                }
            }
        }
        Ok(())
    })
    .await?
}

/// A directory that cannot be read is an error, lest what it names be taken for unneeded.
fn list(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
