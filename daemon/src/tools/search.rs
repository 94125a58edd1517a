//! The `search` tool: ripgrep's engine over the text and the names of files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, ensure};
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use ignore::WalkState;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::{
    Action, Output, Scope, Work,
    builtin::Builtin,
    parameter::{
        Kind::{Count, Flag, Not, Only, Text},
        Role::{Optional, Required, Unlisted},
        bind,
    },
    policy,
    private::Private,
    rule::Access,
    workspace::Workspace,
};
use crate::{core::choice::Mode, files::path};

/// A search shows where to look; more than this is cheaper to narrow than to read.
const MAX_RESULT_BYTES: usize = 12_000;
const MAX_SHOWN_LINE_BYTES: usize = 200;
const MAX_LINE_BYTES: usize = 64 << 20;
const NOTE_BYTES: usize = 100;

pub const TOOL: Builtin = Builtin {
    name: "search",
    description: "Find text or file names by regex.",
    parameters: &[
        Required.of("pattern", Text, "searchterm"),
        Optional.of(
            "path",
            Text,
            "cwd dirpath folder searchpath targetdirectory workdir",
        ),
        Optional.of(
            "glob",
            Text,
            "fileglob filepattern filter globpattern include includepattern includes",
        ),
        Unlisted.of("exclude", Text, "excludepattern excludes"),
        Unlisted.of("ignore_case", Flag, "caseinsensitive i"),
        Unlisted.of("case_sensitive", Not("ignore_case"), ""),
        Unlisted.of("literal", Flag, "fixedstrings"),
        Unlisted.of("limit", Count, "headlimit maxmatches maxresults"),
        Unlisted.of("output_mode", Only("content"), ""),
        Unlisted.of("recursive", Only("true"), "linenumbers n"),
        Unlisted.of("multiline", Only("false"), ""),
    ],
    prepare: |given, known, workspace, scope| prepare(bind(given, known)?, workspace, scope),
};

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    exclude: Option<String>,
    ignore_case: Option<bool>,
    #[serde(default)]
    literal: bool,
    limit: Option<usize>,
}

#[derive(Debug)]
pub struct Job {
    root: PathBuf,
    /// `None` if only names are wanted.
    text: Option<RegexMatcher>,
    /// The pattern read as a glob, since models also write `*.rs`.
    name: Option<GlobMatcher>,
    filter: Option<GlobMatcher>,
    exclude: Option<GlobMatcher>,
    max_matches: usize,
}

fn prepare(arguments: Arguments, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Action> {
    let Arguments {
        pattern,
        path,
        glob: filter,
        exclude,
        ignore_case,
        literal,
        limit,
    } = arguments;
    let filter = filter.filter(|filter| !filter.is_empty());
    ensure!(!pattern.is_empty() || filter.is_some(), "Give a pattern.");
    let target = workspace.target(path.as_deref().unwrap_or("."), scope)?;
    let root = target.path.clone();
    let only_names = pattern.is_empty() || !literal && matches!(&*pattern, "*" | "**" | "**/*");
    let exclude = exclude.filter(|exclude| !exclude.is_empty());
    let job = Job {
        root: root.clone(),
        text: (!only_names)
            .then(|| regex(&pattern, ignore_case, literal))
            .transpose()?,
        name: glob(if only_names { "*" } else { &pattern })
            .ok()
            .filter(|_| only_names || !literal),
        filter: filter.as_deref().map(glob).transpose()?,
        exclude: exclude.as_deref().map(glob).transpose()?,
        max_matches: limit.filter(|&n| n > 0).unwrap_or(usize::MAX),
    };
    let mut subject = filter.filter(|_| only_names).unwrap_or(pattern);
    if root != workspace.project {
        subject += &format!(" in {}", workspace.shown(&root));
    }
    Ok(Action {
        subject,
        diff: None,
        may_write: false,
        approval: policy::for_file(Access::Read, &target, workspace, scope),
        path: Some(root),
        work: Work::Search(Box::new(job)),
    })
}

/// A pattern that is no regex, such as `main(`, is taken literally.
fn regex(pattern: &str, ignore_case: Option<bool>, literal: bool) -> anyhow::Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder.case_smart(ignore_case.is_none());
    builder.case_insensitive(ignore_case == Some(true));
    builder.fixed_strings(literal).multi_line(true).crlf(true);
    builder.line_terminator(Some(b'\n'));
    let regex = builder.build(pattern);
    let regex = regex.or_else(|_| builder.fixed_strings(true).build(pattern));
    regex.context("Cannot search for that pattern")
}

/// Matches at any depth.
fn glob(pattern: &str) -> anyhow::Result<GlobMatcher> {
    ensure!(
        !pattern.starts_with('!'),
        "A glob cannot begin with `!`. Use `exclude`."
    );
    let pattern = format!("**/{}", pattern.trim_start_matches("./"));
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?;
    Ok(glob.compile_matcher())
}

