//! The downloads that are running. Callers who want the same thing share one.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Weak},
};

use mm_proto::paths::Paths;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    hub::{Hub, Part, Remote},
    hub_cache::RepositoryFolder,
    install_release::Install,
    model_files::{ModelFile, find_model, off_runtime},
    model_name::ModelName,
    transfer::{self, Progress, Transfer},
};
use crate::{
    config::Settings,
    core::error::{Error, Result},
};

#[derive(Default)]
pub struct Downloads {
    /// By the path of what they bring.
    running: Mutex<HashMap<PathBuf, Weak<Download>>>,
}

#[derive(Default)]
struct Download {
    /// Held by the caller who does the work. The others then find it done, or take it over.
    worker: tokio::sync::Mutex<()>,
    progress: watch::Sender<Progress>,
    removed: CancellationToken,
}

impl Downloads {
    pub async fn install_engine(
        &self,
        settings: &Settings,
        paths: &Paths,
        report: impl Fn(Progress),
    ) -> Result<()> {
        let install = Install::new(settings, paths)?;
        let download = self.join(install.directory.clone());
        let was_done = install.is_done().await;
        let work = async {
            match !was_done && install.is_done().await {
                true => Ok(()),
                false => install.run(&download.progress).await,
            }
        };
        download.run(work, report).await
    }

    /// Asks the hub only if the model is missing or damaged.
    pub async fn pull(
        &self,
        name: &str,
        settings: &Settings,
        report: impl Fn(Progress),
    ) -> Result<ModelFile> {
        let found = find_model(name, settings).await;
        let (Err(_), ModelName::Hub(wanted)) = (&found, ModelName::parse(name, settings)?) else {
            return found;
        };
        let hub = Hub::new(&settings.environment).await?;
        let remote = hub.find(&wanted).await?;
        let folder = folder_of(&remote.repository, settings).await?;
        let download = self.join(folder.path.join(&remote.parts[0].file));
        let work = async {
            if find_model(name, settings).await.is_err() {
                fetch(&hub, &remote, &folder, &download.progress).await?;
            }
            find_model(name, settings).await
        };
        download.run(work, report).await
    }

    /// Stops its download too. Returns the bytes freed.
    pub async fn remove(&self, name: &str, settings: &Settings) -> Result<u64> {
        let ModelName::Hub(wanted) = ModelName::parse(name, settings)? else {
            return Err(not_ours(name));
        };
        let folder = folder_of(&wanted.repository, settings).await?;
        let searched = folder.clone();
        let Some(first) = off_runtime(move || Ok(searched.find(&wanted))).await? else {
            return Err(match find_model(name, settings).await {
                Ok(elsewhere) => not_ours(&elsewhere.path.to_string_lossy()),
                Err(_) => Error::NotFound(format!("{name} is not on this machine")),
            });
        };
        let download = self.join(folder.path.join(&first));
        download.removed.cancel();
        let _stopped = download.worker.lock().await;
        let remove =
            move || (folder.remove(&first)).map_err(|it| transfer::unwritable(&folder.path, &it));
        off_runtime(remove).await
    }

    fn join(&self, path: PathBuf) -> Arc<Download> {
        let mut running = self.running.lock();
        running.retain(|_, download| download.strong_count() > 0);
        let download = running.get(&path).and_then(Weak::upgrade);
        let download = download.unwrap_or_default();
        running.insert(path, Arc::downgrade(&download));
        download
    }
}

impl Download {
    async fn run<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        report: impl Fn(Progress),
    ) -> Result<T> {
        let mut work = std::pin::pin!(async {
            let _working = self.worker.lock().await;
            self.progress.send_replace(Progress::default());
            work.await
        });
        let mut progress = self.progress.subscribe();
        progress.mark_changed();
        loop {
            tokio::select! {
                biased;
                () = self.removed.cancelled() => {
                    return Err(Error::Blocked("`mm models rm` stopped the download".into()));
                }
                result = &mut work => return result,
                _ = progress.changed() => report(*progress.borrow_and_update()),
            }
        }
    }
}

async fn fetch(
    hub: &Hub,
    remote: &Remote,
    folder: &RepositoryFolder,
    progress: &watch::Sender<Progress>,
) -> Result<()> {
    let total = (remote.parts.iter()).fold(0, |sum, part| part.size.saturating_add(sum));
    let (mut missing, mut needed) = (Vec::new(), 0_u64);
    progress.send_modify(|it| (it.total, it.verifying) = (total, true));
    for part in &remote.parts {
        let transfer = Transfer {
            name: part.file.clone(),
            host: hub.host().into(),
            size: Some(part.size),
            sha256: part.sha256.clone(),
            partial: folder.partial(&part.sha256, &part.file),
        };
        if transfer.matches(&folder.blobs().join(&part.sha256)).await {
            link(folder, remote, part).await?;
            progress.send_modify(|it| it.done += part.size);
        } else {
            needed = needed.saturating_add(part.size.saturating_sub(transfer.arrived().await));
            missing.push((part, transfer));
        }
    }
    progress.send_modify(|it| it.verifying = false);
    transfer::make_room(&folder.blobs(), &remote.repository, needed).await?;
    for (part, transfer) in missing {
        transfer.run(&part.source, progress).await?;
        let moved = tokio::fs::rename(&transfer.partial, folder.blobs().join(&part.sha256)).await;
        moved.map_err(|error| transfer::unwritable(&folder.path, &error))?;
        link(folder, remote, part).await?;
    }
    Ok(())
}

async fn link(folder: &RepositoryFolder, remote: &Remote, part: &Part) -> Result<()> {
    let (folder, commit) = (folder.clone(), remote.commit.clone());
    let (file, sha256) = (part.file.clone(), part.sha256.clone());
    off_runtime(move || {
        let linked = folder.link(&commit, &file, &sha256);
        linked.map_err(|error| transfer::unwritable(&folder.path, &error))
    })
    .await
}

async fn folder_of(repository: &str, settings: &Settings) -> Result<RepositoryFolder> {
    let (repository, environment) = (repository.to_owned(), settings.environment.clone());
    off_runtime(move || Ok(RepositoryFolder::of(&repository, &environment))).await
}

fn not_ours(path: &str) -> Error {
    Error::Blocked(format!(
        "mm removes models by name and from Hugging Face's cache only: delete {path} yourself"
    ))
}
