//! Completion of `/commands` and `@paths`.

use std::{fs, path::Path};

use mm_proto::v1::CustomCommand;

use super::{
    commands::COMMANDS,
    mentions,
    menu::{Choice, Menu},
};
use crate::home;

/// The walk of a project stops after this many entries.
const INDEXED_PATHS: usize = 100_000;
const OFFERED_PATHS: usize = 50;

#[derive(Clone)]
pub struct Completion {
    /// What replaces the word.
    pub text: String,
    /// Whether Enter can send the line at once.
    pub ready: bool,
}

pub fn commands(typed: &str, custom: &[CustomCommand]) -> Menu<Completion> {
    let built_in = COMMANDS
        .iter()
        .map(|it| (it.name, it.argument, it.summary, !it.needs_argument()));
    let custom = custom.iter().map(|it| {
        (
            it.name.as_str(),
            "",
            it.description.as_str(),
            it.name == typed,
        )
    });
    let typed = typed.to_lowercase();
    let mut found: Vec<_> = built_in
        .chain(custom)
        .filter(|(name, ..)| name.to_lowercase().starts_with(&typed))
        .collect();
    found.sort_by_key(|(name, ..)| *name != typed);
    let choice = |(name, argument, summary, ready)| {
        let completion = Completion {
            text: format!("/{name} "),
            ready,
        };
        Choice::new(&format!("/{name} {argument}"), summary, completion)
    };
    found.into_iter().map(choice).collect()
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
    let outside = ["/", "~/", "./", "../"]
        .iter()
        .any(|start| typed.starts_with(start));
    let listed = if outside {
        list_folder(typed, directory)
    } else {
        Vec::new()
    };
    let choice = |path: &str| {
        let space = if path.ends_with('/') { "" } else { " " };
        Choice::new(
            path,
            "",
            Completion {
                text: mentions::quote(path) + space,
                ready: false,
            },
        )
    };
    best(typed, if outside { &listed } else { index })
        .into_iter()
        .map(choice)
        .collect()
}

fn list_folder(typed: &str, directory: &Path) -> Vec<String> {
    let folder = typed.trim_end_matches(|c| c != '/');
    let entries = fs::read_dir(home::resolve(folder, directory))
        .into_iter()
        .flatten()
        .flatten();
    let path = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        Some(with_slash(
            &format!("{folder}{name}"),
            entry.path().is_dir(),
        ))
    };
    entries.take(INDEXED_PATHS).filter_map(path).collect()
}

/// Matches at the start of the path or the name come first, scattered letters last.
fn best<'a>(typed: &str, paths: &'a [String]) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let rank = |path: &'a String| {
        let lower = path.to_lowercase();
        let mut letters = lower.chars();
        if !typed.chars().all(|wanted| letters.any(|c| c == wanted))
            || lower == typed && lower.ends_with('/')
        {
            return None;
        }
        let name = lower
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let ways = [
            lower == typed,
            lower.starts_with(&typed),
            name.starts_with(&typed),
            lower.contains(&typed),
            true,
        ];
        let depth = path.trim_end_matches('/').matches('/').count();
        Some((
            ways.iter().position(|&way| way),
            path.starts_with('.'),
            depth,
            path.as_str(),
        ))
    };
    let mut ranked: Vec<_> = paths.iter().filter_map(rank).collect();
    ranked.sort_unstable();
    ranked
        .into_iter()
        .take(OFFERED_PATHS)
        .map(|(.., path)| path)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closer_matches_come_first() {
        let paths = ["src/domain.rs", "src/", "src/Main.rs", ".env", "main.c"].map(String::from);
        for (typed, expected) in [
            ("main", &["main.c", "src/Main.rs", "src/domain.rs"][..]),
            ("src/", &["src/Main.rs", "src/domain.rs"]),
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
        assert_eq!(commands("mode", &[]).selected().unwrap().text, "/mode ");
    }
}
