//! Reads an agent's run: a trace with one entry a line, or the document of `mm export --json`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;

use super::replay::script::{Call, Entry};

pub fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let values = serde_json::Deserializer::from_str(text).into_iter();
    let values: Vec<Value> = values.collect::<Result<_, _>>()?;
    match values.first().and_then(|it| it["events"].as_array()) {
        Some(events) => Ok(of_export(events)),
        None => serde_json::from_value(values.into()).context("it is no trace and no export"),
    }
}

fn of_export(events: &[Value]) -> Vec<Entry> {
    let text = |value: &Value| value.as_str().map(String::from);
    let entry = |(index, event): (usize, &Value)| {
        let call = |call: &Value| {
            let is_result =
                |it: &&Value| it["type"] == "tool_finished" && it["call_id"] == call["id"];
            let result = events[index..].iter().find(is_result);
            Call {
                name: text(&call["name"]).unwrap_or_default(),
                arguments: call["arguments"].as_object().cloned().unwrap_or_default(),
                output: result
                    .and_then(|it| text(&it["output"]))
                    .unwrap_or_default(),
            }
        };
        match event["type"].as_str()? {
            "asked" => Some(Entry {
                question: text(&event["text"]),
                ..Entry::default()
            }),
            "answer" => Some(Entry {
                question: None,
                reasoning: text(&event["reasoning"]),
                text: text(&event["text"]),
                calls: event["calls"].as_array()?.iter().map(call).collect(),
            }),
            _ => None,
        }
    };
    events.iter().enumerate().filter_map(entry).collect()
}
