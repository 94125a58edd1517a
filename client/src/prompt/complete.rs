//! Completion of `/commands` and `@paths`.

use std::{fs, path::Path};

use mm_proto::v1::CustomCommand;

use crate::{
    chat::mentions,
    home,
    render::menu::{Choice, Menu},
    slash::COMMANDS,
};

/// The walk of a project stops after this many entries.
const INDEXED_PATHS: usize = 100_000;
const OFFERED_PATHS: usize = 50;

pub struct Completion {
    /// What replaces the word.
    pub text: String,
    /// Whether Enter can send the line at once.
    pub ready: bool,
}

pub fn commands(typed: &str, custom: &[CustomCommand]) -> Menu<Completion> {
    let (lower, mut found) = (typed.to_lowercase(), Vec::new());
    let mut offer = |name: &str, argument: &str, summary: &str, ready| {
        if name.to_lowercase().starts_with(&lower) {
            let text = format!("/{name} ");
            let choice = Choice::new(
                &(text.clone() + argument),
                summary,
                Completion { text, ready },
            );
            // A whole name comes before the longer ones that begin with it.
            found.insert(if name == lower { 0 } else { found.len() }, choice);
        }
    };
    for it in COMMANDS {
        offer(it.name, it.argument, it.summary, !it.needs_argument());
    }
    for it in custom {
        offer(&it.name, "", &it.description, it.name == typed);
    }
    found.into_iter().collect()
}

/// The files and folders of a project that are not ignored. A folder ends in a slash.
pub fn index(directory: &Path) -> Vec<String> {
    let mut walk = ignore::WalkBuilder::new(directory);
    walk.hidden(false)
        .require_git(false)
        .filter_entry(|entry| entry.file_name() != ".git");
    let relative = |entry: ignore::DirEntry| {
        let path = entry.path().strip_prefix(directory).ok()?.to_str()?;
        Some(with_slash(path, entry.file_type()?.is_dir()))
    };
    walk.build()
        .flatten()
        .skip(1)
        .take(INDEXED_PATHS)
        .filter_map(relative)
        .collect()
}

fn with_slash(path: &str, is_folder: bool) -> String {
    format!("{path}{}", if is_folder { "/" } else { "" })
}

pub fn paths(typed: &str, directory: &Path, index: &[String]) -> Menu<Completion> {
    let is_outside = matches!(typed.split_once('/'), Some(("" | "~" | "." | "..", _)));
    let listed = is_outside.then(|| list_folder(typed, directory));
    let choice = |path: &str| {
        let text = mentions::quote(path) + if path.ends_with('/') { "" } else { " " };
        Choice::new(path, "", Completion { text, ready: false })
    };
    let found = best(typed, listed.as_deref().unwrap_or(index));
    found.into_iter().map(choice).collect()
}

fn list_folder(typed: &str, directory: &Path) -> Vec<String> {
    let folder = typed.trim_end_matches(|c| c != '/');
    let Ok(entries) = fs::read_dir(home::resolve(folder, directory)) else {
        return Vec::new();
    };
    let paths = entries.flatten().take(INDEXED_PATHS).filter_map(|entry| {
        let path = format!("{folder}{}", entry.file_name().to_str()?);
        Some(with_slash(&path, entry.path().is_dir()))
    });
    paths.chain([folder.to_owned()]).collect()
}

/// Matches at the start of the path or the name come first, scattered letters last.
fn best<'a>(typed: &str, paths: &'a [String]) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let rank = |path: &'a String| {
        let lower = path.to_lowercase();
        let mut letters = lower.chars();
        if !typed.chars().all(|wanted| letters.any(|c| c == wanted)) {
            return None;
        }
        let name = lower.trim_end_matches('/').rsplit('/').next()?;
        let ways = [
            lower == typed,
            lower.starts_with(&typed),
            name.starts_with(&typed),
            lower.contains(&typed),
            true,
        ];
        let depth = path.trim_end_matches('/').matches('/').count();
        let way = ways.iter().position(|&way| way);
        Some((way, path.starts_with('.'), depth, path.as_str()))
    };
    let mut ranked: Vec<_> = paths.iter().filter_map(rank).collect();
    ranked.sort_unstable();
    ranked.truncate(OFFERED_PATHS);
    ranked.into_iter().map(|(.., path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closer_matches_come_first() {
        let paths = ["src/domain.rs", "src/", "src/Main.rs", ".env", "main.c"].map(String::from);
        for (typed, expected) in [
            ("main", &["main.c", "src/Main.rs", "src/domain.rs"][..]),
            ("src/", &["src/", "src/Main.rs", "src/domain.rs"]),
            ("sdm", &["src/domain.rs"]),
            (
                "",
                &["main.c", "src/", "src/Main.rs", "src/domain.rs", ".env"],
            ),
        ] {
            assert_eq!(best(typed, &paths), expected, "{typed}");
        }
    }

    #[test]
    fn a_whole_name_beats_a_longer_one() {
        assert_eq!(commands("mode", &[]).pick().unwrap().text, "/mode ");
    }
}
