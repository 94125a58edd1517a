//! What `mm setup` offers, and the choice that ends it.

use mm_proto::paths::Paths;

use super::{
    build::{self, Build, Origin, find_build},
    catalogue,
    downloads::Downloads,
    install_release::Install,
    machine::Machine,
    model_files::{ModelFile, find_model, installed_models, off_runtime},
    options::{ModelOption, options},
    release::TAG,
    transfer::Progress,
};
use crate::{
    config::{Settings, UserFile},
    core::{error::Result, provider::BUILTIN},
};

pub struct Plan {
    pub machine: Machine,
    pub build: Result<Build>,
    /// `Ok(None)` where the build needs no replacing.
    pub download: Result<Option<EngineDownload>>,
    pub models: Result<Vec<ModelOption>>,
}

pub struct EngineDownload {
    pub tag: &'static str,
    pub host: String,
    pub size: Option<u64>,
}

impl Plan {
    pub async fn make(settings: &Settings, paths: &Paths) -> Self {
        // A driver may have been installed since the builds were last asked.
        _ = tokio::fs::remove_file(build::reports_file(paths)).await;
        let (build, mut installed) =
            tokio::join!(find_build(settings, paths), installed_models(settings));
        let gpus = build.as_ref().map_or(&[][..], |build| &build.report.gpus);
        let machine = Machine::detect(settings, gpus).await;

        let is_builtin = (settings.server.provider).is_some_and(|it| it.supervised);
        let mut current = None;
        if let Some(name) = settings.model.as_ref().filter(|_| is_builtin)
            && let Ok(model) = find_model(name, settings).await
        {
            installed.retain(|other| other.name != model.name);
            current = Some(model.name.clone());
            installed.insert(0, model);
        }
        Self {
            download: engine_download(build.as_ref().ok(), settings, paths).await,
            models: options(&machine, &installed, current.as_deref()),
            machine,
            build,
        }
    }
}

async fn engine_download(
    build: Option<&Build>,
    settings: &Settings,
    paths: &Paths,
) -> Result<Option<EngineDownload>> {
    let is_good_own = |build: &Build| build.origin == Origin::Path && build.flaw().is_none();
    if settings.engine.command.is_some() || build.is_some_and(is_good_own) {
        return Ok(None);
    }
    let install = Install::new(settings, paths)?;
    if build.is_some_and(|build| build.origin == Origin::Download) && install.is_done().await {
        return Ok(None);
    }
    Ok(Some(EngineDownload {
        tag: TAG,
        host: install.transfer.host.clone(),
        size: install.transfer.size,
    }))
}

/// Fetches a model if need be, and names it in the user's file. Returns it with notes for the user.
pub async fn choose_model(
    name: &str,
    downloads: &Downloads,
    settings: &Settings,
    paths: &Paths,
    report: impl Fn(Progress),
) -> Result<(ModelFile, Vec<String>)> {
    // Whatever can be known to fail does so before the download.
    let environment = settings.environment.clone();
    let file = off_runtime(move || UserFile::open(&environment)).await?;
    let build = find_build(settings, paths).await?;
    let machine = Machine::detect(settings, &build.report.gpus).await;
    if let Some(entry) = catalogue::by_name(name)
        && find_model(name, settings).await.is_err()
    {
        machine.fit(name, &entry.needs)?;
    }

    let model = downloads.pull(name, settings, report).await?;
    machine.fit(&model.name, &model.needs())?;
    let name = model.name.clone();
    let retired = off_runtime(move || file.set_model(BUILTIN.name, &name)).await?;

    let mut notes = Vec::new();
    if !retired.is_empty() {
        notes.push(format!(
            "the earlier {} stayed in the file as comments",
            retired.join(", ")
        ));
    }
    let user_file = settings.user_file.to_string_lossy();
    for key in ["provider", "base_url", "model"] {
        if let Some(source) = settings.sources.get(key).filter(|it| **it != user_file) {
            notes.push(format!(
                "{key} is also set elsewhere ({source}), and that wins"
            ));
        }
    }
    Ok((model, notes))
}
