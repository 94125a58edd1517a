//! Binds a call's arguments to a built-in tool's parameters. Each is used, or refused by name.

use anyhow::{Context, bail, ensure};
use serde_json::{Value, value::RawValue};

use crate::core::chat::arguments::{self, Arguments, is_among, means};

/// Arguments that only say why a call is made.
const LABELS: &str = "comment description explanation instruction instructions intent \
    justification purpose rationale reason reasoning summary taskprogress thought title";

pub struct Parameter {
    pub name: &'static str,
    pub role: Role,
    kind: Kind,
    /// Its names in other agents and in earlier schemas: in lower case and without `_`.
    other_names: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Required,
    Optional,
    /// Not in the spec, where it would cost tokens, but models know it from other agents.
    Unlisted,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// A shell command, or a list of a program and its arguments.
    Shell,
    /// A list, which is passed on as JSON text.
    List,
    Count,
    Flag,
    /// A line number, or -1 for the last.
    LastLine,
    /// `[first, last]` or `first-last`, which set these two parameters.
    Lines(&'static str, &'static str),
    /// Sets this parameter, in seconds.
    Milliseconds(&'static str),
    /// Sets this flag to the opposite.
    Not(&'static str),
    /// Sets this flag: one of the first words turns it on, and one of the second off.
    Choice(&'static str, &'static str, &'static str),
    /// Accepted with these values, which ask for what the tool does anyway.
    Only(&'static str),
}

impl Role {
    pub const fn of(self, name: &'static str, kind: Kind, other_names: &'static str) -> Parameter {
        Parameter {
            name,
            role: self,
            kind,
            other_names,
        }
    }
}

/// The arguments as an object, by the names of the parameters that they set.
pub fn bind(arguments: &str, parameters: &[Parameter]) -> anyhow::Result<Value> {
    let Arguments(given) = serde_json::from_str(arguments)?;
    let mut settings: Vec<(&str, Value, &str)> = Vec::new();
    for (written, value) in given.iter().filter(|(_, value)| value.get() != "null") {
        let is_meant =
            |it: &&Parameter| means(written, it.name) || is_among(written, it.other_names);
        let Some(parameter) = parameters.iter().find(is_meant) else {
            if is_among(written, LABELS) {
                continue;
            }
            let listed = parameters.iter().filter(|it| it.role != Role::Unlisted);
            let names: Vec<_> = listed.map(|it| it.name).collect();
            bail!("there is no `{written}`, only {}", names.join(", "));
        };
        let wrong = || format!("`{written}` must be {}", parameter.kind.wanted());
        for (name, value) in parameter.read(value).with_context(wrong)? {
            if let Some((_, earlier, rival)) = settings.iter().find(|it| it.0 == name) {
                ensure!(*earlier == value, "`{rival}` and `{written}` disagree");
            }
            settings.push((name, value, written));
        }
    }
    Ok(settings
        .into_iter()
        .map(|(name, value, _)| (name, value))
        .collect())
}

impl Parameter {
    pub fn json_type(&self) -> &'static str {
        match self.kind {
            Kind::Count | Kind::LastLine | Kind::Milliseconds(_) => "integer",
            Kind::Flag | Kind::Not(_) => "boolean",
            Kind::List => "array",
            Kind::Text | Kind::Shell | Kind::Lines(..) | Kind::Choice(..) | Kind::Only(_) => {
                "string"
            }
        }
    }

    /// What a value sets, unless it does not fit.
    fn read(&self, value: &RawValue) -> Option<Vec<(&'static str, Value)>> {
        let text = arguments::string(value).unwrap_or_else(|| value.get().into());
        let word = text.trim();
        let flag = || word.to_lowercase().parse::<bool>().ok();
        Some(match self.kind {
            Kind::Shell if value.get().starts_with('[') => vec![(self.name, command(word)?.into())],
            Kind::Text | Kind::Shell if value.get().starts_with(['[', '{']) => return None,
            Kind::List if !word.starts_with('[') => return None,
            Kind::Text | Kind::Shell | Kind::List => vec![(self.name, text.into())],
            Kind::Count => vec![(self.name, count(word)?.into())],
            Kind::Flag => vec![(self.name, flag()?.into())],
            Kind::LastLine => vec![(self.name, last_line(word)?.into())],
            Kind::Lines(first, last) => {
                let (from, to) = word.trim_matches(['[', ']']).split_once([',', '-', ':'])?;
                vec![(first, count(from)?.into()), (last, last_line(to)?.into())]
            }
            Kind::Milliseconds(name) => vec![(name, count(word)?.div_ceil(1000).into())],
            Kind::Not(name) => vec![(name, (!flag()?).into())],
            Kind::Choice(name, on, _) if is_among(word, on) => vec![(name, true.into())],
            Kind::Choice(name, _, off) if is_among(word, off) => vec![(name, false.into())],
            Kind::Only(values) if is_among(word, values) => Vec::new(),
            Kind::Choice(..) | Kind::Only(_) => return None,
        })
    }
}

impl Kind {
    fn wanted(self) -> String {
        let first = |words: &'static str| words.split(' ').next().unwrap_or(words);
        match self {
            Self::Text | Self::Shell => "a string".into(),
            Self::List => "a list".into(),
            Self::Count | Self::LastLine | Self::Milliseconds(_) => "a whole number from 0".into(),
            Self::Flag | Self::Not(_) => "true or false".into(),
            Self::Lines(..) => "[first line, last line]".into(),
            Self::Choice(_, on, off) => format!("{} or {}", first(on), first(off)),
            Self::Only(values) => format!("{}, or left out", first(values)),
        }
    }
}

/// `None` if the list may as well be several commands, or a pipeline cut into words.
fn command(list: &str) -> Option<String> {
    let words: Vec<String> = serde_json::from_str(list).ok()?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let is_shell = |program: &str| matches!(program.rsplit('/').next(), Some("bash" | "sh"));
    let is_operator = |word: &&str| matches!(*word, "&&" | "||" | "|" | ">" | ">>" | "<" | "2>&1");
    match words[..] {
        [script] => Some(script.into()),
        [shell, "-c" | "-lc", script] if is_shell(shell) => Some(script.into()),
        [program, ..] if program.contains(' ') || words.iter().any(is_operator) => None,
        _ => Some(shell_words::join(words)),
    }
}

fn count(text: &str) -> Option<u64> {
    let text = text.trim();
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn last_line(text: &str) -> Option<u64> {
    count(text).or((text.trim() == "-1").then_some(u64::MAX))
}
