//! Rules for calls that need no approval, such as `bash(cargo test *)` or `edit(src/**)`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use url::Url;

use super::syntax::{self, Word};
use crate::{config::Environment, tools::mcp::mcp_server_of};

const FORMS: &str = "write bash(COMMAND), bash(COMMAND *), edit(GLOB), read(GLOB), read(https://HOST), network, SERVER__TOOL or SERVER__*";

/// "Always" on one of these covers any further arguments. On another command, only the same ones.
const ROUTINE: &[&str] = &[
    "cargo build",
    "cargo check",
    "cargo clippy",
    "cargo fmt",
    "cargo test",
    "git add",
    "git commit",
    "git diff",
    "git log",
    "git show",
    "git status",
    "go build",
    "go test",
    "go vet",
    "ls",
    "npm test",
    "pnpm test",
    "pytest",
    "python -m pytest",
    "python3 -m pytest",
    "yarn test",
];

/// How the rules that name a tool match its calls.
#[derive(Clone, Copy)]
pub enum Matching {
    /// `bash(cargo test *)`
    Commands,
    /// `edit(src/**)`. The rule holds for every tool with the same access.
    Files(Access),
    /// `time__now` or `time__*`, whatever the arguments.
    Name,
}

#[derive(Clone, Debug)]
pub struct Rule {
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Command {
        words: Vec<Word>,
        open_ended: bool,
    },
    /// Paths below `base`, the part of the pattern before its first wildcard.
    Files {
        access: Access,
        base: String,
        rest: Option<GlobMatcher>,
    },
    /// The pages of a host, as [`host_of`] names it.
    Pages(String),
    /// The rule's text is the tool's name, or `SERVER__*`.
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

fn command_kind(pattern: &str) -> Result<Kind, String> {
    let commands = syntax::simple_commands(pattern).unwrap_or_default();
    let Ok([mut words]) = <[_; 1]>::try_from(commands) else {
        return Err("give one command, without variables, substitutions or redirections".into());
    };
    let open_ended = words.pop_if(|word| word.source == "*").is_some();
    Ok(Kind::Command { words, open_ended })
}

fn files_kind(access: Access, pattern: &str) -> Result<Kind, String> {
    if pattern.is_empty() {
        return Err("give a path or a glob".into());
    }
    let wildcard = pattern.find(['*', '?', '[', '{']);
    let split = wildcard.map_or(pattern.len(), |wildcard| {
        pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1)
    });
    let (base, rest) = pattern.split_at(split);
    let glob = wildcard.map(|_| GlobBuilder::new(rest).literal_separator(true).build());
    let glob = glob.transpose().map_err(|error| error.kind().to_string())?;
    Ok(Kind::Files {
        access,
        base: base.into(),
        rest: glob.map(|glob| glob.compile_matcher()),
    })
}

fn pages_kind(pattern: &str) -> Result<Kind, String> {
    let url = Url::parse(pattern).map_err(|error| error.to_string())?;
    let host = host_of(&url);
    let is_whole_host = matches!(url.path(), "/" | "/*" | "/**") && url.query().is_none();
    if !is_whole_host || host.contains('*') || !url.username().is_empty() {
        return Err("give one host without a path, as in read(https://docs.rs)".into());
    }
    Ok(Kind::Pages(host))
}

pub fn is_url(path: &str) -> bool {
    let scheme = path
        .trim_start()
        .split_once("://")
        .map(|(scheme, _)| scheme);
    scheme.is_some_and(|it| it.eq_ignore_ascii_case("http") || it.eq_ignore_ascii_case("https"))
}

