//! Describes a tool call to an editor.

use std::path::Path;

use agent_client_protocol::v1::schema as acp;
use mm_proto::v1::Action;

use crate::render::{diff, safe};

pub fn describe(id: acp::ToolCallId, action: &Action) -> acp::ToolCall {
    let kind = match &*action.tool {
        "read" => acp::ToolKind::Read,
        "edit" | "write" => acp::ToolKind::Edit,
        "search" => acp::ToolKind::Search,
        "bash" => acp::ToolKind::Execute,
        _ => acp::ToolKind::Other,
    };
    let title = match kind {
        acp::ToolKind::Execute if !action.subject.is_empty() => action.subject.clone(),
        _ => format!("{} {}", action.tool, action.subject),
    };
    let hunks = hunks(&action.diff);
    let first_read = Some(action.first_line).filter(|&line| line > 0);
    let line = hunks.first().map(|hunk| hunk.line).or(first_read);
    let location = acp::ToolCallLocation::new(&action.path).line(line);
    acp::ToolCall::new(id, safe::visible(title.trim_end()))
        .kind(kind)
        .locations(Vec::from_iter(
            (!action.path.is_empty()).then_some(location),
        ))
        .content(diffs(action.path.as_ref(), hunks))
}

/// The diffs of what a command changed in `directory`.
pub fn changes(action: &Action, directory: &Path) -> Vec<acp::ToolCallContent> {
    let files = action.changes.iter().flat_map(|changes| &changes.files);
    let diffs = files.flat_map(|file| diffs(&directory.join(&file.path), hunks(&file.diff)));
    diffs.collect()
}

pub fn update(id: acp::ToolCallId, fields: acp::ToolCallUpdateFields) -> acp::SessionUpdate {
    acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
}

fn diffs(file: &Path, hunks: Vec<Hunk>) -> Vec<acp::ToolCallContent> {
    let diff = |hunk: Hunk| {
        let old = Some(hunk.old).filter(|old| !old.is_empty());
        acp::Diff::new(file, hunk.new).old_text(old).into()
    };
    hunks.into_iter().map(diff).collect()
}

/// Editors want both sides of a change, and draw the diff themselves.
#[derive(Debug, Default, PartialEq, Eq)]
struct Hunk {
    /// Where it starts in the new file.
    line: u32,
    old: String,
    new: String,
}

fn hunks(diff: &str) -> Vec<Hunk> {
    let mut hunks: Vec<Hunk> = Vec::new();
    let mut lines = diff.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        if line.starts_with("@@") {
            hunks.push(Hunk {
                line: diff::start(line, '+'),
                ..Hunk::default()
            });
        } else if let (Some(hunk), Some((sign, mut text))) =
            (hunks.last_mut(), line.split_at_checked(1))
        {
            if lines.next_if(|next| next.starts_with('\\')).is_some() {
                text = text.trim_end_matches('\n');
            }
            if matches!(sign, " " | "-") {
                hunk.old += text;
            }
            if matches!(sign, " " | "+") {
                hunk.new += text;
            }
        }
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(diff: &str, expected: &[(u32, &str, &str)]) {
        let hunks = hunks(diff);
        let found: Vec<_> = hunks
            .iter()
            .map(|it| (it.line, &*it.old, &*it.new))
            .collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_diff_gives_both_sides_of_each_hunk() {
        check("", &[]);
        check("--- a\n+++ b\n@@ -0,0 +1 @@\n+new\n", &[(1, "", "new\n")]);
        check(
            "@@ -3,2 +3,2 @@\n same\n--- x\n+++ y\n@@ -9 +10 @@\n-a\r\n+b\r\n",
            &[(3, "same\n-- x\n", "same\n++ y\n"), (10, "a\r\n", "b\r\n")],
        );
        check(
            "@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+a\n",
            &[(1, "a", "a\n")],
        );
    }
}
