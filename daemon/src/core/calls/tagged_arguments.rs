//! Reads arguments that each have tags of their own, as in `<parameter=path>a</parameter>`.

use serde_json::{Value, value::RawValue};

use super::{
    formats::{Argument, Format, Layout},
    normalise::{allows, typed},
    pattern::{NoCall, after, matched},
};
use crate::core::chat::{
    ToolSpec,
    arguments::{Arguments, quoted},
};

/// The arguments as JSON, and the text after the tag that closes the call.
pub(super) fn read<'a>(
    format: &Format,
    tool: &ToolSpec,
    text: &'a str,
) -> Result<(String, &'a str), NoCall<'a>> {
    let tags = format.argument.as_ref().ok_or(NoCall::Text(text))?;
    let closers = Vec::from_iter(format.closers.split(' '));
    let ends = |rest: &str| after(rest, &closers).is_ok();
    let (arguments, rest) = tags.members(text, &tool.parameters, &ends)?;
    Ok((arguments.to_json(), after(rest, &closers)?))
}

impl Argument {
    /// Reads values until the text `ends`.
    fn members<'a>(
        &self,
        mut rest: &'a str,
        schema: &Value,
        ends: &dyn Fn(&str) -> bool,
    ) -> Result<(Arguments, &'a str), NoCall<'a>> {
        let mut members = Arguments::default();
        while !ends(rest) {
            let open = match matched(self.open, rest, &[]) {
                // It may yet become a closing tag.
                Err(NoCall::Text(_)) => break,
                open => open?,
            };
            let split = self.split_value(open.rest, open.key, ends);
            let (value, next) = split.ok_or(NoCall::Unfinished(None))?;
            let schema = schema
                .get("items")
                .unwrap_or(&schema["properties"][open.key]);
            members.0.push((open.key.into(), self.value(value, schema)));
            rest = next;
        }
        Ok((members, rest))
    }

    /// A value may itself hold its closing tag, so it ends at one that another tag of the call follows.
    fn split_value<'a>(
        &self,
        text: &'a str,
        key: &str,
        ends: &dyn Fn(&str) -> bool,
    ) -> Option<(&'a str, &'a str)> {
        let close = self.close.replace(" KEY ", key);
        text.match_indices(&close).find_map(|(at, tag)| {
            let rest = text[at + tag.len()..].trim_start();
            let is_end = ends(rest) || matched(self.open, rest, &[]).is_ok();
            is_end.then_some((&text[..at], rest))
        })
    }

    fn value(&self, text: &str, schema: &Value) -> Box<RawValue> {
        let text = match self.layout {
            Layout::OwnLines => {
                let newline = if text.starts_with("\r\n") {
                    "\r\n"
                } else {
                    "\n"
                };
                let text = text.strip_prefix(newline).unwrap_or(text);
                text.strip_suffix(newline).unwrap_or(text)
            }
            Layout::Cdata => {
                let inner = text.strip_prefix("<![CDATA[");
                inner.and_then(|it| it.strip_suffix("]]>")).unwrap_or(text)
            }
            Layout::Nested if let Some(value) = self.nested(text, schema) => return value,
            Layout::Nested | Layout::Nothing => text,
        };
        let value = quoted(text);
        typed(&value, schema).unwrap_or(value)
    }

    fn nested(&self, text: &str, schema: &Value) -> Option<Box<RawValue>> {
        let is_list = allows(schema, "array");
        if !is_list && !allows(schema, "object") {
            return None;
        }
        let (members, "") = self.members(text.trim(), schema, &str::is_empty).ok()? else {
            return None;
        };
        let items = Vec::from_iter(members.0.iter().map(|(_, value)| value));
        match is_list {
            true => serde_json::value::to_raw_value(&items).ok(),
            false => RawValue::from_string(members.to_json()).ok(),
        }
    }
}