/// With the port, unless it is the scheme's own. So a host is the same over http and https.
pub fn host_of(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

impl Rule {
    /// `matching_of` is given the name of the rule's tool.
    pub fn parse(
        text: &str,
        matching_of: impl Fn(&str) -> Option<Matching>,
    ) -> Result<Self, String> {
        let text = text.trim().to_owned();
        let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let (tool, pattern) = parts.map_or((&*text, None), |(tool, p)| (tool, Some(p.trim())));
        let kind = match matching_of(tool.trim()) {
            Some(Matching::Commands) => command_kind(pattern.unwrap_or("*")),
            Some(Matching::Files(Access::Read)) if pattern.is_some_and(is_url) => {
                pages_kind(pattern.unwrap_or_default())
            }
            Some(Matching::Files(Access::Read)) => {
                files_kind(Access::Read, pattern.unwrap_or("/**"))
            }
            Some(Matching::Files(access)) => files_kind(access, pattern.unwrap_or("**")),
            Some(Matching::Name) if !text.contains([' ', '(']) => Ok(Kind::Name),
            _ => Err(FORMS.into()),
        };
        let kind = kind.map_err(|reason| format!("`{text}` is not a rule: {reason}"))?;
        Ok(Self { text, kind })
    }

    /// The rule that "always" adds for a simple command.
    pub(super) fn for_command(words: &[Word]) -> Option<Self> {
        let sources: Vec<_> = words.iter().map(|word| &*word.source).collect();
        let is_prefix = |prefix: &&&str| sources.starts_with(&Vec::from_iter(prefix.split(' ')));
        let pattern = match ROUTINE.iter().find(is_prefix) {
            Some(prefix) => format!("{prefix} *"),
            // In a rule, the star of `rm *` would stand for any arguments.
            None if sources.last() == Some(&"*") => return None,
            None => sources.join(" "),
        };
        Self::parse(&format!("bash({pattern})"), |_| Some(Matching::Commands)).ok()
    }

    /// The rule for just this path, or without one for all of the project.
    pub(super) fn for_file(access: Access, file: Option<&Path>, project: &Path) -> Option<Self> {
        let pattern = match file {
            Some(file) => globset::escape(file.strip_prefix(project).unwrap_or(file).to_str()?),
            None => "**".into(),
        };
        let tool = match access {
            Access::Read => "read",
            Access::Write => "edit",
        };
        let matching = Matching::Files(access);
        Self::parse(&format!("{tool}({pattern})"), |_| Some(matching)).ok()
    }

    pub(super) fn for_page(url: &Url) -> Option<Self> {
        let text = format!("read({}://{})", url.scheme(), host_of(url));
        Self::parse(&text, |_| Some(Matching::Files(Access::Read))).ok()
    }

    pub(super) fn allows_page(&self, url: &Url) -> bool {
        matches!(&self.kind, Kind::Pages(host) if *host == host_of(url))
    }

    /// The path of a rule for files, less its stars: what its author can be taken to have meant.
    pub(super) fn spelt_out(&self, project: &Path, environment: &Environment) -> Option<PathBuf> {
        let Kind::Files { base, rest, .. } = &self.kind else {
            return None;
        };
        let rest = rest.as_ref().map_or("", |glob| glob.glob().glob());
        let mut path = environment.granted(base.as_ref(), project);
        path.extend(rest.replace('*', "").split('/').filter(|it| !it.is_empty()));
        Some(path)
    }

    pub(super) fn allows_command(&self, command: &[Word]) -> bool {
        matches!(&self.kind, Kind::Command { words, open_ended }
            if command.starts_with(words) && (*open_ended || command.len() == words.len()))
    }

    pub(super) fn allows_file(
        &self,
        wanted: Access,
        file: &Path,
        project: &Path,
        environment: &Environment,
    ) -> bool {
        let Kind::Files { access, base, rest } = &self.kind else {
            return false;
        };
        let base = environment.granted(base.as_ref(), project);
        // A search of a directory reads all that is below it.
        let goes_deep = |glob: &GlobMatcher| !file.is_dir() || glob.glob().glob().ends_with("**");
        let matches = |below| {
            rest.as_ref()
                .is_none_or(|glob| glob.is_match(below) && goes_deep(glob))
        };
        *access == wanted && file.strip_prefix(base).is_ok_and(matches)
    }

    pub(super) fn allows_tool(&self, tool: &str) -> bool {
        let server = self.text.strip_suffix("__*");
        matches!(self.kind, Kind::Name)
            && (self.text == tool || server.is_some() && server == mcp_server_of(tool))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
