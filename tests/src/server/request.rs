//! A request as the server got it.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::Value;

use super::checks;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    /// The body's very bytes.
    pub body: Arc<str>,
    /// Null if the body is not JSON.
    pub json: Arc<Value>,
    /// The rendered prompt's size, and how much of it was cached. Zero for other routes.
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn model(&self) -> &str {
        string(&self.json["model"])
    }

    pub fn messages(&self) -> &[Value] {
        list(&self.json["messages"])
    }

    pub fn roles(&self) -> Vec<&str> {
        self.messages().iter().map(role).collect()
    }

    /// The text of each message that has this role.
    pub fn texts(&self, wanted: &str) -> Vec<String> {
        let messages = self.messages().iter();
        let messages = messages.filter(|message| role(message) == wanted);
        messages.map(content).collect()
    }

    /// The text of the last message: the question, or a tool's result.
    pub fn last_text(&self) -> String {
        self.messages().last().map(content).unwrap_or_default()
    }

    pub fn asks_for_summary(&self) -> bool {
        let last = self.messages().iter().rfind(|it| role(it) != "assistant");
        last.is_some_and(|it| content(it).contains("Summarise this conversation"))
    }

    pub fn tool_names(&self) -> Vec<&str> {
        let tools = list(&self.json["tools"]).iter();
        tools.map(|t| string(&t["function"]["name"])).collect()
    }

    /// Whether it begins with all of an earlier request, byte for byte.
    pub fn extends(&self, earlier: &Self) -> bool {
        checks::begins_with(self, earlier).is_ok()
    }

    /// The prompt tokens that were not cached.
    pub fn read_tokens(&self) -> usize {
        self.prompt_tokens - self.cached_tokens
    }
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn role(message: &Value) -> &str {
    string(&message["role"])
}

pub fn content(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => {
            let parts = parts.iter();
            parts
                .map(|p| p["text"].as_str().unwrap_or("<image>"))
                .collect()
        }
        text => string(text).into(),
    }
}
