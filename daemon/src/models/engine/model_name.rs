//! The three ways to name a model, and which files of a repository a name means.

use std::path::{Path, PathBuf};

use super::catalogue;
use crate::{
    config::Settings,
    core::error::{Error, Result},
};

const USUAL_QUANT: &str = "Q4_K_M";

#[derive(Clone, Debug, PartialEq)]
pub enum ModelName {
    Hub(HubName),
    File(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub struct HubName {
    /// `owner/repo`, in characters that are safe in a path and in a URL.
    pub repository: String,
    /// The end of the file's name, usually a quantisation.
    pub tag: Option<String>,
}

impl ModelName {
    pub fn parse(name: &str, settings: &Settings) -> Result<Self> {
        let name = name.trim();
        if let Some(entry) = catalogue::by_name(name) {
            return Ok(Self::Hub(HubName {
                repository: entry.repository.into(),
                tag: stem(entry.file).map(str::to_owned),
            }));
        }
        if name.starts_with(['/', '~', '.']) || (stem(name).is_some() && !name.contains(':')) {
            let directory = settings.project.as_deref().unwrap_or(Path::new("/"));
            return Ok(Self::File(settings.environment.absolute(name, directory)));
        }
        let address = name.trim_start_matches("https://");
        let hosts = ["hf.co/", "huggingface.co/"];
        let address = (hosts.iter().find_map(|it| address.strip_prefix(it))).unwrap_or(name);
        let (repository, tag) = match address.split_once(':') {
            Some((repository, tag)) => (repository, Some(stem(tag).unwrap_or(tag))),
            None => (address, None),
        };
        if !is_repository(repository) || tag == Some("") {
            let known = Vec::from_iter(catalogue::ALL.iter().map(|entry| entry.name)).join(", ");
            return Err(Error::Invalid(format!(
                "{name:?} names no model: use owner/repo:QUANT, the path of a .gguf file, or one \
                 of {known}"
            )));
        }
        Ok(Self::Hub(HubName {
            repository: repository.into(),
            tag: tag.map(str::to_owned),
        }))
    }
}

impl HubName {
    /// The first file of the model that this name means, among a repository's files.
    pub fn pick<'a>(&self, files: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
        let models = Vec::from_iter(files.into_iter().filter(|file| starts_a_model(file)));
        if let (None, [only]) = (&self.tag, &models[..]) {
            return Some(only);
        }
        let tag = self.tag.as_deref().unwrap_or(USUAL_QUANT).to_lowercase();
        let has_tag = |file: &&str| {
            let stem = stem(file).unwrap_or_default().to_lowercase();
            let before = stem.strip_suffix(&tag);
            before.is_some_and(|it| it.is_empty() || it.ends_with(['-', '.', '_']))
        };
        // The shortest, so that Q4_K_M means UD-Q4_K_M only where there is no plain one.
        let tagged = models.into_iter().filter(has_tag);
        tagged.min_by_key(|file| stem(file).map(str::len))
    }
}

pub fn is_repository(name: &str) -> bool {
    let is_word = |word: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let is_ambiguous = word.contains("--") || word.starts_with('.');
        !word.is_empty() && !is_ambiguous && word.chars().all(is_plain)
    };
    name.split_once('/')
        .is_some_and(|(owner, repo)| is_word(owner) && is_word(repo))
}

/// Whether a file is a model or the first part of one, and not a companion such as a projector.
pub fn starts_a_model(file: &str) -> bool {
    let is_companion = |stem: &str| {
        let stem = stem.to_lowercase();
        stem.contains("mmproj") || stem.starts_with("mtp-") || stem.starts_with("imatrix")
    };
    stem(file).is_some_and(|stem| !is_companion(stem))
        && split(file).is_none_or(|(_, part, _)| part == 1)
}

/// All files of the model that this file is a part of, in order.
pub fn parts(file: &str) -> Vec<String> {
    let Some((start, _, count)) = split(file) else {
        return vec![file.to_owned()];
    };
    let name = |part| format!("{start}-{part:05}-of-{count:05}.gguf");
    (1..=count).map(name).collect()
}

/// The shortest tag that is likely to tell a file from its neighbours, such as `UD-Q4_K_M`.
pub fn quant(file: &str) -> &str {
    let stem = stem(file).unwrap_or(file);
    let last = stem.rfind(['-', '.']).map_or(0, |at| at + 1);
    &stem[stem[..last].strip_suffix("UD-").map_or(last, str::len)..]
}

/// A GGUF file's name without its folders, its part number and its extension.
pub fn stem(file: &str) -> Option<&str> {
    let name = file.rsplit('/').next()?;
    let (stem, extension) = name.rsplit_once('.')?;
    let stem = split(name).map_or(stem, |(start, ..)| start);
    extension.eq_ignore_ascii_case("gguf").then_some(stem)
}

/// Reads `START-00002-of-00003.gguf`.
fn split(file: &str) -> Option<(&str, u32, u32)> {
    let (rest, count) = file.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (start, part) = rest.rsplit_once('-')?;
    let number = |digits: &str| digits.parse().ok().filter(|&n| digits.len() == 5 && n > 0);
    Some((start, number(part)?, number(count)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_picks_one_model() {
        let files = [
            "README.md",
            "mmproj-F16.gguf",
            "m-UD-Q4_K_M.gguf",
            "m-Q4_K_M.gguf",
            "m-BF16.gguf",
            "Q8_0/m-Q8_0-00002-of-00002.gguf",
            "Q8_0/m-Q8_0-00001-of-00002.gguf",
        ];
        let pick = |tag: Option<&str>| {
            let (repository, tag) = ("o/r".into(), tag.map(str::to_owned));
            HubName { repository, tag }.pick(files)
        };
        assert_eq!(pick(None), Some(files[3]));
        assert_eq!(pick(Some("ud-q4_k_m")), Some(files[2]));
        assert_eq!(pick(Some("F16")), None);
        assert_eq!(pick(Some("Q8_0")), Some(files[6]));
        assert_eq!(parts(files[6]), [files[6], files[5]]);
        assert_eq!(
            [2, 3, 6].map(|at| quant(files[at])),
            ["UD-Q4_K_M", "Q4_K_M", "Q8_0"]
        );
    }
}
