//! The pieces of a server's answer become Ollama's lines, or its one reply.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Value, json, value::RawValue};

use super::{
    Error, Result,
    request::{Completion, Face},
};
use crate::{
    core::{
        calls::{Gathered, Reader, Shown},
        chat::Usage,
    },
    models::Piece,
};

pub struct Answer {
    face: Face,
    /// The model's name as the client wrote it.
    model: String,
    began: Timestamp,
    id_prefix: String,
    /// `None` once the answer has ended.
    reader: Option<Reader>,
    /// Whether to look in the text for calls and `<think>`. If not, it is passed on untouched.
    sifts: bool,
    /// What has come so far, if the client wants one reply.
    collected: Option<Shown>,
}

/// Typed, since one is written for every token.
#[derive(Serialize)]
struct Line<'a> {
    model: &'a str,
    #[serde(serialize_with = "rfc3339")]
    created_at: Timestamp,
    #[serde(flatten)]
    said: Said<'a>,
    done: bool,
    #[serde(flatten)]
    end: Option<Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Said<'a> {
    Chat {
        message: Message<'a>,
    },
    Generate {
        response: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        thinking: &'a str,
    },
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    thinking: &'a str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tool_calls: &'a [ToolCall],
}

#[derive(Serialize)]
struct ToolCall {
    id: String,
    function: Function,
}

#[derive(Serialize)]
struct Function {
    index: usize,
    name: String,
    /// As the model wrote them, so that no number is rounded.
    arguments: Box<RawValue>,
}

/// The reply to a request that only loads or unloads.
pub fn loaded(face: Face, model: &str, done_reason: &str, now: Timestamp) -> Vec<u8> {
    let end = json!({"done_reason": done_reason});
    let mut out = Vec::new();
    Line::new(face, model, now, &Shown::default(), &[]).end(end, &mut out);
    out
}

impl Answer {
    pub fn new(
        model: String,
        completion: &Completion,
        recover: bool,
        id_prefix: String,
        began: Timestamp,
    ) -> Self {
        Self {
            face: completion.face,
            model,
            began,
            id_prefix,
            reader: Some(Reader::new(Arc::clone(&completion.tools), recover).relaying()),
            sifts: completion.face == Face::Chat
                && (completion.wants_thinking || !completion.tools.is_empty()),
            collected: (!completion.stream).then(Shown::default),
        }
    }

    /// Appends the lines that this piece makes. True if they are the last.
    pub fn write(&mut self, piece: Piece, now: Timestamp, out: &mut Vec<u8>) -> Result<bool> {
        let mut shown = Shown::default();
        match (piece, &mut self.reader) {
            (Piece::Text(text), Some(reader)) if self.sifts => shown = reader.text(&text),
            (Piece::Text(text), _) => shown.text = text,
            (Piece::Reasoning(_, text), _) => shown.reasoning = text,
            (Piece::Call(fragment), Some(reader)) if self.face == Face::Chat => {
                reader.fragment(fragment);
            }
            (Piece::Call(_) | Piece::Progress { .. }, _) => {}
            (Piece::Done { finish, usage }, _) => {
                self.finish(&finish, &usage, now, out)?;
                return Ok(true);
            }
        }
        self.say(&shown, now, out);
        Ok(false)
    }

    fn say(&mut self, shown: &Shown, now: Timestamp, out: &mut Vec<u8>) {
        if let Some(collected) = &mut self.collected {
            collected.text += &shown.text;
            collected.reasoning += &shown.reasoning;
        } else if !shown.is_empty() {
            Line::new(self.face, &self.model, now, shown, &[]).write(out);
        }
    }

    fn finish(
        &mut self,
        done_reason: &str,
        usage: &Usage,
        now: Timestamp,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(reader) = self.reader.take() else {
            return Ok(());
        };
        let finished = reader.finish(false, &self.id_prefix);
        self.say(&finished.rest, now, out);
        let calls = finished.calls.into_iter().enumerate().map(tool_call);
        let mut calls = calls.collect::<Result<Vec<_>>>()?;
        let mut shown = Shown::default();
        if let Some(collected) = self.collected.take() {
            shown = collected;
            if finished.recovered {
                shown.text = shown.text.trim().to_owned();
            }
        } else if !calls.is_empty() {
            Line::new(self.face, &self.model, now, &shown, &calls).write(out);
            calls.clear();
        }
        let nanoseconds = |ms: f64| (ms * 1e6) as u64;
        let total = now.duration_since(self.began).as_nanos();
        let end = json!({
            "done_reason": done_reason,
            "total_duration": u64::try_from(total).unwrap_or(0),
            "prompt_eval_count": usage.prompt_tokens.unwrap_or(0),
            "prompt_eval_duration": usage.read_ms.map(nanoseconds),
            "eval_count": usage.completion_tokens.unwrap_or(0),
            "eval_duration": usage.write_ms.map(nanoseconds),
        });
        Line::new(self.face, &self.model, now, &shown, &calls).end(end, out);
        Ok(())
    }
}

impl<'a> Line<'a> {
    fn new(
        face: Face,
        model: &'a str,
        created_at: Timestamp,
        shown: &'a Shown,
        tool_calls: &'a [ToolCall],
    ) -> Self {
        let (content, thinking) = (&*shown.text, &*shown.reasoning);
        let said = match face {
            Face::Chat => Said::Chat {
                message: Message {
                    role: "assistant",
                    content,
                    thinking,
                    tool_calls,
                },
            },
            Face::Generate => Said::Generate {
                response: content,
                thinking,
            },
        };
        Self {
            model,
            created_at,
            said,
            end: None,
            done: false,
        }
    }

    /// Writes it as the last line, with those of these fields that are known.
    fn end(mut self, mut fields: Value, out: &mut Vec<u8>) {
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        (self.done, self.end) = (true, Some(fields));
        self.write(out);
    }

    fn write(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("plain data, written to memory");
        out.push(b'\n');
    }
}

fn tool_call((index, Gathered { call, problem }): (usize, Gathered)) -> Result<ToolCall> {
    // A line break would end the line. In valid JSON it is never part of a string.
    let arguments = serde_json::from_str::<Value>(&call.arguments)
        .and_then(|_| RawValue::from_string(call.arguments.replace(['\r', '\n'], " ")))
        .ok();
    let arguments = arguments.filter(|_| problem.is_none()).ok_or_else(|| {
        let name = &call.name;
        let message = format!("the arguments of a call to {name} are cut off or unreadable");
        Error::new(502, message)
    })?;
    let function = Function {
        index,
        name: call.name,
        arguments,
    };
    Ok(ToolCall {
        id: call.id,
        function,
    })
}

fn rfc3339<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}
