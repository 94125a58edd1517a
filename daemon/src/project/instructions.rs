//! `AGENTS.md` files, as the model reads them.

use std::path::Path;

use super::{
    document::{self, Source},
    skills,
};
use crate::files::path;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instructions {
    pub text: String,
    /// For the user: the files that were left out, and why.
    pub warnings: Vec<String>,
}

/// The user's `AGENTS.md`, those from the repository's top down to `directory`, and the skills.
pub fn instructions(directory: &Path, user_config_directory: &Path) -> Instructions {
    let project = &path::real(directory);
    let mut instructions = Instructions::default();
    let mut sources: Vec<_> = path::up_to_repository(project)
        .map(|directory| Source::new(directory.into(), Some(project)))
        .chain([Source::new(user_config_directory.into(), None)])
        .collect();
    while let Some(source) = sources.pop() {
        instructions.add_file(&source, project, usize::MAX);
    }
    let skills = skills::list(project, user_config_directory, &mut instructions.warnings);
    instructions.add(&skills);
    instructions
}

/// The `AGENTS.md` files of some directories below the project's, in about `room` bytes.
pub fn nested_instructions(directories: &[&Path], project: &Path, room: usize) -> Instructions {
    let mut instructions = Instructions::default();
    for &directory in directories {
        let source = Source::new(directory.into(), Some(project));
        let room = room.saturating_sub(instructions.text.len());
        instructions.add_file(&source, project, room);
    }
    instructions
}

impl Instructions {
    fn add_file(&mut self, source: &Source, project: &Path, room: usize) {
        let Some(file) = document::find(&source.directory, "AGENTS.md") else {
            return;
        };
        let name = path::shown(&file, project);
        match source.read(&file) {
            Ok(text) if text.is_empty() => {}
            Ok(text) if text.len() <= room => {
                self.add(&format!("Instructions from {name}:\n{text}"));
            }
            Ok(text) => {
                let end = text[..text.floor_char_boundary(room)].rfind('\n');
                let start = &text[..end.map_or(0, |newline| newline + 1)];
                let next = start.lines().count() + 1;
                self.add(&format!(
                    "Instructions from {name}:\n{start}\
                     [More instructions follow: read {name} with offset {next} before you go on]"
                ));
                self.warnings.push(format!(
                    "{name} is too long to give whole, so the model is told to read on from \
                     line {next}"
                ));
            }
            Err(error) => self.warnings.push(format!("{error:#}")),
        }
    }

    fn add(&mut self, section: &str) {
        if !self.text.is_empty() && !section.is_empty() {
            self.text.push_str("\n\n");
        }
        self.text.push_str(section);
    }
}
