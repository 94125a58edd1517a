//! Reads one block of calls written as text: Hermes, Qwen XML, Mistral, or bare JSON.
//!
//! Text may still be arriving. More of it never changes a verdict other than `Unfinished`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    draft::Draft,
    normalise::{offered, typed},
    repair::{self, Strings},
};
use crate::core::chat::{
    ToolSpec,
    arguments::{Arguments, quoted},
};

const HERMES: &str = "<tool_call>";
const FUNCTION: &str = "<function=";
const MISTRAL: &str = "[TOOL_CALLS]";
const PARAMETER: &str = "<parameter=";
const PARAMETER_END: &str = "</parameter>";
const FUNCTION_END: &str = "</function>";
const HERMES_END: &str = "</tool_call>";

pub(super) const OPENERS: [&str; 3] = [HERMES, FUNCTION, MISTRAL];
/// These may follow a block. Models often leave them out, or write one that nothing opened.
pub(super) const CLOSERS: [&str; 2] = [HERMES_END, FUNCTION_END];

/// The calls, and the text after them.
pub(super) type Block<'a> = Result<(Vec<Draft>, &'a str), NoCall<'a>>;

pub(super) enum NoCall<'a> {
    /// The text ends too soon. It has named this offered tool, if any.
    Unfinished(Option<String>),
    /// It is ordinary text, at least up to this remainder.
    Text(&'a str),
}

/// What follows whichever of `tags` the text begins with.
pub(super) fn after<'a>(text: &'a str, tags: &[&str]) -> Result<&'a str, NoCall<'a>> {
    match tags.iter().find_map(|tag| text.strip_prefix(tag)) {
        Some(rest) => Ok(rest),
        None if tags.iter().any(|tag| tag.starts_with(text)) => Err(NoCall::Unfinished(None)),
        None => Err(NoCall::Text(text)),
    }
}

/// A block that begins with one of [`OPENERS`].
pub(super) fn tagged<'a>(text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    let body = after(text, &OPENERS)?.trim_start();
    if text.starts_with(FUNCTION) {
        xml(body, tools)
    } else if body.starts_with(['{', '[']) {
        json(body, tools, true)
    } else if text.starts_with(MISTRAL) {
        let (tool, rest) = tool_name(body, tools)?;
        let rest =
            after(rest, &["[ARGS]", "{"]).map(|_| rest.strip_prefix("[ARGS]").unwrap_or(rest));
        json_arguments(tool, rest.map_err(naming(tool))?.trim_start())
    } else {
        xml(after(body, &[FUNCTION])?, tools)
    }
}

/// One JSON call with no tags, perhaps in a code fence.
pub(super) fn bare<'a>(text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    if text.starts_with('{') {
        return json(text, tools, false);
    }
    let body = after(text, &["```json", "```\n", "```\r\n"])?.trim_start();
    after(body, &["{"])?;
    let (calls, rest) = json(body, tools, false)?;
    Ok((calls, after(rest.trim_start(), &["```"])?))
}

#[derive(Deserialize)]
struct JsonCall {
    name: String,
    #[serde(alias = "parameters", alias = "args")]
    arguments: Option<Box<RawValue>>,
}

/// `{"name", "arguments"}`, or an array of them. Tags show that it is meant as a call, even if faulty.
fn json<'a>(text: &'a str, tools: &[ToolSpec], has_tags: bool) -> Block<'a> {
    let Some((value, rest)) = split_json(text) else {
        return Err(NoCall::Unfinished(leading_name(text, tools)));
    };
    let parse = |json: &str| match json.starts_with('[') {
        true => serde_json::from_str::<Vec<JsonCall>>(json),
        false => serde_json::from_str(json).map(|call| vec![call]),
    };
    let Ok(calls) = parse(value).or_else(|_| parse(&repair::mended(value))) else {
        let name = leading_name(value, tools).filter(|_| has_tags);
        // Its arguments fail to parse in turn, which tells the model what was wrong.
        let faulty = name.map(|name| (vec![Draft::new(name, value.to_owned())], rest));
        return faulty.ok_or(NoCall::Text(rest));
    };
    let is_call = |call: &JsonCall| {
        offered(&call.name, tools).is_some() && (has_tags || call.arguments.is_some())
    };
    if calls.is_empty() || !calls.iter().all(is_call) {
        return Err(NoCall::Text(rest));
    }
    let drafts = calls.into_iter().map(|call| {
        let arguments = call.arguments.map(|raw| raw.get().to_owned());
        Draft::new(call.name, arguments.unwrap_or_default())
    });
    Ok((drafts.collect(), rest))
}

