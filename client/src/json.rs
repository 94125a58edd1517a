//! The JSON that scripts read: `--json` lines, lists and exports.

use jiff::Timestamp;
use mm_proto::v1::{
    Action, Activity, ChangedFiles, Event, Question, Session, ToolCall, Undone, Usage, event::Kind,
};
use serde_json::{Value, json};

use crate::item::Item;

/// The last word of an enum value's name in the API: "OUTCOME_COMPLETED" gives "completed".
pub fn word(name: &str) -> String {
    name.rsplit('_').next().unwrap_or(name).to_ascii_lowercase()
}

pub fn time(milliseconds: i64) -> Timestamp {
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

/// JSON lets DEL and the C1 controls through as they are, and a terminal would obey them.
pub fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// The lines that `--json` prints for an item.
pub fn item(item: &Item) -> Vec<Value> {
    match item {
        Item::Event(it) => event(it),
        Item::Delta(it) => vec![json!({
            "type": "delta",
            "turn": it.turn,
            "text": it.text,
            "reasoning": it.reasoning,
        })],
        Item::CallDelta(it) => vec![json!({
            "type": "call_delta",
            "turn": it.turn,
            "index": it.index,
            "tool": it.tool,
            "path": it.path,
            "argument": it.argument,
            "text": it.text,
            "line": it.line,
        })],
        Item::ToolOutput(it) => vec![json!({
            "type": "tool_output",
            "turn": it.turn,
            "call_id": it.call_id,
            "text": it.text,
        })],
        Item::Session(it) => it.activity.iter().map(progress).collect(),
        Item::Disconnected => vec![json!({"type": "disconnected"})],
    }
}

pub fn progress(activity: &Activity) -> Value {
    json!({
        "type": "progress",
        "activity": word(activity.kind().as_str_name()),
        "detail": activity.detail,
        "done": activity.done,
        "total": activity.total,
        "background": activity.background,
    })
}

/// The line that opens a stream of `--json` lines.
pub fn session_line(it: &Session) -> Value {
    merge(json!({"type": "session"}), session(it))
}

pub fn state(session: &Session) -> String {
    let name = session.state().as_str_name();
    name["SESSION_STATE_".len()..].to_ascii_lowercase()
}

pub fn session(session: &Session) -> Value {
    json!({
        "id": session.id,
        "name": session.name,
        "title": session.title,
        "directory": session.directory,
        "profile": session.profile,
        "model": session.model,
        "state": state(session),
        "created": time(session.create_time_ms).to_string(),
        "updated": time(session.update_time_ms).to_string(),
        "clients": session.clients,
    })
}

/// One object for the event and, after an answer, one for its usage. None for an unknown kind.
pub fn event(event: &Event) -> Vec<Value> {
    let mut bodies: Vec<_> = event.kind.iter().map(body).collect();
    if let Some(Kind::Answer(answer)) = &event.kind {
        bodies.push(usage(&answer.usage.unwrap_or_default()));
    }
    let (number, turn, time) = (event.number, event.turn, time(event.time_ms).to_string());
    let head = || json!({"type": null, "number": number, "turn": turn, "time": time});
    bodies.into_iter().map(|it| merge(head(), it)).collect()
}

/// What a command reports of the event that it wrote.
pub fn result(kind: &Kind) -> Value {
    let mut fields = body(kind);
    fields.as_object_mut().map(|it| it.shift_remove("type"));
    fields
}

/// The fields of one object, then those of another. A key that both have keeps its first place.
fn merge(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

fn body(kind: &Kind) -> Value {
    match kind {
        Kind::Configured(it) => json!({
            "type": "configured",
            "profile": it.profile,
            "provider": it.provider,
            "base_url": it.base_url,
            "model": it.model,
            "tools": it.tools,
        }),
        Kind::Queued(it) => merge(question(&it.question), json!({"type": "queued"})),
        Kind::Asked(it) => merge(
            question(&it.question),
            json!({"type": "asked", "mode": word(it.mode().as_str_name())}),
        ),
        Kind::Answer(it) => json!({
            "type": "answer",
            "text": it.text,
            "reasoning": it.reasoning,
            "calls": it.calls.iter().map(call).collect::<Value>(),
            "end": word(it.end().as_str_name()),
        }),
        Kind::ApprovalAsked(it) => merge(
            action(&it.action),
            json!({"type": "approval_asked", "reason": it.reason, "rules": it.rules}),
        ),
        Kind::ApprovalAnswered(it) => json!({
            "type": "approval_answered",
            "approval": it.approval,
            "decision": word(it.decision().as_str_name()),
            "reason": it.reason,
            "client": it.client_name,
        }),
        Kind::ToolStarted(it) => merge(
            action(&it.action),
            json!({"type": "tool_started", "count": it.count, "limit": it.limit}),
        ),
        Kind::ToolFinished(it) => {
            let status = word(it.status().as_str_name());
            let result = json!({"type": "tool_finished", "status": status, "output": it.output});
            merge(action(&it.action), result)
        }
        Kind::TurnEnded(it) => json!({
            "type": "turn_ended",
            "outcome": word(it.outcome().as_str_name()),
            "message": it.message,
            "denied_calls": it.denied_calls,
            "elapsed_ms": it.elapsed_ms,
            "changes": it.changes.as_ref().map(changes),
        }),
        Kind::ModeChanged(it) => json!({
            "type": "mode_changed",
            "mode": word(it.mode().as_str_name()),
            "client": it.client_name,
        }),
        Kind::Notice(it) => json!({
            "type": "notice",
            "severity": word(it.severity().as_str_name()),
            "text": it.text,
        }),
        Kind::Compacted(it) => json!({
            "type": "compacted",
            "method": word(it.method().as_str_name()),
            "summary": it.summary,
            "tokens_before": it.tokens_before,
            "tokens_after": it.tokens_after,
            "background": it.background,
        }),
        Kind::CommandRan(it) => json!({
            "type": "command_ran",
            "asker": it.asker,
            "command": it.command,
            "output": it.output,
            "failed": it.failed,
        }),
        Kind::Rewound(it) => json!({
            "type": "rewound",
            "part": word(it.part().as_str_name()),
            "from_event": it.from_event,
            "turns": it.turns,
            "text": it.question.as_ref().map_or("", |question| &question.text),
            "kept_files": it.kept_files,
        }),
        Kind::Checked(it) => json!({
            "type": "checked",
            "command": it.command,
            "passed": it.passed,
            "output": it.output,
            "attempt": it.attempt,
            "attempts": it.attempts,
        }),
        Kind::Validated(it) => json!({"type": "validated", "text": it.json}),
        Kind::Undone(it) => merge(json!({"type": "undone", "undone_turn": it.turn}), files(it)),
        Kind::Redone(it) => merge(json!({"type": "redone", "redone_turn": it.turn}), files(it)),
    }
}

fn call(it: &ToolCall) -> Value {
    let arguments: Value = serde_json::from_str(&it.arguments).unwrap_or_default();
    json!({"id": it.id, "name": it.name, "arguments": arguments})
}

fn files(it: &Undone) -> Value {
    json!({"restored": it.restored, "deleted": it.deleted, "kept": it.kept, "notes": it.notes})
}

fn question(question: &Option<Question>) -> Value {
    let it = question.clone().unwrap_or_default();
    json!({"asker": it.asker, "text": it.text, "attachments": it.attachments})
}

fn action(action: &Option<Action>) -> Value {
    let it = action.clone().unwrap_or_default();
    json!({
        "call_id": it.call_id,
        "tool": it.tool,
        "subject": it.subject,
        "path": it.path,
        "diff": it.diff,
        "changes": it.changes.as_ref().map(changes),
        "lines": (it.first_line > 0).then_some([it.first_line, it.last_line]),
    })
}

fn changes(changes: &ChangedFiles) -> Value {
    let files = changes.files.iter().map(|it| {
        json!({
            "path": it.path,
            "kind": word(it.kind().as_str_name()),
            "added": it.added,
            "removed": it.removed,
            "diff": it.diff,
        })
    });
    json!({"files": files.collect::<Value>(), "unlisted": changes.unlisted})
}

fn usage(usage: &Usage) -> Value {
    json!({
        "type": "usage",
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.completion_tokens,
        "read_ms": usage.read_ms,
        "write_ms": usage.write_ms,
        "window": usage.window,
        "drafted_tokens": usage.drafted_tokens,
        "accepted_tokens": usage.accepted_tokens,
    })
}
