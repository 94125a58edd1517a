//! Spells a value as JSON, whether it was written as sloppy JSON, in Python or in Gemma's notation.
//!
//! Valid JSON comes out as it went in. Nothing is closed or guessed: what is faulty stays faulty.

use std::fmt::Write;

const GEMMA_QUOTE: &str = "<|\"|>";
const QUOTES: [&str; 5] = ["\"\"\"", "\"", "'''", "'", GEMMA_QUOTE];

/// The JSON, and the text after the point where the first bracket closes or a tag shows that it
/// never will. `None` if the text ends first. Python's `(key=value)` counts as an object.
pub(super) fn as_json(text: &str) -> (String, Option<&str>) {
    let is_keywords = text.starts_with('(');
    let (mut json, mut rest, mut depth) = (String::new(), text, 0_usize);
    // Elsewhere a single quote is an apostrophe.
    let mut may_begin_value = true;
    while let Some(c) = rest.chars().next() {
        let quote = QUOTES.iter().find(|quote| rest.starts_with(**quote));
        if let Some(quote) = quote.filter(|&&quote| may_begin_value || quote == "\"") {
            match string(&rest[quote.len()..], quote, &mut json) {
                Some(next) => (rest, may_begin_value) = (next, false),
                None => break,
            }
            continue;
        }
        let is_word = |c: char| c.is_alphanumeric() || "_-.".contains(c);
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let (token, next) = rest.split_at(length.max(c.len_utf8()));
        let follows = |marks: [char; 2]| next.trim_start().starts_with(marks);
        match token {
            "<" if GEMMA_QUOTE.starts_with(rest) => return (json + rest, None),
            "<" => return (json, Some(rest)),
            "," if follows(['}', ']']) || is_keywords && next.trim_start().starts_with(')') => {}
            "(" if is_keywords && depth == 0 => json.push('{'),
            ")" if is_keywords && depth == 1 => json.push('}'),
            "=" if is_keywords && depth == 1 => json.push(':'),
            _ if length > 0 && follows([':', '=']) => _ = write!(json, "\"{token}\""),
            "True" => json += "true",
            "False" => json += "false",
            "None" => json += "null",
            _ => json += token,
        }
        match c {
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' if depth <= 1 => return (json, Some(next)),
            '}' | ']' | ')' => depth -= 1,
            _ => {}
        }
        if !c.is_whitespace() {
            may_begin_value = "{[(,:=".contains(c);
        }
        rest = next;
    }
    (json, None)
}

/// Copies a string up to its closing quote, and returns what follows that.
fn string<'a>(mut rest: &'a str, quote: &str, json: &mut String) -> Option<&'a str> {
    json.push('"');
    loop {
        if let Some(next) = rest.strip_prefix(quote) {
            json.push('"');
            return Some(next);
        }
        let mut chars = rest.chars();
        match chars.next()? {
            '\\' if quote == GEMMA_QUOTE => *json += "\\\\",
            '\\' => match chars.next()? {
                '\'' => json.push('\''),
                c if quote == "\"" => json.extend(['\\', c]),
                'x' => *json += "\\u00",
                // Python keeps the backslash of an escape that it does not know, as in `\d`.
                c if !c.is_ascii_digit() && c >= ' ' && !"\"\\abfnrtuvNU".contains(c) => {
                    json.extend(['\\', '\\', c]);
                }
                c => json.extend(['\\', c]),
            },
            '"' => *json += "\\\"",
            c if c < ' ' => _ = write!(json, "\\u{:04x}", c as u32),
            c => json.push(c),
        }
        rest = chars.as_str();
    }
}
