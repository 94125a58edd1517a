//! Rewrites a tool's JSON Schema in the part of the language that every model server takes.
//!
//! llama-server turns a schema into a grammar and fails the request over what it cannot turn. Ollama
//! drops `$ref` and `oneOf`. Templates stumble over a list of types or an array without `items`.
//! One form serves them all, so a session's saved tools outlast a move to another server. It may
//! allow more than the original, which the MCP server still checks.

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

const MAX_DEPTH: usize = 32;
/// References can make a small schema stand for a huge one.
const MAX_PARTS: usize = 2000;
/// A grammar spells out each repetition, and llama-server refuses a few thousand.
const MAX_REPETITIONS: u64 = 100;
const TYPES: [&str; 7] = [
    "array", "boolean", "integer", "null", "number", "object", "string",
];

/// The error says why the tool cannot be offered.
pub fn mend(root: &Value) -> anyhow::Result<Value> {
    let mut mender = Mender {
        root,
        inside: vec!["#".into()],
        parts: 0,
    };
    let mut schema = mender.schema(root, 0)?;
    // Servers read the arguments from `properties` alone.
    if let Some(Value::Array(ways)) = schema.remove("anyOf") {
        for way in ways {
            let properties = way.get("properties").cloned().unwrap_or(json!({}));
            merge(
                &mut schema,
                Object::from_iter([("properties".into(), properties)]),
            );
        }
    }
    let kind = schema.entry("type").or_insert("object".into());
    ensure!(kind == "object", "its arguments are not an object");
    schema.entry("properties").or_insert(json!({}));
    let mut schema = Value::Object(schema);
    ensure!(!has_ref_key(&schema), "it has an argument named `$ref`");
    schema.sort_all_objects();
    Ok(schema)
}

struct Mender<'a> {
    root: &'a Value,
    /// The references that are being written out.
    inside: Vec<String>,
    parts: usize,
}

