//! The JSON that scripts read: `--json` lines, lists and exports.

use jiff::Timestamp;
use mm_proto::v1::{Action, Activity, Event, Question, Session, Undone, Usage, event::Kind};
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
        bodies.push(("usage", usage(&answer.usage.unwrap_or_default())));
    }
    let objects = bodies.into_iter().map(|(kind, body)| {
        let time = time(event.time_ms).to_string();
        let head = json!({"type": kind, "number": event.number, "turn": event.turn, "time": time});
        merge(head, body)
    });
    objects.collect()
}

/// The fields of one object, then those of another.
pub fn merge(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

pub fn body(kind: &Kind) -> (&'static str, Value) {
    match kind {
        Kind::Configured(it) => (
            "configured",
            json!({
                "profile": it.profile,
                "provider": it.provider,
                "base_url": it.base_url,
                "model": it.model,
                "tools": it.tools,
            }),
        ),
        Kind::Queued(it) => ("queued", question(it.question.as_ref())),
        Kind::Asked(it) => {
            let mode = json!({"mode": word(it.mode().as_str_name())});
            ("asked", merge(question(it.question.as_ref()), mode))
        }
        Kind::Answer(it) => {
            let calls = it.calls.iter().map(|call| {
                let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
                json!({"id": call.id, "name": call.name, "arguments": arguments})
            });
            (
                "answer",
                json!({
                    "text": it.text,
                    "reasoning": it.reasoning,
                    "calls": calls.collect::<Value>(),
                    "end": word(it.end().as_str_name()),
                }),
            )
        }
        Kind::ApprovalAsked(it) => {
            let why = json!({"reason": it.reason, "rules": it.rules});
            ("approval_asked", merge(action(it.action.as_ref()), why))
        }
        Kind::ApprovalAnswered(it) => (
            "approval_answered",
            json!({
                "approval": it.approval,
                "decision": word(it.decision().as_str_name()),
                "reason": it.reason,
                "client": it.client_name,
            }),
        ),
        Kind::ToolStarted(it) => {
            let count = json!({"count": it.count, "limit": it.limit});
            ("tool_started", merge(action(it.action.as_ref()), count))
        }
        Kind::ToolFinished(it) => {
            let result = json!({"status": word(it.status().as_str_name()), "output": it.output});
            ("tool_finished", merge(action(it.action.as_ref()), result))
        }
        Kind::TurnEnded(it) => (
            "turn_ended",
            json!({
                "outcome": word(it.outcome().as_str_name()),
                "message": it.message,
                "denied_calls": it.denied_calls,
            }),
        ),
        Kind::Notice(it) => (
            "notice",
            json!({
                "severity": word(it.severity().as_str_name()),
                "text": it.text,
            }),
        ),
        Kind::Compacted(it) => (
            "compacted",
            json!({
                "method": word(it.method().as_str_name()),
                "summary": it.summary,
                "tokens_before": it.tokens_before,
                "tokens_after": it.tokens_after,
                "background": it.background,
            }),
        ),
        Kind::CommandRan(it) => (
            "command_ran",
            json!({
                "asker": it.asker,
                "command": it.command,
                "output": it.output,
                "failed": it.failed,
            }),
        ),
        Kind::Undone(it) => ("undone", merge(json!({"undone_turn": it.turn}), files(it))),
        Kind::Redone(it) => ("redone", merge(json!({"redone_turn": it.turn}), files(it))),
    }
}

fn files(it: &Undone) -> Value {
    json!({"restored": it.restored, "deleted": it.deleted, "kept": it.kept, "notes": it.notes})
}

fn question(question: Option<&Question>) -> Value {
    question.map_or(
        json!({}),
        |it| json!({"asker": it.asker, "text": it.text, "attachments": it.attachments}),
    )
}

fn action(action: Option<&Action>) -> Value {
    action.map_or(json!({}), |it| {
        json!({
            "call_id": it.call_id,
            "tool": it.tool,
            "subject": it.subject,
            "path": it.path,
            "diff": it.diff,
        })
    })
}

fn usage(usage: &Usage) -> Value {
    json!({
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cached_tokens,
        "completion_tokens": usage.completion_tokens,
        "read_ms": usage.read_ms,
        "write_ms": usage.write_ms,
        "window": usage.window,
    })
}
