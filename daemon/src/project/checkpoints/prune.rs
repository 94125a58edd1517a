//! Deletes from a project's repository what none of its sessions can reach any more.

use std::{collections::HashSet, fs, path::Path};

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
        if path::entries(&self.repository.join("notes")).is_empty() {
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
    let notes = path::entries(&git.store.join("notes")).into_iter();
    let notes = notes.flat_map(|it| {
        if it.is_dir() {
            path::entries(&it)
        } else {
            vec![it]
        }
    });
    let trees = notes.map(|note| name(&note) + "\n").collect();
    let list = [
        "rev-list",
        "--objects",
        "--no-object-names",
        "--indexed-objects",
        "--stdin",
    ];
    let reachable = String::from_utf8(git.output(&list, trees, usize::MAX).await?)?;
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

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
