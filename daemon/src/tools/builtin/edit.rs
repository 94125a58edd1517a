//! The `edit` tool: replaces a piece of a file's text.

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::{
    change,
    descriptor::Descriptor,
    parameter::{Kind::*, Role::*},
    placeholder,
    replace::replace,
};
use crate::tools::{Access, Action, CallContext, Matching, seen::Sight};

pub const TOOL: Descriptor = Descriptor {
    name: "edit",
    other_names: "editfile replace strreplace replaceinfile searchreplace",
    description: "Replace old, which must be unique, with new.",
    parameters: &[
        Required.of("path", Text, "relativepath"),
        Required.of("old", Text, "oldcontent"),
        Required.of("new", Text, "newcontent"),
        Optional.of("all", Flag, "allowmultiple"),
        Unlisted.of("expected_replacements", Count, ""),
        Unlisted.of("use_regex", Only("false"), "ignorecase regex"),
        Unlisted.of("command", Only("strreplace"), ""),
    ],
    rules: Matching::Files(Access::Write),
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
    expected_replacements: Option<usize>,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let arguments: Arguments = TOOL.bind(arguments)?;
    let (old, new) = (&*arguments.old, &*arguments.new);
    let expected = arguments.expected_replacements;
    let rewrite = |name: &str, before: Option<&[u8]>, sight| {
        let before = before.context("it does not exist. Use write.")?;
        ensure!(sight != Sight::Outdated, change::OUTDATED);
        placeholder::refuse(old, new, "new")?;
        let all = arguments.all.unwrap_or(expected > Some(1));
        let (after, count) = replace(before, old, new, all)?;
        ensure!(
            expected.is_none_or(|expected| expected == count),
            "old matches {count} times, which is not `expected_replacements`."
        );
        Ok(match count {
            1 => (after, format!("Edited {name}")),
            _ => (after, format!("Edited {name} in {count} places")),
        })
    };
    change::prepare(&arguments.path, (old, new), context, rewrite)
}
