//! Custom `/commands`: Markdown files that stand for a question.

use std::{collections::BTreeMap, path::Path};

use super::document::{self, Source};
use crate::files::path;

const PLACEHOLDER: &str = "$ARGUMENTS";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Without the slash.
    pub name: String,
    pub description: String,
}

/// The project's and the user's commands, sorted by name.
pub fn commands(directory: &Path, user: &Path) -> Vec<Command> {
    let describe = |(name, text): (String, String)| {
        let (matter, body) = document::split(&text);
        let description = document::field(matter, "description").unwrap_or_else(|| {
            let first_line = body.lines().next().unwrap_or_default();
            first_line.trim_start_matches(['#', ' ']).into()
        });
        Command { name, description }
    };
    let texts = load(directory, user);
    texts.into_iter().map(describe).collect()
}

/// The question that `/name arguments` stands for, if there is such a command.
pub fn expand_command(text: &str, directory: &Path, user: &Path) -> Option<String> {
    let text = text.trim().strip_prefix('/')?;
    let (name, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let template = load(directory, user).remove(&name.to_lowercase())?;
    let (_, body) = document::split(&template);
    let arguments = arguments.trim_start();
    Some(if body.contains(PLACEHOLDER) || arguments.is_empty() {
        body.replace(PLACEHOLDER, arguments)
    } else {
        format!("{body}\n\n{arguments}")
    })
}

fn load(directory: &Path, user: &Path) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for source in Source::folders("commands", &path::real(directory), user) {
        for file in path::entries(&source.directory) {
            let name = path::shown(&file, &source.directory).to_lowercase();
            if let Some(name) = name.strip_suffix(".md")
                && let Ok(text) = source.read(&file)
            {
                let name = name.replace(char::is_whitespace, "-");
                texts.entry(name).or_insert(text);
            }
        }
    }
    texts
}
