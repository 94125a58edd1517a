//! A short map of a project and its git state, which spares the model its first steps.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::git_state::GitState;
use crate::{config::Environment, files::path};

/// The depths that are tried, until one has few enough entries.
const DEPTHS: [usize; 4] = [5, 3, 2, 1];
const MOST_ENTRIES: usize = 500;
const NAMES_AT_THE_TOP: usize = 40;
const NAMES_BELOW: usize = 12;

/// Whole lines: a map in about `bytes`, and the git state. It blocks.
pub fn overview(directory: &Path, environment: &Environment, bytes: usize) -> String {
    let directory = &path::real(directory);
    // What lies deeper in a home is none of one question's business.
    if (environment.home()).is_some_and(|home| path::real(&home).starts_with(directory)) {
        return map(directory, &[1], bytes);
    }
    // Git works while the map is made.
    let git = GitState::begin(directory, environment);
    map(directory, &DEPTHS, bytes) + &git.map(GitState::finish).unwrap_or_default()
}

/// One line for each directory, those near the top first.
fn map(root: &Path, depths: &[usize], bytes: usize) -> String {
    let mut entries = Vec::new();
    for &depth in depths {
        let mut walk = path::walk(root, Vec::new());
        let walk = walk
            .hidden(true)
            .ignore(true)
            .max_depth(Some(depth))
            .build();
        entries = walk.skip(1).take(MOST_ENTRIES).flatten().collect();
        if entries.len() < MOST_ENTRIES {
            break;
        }
    }
    let mut directories = BTreeMap::<(usize, PathBuf), Vec<_>>::new();
    for entry in &entries {
        let is_file = !entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_plain = |text: &str| !text.contains(|c: char| c.is_control() || "<>".contains(c));
        let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
        if let Some(parent) = relative
            .parent()
            .filter(|_| relative.to_str().is_some_and(is_plain))
        {
            let names = directories
                .entry((entry.depth(), parent.into()))
                .or_default();
            names.push((is_file, path::file_name(relative)));
        }
    }
    let mut text = String::new();
    for ((depth, directory), mut names) in directories {
        names.sort_unstable();
        let (mut line, most) = match depth {
            1 => ("Files at the start:".into(), NAMES_AT_THE_TOP),
            _ => (format!("{}/:", directory.display()), NAMES_BELOW),
        };
        let mut shown = 0;
        for &(is_file, name) in names.iter().take(most) {
            if text.len() + line.len() + name.len() > bytes {
                break;
            }
            let quote = if name.contains(' ') { "\"" } else { "" };
            line.extend([" ", quote, name, if is_file { "" } else { "/" }, quote]);
            shown += 1;
        }
        if shown == 0 {
            return text + "(and more)\n";
        }
        text += &line;
        match names.len() - shown {
            0 => {}
            _ if entries.len() == MOST_ENTRIES => text += " (and many more)",
            more => text += &format!(" (and {more} more)"),
        }
        text += "\n";
    }
    text
}
