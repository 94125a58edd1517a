//! The `search` tool: ripgrep's engine over the text and the names of files.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch, sinks,
};
use ignore::{DirEntry, WalkState};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{
    descriptor::Descriptor,
    misspelt,
    parameter::{Kind::*, Role::*},
};
use crate::{
    core::choice::Mode,
    files::path,
    tools::{Access, Action, CallContext, Matching, Output, policy},
};

/// A search shows where to look; more than this is cheaper to narrow than to read.
const MAX_RESULT_BYTES: usize = 12_000;
const MAX_SHOWN_LINE_BYTES: usize = 200;
const MAX_LINE_BYTES: usize = 64 << 20;
const NOTE_BYTES: usize = 100;
/// Up to this many matching lines come with the lines after them, which spares the model a `read`.
const FEW_MATCHES: usize = 8;
const FOLLOWING_LINES_IN_ALL: usize = 60;
const FOLLOWING_LINES_EACH: usize = 25;

pub const TOOL: Descriptor = Descriptor {
    name: "search",
    other_names: "grep rg ripgrep searchfiles grepsearch searchfilecontent",
    description: "Find text by regex pattern, or list files by glob alone.",
    parameters: &[
        Optional.of("pattern", Text, "searchterm"),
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
    rules: Matching::Files(Access::Read),
    prepare,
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

struct Search {
    root: PathBuf,
    /// The places of credentials below the root.
    secrets: Vec<PathBuf>,
    /// `None` if only names are wanted.
    text: Option<RegexMatcher>,
    /// The pattern read as a glob, since models also write `*.rs`.
    name: Option<GlobMatcher>,
    filter: Option<GlobMatcher>,
    exclude: Option<GlobMatcher>,
    max_matches: usize,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let arguments: Arguments = TOOL.bind(arguments)?;
    let (pattern, literal) = (arguments.pattern, arguments.literal);
    let [filter, exclude] =
        [arguments.glob, arguments.exclude].map(|it| it.filter(|it| !it.is_empty()));
    ensure!(
        !pattern.is_empty() || filter.is_some(),
        "Give a `pattern` or a `glob`."
    );
    let target = context.target(arguments.path.as_deref().unwrap_or("."))?;
    let root = &target.path;
    let is_below = |secret: &&PathBuf| secret.starts_with(root) && *secret != root;
    let only_names = pattern.is_empty() || !literal && matches!(&*pattern, "*" | "**" | "**/*");
    let text = (!only_names).then(|| regex(&pattern, arguments.ignore_case, literal));
    let name = glob(if only_names { "*" } else { &pattern }).ok();
    let search = Search {
        root: root.clone(),
        secrets: context.secrets().iter().filter(is_below).cloned().collect(),
        text: text.transpose()?,
        name: name.filter(|_| only_names || !literal),
        filter: filter.as_deref().map(glob).transpose()?,
        exclude: exclude.as_deref().map(glob).transpose()?,
        max_matches: arguments.limit.filter(|&n| n > 0).unwrap_or(usize::MAX),
    };
    let mut subject = filter.filter(|_| only_names).unwrap_or(pattern);
    if *root != context.project {
        subject += &format!(" in {}", context.shown(root));
    }
    let approval = policy::for_file(Access::Read, &target, context);
    let run = move |context: &CallContext| search.run(context);
    Ok(Action::reading(subject, Some(target.path), approval, run))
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

impl Search {
    fn run(&self, context: &CallContext) -> anyhow::Result<Output> {
        context.confirm(&self.root)?;
        let name = context.shown(&self.root);
        misspelt::metadata(&self.root, context).with_context(|| format!("Cannot search {name}"))?;
        let found = &Mutex::new(Found {
            room: (context.scope.output_bytes.min(MAX_RESULT_BYTES)).saturating_sub(NOTE_BYTES),
            ..Found::default()
        });
        let mut walk = path::walk(&self.root, self.secrets.clone());
        walk.ignore(true).build_parallel().run(|| {
            let mut searcher = searcher(0);
            // A clone has its own cache, so threads do not contend for one.
            let regex = self.text.clone();
            Box::new(move |entry| match entry {
                _ if context.cancelled.is_cancelled() => WalkState::Quit,
                Ok(entry) => self.visit(&entry, regex.as_ref(), &mut searcher, found, context),
                Err(_) => WalkState::Continue,
            })
        });
        let found = found.lock();
        let with_following = self.with_following_lines(&found, context);
        Ok((with_following.unwrap_or_else(|| found.text(self.max_matches))).into())
    }

    /// `None` unless the matches are few, and some lines after each fit.
    fn with_following_lines(&self, found: &Found, context: &CallContext) -> Option<String> {
        let regex = self.text.as_ref()?;
        let matches = found.matching_lines;
        if !(1..=FEW_MATCHES).contains(&matches)
            || found.count > self.max_matches
            || found.bytes > found.room
        {
            return None;
        }
        let showing = |following: usize| {
            let mut text = String::new();
            for ((kind, file), lines) in &found.first {
                if *kind == Kind::Name {
                    text += lines;
                    continue;
                }
                let file = Path::new(OsStr::from_bytes(file));
                let sink = Listing {
                    name: context.shown(file),
                    regex,
                    text: &mut text,
                };
                searcher(following).search_path(regex, file, sink).ok()?;
            }
            let text = text.trim_end().to_owned() + &found.note_on_skipped();
            (text.len() <= found.room).then_some(text)
        };
        let most = FOLLOWING_LINES_EACH.min(FOLLOWING_LINES_IN_ALL / matches);
        showing(most).or_else(|| showing(most / 3))
    }

    fn visit(
        &self,
        entry: &DirEntry,
        regex: Option<&RegexMatcher>,
        searcher: &mut Searcher,
        found: &Mutex<Found>,
        context: &CallContext,
    ) -> WalkState {
        let (file, is_root) = (entry.path(), entry.depth() == 0);
        // A glob must not match the names of the directories that hold the project.
        let below = || match self.root.starts_with(&context.project) {
            true => file.strip_prefix(&context.project),
            false => file.strip_prefix(self.root.parent().unwrap_or(&self.root)),
        };
        let matches = |glob: &GlobMatcher| glob.is_match(below().unwrap_or(file));
        if !is_root && self.exclude.as_ref().is_some_and(matches) {
            return WalkState::Skip;
        }
        let is_wanted = entry.file_type().is_some_and(|kind| kind.is_file())
            && self.filter.as_ref().is_none_or(matches);
        let is_opened =
            entry.file_type().is_some_and(|kind| kind.is_dir()) || is_wanted && regex.is_some();
        let is_guarded = is_opened && !is_root && context.scope.mode != Mode::Full;
        if is_guarded && context.private().is_entry(file) {
            found.lock().skipped.insert(context.shown(file));
            return WalkState::Skip;
        }
        let name = entry.file_name().as_encoded_bytes();
        let is_in_name = |regex: &RegexMatcher| regex.is_match(name) == Ok(true);
        if is_wanted
            && !is_root
            && (regex.is_some_and(is_in_name) || self.name.as_ref().is_some_and(matches))
        {
            (found.lock()).add(Kind::Name, file, context.shown(file) + "\n", 1);
        }
        if let Some(regex) = regex.filter(|_| is_wanted) {
            let (mut lines, mut count) = (String::new(), 0);
            let sink = sinks::Bytes(|number, line| {
                count += 1;
                if lines.len() <= MAX_RESULT_BYTES {
                    let (name, line) = (context.shown(file), excerpt(line, regex));
                    lines += &format!("{name}:{number}:{line}\n");
                }
                Ok(true)
            });
            // One unreadable file does not spoil a search.
            _ = searcher.search_path(regex, file, sink);
            if count > 0 {
                found.lock().add(Kind::Text, file, lines, count);
            }
        }
        WalkState::Continue
    }
}

fn searcher(following_lines: usize) -> Searcher {
    SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(MAX_LINE_BYTES))
        .after_context(following_lines)
        .build()
}

/// Lists one file's matches, and the lines after them as `number-text`.
struct Listing<'a> {
    name: String,
    regex: &'a RegexMatcher,
    text: &'a mut String,
}

impl Listing<'_> {
    fn add(&mut self, start: &str, number: Option<u64>, mark: char, line: &[u8]) -> bool {
        let (number, line) = (number.unwrap_or_default(), excerpt(line, self.regex));
        *self.text += &format!("{start}{number}{mark}{line}\n");
        self.text.len() <= MAX_RESULT_BYTES
    }
}

