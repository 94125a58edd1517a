//! The Markdown files that people write for the model, and their front matter.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::{config::secrets::has_secret_name, files::path};

const MAX_BYTES: usize = 64 << 10;

/// A directory that may hold documents.
pub struct Source<'a> {
    pub directory: PathBuf,
    /// Bounds where symlinks may lead. The user's own files have no such bound.
    project: Option<&'a Path>,
}

impl<'a> Source<'a> {
    pub fn new(directory: PathBuf, project: Option<&'a Path>) -> Self {
        Self { directory, project }
    }

    /// The folders called `name` in which a project and its user keep documents, strongest first.
    pub fn folders(name: &str, project: &'a Path, user: &Path) -> Vec<Self> {
        path::up_to_repository(project)
            .flat_map(|dir| [".mm", ".agents"].map(|parent| dir.join(parent).join(name)))
            .map(|directory| Self::new(directory, Some(project)))
            .chain([Self::new(user.join(name), None)])
            .collect()
    }

    /// The text of a file, without a byte order mark and with Unix line endings.
    pub fn read(&self, file: &Path) -> anyhow::Result<String> {
        let read = || {
            let target = file.canonicalize()?;
            if let Some(project) = self.project {
                // The repository may be a home directory, with credentials in it.
                let extension = target.extension().unwrap_or_default();
                let is_markdown = extension.eq_ignore_ascii_case("md");
                let top = path::repository(project).filter(|_| is_markdown || target == file);
                let inside = target.strip_prefix(top.unwrap_or(project));
                let inside = inside.is_ok_and(|path| !path::is_in_git(path));
                ensure!(inside, "it links to a file outside the project");
                let mut names = target.strip_prefix(project).into_iter().flatten();
                let is_hidden = names.any(|name| name.as_encoded_bytes().starts_with(b"."));
                ensure!(
                    target == file || is_markdown || !is_hidden && !has_secret_name(&target),
                    "it links to a file that may hold secrets"
                );
            }
            ensure!(fs::metadata(&target)?.is_file(), "it is not a file");
            let mut bytes = Vec::new();
            let mut limited = File::open(target)?.take(MAX_BYTES as u64 + 1);
            limited.read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_BYTES, "it is over 64 KiB");
            let text = String::from_utf8(bytes).ok();
            let text = text.filter(|text| !text.contains('\0'));
            let text = text.context("it is not UTF-8 text")?;
            let text = text.trim_start_matches('\u{feff}').trim();
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        };
        read().with_context(|| format!("{} was left out", file.display()))
    }
}

/// The file of that name, in any letter case.
pub fn find(directory: &Path, name: &str) -> Option<PathBuf> {
    let exact = directory.join(name);
    if exact.symlink_metadata().is_ok() {
        return Some(exact);
    }
    let is_named = |path: &PathBuf| path::shown(path, directory).eq_ignore_ascii_case(name);
    path::entries(directory).into_iter().find(is_named)
}

/// Splits a document into front matter, which may be empty, and body.
pub fn split(text: &str) -> (&str, &str) {
    let parts = text.strip_prefix("---").and_then(|t| t.split_once("\n---"));
    match parts {
        Some((matter, body)) if matter.lines().next().is_none_or(|l| l.trim().is_empty()) => {
            (matter, body.trim_start())
        }
        _ => ("", text),
    }
}

/// A value of the front matter, on one line. Descriptions often hold a bare colon, which a YAML
/// parser would refuse.
pub fn field(matter: &str, key: &str) -> Option<String> {
    let mut lines = matter.lines();
    let first = lines.find_map(|line| {
        let (name, value) = line.split_once(':')?;
        let is_key = name.trim_end().eq_ignore_ascii_case(key);
        is_key.then(|| value.trim())
    })?;
    let first = (!first.starts_with(['|', '>'])).then_some(first);
    let more = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
    let words = first.into_iter().chain(more);
    let words: Vec<_> = words.flat_map(str::split_whitespace).collect();
    let value = words.join(" ");
    let unquote = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = unquote('"').or_else(|| unquote('\'')).unwrap_or(&value);
    (!value.is_empty()).then(|| value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_front_matter_as_people_write_it() {
        let check = |text, description: Option<&str>, body| {
            let (matter, rest) = split(text);
            let found = field(matter, "description");
            assert_eq!((found.as_deref(), rest), (description, body), "{text}");
        };
        check("Body", None, "Body");
        check("---\n---\nBody", None, "Body");
        check("---\ndescription: a: b\n---\n\nBody", Some("a: b"), "Body");
        check("--- \nDescription: \"a\"\n---", Some("a"), "");
        check("---\ndescription: >-\n a\n b\nx: y\n---", Some("a b"), "");
        check("---\nx:\n description: a\n---", None, "");
        check("---\nnever closed", None, "---\nnever closed");
    }
}
