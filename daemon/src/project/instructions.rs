//! `AGENTS.md` and `CLAUDE.md` files, as the model reads them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use super::{
    commands,
    document::{self, MAX_BYTES, Source, User, left_out},
    imports, skills,
};
use crate::files::path;

/// How many imports may lie between a file and the one that mm found.
const MAX_HOPS: usize = 5;
const MAX_IMPORTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instructions {
    pub text: String,
    /// For the user: the files that were left out, and why.
    pub warnings: Vec<String>,
}

/// The user's instructions, those from the repository's top down to `directory`, and the skills.
pub fn instructions(directory: &Path, user: &User) -> Instructions {
    let project = &path::real(directory);
    let mut reader = Reader::new(project, user.home.as_deref(), usize::MAX);
    let claude = user.home.as_ref().map(|home| home.join(".claude"));
    reader.add_preferred(
        &Source::new(user.directory.clone(), None),
        Vec::from_iter(
            claude
                .iter()
                .filter_map(|it| document::find(it, "CLAUDE.md")),
        ),
    );
    if let Some(claude) = &claude {
        reader.name_rules(claude);
    }
    for directory in Vec::from_iter(path::up_to_repository(project))
        .into_iter()
        .rev()
    {
        reader.add_directory(directory);
    }
    let skills = skills::load(project, user);
    reader.add(&skills::list(&skills, project));
    let mut instructions = reader.instructions;
    instructions.warnings.extend(skills.warnings);
    instructions
        .warnings
        .extend(commands::load(project, user).warnings);
    instructions
}

/// The instructions in some directories below the project's, in about `room` bytes.
pub fn nested_instructions(directories: &[&Path], project: &Path, room: usize) -> Instructions {
    let mut reader = Reader::new(project, None, room);
    for directory in directories {
        // The session's own `.claude` was read at its start.
        if !directory.ends_with(".claude") {
            reader.add_directory(directory);
        }
    }
    reader.instructions
}

struct Reader<'a> {
    project: &'a Path,
    home: Option<&'a Path>,
    room: usize,
    /// Resolved, so that a file comes once however it is named.
    read: HashSet<PathBuf>,
    imports: usize,
    instructions: Instructions,
}

impl<'a> Reader<'a> {
    fn new(project: &'a Path, home: Option<&'a Path>, room: usize) -> Self {
        Self {
            project,
            home,
            room,
            read: HashSet::new(),
            imports: 0,
            instructions: Instructions::default(),
        }
    }

    fn add_directory(&mut self, directory: &Path) {
        let source = Source::new(directory.into(), Some(self.project));
        let claude = directory.join(".claude");
        let others = [directory, &claude].map(|it| document::find(it, "CLAUDE.md"));
        self.add_preferred(&source, others.into_iter().flatten().collect());
        if let Some(personal) = document::find(directory, "CLAUDE.local.md") {
            self.add_file(&source, &personal, 0);
        }
        self.name_rules(&claude);
    }

    /// The source's `AGENTS.md`, or else the others. Where there are both, they mostly say the same.
    fn add_preferred(&mut self, source: &Source, others: Vec<PathBuf>) {
        let Some(preferred) = document::find(&source.directory, "AGENTS.md") else {
            return others.iter().for_each(|it| self.add_file(source, it, 0));
        };
        self.add_file(source, &preferred, 0);
        for other in others {
            let text = source.read(&other, MAX_BYTES).ok();
            let only_imports = |text: &String| {
                text.split_whitespace().count() <= 1
                    && (text.is_empty() || text.ends_with("AGENTS.md"))
            };
            let adds_nothing = self.read.contains(&path::real(&other))
                || text.as_ref().is_some_and(only_imports)
                || text == source.read(&preferred, MAX_BYTES).ok();
            if !adds_nothing {
                let preferred = path::shown(&preferred, self.project);
                self.leave_out(
                    &other,
                    &format!("{preferred} is used instead, and can import it with @"),
                );
            }
        }
    }

    fn name_rules(&mut self, claude: &Path) {
        let rules = claude.join("rules");
        let real = path::real(&rules);
        if rules.is_dir() && !self.read.iter().any(|file| file.starts_with(&real)) {
            self.leave_out(
                &rules,
                "mm reads only the rules that your instructions import with @",
            );
        }
    }

    fn add_file(&mut self, source: &Source, file: &Path, hops: usize) {
        let real = path::real(file);
        if self.read.contains(&real) {
            return;
        }
        self.imports += usize::from(hops > 0);
        let text = match hops {
            0 => source.read(file, MAX_BYTES),
            _ if hops > MAX_HOPS => return self.leave_out(file, "it is over 5 imports away"),
            _ if self.imports > MAX_IMPORTS + 1 => return,
            _ if self.imports > MAX_IMPORTS => {
                return self.leave_out(file, "32 files are imported already, so no more are");
            }
            _ => source.read_imported(file),
        };
        let text = match text {
            Ok(text) => text,
            Err(error) => return self.instructions.warnings.push(format!("{error:#}")),
        };
        self.add_text(
            &path::shown(if hops == 0 { file } else { &real }, self.project),
            &text,
        );
        self.read.insert(real.clone());
        // An `@` in a program or in data means something else.
        if hops == 0 || document::is_markdown(file) {
            let directory = real.parent().unwrap_or(&real);
            for import in imports::named_in(&text, directory, self.home) {
                self.add_file(source, &import, hops + 1);
            }
        }
    }

    fn add_text(&mut self, name: &str, text: &str) {
        let room = self.room.saturating_sub(self.instructions.text.len());
        if text.is_empty() {
            return;
        }
        if text.len() <= room {
            return self.add(&format!("Instructions from {name}:\n{text}"));
        }
        let end = text[..text.floor_char_boundary(room)].rfind('\n');
        let start = &text[..end.map_or(0, |newline| newline + 1)];
        let next = start.lines().count() + 1;
        self.add(&format!(
            "Instructions from {name}:\n{start}\
             [More instructions follow: read {name} with offset {next} before you go on]"
        ));
        self.instructions.warnings.push(format!(
            "{name} is too long to give whole, so the model is told to read on from \
             line {next}"
        ));
    }

    fn add(&mut self, section: &str) {
        let text = &mut self.instructions.text;
        if !text.is_empty() && !section.is_empty() {
            text.push_str("\n\n");
        }
        text.push_str(section);
    }

    fn leave_out(&mut self, file: &Path, why: &str) {
        let warning = format!("{}: {why}", left_out(file));
        self.instructions.warnings.push(warning);
    }
}
