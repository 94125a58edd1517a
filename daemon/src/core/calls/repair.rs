//! Mends JSON that can mean only one thing. It never closes a string or a bracket.

use std::fmt::Write;

use serde_json::Value;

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

/// Escapes control characters inside strings, and drops trailing commas.
pub(super) fn mended(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    let mut strings = Strings::default();
    for (at, c) in json.char_indices() {
        let quoted = strings.covers(c);
        if quoted && c < ' ' {
            let _ = write!(out, "\\u{:04x}", c as u32);
        } else if quoted || c != ',' || !json[at + 1..].trim_start().starts_with(['}', ']']) {
            out.push(c);
        }
    }
    out
}

/// Follows JSON text, character by character, in and out of its strings.
#[derive(Default)]
pub(super) struct Strings {
    inside: bool,
    escaped: bool,
}

impl Strings {
    /// Whether this next character is part of a string. One after a backslash is reported as not,
    /// if it is a control character, so that the faulty escape stays faulty.
    pub fn covers(&mut self, c: char) -> bool {
        if std::mem::take(&mut self.escaped) {
            return c >= ' ';
        }
        self.escaped = self.inside && c == '\\';
        self.inside ^= c == '"';
        self.inside || c == '"'
    }
}
