//! Skills: folders with a `SKILL.md` that the model reads when a task calls for it.

use std::path::{Path, PathBuf};

use super::document::{self, Shelf, Source, User};
use crate::files::path;

/// One line for each skill that the model may choose, under a heading; empty if there is none.
pub fn list(skills: &Shelf, project: &Path) -> String {
    let mut lines = String::new();
    for (name, skill) in &skills.documents {
        if skill.switch("disable-model-invocation") != Some(true) {
            let file = path::shown(&skill.file, project);
            lines += &format!("\n- {name} ({file}): {}", skill.description());
        }
    }
    match lines.is_empty() {
        true => lines,
        false => format!("Skills. When one fits the task, read its file first:{lines}"),
    }
}

/// Where the skills' files really are, so that the model may read them without asking.
pub fn skill_directories(project: &Path, user: &User) -> Vec<PathBuf> {
    let top = path::repository(project).unwrap_or(project);
    let skills = load(project, user).documents.into_values();
    skills
        .filter_map(|skill| {
            let real = path::real(skill.file.parent()?);
            (skill.is_users || real.starts_with(top)).then_some(real)
        })
        .collect()
}

pub fn load(project: &Path, user: &User) -> Shelf {
    let mut skills = Shelf::default();
    for source in Source::folders("skills", project, user) {
        for folder in path::entries(&source.directory) {
            let folder_name = path::shown(&folder, &source.directory);
            match document::find(&folder, "SKILL.md") {
                Some(file) => {
                    if let Some(skill) = skills.read(&source, file) {
                        skills.add(skill.field("name").unwrap_or(folder_name), skill);
                    }
                }
                None if is_meant_as_skill(&folder, &folder_name) => skills.warnings.push(format!(
                    "{}: a skill is a folder with a SKILL.md",
                    document::left_out(&folder)
                )),
                None => {}
            }
        }
    }
    skills
}

fn is_meant_as_skill(entry: &Path, name: &str) -> bool {
    let is_other = name.starts_with('.') || name.eq_ignore_ascii_case("README.md");
    !is_other && (!entry.is_file() || document::is_markdown(entry))
}
