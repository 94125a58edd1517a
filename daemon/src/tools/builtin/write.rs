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
    ensure!(
        lines != 1 || !has_escaped_line_breaks(content),
        "`content` is one line, with a backslash and an n where lines should end. Send it again \
         with real line breaks. If you meant that one line, write it with bash."
    );
    let rewrite = |name: &str, before: Option<&[u8]>, sight| {
        let Some(before) = before else {
            return Ok((content.into(), format!("Created {name}")).into());
        };
        if arguments.append {
            let after = text::appending(before, content)?;
            return Ok((after, format!("Appended to {name}")).into());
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
        Ok((after, format!("Replaced {name}")).into())
    };
    change::prepare(&arguments.path, ("", content), context, rewrite)
}

/// Whether `\n` stands outside quotes more than once, and no backslash there has another use.
fn has_escaped_line_breaks(line: &str) -> bool {
    let (mut count, mut quote) = (0, None);
    let mut bytes = line.bytes();
    let mut previous = b' ';
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', Some(_)) => _ = bytes.next(),
            (b'\\', None) => match bytes.next() {
                Some(b'n') => count += 1,
                Some(b'r' | b't' | b'"' | b'\'' | b'\\') => {}
                _ => return false,
            },
            // An apostrophe opens no quote.
            (b'\'', None) if previous.is_ascii_alphanumeric() => {}
            (b'"' | b'\'' | b'`', None) => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => {}
        }
        previous = byte;
    }
    count > 1
}
