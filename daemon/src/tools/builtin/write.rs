//! The `write` tool: creates a file, replaces one that the model has read, or appends to one.

use anyhow::{bail, ensure};
use serde::Deserialize;

use super::{
    change,
    descriptor::Descriptor,
    parameter::{Kind::*, Role::*},
    placeholder,
};
use crate::tools::{Access, Action, CallContext, Matching, seen::Sight, text};

pub const TOOL: Descriptor = Descriptor {
    name: "write",
    other_names: "writefile writetofile createfile",
    description: "Write a file.",
    parameters: &[
        Required.of("path", Text, "relativepath"),
        Required.of("content", Text, "filecontent"),
        Unlisted.of("append", Flag, ""),
        Unlisted.of(
            "mode",
            Choice("append", "append a", "overwrite w write rewrite replace"),
            "writemode",
        ),
        Unlisted.of("overwrite", Only("true"), ""),
        Unlisted.of(
            "create_dirs",
            Only("true"),
            "createdirectories createparents",
        ),
        Unlisted.of("encoding", Only("utf8"), ""),
        Unlisted.of("line_count", Count, ""),
    ],
    rules: Matching::Files(Access::Write),
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    content: String,
    #[serde(default)]
    append: bool,
    line_count: Option<usize>,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let arguments: Arguments = TOOL.bind(arguments)?;
    let content = &*arguments.content;
    // Models miscount a little. Far fewer lines than announced means that some were left out.
    let lines = content.lines().count();
    ensure!(
        arguments.line_count.is_none_or(|count| count / 2 <= lines),
        "content has only {lines} lines, far fewer than `line_count`."
    );
    let rewrite = |name: &str, before: Option<&[u8]>, sight| {
        let Some(before) = before else {
            return Ok((content.into(), format!("Created {name}")));
        };
        if arguments.append {
            let after = text::appending(before, content)?;
            return Ok((after, format!("Appended to {name}")));
        }
        let after = text::replacing(before, content)?;
        match sight {
            Sight::Whole => {}
            Sight::Outdated => bail!(change::OUTDATED),
            Sight::Never => bail!("you have not read it. Read it first, or use edit."),
            Sight::Part { first_unseen_line } => bail!(
                "you have not read all of it. Read it from offset {first_unseen_line}, or use edit."
            ),
        }
        placeholder::refuse(&String::from_utf8_lossy(before), content, "content")?;
        Ok((after, format!("Replaced {name}")))
    };
    change::prepare(&arguments.path, ("", content), context, rewrite)
}
