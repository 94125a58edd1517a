//! Matches the patterns of `formats.rs` against text that may still be arriving.

use super::normalise::offered;
use crate::core::chat::ToolSpec;

pub(super) enum NoCall<'a> {
    /// The text ends too soon. It has named this offered tool, if any.
    Unfinished(Option<String>),
    /// It is ordinary text, at least up to this remainder.
    Text(&'a str),
}

pub(super) struct Matched<'a, 't> {
    pub tool: Option<&'t ToolSpec>,
    pub key: &'a str,
    pub rest: &'a str,
}

/// What follows whichever of `tags` the text begins with.
pub(super) fn after<'a>(text: &'a str, tags: &[&str]) -> Result<&'a str, NoCall<'a>> {
    match tags.iter().find_map(|tag| text.strip_prefix(tag)) {
        Some(rest) => Ok(rest),
        None if tags.iter().any(|tag| tag.starts_with(text)) => Err(NoCall::Unfinished(None)),
        None => Err(NoCall::Text(text)),
    }
}

pub(super) fn matched<'a, 't>(
    pattern: &str,
    text: &'a str,
    tools: &'t [ToolSpec],
) -> Result<Matched<'a, 't>, NoCall<'a>> {
    let (mut tool, mut key, mut rest) = (None, "", text);
    for piece in pattern.split(' ') {
        let next = rest.trim_start();
        rest = match piece {
            "NAME" => {
                let (name, rest) = word(next, "_-.")?;
                tool = Some(offered(name, tools).ok_or(NoCall::Text(next))?);
                rest
            }
            "KEY" => match word(next, "_-.$@: ")? {
                ("", _) => return Err(NoCall::Text(next)),
                (name, rest) => {
                    key = name.trim_end();
                    rest
                }
            },
            "ID" => word(next, "_-.")?.1,
            _ => match piece.strip_prefix('?').map(|tag| after(next, &[tag])) {
                Some(Err(NoCall::Text(_))) => rest,
                Some(found) => found?,
                None => after(next, &[piece])?,
            },
        };
    }
    Ok(Matched { tool, key, rest })
}

/// The first of these readings that is not plain text. If all are, the one that got furthest.
pub(super) fn first_of<'a, T>(
    text: &'a str,
    readings: impl IntoIterator<Item = Result<T, NoCall<'a>>>,
) -> Result<T, NoCall<'a>> {
    let mut furthest = text;
    for reading in readings {
        match reading {
            Err(NoCall::Text(rest)) if rest.len() < furthest.len() => furthest = rest,
            Err(NoCall::Text(_)) => {}
            decided => return decided,
        }
    }
    Err(NoCall::Text(furthest))
}

/// Splits after the letters, digits and `marks` that the text begins with.
pub(super) fn word<'a>(text: &'a str, marks: &str) -> Result<(&'a str, &'a str), NoCall<'a>> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !marks.contains(c));
    Ok(text.split_at(end.ok_or(NoCall::Unfinished(None))?))
}
