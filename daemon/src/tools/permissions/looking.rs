//! Commands that only look, such as `git status`, which `ask` and `plan` run without approval.
//!
//! The sandbox is what keeps them from changing anything. The lists here keep them to what `read`
//! may see unasked, and let a command that means to write ask instead of fail.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use super::{
    policy,
    rule::Access,
    syntax::{self, Word},
};
use crate::{
    config::secrets::has_secret_name,
    core::choice::Mode,
    files::path,
    tools::{CallContext, sandbox::guarded::Layout},
};

/// Each program, with the letters and the long options by which it would write, run another
/// program, follow symlinks or take the names of files from elsewhere.
const PROGRAMS: &[(&str, &str, &str)] = &[
    ("cat", "", ""),
    ("cut", "", ""),
    ("du", "L", "dereference files0-from"),
    ("find", "", ""),
    ("grep", "R", "dereference-recursive"),
    ("head", "", ""),
    ("ls", "L", "dereference"),
    ("nl", "", ""),
    ("pwd", "", ""),
    ("rg", "Lz", "follow pre hostname-bin search-zip"),
    ("sort", "o", "output compress-program files0-from"),
    ("stat", "", ""),
    ("tail", "fF", "follow"),
    ("tree", "loR", "fromfile"),
    ("wc", "", "files0-from"),
];
const FIND_ACTIONS: &str =
    "-L -delete -exec -execdir -files0-from -fls -follow -fprint -fprint0 -fprintf -ok -okdir";
const GIT_COMMANDS: &str =
    "blame describe diff grep log ls-files ls-tree rev-list rev-parse shortlog show status";
const GIT_OPTIONS: &str = "ext-diff no-index open-files-in-pager output";
/// These only list, as long as they get no other words than `LISTING`.
const GIT_LISTS: &str = "branch tag";
const LISTING: &str = "-a -l -r -v -vv --all --list --show-current";
/// These may stand beside a program that looks.
const GLUE: &str = "cd echo";

/// The sandbox that holds a command to looking, or `None` if it is to be treated as one that may
/// write. The error is for the model.
pub fn admit(
    command: &str,
    directory: &Path,
    context: &CallContext,
) -> anyhow::Result<Option<Layout>> {
    let mode = context.scope.mode;
    if !matches!(mode, Mode::Ask | Mode::Plan) {
        return Ok(None);
    }
    let has_rule = directory.starts_with(&context.project)
        && policy::for_command(command, String::new(), &context.scope).is_none();
    let commands = syntax::simple_commands(command).filter(|commands| only_look(commands));
    let is_free = commands
        .as_ref()
        .map(|it| read_freely(it, directory, context));
    match (mode, has_rule, is_free) {
        (Mode::Plan, true, _) | (_, false, Some(true)) => {}
        // An approval would not help, since the sandbox hides secrets.
        (Mode::Plan, false, Some(false)) => {
            bail!(
                "Use read and search. In plan mode, commands name only the project's plain files."
            )
        }
        _ => return Ok(None),
    }
    match Layout::looking(context) {
        Ok(layout) => Ok(Some(layout)),
        Err(why) if mode == Mode::Plan => Err(anyhow!(
            "Use read and search. Plan mode runs no commands here, because {why}."
        )),
        Err(_) => Ok(None),
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

fn text(word: &Word) -> &str {
    word.value.as_deref().unwrap_or(&word.source)
}

fn only_look(commands: &[Vec<Word>]) -> bool {
    let programs = commands
        .iter()
        .filter(|words| !is_among(text(&words[0]), GLUE));
    let mut programs = programs.peekable();
    programs.peek().is_some()
        && programs.all(|words| looks(&Vec::from_iter(words.iter().map(text))))
}

fn looks(words: &[&str]) -> bool {
    match words {
        ["git", "--no-pager", command, rest @ ..] | ["git", command, rest @ ..] => {
            is_among(command, GIT_COMMANDS) && !has_option(rest, "O", GIT_OPTIONS)
                || is_among(command, GIT_LISTS) && rest.iter().all(|it| is_among(it, LISTING))
        }
        ["sed", "-n", lines, files @ ..] => {
            let is_range = |it: &str| it.chars().all(|c| c.is_ascii_digit() || ",$".contains(c));
            lines.strip_suffix('p').is_some_and(is_range)
                && !files.iter().any(|it| it.starts_with('-'))
        }
        ["find", rest @ ..] if rest.iter().any(|it| is_among(it, FIND_ACTIONS)) => false,
        [program, rest @ ..] => (PROGRAMS.iter())
            .any(|(name, letters, long)| name == program && !has_option(rest, letters, long)),
        [] => false,
    }
}

/// Programs take the start of a long option for all of it.
fn has_option(arguments: &[&str], letters: &str, long: &str) -> bool {
    arguments.iter().any(
        |word| match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(option), _) => {
                let name = option.split('=').next().unwrap_or(option);
                !name.is_empty() && long.split(' ').any(|it| it.starts_with(name))
            }
            (_, Some(given)) => given.contains(|c| letters.contains(c)),
            _ => false,
        },
    )
}

