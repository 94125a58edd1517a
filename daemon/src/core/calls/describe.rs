//! Tools and calls as text, for a template that cannot carry them.

use std::{fmt::Write, sync::Arc};

use serde_json::{Value, json};

use crate::core::chat::{Call, Content, Message, Reply, ToolSpec};

/// How a model is told to write a call.
pub const FORM: &str =
    "<tool_call>\n{\"name\": \"TOOL\", \"arguments\": {\"ARGUMENT\": \"VALUE\"}}\n</tool_call>";

/// The tools and how to call them, for the system prompt.
pub fn describe_tools(tools: &[ToolSpec]) -> String {
    let mut text = String::from("Tools:\n");
    for tool in tools {
        let required = tool.parameters["required"].as_array();
        let properties = tool.parameters["properties"].as_object();
        let arguments = properties.into_iter().flatten().map(|(name, schema)| {
            let is_required = required.is_some_and(|names| names.iter().any(|it| it == name));
            let mark = if is_required { "" } else { "?" };
            format!("{name}{mark}: {}", describe_schema(schema))
        });
        let arguments = arguments.collect::<Vec<_>>().join(", ");
        let _ = writeln!(text, "- {}({arguments}): {}", tool.name, tool.description);
    }
    text + "To use a tool, end your reply with this and wait for the result:\n" + FORM
}

fn describe_schema(schema: &Value) -> String {
    let kind = schema["type"].as_str();
    let simple = kind.filter(|kind| !matches!(*kind, "array" | "object"));
    match (simple, schema.get("enum"), schema["description"].as_str()) {
        (Some(kind), None, None) => kind.to_owned(),
        (Some(kind), None, Some(description)) => format!("{kind} ({description})"),
        _ => schema.to_string(),
    }
}

/// A JSON Schema for one call of any of these tools, written without tags.
pub fn call_schema(tools: &[ToolSpec]) -> Value {
    let call = |tool: &ToolSpec| {
        json!({
            "type": "object",
            "properties": {"name": {"const": tool.name}, "arguments": tool.parameters},
            "required": ["name", "arguments"],
            "additionalProperties": false,
        })
    };
    json!({"anyOf": Value::from_iter(tools.iter().map(call))})
}

/// A call in the form that [`describe_tools`] teaches.
pub(super) fn as_text(call: &Call) -> String {
    let (name, arguments) = (Value::from(&*call.name), &call.arguments);
    format!("<tool_call>\n{{\"name\": {name}, \"arguments\": {arguments}}}\n</tool_call>")
}

pub fn text_with_calls(reply: &Reply) -> String {
    reply.text.clone() + &Vec::from_iter(reply.calls.iter().map(as_text)).join("\n")
}

/// One message, or a run of results, for a template that knows neither calls nor results.
/// `written` is an answer with its calls, if the model itself wrote those as text.
pub fn without_calls(run: &[Arc<Message>], written: Option<&str>) -> Arc<Message> {
    match &*run[0] {
        Message::Assistant(reply) if !reply.calls.is_empty() => {
            Arc::new(Message::Assistant(Reply {
                text: written.map_or_else(|| text_with_calls(reply), str::to_owned),
                reasoning: reply.reasoning.clone(),
                calls: Vec::new(),
            }))
        }
        Message::Tool { .. } => {
            let mut all = Content::default();
            for content in run.iter().filter_map(|message| message.content()) {
                all.text += &format!("<tool_response>\n{}\n</tool_response>\n", content.text);
                all.images.extend_from_slice(&content.images);
            }
            Arc::new(Message::User(all))
        }
        _ => run[0].clone(),
    }
}
