//! The models on this machine. Nothing here uses the network.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    catalogue::{self, Entry},
    folders::{self, Checkout},
    header::Header,
    machine::Needs,
    model_name::{self, HubName, ModelName},
};
use crate::{
    config::Settings,
    core::error::{Error, Result},
};

#[derive(Clone, Debug)]
pub struct ModelFile {
    /// What to write after `model:`. It is the same whichever name found the file.
    pub name: String,
    /// The file to load: of a split model, the first.
    pub path: PathBuf,
    /// Of all parts together.
    pub size: u64,
    pub header: Header,
    /// The catalogue's advice, also for another quantisation of the same weights.
    pub entry: Option<&'static Entry>,
}

/// Takes a name of the catalogue, `owner/repo:QUANT`, or a path.
pub async fn find_model(name: &str, settings: &Settings) -> Result<ModelFile> {
    let (wanted, name) = (ModelName::parse(name, settings)?, name.to_owned());
    let environment = settings.environment.clone();
    off_runtime(move || match wanted {
        ModelName::File(path) => ModelFile::open(path.display().to_string(), &path),
        ModelName::Hub(wanted) => {
            let checkouts = folders::checkouts(&environment);
            let (checkout, file) = locate(&wanted, &checkouts).ok_or_else(|| {
                let fix = format!("run `mm models pull {name}`");
                Error::NotFound(format!("{name} is not on this machine: {fix}"))
            })?;
            let name = name_of(checkout, file, &checkouts);
            ModelFile::open(name, &checkout.directory.join(file))
        }
    })
    .await
}

/// Every whole language model in the folders of Hugging Face and LM Studio.
pub async fn installed_models(settings: &Settings) -> Vec<ModelFile> {
    let environment = settings.environment.clone();
    let list = move || {
        let checkouts = folders::checkouts(&environment);
        let mut seen = Vec::new();
        let mut models = Vec::new();
        for checkout in &checkouts {
            for file in whole_models(checkout) {
                // Older revisions hold the same files again.
                if !seen.contains(&(&checkout.repository, file)) {
                    seen.push((&checkout.repository, file));
                    let name = name_of(checkout, file, &checkouts);
                    models.extend(ModelFile::open(name, &checkout.directory.join(file)));
                }
            }
        }
        Ok(models)
    };
    off_runtime(list).await.unwrap_or_default()
}

impl ModelFile {
    fn open(name: String, path: &Path) -> Result<Self> {
        let unusable = |path: &Path, error: std::io::Error| {
            Error::Blocked(format!(
                "cannot use {}: {error}. Download it again, or run `mm setup` to pick a model",
                path.display()
            ))
        };
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = model_name::parts(&file);
        let parts = Vec::from_iter(parts.iter().map(|part| path.with_file_name(part)));
        let header = Header::read(&parts[0]).map_err(|error| unusable(&parts[0], error))?;
        if header.parts != parts.len() as u64 {
            return Err(Error::Blocked(format!(
                "{} is one of {} parts: name them all like NAME-00001-of-{:05}.gguf",
                path.display(),
                header.parts,
                header.parts,
            )));
        }
        let length = |part: &PathBuf| match fs::metadata(part) {
            Ok(metadata) => Ok(metadata.len()),
            Err(error) => Err(unusable(part, error)),
        };
        Ok(Self {
            name,
            size: parts.iter().map(length).sum::<Result<_>>()?,
            path: parts[0].clone(),
            header,
            entry: catalogue::by_file_name(&file),
        })
    }

    pub fn needs(&self) -> Needs {
        Needs {
            weights: self.size,
            per_token: self.header.cache_bytes_per_token,
            per_state: self.header.state_bytes,
            trained_window: self.header.trained_window,
        }
    }
}

fn locate<'a>(wanted: &HubName, checkouts: &'a [Checkout]) -> Option<(&'a Checkout, &'a str)> {
    let is_wanted = |it: &&Checkout| it.repository.eq_ignore_ascii_case(&wanted.repository);
    let mut revisions = checkouts.iter().filter(is_wanted);
    revisions.find_map(|checkout| Some((checkout, wanted.pick(whole_models(checkout))?)))
}

/// The first file of each model that has all of its parts.
fn whole_models(checkout: &Checkout) -> impl Iterator<Item = &str> {
    let is_whole = |file: &&str| {
        let parts = model_name::parts(file);
        model_name::starts_a_model(file) && parts.iter().all(|part| checkout.files.contains(part))
    };
    checkout.files.iter().map(String::as_str).filter(is_whole)
}

/// The shortest name that leads back to this file.
fn name_of(checkout: &Checkout, file: &str, checkouts: &[Checkout]) -> String {
    let repository = &checkout.repository;
    let is_its = |it: &&Entry| it.repository.eq_ignore_ascii_case(repository) && it.file == file;
    if let Some(entry) = catalogue::ALL.iter().find(is_its) {
        return entry.name.into();
    }
    let leads_back = |tag: &&str| {
        let (repository, tag) = (repository.clone(), Some((*tag).to_owned()));
        locate(&HubName { repository, tag }, checkouts).is_some_and(|(_, found)| found == file)
    };
    let tags = [Some(model_name::quant(file)), model_name::stem(file)];
    match tags.into_iter().flatten().find(leads_back) {
        Some(tag) if model_name::is_repository(repository) => format!("{repository}:{tag}"),
        _ => checkout.directory.join(file).display().to_string(),
    }
}

pub(super) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::Storage(error.to_string()))?
}
