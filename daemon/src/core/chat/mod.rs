//! Messages, tools and token counts, as every part of the daemon speaks of them.

pub mod arguments;

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What a model reads. Cloning shares the messages.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub messages: Vec<Arc<Message>>,
    pub tools: Arc<[ToolSpec]>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    System(String),
    User(Content),
    Assistant(Reply),
    Tool { call_id: String, content: Content },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

/// What the model wrote in one call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub text: String,
    pub reasoning: Option<Reasoning>,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reasoning {
    pub field: ReasoningField,
    pub text: String,
}

/// A server takes reasoning back only under the name that it sent it with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReasoningField {
    ReasoningContent,
    Reasoning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// A JSON object, kept as text so that it goes back as the model wrote it.
    pub arguments: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    /// Names that models learnt elsewhere, as `arguments::is_among` takes them. Never sent or saved.
    #[serde(skip)]
    pub other_names: &'static str,
    pub description: String,
    pub parameters: Value,
}

/// An image as a `data:` URL.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Image(Arc<str>);

/// The server's own counts. An absent one is unknown, not zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The whole prompt, cached tokens included.
    pub prompt_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub completion_tokens: Option<u32>,
    pub read_ms: Option<f64>,
    pub write_ms: Option<f64>,
    /// The tokens that speculative decoding guessed, and how many of them were right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafted: Option<(u32, u32)>,
}

impl Usage {
    /// The prompt tokens that were not cached.
    pub fn read_tokens(&self) -> Option<u32> {
        Some(self.prompt_tokens?.saturating_sub(self.cached_tokens?))
    }
}

impl Message {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::User(content) | Self::Tool { content, .. } => Some(content),
            Self::System(_) | Self::Assistant(_) => None,
        }
    }

    pub fn has_images(&self) -> bool {
        self.content()
            .is_some_and(|content| !content.images.is_empty())
    }

    pub fn without_images(&self) -> Self {
        let mut message = self.clone();
        if let Self::User(content) | Self::Tool { content, .. } = &mut message {
            content.images.clear();
            content.text += "\n[an image, which this model cannot see]";
        }
        message
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self {
            text,
            images: Vec::new(),
        }
    }
}

impl Image {
    /// `None` unless the bytes begin like an image that servers decode.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let media_type = Self::media_type(bytes)?;
        let data = BASE64_STANDARD.encode(bytes);
        Some(Self(format!("data:{media_type};base64,{data}").into()))
    }

    pub fn encoded_bytes(&self) -> usize {
        self.0.len()
    }

    /// The type that these first bytes announce, if it is PNG, JPEG, GIF or WebP.
    pub fn media_type(bytes: &[u8]) -> Option<&'static str> {
        let media_type = infer::get(bytes)?.mime_type();
        matches!(
            media_type,
            "image/png" | "image/jpeg" | "image/gif" | "image/webp"
        )
        .then_some(media_type)
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} bytes)", self.0.len())
    }
}

// The wire forms below fix the order of keys. Changing one changes the prefix of stored sessions.

impl Message {
    pub fn to_wire(&self) -> Value {
        match self {
            Self::System(text) => json!({"role": "system", "content": text}),
            Self::User(content) => json!({"role": "user", "content": content.to_wire()}),
            Self::Assistant(reply) => reply.to_wire(),
            Self::Tool { call_id, content } => {
                json!({"role": "tool", "tool_call_id": call_id, "content": content.to_wire()})
            }
        }
    }
}

impl Content {
    fn to_wire(&self) -> Value {
        if self.images.is_empty() {
            return self.text.as_str().into();
        }
        let text = json!({"type": "text", "text": self.text});
        let images = self.images.iter();
        let images = images.map(|image| json!({"type": "image_url", "image_url": {"url": image}}));
        [text].into_iter().chain(images).collect()
    }
}

impl Reply {
    fn to_wire(&self) -> Value {
        let mut message = json!({"role": "assistant", "content": self.text});
        if let Some(Reasoning { field, text }) = &self.reasoning {
            let key = match field {
                ReasoningField::ReasoningContent => "reasoning_content",
                ReasoningField::Reasoning => "reasoning",
            };
            message[key] = text.as_str().into();
        }
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.iter().map(Call::to_wire).collect();
        }
        message
    }
}

impl Call {
    pub fn to_wire(&self) -> Value {
        let function = json!({"name": self.name, "arguments": self.arguments});
        json!({"id": self.id, "type": "function", "function": function})
    }
}

impl ToolSpec {
    pub fn to_wire(&self) -> Value {
        json!({"type": "function", "function": self})
    }
}
