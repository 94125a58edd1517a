//! The Ollama gateway, over HTTP.

mod access;
mod answers;
mod models;
mod relaying;

use mm_tests::{MODEL, json};
use serde_json::Value;

const CHAT: &str = "/api/chat";

fn chat(stream: bool) -> Value {
    json!({"model": MODEL, "messages": [{"role": "user", "content": "Hi."}], "stream": stream})
}

/// The message of a reply that must be one error with this status.
#[track_caller]
fn error(status: u16, reply: &(u16, Vec<Value>)) -> &str {
    assert_eq!((reply.0, reply.1.len()), (status, 1), "{reply:?}");
    reply.1[0]["error"].as_str().expect("a string")
}
