//! `AGENTS.md` files, as the model reads them.

use std::path::Path;

use super::{
    document::{self, Source},
    skills,
};
use crate::path;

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
    instructions.add_file(&Source::of_user(user_config_directory.into()), project);
    let directories: Vec<_> = path::up_to_repository(project).collect();
    for directory in directories.into_iter().rev() {
        instructions.add_file(&Source::in_project(directory.into(), project), project);
    }
    let skills = skills::list(project, user_config_directory, &mut instructions.warnings);
    instructions.add(&skills);
    instructions
}

/// The `AGENTS.md` files of some directories below the project's.
pub fn nested_instructions(directories: &[&Path], project: &Path) -> Instructions {
    let mut instructions = Instructions::default();
    for &directory in directories {
        instructions.add_file(&Source::in_project(directory.into(), project), project);
    }
    instructions
}

impl Instructions {
    fn add_file(&mut self, source: &Source, project: &Path) {
        let Some(file) = document::find(&source.directory, "AGENTS.md") else {
            return;
        };
        match source.read(&file) {
            Ok(text) if text.is_empty() => {}
            Ok(text) => {
                let name = path::shown(&file, project);
                self.add(&format!("Instructions from {name}:\n{text}"));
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
