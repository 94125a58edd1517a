//! Mends JSON that can mean only one thing. It never closes a string or a bracket.

use serde_json::Value;

use super::literal;

/// The text of a JSON object: `arguments` itself if it is one. The error says what is wrong.
pub(super) fn object(arguments: &str, mend: bool) -> Result<String, String> {
    if matches!(arguments.trim(), "" | "null") {
        return Ok("{}".into());
    }
    match serde_json::from_str(arguments) {
        Ok(Value::Object(_)) => Ok(arguments.to_owned()),
        Ok(Value::String(inner)) if mend => object(&inner, mend),
        Ok(_) => Err("they are not a JSON object".into()),
        Err(error) if !mend => Err(error.to_string()),
        Err(error) => {
            let mended = mended(unfenced(arguments));
            match serde_json::from_str(&mended) {
                Ok(Value::Object(_)) => Ok(mended),
                Ok(Value::String(inner)) => object(&inner, mend),
                _ => Err(error.to_string()),
            }
        }
    }
}

fn unfenced(text: &str) -> &str {
    let inner = text.trim().strip_prefix("```");
    let inner = inner.and_then(|inner| inner.strip_suffix("```"));
    inner.map_or(text, |inner| inner.trim_start_matches("json").trim())
}

/// The text spelt as JSON. Whatever follows the value stays, and keeps it from parsing.
pub(super) fn mended(text: &str) -> String {
    let (json, rest) = literal::as_json(text);
    json + rest.unwrap_or_default()
}
