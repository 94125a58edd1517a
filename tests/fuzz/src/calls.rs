//! Calls written as text: no cut changes the outcome, no text is lost, and every call is sendable.

use std::{collections::HashSet, sync::Arc};

use mmd::parsers::{Finished, Reader, Shown, ToolSpec, normalise};
use serde_json::{Map, Value, json};

/// A part of every tag that is taken out of an answer without calls.
const REASONING: [&str; 6] = ["think", "THINK", "<|", "|>", "steps:", "FINAL"];

pub fn check(input: &[u8]) {
    let answer = String::from_utf8_lossy(input);
    for reader in [new_reader, || new_reader().relaying()] {
        let (shown, finished) = read(reader(), [&*answer]);
        let (shown_in_pieces, finished_in_pieces) = read(reader(), crate::pieces(&answer));
        assert_eq!(shown_in_pieces, shown);
        assert_eq!(finished_in_pieces.calls, finished.calls);
        assert_eq!(finished.written, answer);
        assert_eq!(finished_in_pieces.stall, finished.stall);
        let has_reasoning = REASONING.iter().any(|tag| answer.contains(tag));
        if finished.calls.is_empty() && !has_reasoning {
            assert_eq!(shown.text, answer);
        }
        check_sendable(&finished);
    }
}

pub(crate) fn new_reader() -> Reader {
    Reader::new(tools(), true)
}

pub(crate) fn check_sendable(finished: &Finished) {
    let is_object = |json: &str| serde_json::from_str::<Map<String, Value>>(json).is_ok();
    let mut ids = HashSet::new();
    for call in finished.calls.iter().map(|gathered| &gathered.call) {
        assert!(
            ids.insert(&call.id) && is_object(&call.arguments),
            "{call:?}"
        );
        if let Ok(runs) = normalise(call, &tools()) {
            assert!(is_object(&runs.arguments), "{runs:?}");
        }
    }
}

fn read<'a>(mut reader: Reader, deltas: impl IntoIterator<Item = &'a str>) -> (Shown, Finished) {
    let mut parts: Vec<_> = deltas.into_iter().map(|it| reader.text(it)).collect();
    let finished = reader.finish(false, "id");
    parts.push(finished.rest.clone());
    let shown = Shown {
        text: parts.iter().map(|part| &*part.text).collect(),
        reasoning: parts.iter().map(|part| &*part.reasoning).collect(),
    };
    (shown, finished)
}

fn tools() -> Arc<[ToolSpec]> {
    thread_local! {
        static TOOLS: Arc<[ToolSpec]> = {
            let tool = |name: &str, properties| ToolSpec {
                name: name.into(),
                other_names: if name == "bash" { "shell" } else { "" },
                description: String::new(),
                parameters: json!({"type": "object", "properties": properties}),
            };
            let of = |kind| json!({"type": kind});
            Arc::new([
                tool("bash", json!({"command": of("string"), "env": of("object")})),
                tool("read", json!({"path": of("string"), "limit": of("integer")})),
                tool("edit", json!({"all": of("boolean"), "old": {"anyOf": [of("array")]}})),
            ])
        };
    }
    TOOLS.with(Arc::clone)
}