impl Mender<'_> {
    fn part(&mut self, schema: &Value, depth: usize) -> anyhow::Result<Value> {
        let schema = self.schema(schema, depth + 1)?;
        // To llama-server, an empty schema means an object.
        Ok(match schema.is_empty() {
            true => json!({"description": "Any value"}),
            false => schema.into(),
        })
    }

    fn schema(&mut self, written: &Value, depth: usize) -> anyhow::Result<Object> {
        self.parts += 1;
        ensure!(
            self.parts <= MAX_PARTS,
            "its schema has over {MAX_PARTS} parts"
        );
        ensure!(
            depth <= MAX_DEPTH,
            "its schema is nested over {MAX_DEPTH} deep"
        );
        let Some(written) = written.as_object() else {
            return Ok(Object::new());
        };
        if let Some(Value::Array(types)) = written.get("type") {
            return self.one_for_each(types, written, depth);
        }
        let kind = written.get("type").and_then(Value::as_str);
        let kind = kind.filter(|kind| TYPES.contains(kind));
        let may_be = |wanted| kind.is_none_or(|kind| kind == wanted);
        let (mut schema, mut included, mut remarks) = (Object::new(), Vec::new(), Vec::new());
        for (key, value) in written {
            let (key, value) = match (&**key, value) {
                ("$ref", Value::String(reference)) => {
                    included.push(self.referred(reference, depth)?);
                    continue;
                }
                ("allOf", Value::Array(all)) => {
                    for part in all {
                        included.push(self.schema(part, depth + 1)?);
                    }
                    continue;
                }
                ("anyOf" | "oneOf", Value::Array(ways)) if !ways.is_empty() => {
                    ("anyOf", self.each(ways, depth)?)
                }
                ("properties", Value::Object(properties)) if may_be("object") => {
                    let allowed = properties.iter().filter(|(_, it)| **it != false);
                    let mend = |(name, it): (&String, _)| Ok((name.clone(), self.part(it, depth)?));
                    (
                        &**key,
                        allowed
                            .map(mend)
                            .collect::<anyhow::Result<Object>>()?
                            .into(),
                    )
                }
                ("additionalProperties", Value::Object(_)) if may_be("object") => {
                    (&**key, self.part(value, depth)?)
                }
                ("items" | "prefixItems", Value::Array(tuple))
                    if may_be("array") && !tuple.is_empty() =>
                {
                    ("items", json!({"anyOf": self.each(tuple, depth)?}))
                }
                ("items", _) if may_be("array") && !written.contains_key("prefixItems") => {
                    (&**key, self.part(value, depth)?)
                }
                ("const", _) => ("enum", json!([value])),
                (key, _) if is_taken(key, value, kind) => (key, value.clone()),
                (key, _) => {
                    remarks.extend(is_worth_telling(key).then(|| remark(key, value)));
                    continue;
                }
            };
            schema.insert(key.into(), value);
        }
        for more in included {
            merge(&mut schema, more);
        }
        if schema.get("type").is_some_and(|kind| kind == "array") {
            schema
                .entry("items")
                .or_insert(json!({"description": "Any value"}));
        }
        if !remarks.is_empty() {
            let said = schema.get("description").and_then(Value::as_str);
            let text = format!("{} ({})", said.unwrap_or_default(), remarks.join(", "));
            schema.insert("description".into(), text.trim_start().into());
        }
        Ok(schema)
    }

    fn each(&mut self, schemas: &[Value], depth: usize) -> anyhow::Result<Value> {
        schemas.iter().map(|it| self.part(it, depth)).collect()
    }

    /// A list of types becomes a choice of schemas with one type each.
    fn one_for_each(
        &mut self,
        types: &[Value],
        written: &Object,
        depth: usize,
    ) -> anyhow::Result<Object> {
        let mut shared = written.clone();
        let description = shared.remove("description");
        ensure!(types.len() <= TYPES.len(), "its schema lists unknown types");
        let with = |kind: &Value| {
            let mut way = if kind == "null" {
                json!({})
            } else {
                shared.clone().into()
            };
            way["type"] = kind.clone();
            way
        };
        let ways = Vec::from_iter(types.iter().map(with));
        self.schema(&json!({"description": description, "anyOf": ways}), depth)
    }

    fn referred(&mut self, reference: &str, depth: usize) -> anyhow::Result<Object> {
        let Some(pointer) = reference.strip_prefix('#') else {
            bail!("its schema refers to another document");
        };
        let pointer = percent_encoding::percent_decode_str(pointer).decode_utf8_lossy();
        let target = self.root.pointer(&pointer);
        let target = target.with_context(|| format!("its schema has no {reference}"))?;
        if self.inside.iter().any(|it| it == reference) {
            // A schema that holds itself ends here, with any value of its type.
            return self.schema(&json!({"type": target.get("type")}), depth + 1);
        }
        self.inside.push(reference.into());
        let schema = self.schema(target, depth + 1);
        self.inside.pop();
        schema
    }
}

/// Whether a keyword that holds no schema can stay as it is, in a schema of this type.
fn is_taken(key: &str, value: &Value, kind: Option<&str>) -> bool {
    match key {
        "type" => kind.is_some(),
        "description" | "title" | "format" => value.is_string(),
        "required" => (value.as_array()).is_some_and(|names| names.iter().all(Value::is_string)),
        "enum" => value.as_array().is_some_and(|values| !values.is_empty()),
        "default" | "examples" => !has_ref_key(value),
        "additionalProperties" | "uniqueItems" | "deprecated" | "nullable" => value.is_boolean(),
        "minLength" | "maxLength" | "minItems" | "maxItems" => {
            value.as_u64().is_some_and(|it| it <= MAX_REPETITIONS)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf" => {
            value
                .as_i64()
                .is_some_and(|it| it.unsigned_abs() <= 1 << 53)
                || (value.is_number() && kind == Some("number"))
        }
        _ => false,
    }
}

/// Whether the description should say what a keyword that cannot stay did.
fn is_worth_telling(key: &str) -> bool {
    key == "pattern" || key.starts_with("min") || key.starts_with("max")
}

fn remark(key: &str, value: &Value) -> String {
    match value {
        Value::String(text) => format!("{key}: {text}"),
        _ => format!("{key}: {value}"),
    }
}

