//! The `edit` tool: replaces a piece of a file's text.

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    change::{self, Rewritten},
    descriptor::Descriptor,
    misspelt,
    parameter::{Kind::*, Role::*},
    placeholder,
    replace::{is_exact_and_unique, replace},
};
use crate::tools::{Access, Action, CallContext, Matching, seen::Sight};

const MOST_EDITS: usize = 100;

pub const TOOL: Descriptor = Descriptor {
    name: "edit",
    other_names: "editfile replace strreplace replaceinfile searchreplace multiedit",
    description: "Replace old, which must be unique, with new.",
    parameters: &[
        Required.of("path", Text, "relativepath"),
        Required.of("old", Text, "oldcontent"),
        Required.of("new", Text, "newcontent"),
        Optional.of("all", Flag, "allowmultiple"),
        Unlisted.of("edits", List, "changes replacements"),
        Unlisted.of("expected_replacements", Count, ""),
        Unlisted.of("use_regex", Only("false"), "ignorecase regex"),
        Unlisted.of("command", Only("strreplace"), ""),
    ],
    rules: Matching::Files(Access::Write),
    prepare,
};

/// A call, or one item of its `edits`.
#[derive(Deserialize)]
struct Arguments {
    path: Option<String>,
    old: Option<String>,
    new: Option<String>,
    all: Option<bool>,
    expected_replacements: Option<usize>,
    edits: Option<String>,
}

struct Edit {
    old: String,
    new: String,
    all: bool,
    expected: Option<usize>,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let (path, edits) = edits_of(TOOL.bind(arguments)?)?;
    let rewrite = |name: &str, before: Option<&[u8]>, sight| {
        let Some(before) = before else {
            match misspelt::hint(&context.resolve(&path)?, context) {
                hint if hint.is_empty() => bail!("it does not exist. Use write."),
                hint => bail!("it does not exist{hint}"),
            }
        };
        let (mut after, mut places) = (before.to_vec(), 0);
        for (number, edit) in (1..).zip(&edits) {
            let count;
            (after, count) = edit
                .apply(&after, sight)
                .map_err(|error| match edits.len() {
                    1 => error,
                    _ => error.context(format!("edit {number} of `edits` fails, so none was made")),
                })?;
            places += count;
        }
        let mut report = format!("Edited {name}");
        if places > 1 {
            report += &format!(" in {places} places");
        }
        if sight == Sight::Outdated {
            report += ", which had changed since you last saw it";
        }
        Ok(Rewritten {
            shows_place: places == 1,
            ..(after, report).into()
        })
    };
    let joined = |text: fn(&Edit) -> &str| Vec::from_iter(edits.iter().map(text)).join("\n");
    let (old, new) = (joined(|edit| &edit.old), joined(|edit| &edit.new));
    change::prepare(&path, (&old, &new), context, rewrite)
}

/// The file, and what is to be done to it in order.
fn edits_of(mut call: Arguments) -> anyhow::Result<(String, Vec<Edit>)> {
    let wrong = |problem: &str| anyhow!("Wrong arguments: {problem}. Nothing was done.");
    let (mut path, all) = (call.path.take(), call.all);
    let items = match call.edits.take() {
        None => vec![call],
        Some(_)
            if call.old.is_some() || call.new.is_some() || call.expected_replacements.is_some() =>
        {
            return Err(wrong("give either `edits`, or `old` and `new`"));
        }
        Some(list) => {
            let items: Vec<&RawValue> = serde_json::from_str(&list).unwrap_or_default();
            let is_object = |item: &&RawValue| item.get().starts_with('{');
            if !(1..=MOST_EDITS).contains(&items.len()) || !items.iter().all(is_object) {
                let problem = format!("`edits` must be 1 to {MOST_EDITS} objects with old and new");
                return Err(wrong(&problem));
            }
            let bound = items.iter().map(|item| TOOL.bind(item.get()));
            bound.collect::<Result<_, _>>().context("In `edits`")?
        }
    };
    let mut edits = Vec::new();
    for item in items {
        let is_elsewhere = item
            .path
            .is_some_and(|own| *path.get_or_insert(own.clone()) != own);
        if is_elsewhere || item.edits.is_some() {
            return Err(wrong("`edits` must be one list for one file"));
        }
        let expected = item.expected_replacements;
        edits.push(Edit {
            old: item.old.ok_or_else(|| wrong("missing field `old`"))?,
            new: item.new.ok_or_else(|| wrong("missing field `new`"))?,
            all: item.all.or(all).unwrap_or(expected > Some(1)),
            expected,
        });
    }
    Ok((path.ok_or_else(|| wrong("missing field `path`"))?, edits))
}

impl Edit {
    /// The new content, and the number of places that changed.
    fn apply(&self, content: &[u8], sight: Sight) -> anyhow::Result<(Vec<u8>, usize)> {
        placeholder::refuse(&self.old, &self.new, "new")?;
        let replaced = replace(content, &self.old, &self.new, self.all);
        if sight == Sight::Outdated && !is_exact_and_unique(content, &self.old) {
            replaced.context("it has changed since you last saw it")?;
            bail!(change::OUTDATED);
        }
        let (after, count) = replaced?;
        ensure!(
            self.expected.is_none_or(|expected| expected == count),
            "old matches {count} times, which is not `expected_replacements`."
        );
        Ok((after, count))
    }
}
