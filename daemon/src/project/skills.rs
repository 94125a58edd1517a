//! Skills: folders with a `SKILL.md` that the model reads when a task calls for it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::document::{self, Source};
use crate::files::path;

const MAX_DESCRIPTION_BYTES: usize = 1024;

struct Skill {
    description: String,
    file: PathBuf,
}

/// One line for each skill, under a heading; empty if there is none.
pub fn list(project: &Path, user: &Path, warnings: &mut Vec<String>) -> String {
    let skills = load(project, user, warnings);
    if skills.is_empty() {
        return String::new();
    }
    let mut text = String::from("Skills. When one fits the task, read its file first:");
    for (name, Skill { description, file }) in skills {
        let file = path::shown(&file, project);
        text += &format!("\n- {name} ({file}): {description}");
    }
    text
}

/// Where the skills' files really are, so that the model may read them without asking.
pub fn skill_directories(project: &Path, user: &Path) -> Vec<PathBuf> {
    let top = path::repository(project).unwrap_or(project);
    load(project, user, &mut Vec::new())
        .into_values()
        .filter_map(|skill| {
            let folder = skill.file.parent()?;
            let real = path::real(folder);
            let is_users = folder.starts_with(user.join("skills"));
            (is_users || real.starts_with(top)).then_some(real)
        })
        .collect()
}

fn load(project: &Path, user: &Path, warnings: &mut Vec<String>) -> BTreeMap<String, Skill> {
    let mut skills = BTreeMap::new();
    for source in Source::folders("skills", project, user) {
        for folder in path::entries(&source.directory) {
            let Some(file) = document::find(&folder, "SKILL.md") else {
                continue;
            };
            match read(&source, &folder, file) {
                Ok((name, skill)) => _ = skills.entry(name).or_insert(skill),
                Err(error) => warnings.push(format!("{error:#}")),
            }
        }
    }
    skills
}

fn read(source: &Source, folder: &Path, file: PathBuf) -> anyhow::Result<(String, Skill)> {
    let text = source.read(&file)?;
    let (matter, _) = document::split(&text);
    let name = document::field(matter, "name");
    let name = name.unwrap_or_else(|| path::shown(folder, &source.directory));
    let mut description = document::field(matter, "description").with_context(|| {
        let file = file.display();
        format!("{file} was left out: its front matter has no description")
    })?;
    description.truncate(description.floor_char_boundary(MAX_DESCRIPTION_BYTES));
    Ok((name, Skill { description, file }))
}