/// Whether `read` would open, unasked, every file that a word could name.
fn read_freely(commands: &[Vec<Word>], directory: &Path, context: &CallContext) -> bool {
    let is_free = |file: &PathBuf| {
        let target = || context.target_at(file, path::real(file));
        !file.exists() || policy::for_file(Access::Read, &target(), context).is_none()
    };
    // A `cd` may fail or be in a pipe, so a word counts in every directory so far.
    let mut directories = vec![directory.to_owned()];
    for words in commands {
        let mut named = Vec::new();
        for (word, directory) in words[1..]
            .iter()
            .flat_map(|word| directories.iter().map(move |it| (word, it)))
        {
            let Some(files) = files_of(word, directory) else {
                return false;
            };
            named.extend(files);
        }
        // Git also shows files that are gone, as in `git show HEAD~:.env`.
        let names_secret = |word| text(word).split(':').any(|it| has_secret_name(it.as_ref()));
        if !named.iter().all(is_free) || text(&words[0]) == "git" && words.iter().any(names_secret)
        {
            return false;
        }
        if text(&words[0]) == "cd" {
            let is_plain = |to: &str| !to.starts_with('-') && !to.contains("..");
            if !matches!(&words[1..], [to] if is_plain(text(to))) || directories.len() > 4 {
                return false;
            }
            directories.extend(named);
        }
    }
    directories.iter().all(is_free)
}

/// The files that a word could name. `None` if the shell would expand it in ways not known here.
fn files_of(word: &Word, directory: &Path) -> Option<Vec<PathBuf>> {
    if let Some(value) = &word.value {
        // A path may be part of an option, as in `--file=x` and `-fx`.
        let starts = value.char_indices().map(|(at, _)| at);
        let starts = starts.take(if value.starts_with('-') { 32 } else { 1 });
        let names = starts
            .filter(|&at| at == 0 || !value[..at].contains('/'))
            .map(|at| &value[at..]);
        return Some(names.map(|name| directory.join(name)).collect());
    }
    let source = &word.source;
    if source.starts_with('~') || source.contains(['{', '\\', '"', '\'', '[']) {
        return None;
    }
    let (parent, name) = source
        .rsplit_once('/')
        .map_or((".", &**source), |(parent, name)| {
            (if parent.is_empty() { "/" } else { parent }, name)
        });
    if !source.contains(['*', '?']) {
        return Some(vec![directory.join(source)]);
    }
    // Older shells let `.*` match `..`.
    if parent.contains(['*', '?']) || name.starts_with('.') {
        return None;
    }
    let glob = globset::Glob::new(name).ok()?.compile_matcher();
    let mut files = path::entries(&directory.join(parent));
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default();
        glob.is_match(name) && !name.as_encoded_bytes().starts_with(b".")
    });
    Some(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_means_to_do_more_than_look_is_told_apart() {
        let judge = |command| only_look(&syntax::simple_commands(command).unwrap());
        for command in [
            "git --no-pager log --oneline HEAD~3.. | head -n 5",
            "cd src && ls -la; echo ---; git branch -a",
            "find . -name '*.rs' | sort -r | wc -l",
            "sed -n '10,20p' a.txt",
        ] {
            assert!(judge(command), "{command}");
        }
        for command in [
            "echo hello",
            "ls; touch x",
            "./ls",
            "git commit",
            "git -c core.pager=x log",
            "git branch new",
            "git diff --out=x",
            "find . -delete",
            "sort -ro x",
            "tail -f log",
            "sed -n 'w x' a",
            "sed -n 1p -i a",
        ] {
            assert!(!judge(command), "{command}");
        }
    }
}
