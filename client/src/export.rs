//! A session as one document, which is safe to show in a terminal.

use mm_proto::v1::{AnswerEnd, Event, Session, ToolStatus, event::Kind};
use serde_json::Value;

use crate::{
    json::{self, word},
    render::{changes, rewind, safe, undo},
};

pub fn document(session: &Session, events: &[Event], as_json: bool) -> String {
    if as_json {
        let events: Value = events.iter().flat_map(json::event).collect();
        let document = serde_json::json!({"session": json::session(session), "events": events});
        return json::escape_controls(&format!("{document:#}\n"));
    }
    let mut blocks = vec![format!("# {}", session.name)];
    for kind in events.iter().filter_map(|event| event.kind.as_ref()) {
        blocks.extend(blocks_of(kind).into_iter().filter(|it| !it.is_empty()));
    }
    safe::text(&blocks.join("\n\n")) + "\n"
}

fn blocks_of(kind: &Kind) -> Vec<String> {
    match kind {
        Kind::Configured(it) => vec![format!("*Model: {} ({})*", it.model, it.provider)],
        Kind::Asked(it) => {
            let question = it.question.clone().unwrap_or_default();
            let title = format!("## Question from {}", question.asker);
            let attached = question.attachments.iter();
            let mut blocks = vec![title, question.text];
            blocks.extend(attached.map(|name| format!("*Attached: {name}*")));
            blocks.push("## Answer".into());
            blocks
        }
        Kind::Answer(it) => {
            let end = match it.end() {
                AnswerEnd::Complete | AnswerEnd::Unspecified => String::new(),
                end => format!("*({})*", word(end.as_str_name())),
            };
            vec![quoted(&it.reasoning), it.text.trim_end().into(), end]
        }
        Kind::ToolFinished(it) => {
            let action = it.action.clone().unwrap_or_default();
            let title = match it.status() {
                ToolStatus::Ok => format!("**{}**", action.tool),
                status => format!("**{}** ({})", action.tool, word(status.as_str_name())),
            };
            let (subject, diff) = (fenced("", &action.subject), fenced("diff", &action.diff));
            let mut blocks = vec![title, subject, diff, fenced("", &it.output)];
            for file in action.changes.iter().flat_map(|it| &it.files) {
                blocks.push(fenced("diff", &format!("{}\n{}", file.path, file.diff)));
            }
            blocks
        }
        Kind::CommandRan(it) => {
            let title = format!("## Command from {}", it.asker);
            vec![title, fenced("sh", &it.command), fenced("", &it.output)]
        }
        Kind::Compacted(it) => {
            let (before, after) = (it.tokens_before, it.tokens_after);
            let title = format!("*Compacted from {before} to {after} tokens.*");
            vec![title, quoted(&it.summary)]
        }
        Kind::Undone(it) => vec!["*Undo:*".into(), fenced("", &undo::text(it))],
        Kind::Redone(it) => vec!["*Redo:*".into(), fenced("", &undo::text(it))],
        Kind::Rewound(it) => vec![quoted(&rewind::rewound(it))],
        Kind::Checked(it) => vec![quoted(&rewind::checked(it)), fenced("", &it.output)],
        Kind::Notice(it) => vec![quoted(&it.text)],
        Kind::TurnEnded(it) => {
            let changed = it.changes.as_ref().map(changes::text).unwrap_or_default();
            vec![quoted(&it.message), fenced("", &changed)]
        }
        Kind::Queued(_)
        | Kind::Validated(_)
        | Kind::ApprovalAsked(_)
        | Kind::ApprovalAnswered(_)
        | Kind::ModeChanged(_)
        | Kind::ToolStarted(_) => Vec::new(),
    }
}

pub fn quoted(text: &str) -> String {
    let lines = text.trim().lines().map(|line| format!("> {line}"));
    Vec::from_iter(lines).join("\n")
}

/// The fence is longer than any run of backticks inside, so the text cannot close it.
pub fn fenced(language: &str, text: &str) -> String {
    // First, since what it removes may stand between backticks.
    let text = safe::text(text);
    if text.is_empty() {
        return String::new();
    }
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(3.max(longest + 1));
    let text = text.trim_end_matches('\n');
    format!("{fence}{language}\n{text}\n{fence}")
}
