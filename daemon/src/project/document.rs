//! The Markdown files that people write for the model, and their front matter.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    iter,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::{
    config::{Environment, secrets::has_secret_name},
    files::path,
};

/// For a file that the model gets unasked.
pub const MAX_BYTES: usize = 64 << 10;
/// For a skill or a command, of which the model gets one line at most until it is used.
pub const MAX_BYTES_ON_DEMAND: usize = 1 << 20;
const MAX_DESCRIPTION_BYTES: usize = 1024;

/// Where the user keeps documents for every project.
pub struct User {
    /// mm's own.
    pub directory: PathBuf,
    pub home: Option<PathBuf>,
}

impl User {
    pub fn new(directory: &Path, environment: &Environment) -> Self {
        let (directory, home) = (directory.into(), environment.home());
        Self { directory, home }
    }
}

/// A directory that may hold documents.
pub struct Source<'a> {
    pub directory: PathBuf,
    /// Bounds where symlinks and imports may lead. The user's own files have no such bound.
    project: Option<&'a Path>,
}

impl<'a> Source<'a> {
    pub fn new(directory: PathBuf, project: Option<&'a Path>) -> Self {
        Self { directory, project }
    }

    /// The folders called `name` in which a project and its user keep documents, strongest first.
    pub fn folders(name: &str, project: &'a Path, user: &User) -> Vec<Self> {
        let shared = |dir: &Path| [".agents", ".claude"].map(|parent| dir.join(parent).join(name));
        let home = user.home.as_deref().map(path::real);
        let of_project = path::up_to_repository(project).flat_map(|dir| {
            // In a session that runs in the home directory, these are still the user's.
            let shared = (Some(dir) != home.as_deref()).then(|| shared(dir));
            iter::once(dir.join(".mm").join(name)).chain(shared.into_iter().flatten())
        });
        let of_user = iter::once(user.directory.join(name));
        let of_user = of_user.chain(user.home.as_deref().into_iter().flat_map(shared));
        let of_project = of_project.map(|directory| Self::new(directory, Some(project)));
        of_project
            .chain(of_user.map(|it| Self::new(it, None)))
            .collect()
    }

    pub fn is_users(&self) -> bool {
        self.project.is_none()
    }

    /// The text of a file, without a byte order mark and with Unix line endings.
    pub fn read(&self, file: &Path, limit: usize) -> anyhow::Result<String> {
        self.read_as(file, limit, false)
            .with_context(|| left_out(file))
    }

    /// Like `read`, for a file that another one names. That is as good as a link to it.
    pub fn read_imported(&self, file: &Path) -> anyhow::Result<String> {
        self.read_as(file, MAX_BYTES, true)
            .with_context(|| left_out(file))
    }

    fn read_as(&self, file: &Path, limit: usize, is_imported: bool) -> anyhow::Result<String> {
        let target = file.canonicalize()?;
        if let Some(project) = self.project
            && (is_imported || target != file)
        {
            check_link(file, &target, project)?;
        }
        ensure!(fs::metadata(&target)?.is_file(), "it is not a file");
        let mut bytes = Vec::new();
        let mut limited = File::open(target)?.take(limit as u64 + 1);
        limited.read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= limit, "it is over {} KiB", limit >> 10);
        let text = String::from_utf8(bytes).ok();
        let text = text.filter(|text| !text.contains('\0'));
        let text = text.context("it is not UTF-8 text")?;
        let text = text.trim_start_matches('\u{feff}').trim();
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }
}

/// Whether a project's file may stand for this one.
fn check_link(name: &Path, target: &Path, project: &Path) -> anyhow::Result<()> {
    // The repository may be a home directory, with credentials in it.
    let is_markdown = is_markdown(target);
    let top = path::repository(project).filter(|_| is_markdown);
    let inside = target.strip_prefix(top.unwrap_or(project)).ok();
    let inside = inside.filter(|path| !path::is_in_git(path));
    let inside = inside.context("it leads to a file outside the project")?;
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let is_secret = inside.ancestors().chain([name]).any(has_secret_name);
    ensure!(
        is_markdown || !(inside.iter().any(is_hidden) || is_secret),
        "it leads to a file that may hold secrets"
    );
    Ok(())
}

/// How a warning about a file begins.
pub fn left_out(file: &Path) -> String {
    format!("{} was left out", file.display())
}

pub fn is_markdown(file: &Path) -> bool {
    file.extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("md"))
}

/// A skill or a command.
pub struct Named {
    pub file: PathBuf,
    pub text: String,
    pub is_users: bool,
}

impl Named {
    pub fn field(&self, key: &str) -> Option<String> {
        field(split(&self.text).0, key)
    }

    /// `None` unless the front matter says yes or no.
    pub fn switch(&self, key: &str) -> Option<bool> {
        let value = self.field(key)?.to_lowercase();
        match value
            .split([' ', '"', '\''])
            .find(|word| !word.is_empty())?
        {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }

    pub fn body(&self) -> &str {
        split(&self.text).1
    }

    /// Without one in the front matter, the first line serves.
    pub fn description(&self) -> String {
        let mut description = self.field("description").unwrap_or_else(|| {
            let first_line = self.body().lines().next().unwrap_or_default();
            first_line.trim_start_matches(['#', ' ']).trim_end().into()
        });
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
        description
    }
}

/// Documents by name, and why others that were found are not among them.
#[derive(Default)]
pub struct Shelf {
    pub documents: BTreeMap<String, Named>,
    pub warnings: Vec<String>,
}

impl Shelf {
    pub fn read(&mut self, source: &Source, file: PathBuf) -> Option<Named> {
        let text = source.read(&file, MAX_BYTES_ON_DEMAND).and_then(|text| {
            ensure!(!text.is_empty(), "{}: it is empty", left_out(&file));
            Ok(text)
        });
        let text = text
            .map_err(|error| self.warnings.push(format!("{error:#}")))
            .ok()?;
        let is_users = source.is_users();
        Some(Named {
            file,
            text,
            is_users,
        })
    }

    /// The first of a name wins. People keep copies for several agents, which need no warning.
    pub fn add(&mut self, name: String, document: Named) {
        match self.documents.get(&name) {
            None => _ = self.documents.insert(name, document),
            Some(first) if first.text == document.text => {}
            Some(first) => self.warnings.push(format!(
                "{}: {} has the same name",
                left_out(&document.file),
                first.file.display()
            )),
        }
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
fn split(text: &str) -> (&str, &str) {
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
fn field(matter: &str, key: &str) -> Option<String> {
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
