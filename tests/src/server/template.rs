//! The chat template: a request in, a prompt out. Four bytes make a token.

use std::{fmt, sync::Arc};

use serde_json::Value;

pub use super::request::{content, list};
use super::{
    Dialect, Options,
    reply::{Call, Step},
    request::{role, string},
};

pub const TOKEN_BYTES: usize = 4;

/// What the model wrote in one reply.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
}

/// A template that gives a request's prompt, or the words with which it refuses the request.
#[derive(Clone)]
pub struct Renderer(Arc<dyn Fn(&Value) -> Rendered + Send + Sync>);
pub type Rendered = Result<String, String>;

impl Renderer {
    pub fn new(render: impl Fn(&Value) -> Rendered + Send + Sync + 'static) -> Self {
        Self(Arc::new(render))
    }
}

impl fmt::Debug for Renderer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Renderer")
    }
}

/// With the options' own renderer, if they have one.
pub(super) fn try_render(body: &Value, options: &Options) -> Rendered {
    match &options.renderer {
        Some(renderer) => renderer.0(body),
        None => Ok(render(body, options)),
    }
}

pub fn tokens(text: &str) -> usize {
    text.len().div_ceil(TOKEN_BYTES)
}

/// The only name under which this server sends reasoning, and takes it back.
pub fn reasoning_field(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Ollama | Dialect::Vllm => "reasoning",
        _ => "reasoning_content",
    }
}

pub fn render(body: &Value, options: &Options) -> String {
    let messages = list(&body["messages"]);
    let last_user = messages.iter().rposition(|m| role(m) == "user");
    let mut prompt = String::new();
    for (index, message) in messages.iter().enumerate() {
        let mut written = Written::from_message(message, options.dialect);
        if options.drops_reasoning && Some(index) < last_user {
            written.reasoning.clear();
        }
        if !options.shows_calls {
            written.calls.clear();
        }
        prompt += &format!("<|{}|>\n{}", role(message), written.render());
        if index == 0 && options.tools {
            for tool in list(&body["tools"]) {
                prompt += &format!("\n{}", tool["function"]);
            }
        }
        if options.continues_answers && role(message) == "assistant" && index + 1 == messages.len()
        {
            return prompt;
        }
        prompt += "<|end|>\n";
    }
    prompt + "<|assistant|>\n"
}

/// Strict templates skip tool results and messages with calls; the rest must take turns.
pub fn roles_alternate(messages: &[Value]) -> bool {
    let spoken = messages.iter().filter(|message| match role(message) {
        "assistant" => list(&message["tool_calls"]).is_empty(),
        other => other == "user",
    });
    let expected = ["user", "assistant"].into_iter().cycle();
    spoken
        .zip(expected)
        .all(|(m, expected)| role(m) == expected)
}

impl Written {
    pub fn from_message(message: &Value, dialect: Dialect) -> Self {
        let calls = list(&message["tool_calls"]).iter().map(|call| Call {
            id: string(&call["id"]).into(),
            name: string(&call["function"]["name"]).into(),
            arguments: string(&call["function"]["arguments"]).into(),
        });
        Self {
            text: content(message),
            reasoning: string(&message[reasoning_field(dialect)]).into(),
            calls: calls.collect(),
        }
    }

    pub(super) fn from_steps(steps: &[Step]) -> Self {
        let mut written = Self::default();
        for step in steps {
            match step {
                Step::Text(text) => written.text += text,
                Step::Reasoning(text) => written.reasoning += text,
                Step::Call(call) => written.calls.push(call.clone()),
                _ => {}
            }
        }
        written
    }

    pub fn has_valid_arguments(&self) -> bool {
        let is_object = |text| serde_json::from_str::<Value>(text).is_ok_and(|v| v.is_object());
        self.calls.iter().all(|call| is_object(&call.arguments))
    }

    pub fn render(&self) -> String {
        let mut text = match self.reasoning.as_str() {
            "" => self.text.clone(),
            reasoning => format!("<think>{reasoning}</think>{}", self.text),
        };
        for call in &self.calls {
            text += &format!("<call>{} {}</call>", call.name, call.arguments);
        }
        text
    }
}