fn json_arguments<'a>(tool: &ToolSpec, text: &'a str) -> Block<'a> {
    after(text, &["{"]).map_err(naming(tool))?;
    let (arguments, rest) = split_json(text).ok_or_else(|| unfinished(tool))?;
    Ok((
        vec![Draft::new(tool.name.clone(), arguments.to_owned())],
        rest,
    ))
}

/// Splits where the first bracket closes, or at a tag that shows that it never will.
fn split_json(text: &str) -> Option<(&str, &str)> {
    let mut strings = Strings::default();
    let mut depth = 0_usize;
    for (at, c) in text.char_indices().filter(|&(_, c)| !strings.covers(c)) {
        match c {
            '{' | '[' => depth += 1,
            '}' | ']' if depth <= 1 => return Some(text.split_at(at + 1)),
            '}' | ']' => depth -= 1,
            '<' => return Some(text.split_at(at)),
            _ => {}
        }
    }
    None
}

/// The offered tool in `{"name": "…"`, of JSON that does not parse.
fn leading_name(json: &str, tools: &[ToolSpec]) -> Option<String> {
    let mut parts = json.split('"').skip(1).step_by(2);
    let name = (parts.next()? == "name").then(|| parts.next())??;
    Some(offered(name, tools)?.name.clone())
}

fn tool_name<'a, 't>(
    text: &'a str,
    tools: &'t [ToolSpec],
) -> Result<(&'t ToolSpec, &'a str), NoCall<'a>> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
    let (name, rest) = text.split_at(end.ok_or(NoCall::Unfinished(None))?);
    Ok((offered(name, tools).ok_or(NoCall::Text(rest))?, rest))
}

/// What follows `<function=`.
fn xml<'a>(text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    let (tool, rest) = tool_name(text, tools)?;
    let mut rest = after(rest, &[">"])?.trim_start();
    if rest.starts_with('{') {
        return json_arguments(tool, rest);
    }
    let mut arguments = Arguments::default();
    while let Some(parameter) = rest.strip_prefix(PARAMETER) {
        let (key, value) = parameter.split_once('>').ok_or_else(|| unfinished(tool))?;
        let (value, next) = split_value(value).ok_or_else(|| unfinished(tool))?;
        let schema = &tool.parameters["properties"][key.trim()];
        let value = quoted(without_layout(value));
        let value = typed(&value, schema).unwrap_or(value);
        arguments.0.push((key.trim().into(), value));
        rest = next;
    }
    let rest = after(rest, &[FUNCTION_END, HERMES_END, PARAMETER]).map_err(naming(tool))?;
    Ok((
        vec![Draft::new(tool.name.clone(), arguments.to_json())],
        rest,
    ))
}

/// A value may itself hold `</parameter>`, so it ends at one that another tag of the call follows.
fn split_value(text: &str) -> Option<(&str, &str)> {
    text.match_indices(PARAMETER_END).find_map(|(at, tag)| {
        let rest = text[at + tag.len()..].trim_start();
        let ends = after(rest, &[PARAMETER, FUNCTION_END, HERMES_END]).is_ok();
        ends.then_some((&text[..at], rest))
    })
}

/// The template puts one line break on each side of a value.
fn without_layout(value: &str) -> &str {
    let newline = if value.starts_with("\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    let value = value.strip_prefix(newline).unwrap_or(value);
    value.strip_suffix(newline).unwrap_or(value)
}

fn unfinished<'a>(tool: &ToolSpec) -> NoCall<'a> {
    NoCall::Unfinished(Some(tool.name.clone()))
}

fn naming<'a>(tool: &ToolSpec) -> impl Fn(NoCall<'a>) -> NoCall<'a> {
    move |no_call| match no_call {
        NoCall::Unfinished(_) => unfinished(tool),
        text => text,
    }
}
