//! What tuning found, kept for each model's file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mm_proto::paths::Paths;
use serde::{Deserialize, Serialize};

use super::model_files::off_runtime;
use crate::{
    core::error::{Error, Result},
    files::atomic,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuned {
    pub model: String,
    /// The result holds while the launch has this identity.
    pub identity: String,
    /// None, if nothing beat the untuned engine.
    pub args: Vec<String>,
    pub speeds: Vec<Speed>,
    pub seconds: u64,
    /// Whether drafts were chosen for the user's sessions, and not for the sample.
    pub from_sessions: bool,
    /// What could not be tried.
    pub note: String,
}

/// In tokens a second.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Speed {
    pub what: String,
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Debug)]
pub enum Tuning {
    Current(Tuned),
    /// The model was tuned for another build, file or machine, or beside other arguments.
    Outdated,
    /// Only other models were tuned.
    OtherModel,
    Never,
}

impl Tuning {
    pub async fn of(paths: &Paths, model: &Path, identity: &str) -> Self {
        let mut all = load(paths).await;
        match all.remove(&*model.to_string_lossy()) {
            Some(tuned) if tuned.identity == identity => Self::Current(tuned),
            Some(_) => Self::Outdated,
            None if all.is_empty() => Self::Never,
            None => Self::OtherModel,
        }
    }

    pub fn args(&self) -> &[String] {
        match self {
            Self::Current(tuned) => &tuned.args,
            _ => &[],
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Current(tuned) if tuned.args.is_empty() => "no flags beat the defaults".into(),
            Self::Current(tuned) => tuned.args.join(" "),
            Self::Outdated => "the engine runs untuned, since its build, model or arguments have \
                               changed: run `mm engine tune`"
                .into(),
            Self::OtherModel | Self::Never => {
                "this model is not tuned: `mm engine tune` may make it faster".into()
            }
        }
    }

    /// For a user who has tuned before, and would take it that this still holds.
    pub fn offer(&self) -> Option<String> {
        matches!(self, Self::Outdated | Self::OtherModel).then(|| self.describe())
    }
}

/// Returns whether there was an earlier result.
pub async fn store(paths: &Paths, model: &Path, tuned: Option<Tuned>) -> Result<bool> {
    let (mut all, model) = (load(paths).await, model.to_string_lossy().into_owned());
    let earlier = match tuned {
        Some(tuned) => all.insert(model, tuned),
        None if all.contains_key(&model) => all.remove(&model),
        None => return Ok(false),
    };
    let (file, json) = (file(paths), serde_json::to_vec(&all).unwrap_or_default());
    let failed = |error| Error::Storage(format!("cannot store the tuning: {error}"));
    off_runtime(move || atomic::write(&file, &json, 0o077).map_err(failed)).await?;
    Ok(earlier.is_some())
}

/// A file that is missing or damaged only leaves the engine untuned.
async fn load(paths: &Paths) -> BTreeMap<String, Tuned> {
    let json = tokio::fs::read(file(paths)).await.unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

fn file(paths: &Paths) -> PathBuf {
    paths.data.join("engine/tuned.json")
}