impl Sink for Listing<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        let start = format!("{}:", self.name);
        Ok(self.add(&start, line.line_number(), ':', line.bytes()))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.add("", line.line_number(), '-', line.bytes()))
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
    room: usize,
    /// Also the matches for which there was no room.
    count: usize,
    /// Those of them that are not names.
    matching_lines: usize,
    /// What was left unread because it may hold secrets.
    skipped: BTreeSet<String>,
}

impl Found {
    fn add(&mut self, kind: Kind, file: &Path, lines: String, count: usize) {
        self.count += count;
        if kind == Kind::Text {
            self.matching_lines += count;
        }
        self.bytes += lines.len();
        let file = file.as_os_str().as_encoded_bytes().into();
        self.first.insert((kind, file), lines);
        while let Some(last) = self.first.last_entry()
            && self.bytes - last.get().len() > self.room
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

    fn text(&self, max_matches: usize) -> String {
        let note = self.note_on_skipped();
        let mut text = String::new();
        let mut left_out = self.count;
        let lines = self.first.values().flat_map(|l| l.split_inclusive('\n'));
        for line in lines.take(max_matches) {
            if text.len() + line.len() + note.len() > self.room {
                break;
            }
            text += line;
            left_out = left_out.saturating_sub(1);
        }
        match (self.count, left_out) {
            (0, _) => format!("No matches{note}"),
            (_, 0) => text.trim_end().to_owned() + &note,
            _ => format!("{text}[{left_out} more matches: narrow pattern, path or glob]{note}"),
        }
    }
}
