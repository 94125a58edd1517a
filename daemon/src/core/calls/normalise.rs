//! Fits a call to the tool that it means: other agents' names, and values of the wrong type.

use serde_json::{Value, value::RawValue};

use super::repair;
use crate::core::chat::{
    Call, ToolSpec,
    arguments::{self, Arguments, folded, is_among, is_integer, is_number, means},
};

/// The call that runs. The history keeps the one that the model made.
pub fn normalise(call: &Call, tools: &[ToolSpec]) -> Result<Call, String> {
    let Some(tool) = offered(&call.name, tools) else {
        let names: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
        return Err(match names.is_empty() {
            true => "No tools are offered. Answer in text.".into(),
            false => format!(
                "There is no tool {:?}. Use: {}.",
                call.name,
                names.join(", ")
            ),
        });
    };
    let given: Arguments = serde_json::from_str(&call.arguments)
        .map_err(|error| format!("The arguments are not a JSON object: {error}."))?;
    let unfitted = given.to_json();
    let fitted = fitted(given, &tool.parameters).to_json();
    Ok(Call {
        id: call.id.clone(),
        name: tool.name.clone(),
        arguments: match fitted == unfitted {
            true => call.arguments.clone(),
            false => fitted,
        },
    })
}

pub(super) fn offered<'a>(name: &str, tools: &'a [ToolSpec]) -> Option<&'a ToolSpec> {
    let bare = name.strip_prefix("functions.").unwrap_or(name);
    let exact = tools.iter().find(|tool| tool.name == name);
    let is_meant =
        |it: &&ToolSpec| folded(bare) == folded(&it.name) || is_among(bare, it.other_names);
    exact.or_else(|| only(tools.iter().filter(is_meant)))
}

/// No argument is dropped: what fits nothing is left for the tool to use or refuse.
fn fitted(mut given: Arguments, schema: &Value) -> Arguments {
    let Some(properties) = schema["properties"].as_object() else {
        return given;
    };
    if let [(key, inner)] = &given.0[..]
        && matches!(&**key, "arguments" | "parameters")
        && !properties.contains_key(key)
        && let Some(inner) = as_object(inner)
    {
        given = inner;
    }
    let meant = |key: &String| match properties.contains_key(key) {
        true => Some(key.clone()),
        false => only(properties.keys().filter(|it| means(key, it))).cloned(),
    };
    let meanings: Vec<_> = given.0.iter().map(|(key, _)| meant(key)).collect();
    let entries = given.0.into_iter().zip(&meanings);
    let entries = entries.map(|((key, value), meaning)| {
        // Two keys that mean the same argument are left for the tool to compare.
        let is_sole = |_: &&String| only(meanings.iter().filter(|it| *it == meaning)).is_some();
        let key = meaning.as_ref().filter(is_sole).cloned().unwrap_or(key);
        let retyped = properties.get(&key).and_then(|it| typed(&value, it));
        (key, retyped.unwrap_or(value))
    });
    Arguments(entries.collect())
}

fn as_object(value: &RawValue) -> Option<Arguments> {
    match arguments::string(value) {
        Some(text) => serde_json::from_str(&repair::object(&text, true).ok()?).ok(),
        None => serde_json::from_str(value.get()).ok(),
    }
}

/// The value in the type that its schema asks for, if it has another and converts without doubt.
/// A number keeps its spelling.
pub(super) fn typed(value: &RawValue, schema: &Value) -> Option<Box<RawValue>> {
    if allows(schema, "string") {
        let is_text = is_number(value) && !allows(schema, "number") && !allows(schema, "integer");
        return is_text.then(|| arguments::quoted(value.get()));
    }
    let json = repair::mended(arguments::string(value)?.trim());
    let parsed = RawValue::from_string(json).ok()?;
    let fits = match serde_json::from_str(parsed.get()).ok()? {
        Value::Null => allows(schema, "null"),
        Value::Bool(_) => allows(schema, "boolean"),
        Value::Number(_) => {
            allows(schema, "number") || is_integer(&parsed) && allows(schema, "integer")
        }
        Value::Array(_) => allows(schema, "array"),
        Value::Object(_) => allows(schema, "object"),
        Value::String(_) => false,
    };
    fits.then_some(parsed)
}

pub(super) fn allows(schema: &Value, kind: &str) -> bool {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == kind
        || list("type").any(|it| it == kind)
        || list("anyOf")
            .chain(list("oneOf"))
            .any(|it| allows(it, kind))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