impl Job {
    pub fn run(
        &self,
        workspace: &Workspace,
        scope: &Scope,
        cancelled: &CancellationToken,
    ) -> anyhow::Result<Output> {
        workspace.confirm(&self.root)?;
        let name = workspace.shown(&self.root);
        fs::metadata(&self.root).with_context(|| format!("Cannot search {name}"))?;
        let mut secrets = workspace.secrets(scope);
        secrets.retain(|secret| secret.starts_with(&self.root) && *secret != self.root);

        let room = scope.output_bytes.min(MAX_RESULT_BYTES);
        let room = room.saturating_sub(NOTE_BYTES);
        // A glob must not match the names of the directories that hold the project.
        let base = match self.root.starts_with(&workspace.project) {
            true => &workspace.project,
            false => self.root.parent().unwrap_or(&self.root),
        };
        let matches = |glob: &GlobMatcher, file: &Path| {
            glob.is_match(file.strip_prefix(base).unwrap_or(file))
        };
        let is_excluded = |entry: &Path| self.exclude.as_ref().is_some_and(|it| matches(it, entry));
        let private = &(scope.mode != Mode::Full).then(|| Private::new(workspace, scope));
        let found = &Mutex::new(Found::default());
        let mut walk = path::walk(&self.root, secrets);
        walk.ignore(true).build_parallel().run(|| {
            let mut searcher = SearcherBuilder::new()
                .binary_detection(BinaryDetection::quit(0))
                .heap_limit(Some(MAX_LINE_BYTES))
                .build();
            // A clone has its own cache, so threads do not contend for one.
            let regex = self.text.clone();
            Box::new(move |entry| {
                if cancelled.is_cancelled() {
                    return WalkState::Quit;
                }
                let Ok(entry) = entry else {
                    return WalkState::Continue;
                };
                let (file, is_root) = (entry.path(), entry.depth() == 0);
                if !is_root && is_excluded(file) {
                    return WalkState::Skip;
                }
                let is_wanted = entry.file_type().is_some_and(|kind| kind.is_file())
                    && (self.filter.as_ref()).is_none_or(|glob| matches(glob, file));
                let is_opened = entry.file_type().is_some_and(|kind| kind.is_dir())
                    || is_wanted && regex.is_some();
                if is_opened && !is_root && private.as_ref().is_some_and(|it| it.is_entry(file)) {
                    found.lock().unwrap().skipped.insert(workspace.shown(file));
                    return WalkState::Skip;
                }
                if is_wanted {
                    let name = entry.file_name().as_encoded_bytes();
                    if file != self.root
                        && (regex
                            .as_ref()
                            .is_some_and(|regex| regex.is_match(name) == Ok(true))
                            || self.name.as_ref().is_some_and(|glob| matches(glob, file)))
                    {
                        let hits = Hits::of_name(&workspace.shown(file));
                        found.lock().unwrap().add(Kind::Name, file, hits, room);
                    }
                    if let Some(regex) = &regex {
                        let hits = Hits::in_text(&mut searcher, regex, file, workspace, room);
                        if hits.count > 0 {
                            found.lock().unwrap().add(Kind::Text, file, hits, room);
                        }
                    }
                }
                WalkState::Continue
            })
        });
        let found = found.lock().unwrap();
        let note = found.note_on_skipped();
        let text = found.text(room.saturating_sub(note.len()), self.max_matches);
        Ok((text + &note).into())
    }
}

/// What one file adds to the result.
#[derive(Default)]
struct Hits {
    lines: String,
    /// Also those for which there was no room.
    count: usize,
}

impl Hits {
    fn of_name(name: &str) -> Self {
        let lines = format!("{name}\n");
        Self { lines, count: 1 }
    }

    fn in_text(
        searcher: &mut Searcher,
        regex: &RegexMatcher,
        file: &Path,
        workspace: &Workspace,
        room: usize,
    ) -> Self {
        let mut hits = Self::default();
        let sink = sinks::Bytes(|number, line| {
            hits.count += 1;
            if hits.lines.len() <= room {
                let (name, line) = (workspace.shown(file), excerpt(line, regex));
                hits.lines += &format!("{name}:{number}:{line}\n");
            }
            Ok(true)
        });
        // One unreadable file does not spoil a search.
        _ = searcher.search_path(regex, file, sink);
        hits
    }
}

/// The line, or the part of a long one around its first match.
fn excerpt(line: &[u8], regex: &RegexMatcher) -> String {
    let line = line.trim_ascii_end();
    if line.len() <= MAX_SHOWN_LINE_BYTES {
        return String::from_utf8_lossy(line).into();
    }
    let found = regex.find(line).ok().flatten().map_or(0, |m| m.start());
    let start = found.saturating_sub(MAX_SHOWN_LINE_BYTES / 4);
    let part = &line[start..line.len().min(start + MAX_SHOWN_LINE_BYTES)];
    let part = String::from_utf8_lossy(part);
    format!("…{}…", part.trim_matches(char::REPLACEMENT_CHARACTER))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Name,
    Text,
}

/// The first results in the order of paths, whichever thread finds them first.
#[derive(Default)]
struct Found {
    first: BTreeMap<(Kind, Box<[u8]>), String>,
    bytes: usize,
    count: usize,
    /// What was left unread because it may hold secrets.
    skipped: BTreeSet<String>,
}

impl Found {
    fn add(&mut self, kind: Kind, file: &Path, hits: Hits, room: usize) {
        self.count += hits.count;
        self.bytes += hits.lines.len();
        let file = file.as_os_str().as_encoded_bytes().into();
        self.first.insert((kind, file), hits.lines);
        while let Some(last) = self.first.last_entry()
            && self.bytes - last.get().len() > room
        {
            self.bytes -= last.remove().len();
        }
    }

    fn note_on_skipped(&self) -> String {
        let Some(first) = self.skipped.first() else {
            return String::new();
        };
        let more = match self.skipped.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("\n[Skipped {first}{more}, which may hold secrets: give one as path to search it]")
    }

    fn text(&self, room: usize, max_matches: usize) -> String {
        let mut text = String::new();
        let mut left_out = self.count;
        let lines = self.first.values().flat_map(|l| l.split_inclusive('\n'));
        for line in lines.take(max_matches) {
            if text.len() + line.len() > room {
                break;
            }
            text += line;
            left_out = left_out.saturating_sub(1);
        }
        match (self.count, left_out) {
            (0, _) => "No matches".into(),
            (_, 0) => text.trim_end().into(),
            _ => format!("{text}[{left_out} more matches: narrow pattern, path or glob]"),
        }
    }
}
