//! Custom `/commands`: Markdown files that stand for a question. Each skill is one too.

use std::path::Path;

use super::{
    document::{self, Named, Shelf, Source, User},
    placeholders, skills,
};
use crate::files::path;

/// How many folders deep a command may be.
const MAX_DEPTH: usize = 3;
/// Keys of the front matter that change what other agents do. A file gets no such say in mm.
const UNUSED_KEYS: [&str; 6] = [
    "allowed-tools",
    "model",
    "effort",
    "context",
    "agent",
    "hooks",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// Without the slash.
    pub name: String,
    pub description: String,
}

/// The question that a command stands for.
pub struct Expanded {
    pub text: String,
    /// For the user: what the file asks for and does not get.
    pub warning: Option<String>,
}

/// The project's and the user's commands, sorted by name.
pub fn commands(directory: &Path, user: &User) -> Vec<Command> {
    let describe = |(name, command): (String, Named)| {
        let mut description = command.description();
        if let Some(hint) = command.field("argument-hint") {
            description += &format!(" · {hint}");
        }
        Command { name, description }
    };
    let documents = with_skills(&path::real(directory), user).documents;
    documents.into_iter().map(describe).collect()
}

/// What `/name arguments` stands for, if there is such a command.
pub fn expand_command(text: &str, directory: &Path, user: &User) -> Option<Expanded> {
    let text = text.trim().strip_prefix('/')?;
    let (name, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let project = &path::real(directory);
    let command = with_skills(project, user)
        .documents
        .remove(&name.to_lowercase())?;
    let folder = command.file.parent()?;
    let body = command
        .body()
        .replace("${CLAUDE_SKILL_DIR}", &folder.to_string_lossy());
    let names = command.field("arguments").unwrap_or_default();
    let mut text = placeholders::fill(&body, arguments.trim_start(), &names);
    if path::file_name(&command.file).eq_ignore_ascii_case("SKILL.md") {
        text = format!(
            "Follow this skill, whose files are in {}:\n\n{text}",
            path::shown(folder, project)
        );
    }
    // Other agents run these themselves. Here they are the model's calls, under the usual rules.
    if body.split_whitespace().any(|word| word.starts_with("!`")) {
        text +=
            "\n\nFirst run each command that is written above as !`command`, and use its output.";
    }
    let unused = Vec::from_iter(
        UNUSED_KEYS
            .into_iter()
            .filter(|key| command.field(key).is_some()),
    );
    let warning = (!unused.is_empty()).then(|| {
        let (file, keys) = (command.file.display(), unused.join(", "));
        format!("{file}: these keys are not used, since mm's own settings decide that: {keys}")
    });
    Some(Expanded { text, warning })
}

pub fn load(project: &Path, user: &User) -> Shelf {
    let mut commands = Shelf::default();
    for source in Source::folders("commands", project, user) {
        add_folder(&mut commands, &source, &source.directory, 0);
    }
    commands
}

/// The commands, and the skills that the user may call unless a command has their name.
fn with_skills(project: &Path, user: &User) -> Shelf {
    let mut commands = load(project, user);
    for (name, skill) in skills::load(project, user).documents {
        if skill.switch("user-invocable") != Some(false) {
            commands.documents.entry(typed(&name)).or_insert(skill);
        }
    }
    commands
}

fn add_folder(commands: &mut Shelf, source: &Source, folder: &Path, depth: usize) {
    for entry in path::entries(folder) {
        if path::file_name(&entry).starts_with('.') {
            continue;
        }
        if entry.is_dir() {
            // A project's link could lead into a tree of any size.
            let why = match entry.is_symlink() && !source.is_users() {
                true => "it is a link to a folder",
                false if depth == MAX_DEPTH => "it is too many folders deep",
                false => {
                    add_folder(commands, source, &entry, depth + 1);
                    continue;
                }
            };
            commands
                .warnings
                .push(format!("{}: {why}", document::left_out(&entry)));
        } else if document::is_markdown(&entry) {
            let name = typed(&path::shown(&entry.with_extension(""), &source.directory));
            if let Some(command) = commands.read(source, entry) {
                commands.add(name, command);
            }
        }
    }
}

/// A name as it is typed after the slash: `Git/Quick fix` is `git:quick-fix`.
fn typed(name: &str) -> String {
    name.to_lowercase()
        .replace(char::is_whitespace, "-")
        .replace('/', ":")
}
