//! Downloads llama.cpp's release for this platform and puts it in place.

use std::{
    env::consts,
    fs,
    path::{Path, PathBuf},
};

use mm_proto::paths::Paths;
use reqwest::redirect::Policy;
use tokio::sync::watch;
use url::Url;

use super::{
    build,
    model_files::off_runtime,
    release::{self, Archive, RELEASES, TAG},
    report::Report,
    source::Source,
    transfer::{self, Progress, Transfer},
    unpack::unpack,
    web,
};
use crate::{
    config::{Environment, Settings},
    core::error::{Error, Result},
    files::path,
};

/// The file in the unpacked folder that says which archive it came from.
const MARK: &str = "archive.sha256";
/// The archive and its content together take about this many times its size.
const GROWTH: u64 = 6;

pub struct Install {
    pub transfer: Transfer,
    pub directory: PathBuf,
    url: Url,
    environment: Environment,
}

impl Install {
    pub fn new(settings: &Settings, paths: &Paths) -> Result<Self> {
        let archive = Archive::for_this_platform().ok_or_else(|| {
            Error::Blocked(format!(
                "mm knows no release of llama.cpp for {} on {}: build one, and name its \
                 llama-server in engine.command",
                consts::OS,
                consts::ARCH
            ))
        })?;
        let engine = &settings.engine;
        let base = Url::parse(engine.mirror.as_deref().unwrap_or(RELEASES));
        let base = base.map_err(|error| Error::Blocked(format!("engine.mirror: {error}")))?;
        let sha256 = engine.sha256.as_deref().unwrap_or(archive.sha256);
        let (name, directory) = (archive.file_name(), release::directory(paths));
        let url = web::below(&base, [TAG, &name]);
        let transfer = Transfer {
            host: web::host(&base).into(),
            size: (sha256 == archive.sha256).then_some(archive.size),
            sha256: sha256.into(),
            partial: directory.with_file_name(format!("{sha256}.incomplete")),
            name,
        };
        Ok(Self {
            transfer,
            directory,
            url,
            environment: settings.tool_environment(),
        })
    }

    /// False also where another release is in place.
    pub async fn is_done(&self) -> bool {
        let mark = tokio::fs::read_to_string(self.directory.join(MARK)).await;
        mark.is_ok_and(|mark| mark == self.transfer.sha256)
    }

    /// Replaces an earlier download only with one that runs.
    pub async fn run(&self, progress: &watch::Sender<Progress>) -> Result<()> {
        let (transfer, size) = (&self.transfer, self.transfer.size.unwrap_or(0));
        let scratch = self.directory.with_file_name("unpacking");
        transfer::make_room(&scratch, &transfer.name, size * GROWTH).await?;
        progress.send_modify(|it| it.total = size);
        let client = web::client(&self.environment, Policy::default()).await?;
        let source = Source::Url(client, self.url.clone());
        transfer.run(&source, progress).await?;

        let placed = self.place(&scratch).await;
        off_runtime(move || Ok(path::remove_tree(&scratch).ok())).await?;
        placed
    }

    async fn place(&self, scratch: &Path) -> Result<()> {
        let (archive, into) = (self.transfer.partial.clone(), scratch.to_owned());
        let name = self.transfer.name.clone();
        let folder = off_runtime(move || {
            let emptied = path::remove_tree(&into).and_then(|()| path::create_private(&into));
            (emptied.and_then(|()| unpack(&archive, &into))).map_err(|error| {
                match transfer::unwritable(&into, &error) {
                    full @ Error::Full(_) => full,
                    _ => Error::Blocked(format!("cannot unpack {name}: {error}")),
                }
            })
        })
        .await?;

        let program = folder.join("llama-server");
        let report = Report::ask(|| build::command(&program, &self.environment)).await;
        report.map_err(|problem| {
            Error::Blocked(format!(
                "the downloaded llama-server {problem}: install what it lacks and run `mm setup` \
                 again, or name another in engine.command"
            ))
        })?;

        let (directory, sha256) = (self.directory.clone(), self.transfer.sha256.clone());
        let archive = self.transfer.partial.clone();
        off_runtime(move || {
            fs::write(folder.join(MARK), sha256)
                .and_then(|()| path::remove_tree(&directory))
                .and_then(|()| fs::rename(folder, &directory))
                .and_then(|()| fs::remove_file(archive))
                .map_err(|error| transfer::unwritable(&directory, &error))
        })
        .await
    }
}
