//! A chat's history: images become content parts, and each tool result gets its call's id.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json, value::RawValue};

use super::{Error, Fields, Result};
use crate::core::chat::{Call, Image, arguments};

/// Bounds the search for the call that each result answers.
const MAX_CALLS: usize = 1000;

/// `reasoning_keys` are the names under which the server takes earlier thinking back.
pub fn translate(messages: Vec<Fields>, reasoning_keys: &[&str]) -> Result<Vec<Value>> {
    let mut calls = Calls::default();
    let one = |mut message: Fields| {
        let role = message.text("role")?.map(|role| role.to_lowercase());
        let role = role.ok_or_else(|| Error::invalid("each message needs a role"))?;
        let text: String = message.or_default("content")?;
        let mut out = json!({"role": role});
        match &*role {
            "assistant" => {
                out["content"] = text.into();
                if let Some(thinking) = message.text("thinking")? {
                    for &key in reasoning_keys {
                        out[key] = thinking.as_str().into();
                    }
                }
                let made = calls.begin_turn(message.or_default("tool_calls")?)?;
                if !made.is_empty() {
                    out["tool_calls"] = made.into();
                }
            }
            "tool" => {
                out["content"] = text.into();
                let (id, name) = (message.text("tool_call_id")?, message.text("tool_name")?);
                if let Some(id) = calls.answer(id, name.as_deref()) {
                    out["tool_call_id"] = id.into();
                }
            }
            _ => out["content"] = content(text, message.or_default("images")?),
        }
        Ok(out)
    };
    messages.into_iter().map(one).collect()
}

pub fn content(text: String, images: Vec<Option<String>>) -> Value {
    let images = images.into_iter().flatten().filter(|it| !it.is_empty());
    let images =
        images.map(|image| json!({"type": "image_url", "image_url": {"url": data_url(image)}}));
    let mut parts: Vec<_> = images.collect();
    if parts.is_empty() {
        return text.into();
    }
    if !text.is_empty() {
        parts.insert(0, json!({"type": "text", "text": text}));
    }
    parts.into()
}

fn data_url(mut image: String) -> String {
    if image.starts_with("data:") {
        return image;
    }
    // The `base64` command wraps its lines.
    if image.contains('\n') {
        image.retain(|c| !c.is_ascii_whitespace());
    }
    let start = BASE64_STANDARD.decode(image.get(..16).unwrap_or(&image));
    let media_type = start.ok().and_then(|bytes| Image::media_type(&bytes));
    format!("data:{};base64,{image}", media_type.unwrap_or("image/png"))
}

#[derive(Default)]
struct Calls {
    ids_made: usize,
    /// The id and name of each call of the last assistant message that has no result yet.
    open: Vec<(String, String)>,
}

impl Calls {
    fn begin_turn(&mut self, calls: Vec<Fields>) -> Result<Vec<Value>> {
        if calls.len() > MAX_CALLS {
            return Err(Error::invalid(format!(
                "a message takes {MAX_CALLS} tool calls at most"
            )));
        }
        self.open.clear();
        calls.into_iter().map(|call| self.add(call)).collect()
    }

    fn add(&mut self, mut call: Fields) -> Result<Value> {
        let mut function: Fields = call.or_default("function")?;
        let name: String = function.or_default("name")?;
        let arguments = match function.take::<Box<RawValue>>("arguments")? {
            Some(value) => arguments::string(&value).unwrap_or_else(|| value.get().into()),
            None => "{}".into(),
        };
        let id = call.text("id")?.unwrap_or_else(|| {
            self.ids_made += 1;
            format!("call_mm_{}", self.ids_made - 1)
        });
        let call = Call {
            id,
            name,
            arguments,
        };
        let wire = call.to_wire();
        self.open.push((call.id, call.name));
        Ok(wire)
    }

    /// Many clients send neither id nor name, so in the end the position decides.
    fn answer(&mut self, id: Option<String>, name: Option<&str>) -> Option<String> {
        let mut open = self.open.iter();
        let at = match &id {
            Some(id) => open.position(|(open, _)| open == id),
            None => open.position(|(_, open)| Some(&**open) == name).or(Some(0)),
        };
        let answered = at
            .filter(|&at| at < self.open.len())
            .map(|at| self.open.remove(at).0);
        id.or(answered)
    }
}
