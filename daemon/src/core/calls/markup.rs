//! Reads one block of calls written as text, in any of the `FORMATS` or with no tags at all.
//!
//! Text may still be arriving. More of it never changes a verdict other than `Unfinished`.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    draft::Draft,
    formats::{FORMATS, Format, OPENERS},
    literal,
    normalise::offered,
    pattern::{NoCall, after, first_of, matched},
    tagged_arguments,
};
use crate::core::chat::{ToolSpec, arguments::Arguments};

/// The calls, and the text after them.
pub(super) type Block<'a> = Result<(Vec<Draft>, &'a str), NoCall<'a>>;

/// A block that begins with one of the `OPENERS`.
pub(super) fn tagged<'a>(text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    after(text, &OPENERS)?;
    first_of(
        text,
        FORMATS.iter().map(|format| in_format(format, text, tools)),
    )
}

/// Calls with no tags, as they are left when a server takes special tokens out.
pub(super) fn bare<'a>(text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    let named = |tool: &ToolSpec| {
        let rest = after(text, &[&tool.name])?;
        // "read (twice)" is prose.
        let rest = if rest.starts_with('(') {
            rest
        } else {
            object_start(rest)?
        };
        match literal_arguments(tool, rest) {
            Ok((drafts, _)) if drafts.iter().any(Draft::is_faulty) => Err(NoCall::Text(text)),
            Err(_) => Err(NoCall::Unfinished(None)),
            whole => whole,
        }
    };
    let listed = fenced(text, |text| calls(text, tools, false));
    first_of(text, [listed].into_iter().chain(tools.iter().map(named)))
}

fn in_format<'a>(format: &Format, text: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    let head = matched(format.head, text, tools)?;
    let body = head.rest.trim_start();
    let Some(tool) = head.tool else {
        return fenced(body, |text| calls(text, tools, true));
    };
    if format.argument.is_none() {
        return fenced(body, |text| literal_arguments(tool, object_start(text)?));
    }
    if body.starts_with(['{', '(']) {
        return literal_arguments(tool, body);
    }
    let (arguments, rest) = tagged_arguments::read(format, tool, body).map_err(naming(tool))?;
    Ok((vec![Draft::new(tool.name.clone(), arguments)], rest))
}

/// Reads what may be inside a code fence.
fn fenced<'a>(text: &'a str, read: impl Fn(&'a str) -> Block<'a>) -> Block<'a> {
    if !text.starts_with('`') {
        return read(text);
    }
    let (calls, rest) = read(after(text, &["```json", "```\n", "```\r\n"])?.trim_start())?;
    Ok((calls, after(rest.trim_start(), &["```"])?))
}

/// One call that names its tool, or a list. Tags show that it is meant as a call, even if faulty.
pub(super) fn calls<'a>(text: &'a str, tools: &[ToolSpec], has_tags: bool) -> Block<'a> {
    let inner = after(text, &["{", "["])?.trim_start();
    if text.starts_with('[') && !inner.starts_with('{') {
        return python_calls(inner, tools);
    }
    let (json, rest) = literal::as_json(text);
    let rest = rest.ok_or_else(|| NoCall::Unfinished(leading_name(&json, tools)))?;
    let Some(calls) = JsonCall::list(&json, has_tags) else {
        let name = leading_name(&json, tools).filter(|_| has_tags);
        // Its arguments fail to parse in turn, which tells the model what was wrong.
        let faulty = name.map(|name| (vec![Draft::new(name, json)], rest));
        return faulty.ok_or(NoCall::Text(rest));
    };
    let is_call = |call: &JsonCall| {
        offered(&call.name, tools).is_some() && (has_tags || call.arguments.is_some())
    };
    if !calls.iter().all(is_call) {
        return Err(NoCall::Text(rest));
    }
    let drafts = calls.into_iter().map(|call| {
        let arguments = call.arguments.map(|raw| raw.get().to_owned());
        Draft::new(call.name, arguments.unwrap_or_default())
    });
    Ok((drafts.collect(), rest))
}

#[derive(Deserialize)]
struct JsonCall {
    #[serde(alias = "tool_name")]
    name: String,
    #[serde(alias = "parameters", alias = "args")]
    arguments: Option<Box<RawValue>>,
}

impl JsonCall {
    fn list(json: &str, has_tags: bool) -> Option<Vec<Self>> {
        let items: Vec<&RawValue> = match json.starts_with('[') {
            true => serde_json::from_str(json).ok()?,
            false => vec![serde_json::from_str(json).ok()?],
        };
        // Apertus writes `{"bash": {…}}`.
        let keyed = |json| {
            let Arguments(members) = serde_json::from_str(json).ok().filter(|_| has_tags)?;
            let [(name, arguments)] = <[_; 1]>::try_from(members).ok()?;
            let arguments = Some(arguments);
            Some(Self { name, arguments })
        };
        let items = items.into_iter().map(RawValue::get);
        items
            .map(|json| serde_json::from_str(json).ok().or_else(|| keyed(json)))
            .collect()
    }
}

/// What follows the bracket of `[bash(command='ls'), read(path='a')]`.
fn python_calls<'a>(mut rest: &'a str, tools: &[ToolSpec]) -> Block<'a> {
    let mut drafts = Vec::new();
    loop {
        let callee = matched("NAME", rest, tools)?;
        let tool = callee.tool.filter(|_| callee.rest.starts_with('('));
        let (call, next) = literal_arguments(tool.ok_or(NoCall::Text(rest))?, callee.rest)?;
        drafts.extend(call);
        let next = next.trim_start();
        rest = after(next, &[",", "]"])?;
        if next.starts_with(']') {
            return Ok((drafts, rest));
        }
    }
}

fn object_start(text: &str) -> Result<&str, NoCall<'_>> {
    let text = text.trim_start();
    after(text, &["{"]).map(|_| text)
}

fn literal_arguments<'a>(tool: &ToolSpec, text: &'a str) -> Block<'a> {
    let (arguments, rest) = literal::as_json(text);
    let rest = rest.ok_or_else(|| NoCall::Unfinished(Some(tool.name.clone())))?;
    Ok((vec![Draft::new(tool.name.clone(), arguments)], rest))
}

/// The offered tool in `{"name": "…"`, of JSON that does not parse.
fn leading_name(json: &str, tools: &[ToolSpec]) -> Option<String> {
    let mut parts = json.split('"').skip(1).step_by(2);
    let name = (parts.next()? == "name").then(|| parts.next())??;
    Some(offered(name, tools)?.name.clone())
}

fn naming<'a>(tool: &ToolSpec) -> impl Fn(NoCall<'a>) -> NoCall<'a> {
    move |no_call| match no_call {
        NoCall::Unfinished(_) => NoCall::Unfinished(Some(tool.name.clone())),
        text => text,
    }
}
