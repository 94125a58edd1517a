//! Whether text is meant as a call, in any model's markup and however faulty.
//!
//! It errs towards yes, so it suits text that must be prose. It decides nothing about what runs.

use super::{example::Code, normalise::offered};
use crate::core::chat::ToolSpec;

/// How the names of tags for calls begin, in lower case and without punctuation.
const TAGS: [&str; 14] = [
    "toolcall",
    "tooluse",
    "toolcode",
    "toolrequest",
    "toolsep",
    "function",
    "invoke",
    "pythontag",
    "startaction",
    "actionstart",
    "startfunctioncall",
    "usemcptool",
    "argkey",
    "channelcommentary",
];
/// What stands before a tool's name in formats without tags, in lower case and without spaces.
const LEADS: [&str; 8] = [
    "\"name\":\"",
    "\"tool\":\"",
    "\"tool_name\":\"",
    "'name':'",
    "to=functions.",
    "call:",
    "action:",
    ">>>",
];
const SCRIPT_FENCES: [&str; 5] = ["```sh", "```bash", "```python", "```json", "```tool"];

pub fn resembles_call(text: &str, tools: &[ToolSpec]) -> bool {
    let text = text.trim().to_lowercase();
    let is_json = text.starts_with("{\"") || text.starts_with("[{") || text.starts_with("{\n");
    let is_script = SCRIPT_FENCES.iter().any(|fence| text.starts_with(fence));
    let is_tool = |name: &str| offered(name, tools).is_some();
    let lines = without_code_spans(&text);
    is_json
        || is_script
        || (lines.iter()).any(|line| {
            has_tag(line, is_tool) || names_tool(line, is_tool) || is_invocation(line, is_tool)
        })
}

/// Prose may well mention markup between backticks.
fn without_code_spans(text: &str) -> Vec<String> {
    let outside = |line: &str| {
        let mut code = Code::default();
        let pieces = line.split_inclusive(|_| true).filter(|piece| {
            code.follow(piece);
            !code.is_open()
        });
        pieces.collect()
    };
    text.lines().map(outside).collect()
}

pub(super) fn has_tag(line: &str, is_tool: impl Fn(&str) -> bool) -> bool {
    line.match_indices(['<', '[']).any(|(at, bracket)| {
        let rest = &line[at + 1..];
        // As in `Vec<ToolCall>` and `[function notes](link)`.
        let is_generic =
            line[..at].ends_with(char::is_alphanumeric) && !rest.starts_with(['|', '｜']);
        let is_link = bracket == "[" && !rest.starts_with("tool_");
        let after_namespace = rest
            .strip_prefix(name_of(rest))
            .and_then(|it| it.strip_prefix(':'));
        let letters = after_namespace
            .unwrap_or(rest)
            .chars()
            .filter(char::is_ascii_alphabetic);
        let letters: String = letters.take(24).collect();
        let is_own = is_tool(name_of(rest)) && rest[name_of(rest).len()..].starts_with(['>', ' ']);
        !is_generic && !is_link && (is_own || TAGS.iter().any(|tag| letters.starts_with(tag)))
    })
}

fn names_tool(line: &str, is_tool: impl Fn(&str) -> bool) -> bool {
    let line = line.replace(": ", ":");
    LEADS.iter().any(|lead| {
        line.match_indices(lead).any(|(at, _)| {
            let rest = &line[at + lead.len()..];
            let name = name_of(rest);
            // "Next action: read the tests" is prose.
            let is_prose = rest[name.len()..].starts_with([' ', '.', ',']) && lead.ends_with(':');
            is_tool(name) && !is_prose
        })
    })
}

/// A line that is only `bash(…)`, `[bash(…)]`, `print(api.bash(…))` or `bash{…}`.
fn is_invocation(line: &str, is_tool: impl Fn(&str) -> bool) -> bool {
    let line = line.trim().trim_start_matches('[');
    let line = line.strip_prefix("print(").unwrap_or(line);
    let Some((callee, _)) = line.split_once(['(', '{']) else {
        return false;
    };
    let name = callee.rsplit('.').next().filter(|_| !callee.contains(' '));
    name.is_some_and(is_tool) && line.ends_with([')', ']', '}', '(', '{'])
}

fn name_of(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c));
    &text[..end.unwrap_or(text.len())]
}