/// Adds what another schema demands. Where both have a keyword, the first one's holds.
fn merge(schema: &mut Object, more: Object) {
    for (key, value) in more {
        match (&*key, schema.get_mut(&key), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, property) in more {
                    let known = own.get_mut(&name).and_then(|it| it.get_mut("enum"));
                    match known.zip(property["enum"].as_array()) {
                        Some((known, values)) => add_new(known, values),
                        None => _ = own.entry(name).or_insert(property),
                    }
                }
            }
            ("required", Some(own), Value::Array(more)) => add_new(own, &more),
            (_, Some(_), _) => {}
            (_, None, value) => _ = schema.insert(key, value),
        }
    }
}

fn add_new(list: &mut Value, more: &[Value]) {
    if let Value::Array(list) = list {
        let new = Vec::from_iter(more.iter().filter(|it| !list.contains(it)).cloned());
        list.extend(new);
    }
}

/// llama-server takes the key for a reference wherever it stands.
fn has_ref_key(value: &Value) -> bool {
    match value {
        Value::Object(object) => object.contains_key("$ref") || object.values().any(has_ref_key),
        Value::Array(items) => items.iter().any(has_ref_key),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_argument(schema: &Value) -> anyhow::Result<Value> {
        let tree = json!({"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}}});
        let definitions = json!({"a name": {"type": "string", "description": "Far"}, "tree": tree});
        let mended = mend(&json!({"properties": {"a": schema}, "$defs": definitions}))?;
        Ok(mended["properties"]["a"].clone())
    }

    #[test]
    fn mends_what_a_server_would_refuse_or_drop() {
        let (any, string) = (
            json!({"description": "Any value"}),
            json!({"type": "string"}),
        );
        let sound = json!({"type": "integer", "minimum": 1, "default": 2, "description": "Size"});
        for (written, mended) in [
            (sound.clone(), sound),
            (json!(true), any.clone()),
            (json!(false), Value::Null),
            (
                json!({"type": "text", "required": true, "enum": []}),
                any.clone(),
            ),
            (
                json!({"type": "array"}),
                json!({"type": "array", "items": any}),
            ),
            (
                json!({"oneOf": [string, {"const": 1}]}),
                json!({"anyOf": [string, {"enum": [1]}]}),
            ),
            (
                json!({"prefixItems": [string], "items": false}),
                json!({"items": {"anyOf": [string]}}),
            ),
            (
                json!({"type": ["string", "null"]}),
                json!({"anyOf": [string, {"type": "null"}]}),
            ),
            (
                json!({"description": "Id", "pattern": "[a-z]+", "maxLength": 5000}),
                json!({"description": "Id (pattern: [a-z]+, maxLength: 5000)"}),
            ),
            (
                json!({"allOf": [{"$ref": "#/$defs/a%20name"}], "description": "Near"}),
                json!({"type": "string", "description": "Near"}),
            ),
            (
                json!({"$ref": "#/$defs/tree"}),
                json!({"type": "object", "properties": {"next": {"type": "object"}}}),
            ),
        ] {
            assert_eq!(of_argument(&written).unwrap(), mended, "{written}");
        }
    }

    #[test]
    fn the_arguments_are_always_an_object_with_properties() {
        assert_eq!(
            mend(&json!({})).unwrap(),
            json!({"type": "object", "properties": {}})
        );
        let way =
            |name: &str| json!({"properties": {"do": {"const": name}, name: {"type": "null"}}});
        let properties =
            json!({"do": {"enum": ["a", "b"]}, "a": {"type": "null"}, "b": {"type": "null"}});
        assert_eq!(
            mend(&json!({"oneOf": [way("a"), way("b")]})).unwrap()["properties"],
            properties
        );
    }

    #[test]
    fn says_why_a_schema_is_past_mending() {
        let level =
            |n: usize| json!({"anyOf": vec![json!({"$ref": format!("#/levels/{}", n + 1)}); 4]});
        let levels = Vec::from_iter((0..10).map(level).chain([json!({})]));
        for (schema, cause) in [
            (
                json!({"$ref": "https://schemas.example/a"}),
                "another document",
            ),
            (json!({"$ref": "#/$defs/gone"}), "has no #/$defs/gone"),
            (json!({"type": "string"}), "not an object"),
            (json!({"properties": {"$ref": {}}}), "named `$ref`"),
            (
                json!({"$ref": "#/levels/0", "levels": levels}),
                "over 2000 parts",
            ),
        ] {
            let error = mend(&schema).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
