//! What can go wrong with a server, sorted by what the caller should do about it.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

const MAX_MESSAGE_CHARS: usize = 600;

/// How llama-server, vLLM, LM Studio, Ollama and others say that a prompt is too long.
const OVERFLOW: [&str; 11] = [
    "exceeds the available context size",
    "maximum context length",
    "context length of only",
    "greater than the context length",
    "exceeds the context length",
    "longer than the model's context length",
    "longer than the maximum model length",
    "longer than the context length",
    "exceeds the maximum allowed length",
    "prompt is too long",
    ">= n_ctx",
];
/// In those messages, the words before the window's size, and before the prompt's.
const BEFORE_WINDOW: [&str; 9] = [
    "context size (",
    "context length is ",
    "context length of only ",
    "context length of ",
    "context length (",
    "allowed length (",
    "model length of ",
    "n_ctx: ",
    "n_ctx (",
];
const BEFORE_PROMPT: [&str; 9] = [
    "request (",
    "resulted in ",
    "request has ",
    "keep the first ",
    "input (",
    "input length (",
    "n_keep: ",
    "n_keep (",
    "prompt contains at least ",
];

/// Displays as the server's own words, where it had any.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// It is not ready yet: wait.
    #[error("{0}")]
    Loading(String),
    /// The prompt does not fit the window.
    #[error("{message}")]
    Overflow {
        window: Option<u32>,
        /// The prompt has at least this many. Some servers stop counting at the window's end.
        prompt_tokens: Option<u32>,
        message: String,
    },
    /// Requests that ran together filled the server's memory: try again alone.
    #[error("{0}")]
    PoolFull(String),
    /// The model cannot carry tools.
    #[error("{0}")]
    NoTools(String),
    /// The answer did not reach its end: try once more.
    #[error("{0}")]
    Broken(String),
    #[error("the server was silent for {}", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("{message}")]
    Refused { status: u16, message: String },
}

impl Failure {
    pub(super) fn refused(status: u16, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Refused { status, message }
    }

    pub(super) fn from_reply(status: StatusCode, body: &str) -> Self {
        Self::recognise(body).unwrap_or_else(|message| {
            let message = if message.is_empty() {
                format!("HTTP {status}")
            } else {
                message
            };
            match status {
                StatusCode::SERVICE_UNAVAILABLE => Self::Loading(message),
                _ => Self::refused(status.as_u16(), message),
            }
        })
    }

    /// An error inside a stream that began well.
    pub(super) fn from_event(body: &str) -> Self {
        Self::recognise(body).unwrap_or_else(Self::Broken)
    }

    /// The failure that this body names whatever its status, or else its message.
    fn recognise(body: &str) -> Result<Self, String> {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let error = json.get("error").unwrap_or(&json);
        let places = [&error["message"], error, &json["message"], &json["detail"]];
        let message = places.into_iter().find_map(Value::as_str).unwrap_or(body);
        let message: String = message.trim().chars().take(MAX_MESSAGE_CHARS).collect();
        let words = message.to_lowercase();
        let number = |key: &str, leads: &[&str]| {
            count(&error[key]).or_else(|| leads.iter().find_map(|it| number_after(&words, it)))
        };
        // Ollama goes on to quote the model, whose words could be any of those below.
        if words.starts_with("error parsing tool call") {
            Ok(Self::Broken(message))
        } else if error["type"] == "exceed_context_size_error"
            || error["code"] == "context_length_exceeded"
            || OVERFLOW.iter().any(|phrase| words.contains(phrase))
        {
            Ok(Self::Overflow {
                window: number("n_ctx", &BEFORE_WINDOW),
                prompt_tokens: number("n_prompt_tokens", &BEFORE_PROMPT),
                message,
            })
        } else if words.contains("context size has been exceeded") {
            Ok(Self::PoolFull(message))
        } else if words.contains("does not support tools") {
            Ok(Self::NoTools(message))
        } else {
            Err(message)
        }
    }

    /// Whether something in the prompt may be the cause, rather than the server's state or the key.
    pub fn may_blame_content(&self) -> bool {
        matches!(
            self,
            Self::Broken(_)
                | Self::Refused {
                    status: 400 | 413 | 415 | 422 | 500,
                    ..
                }
        )
    }

    /// The HTTP status to pass on to a client of our own.
    pub fn status(&self) -> u16 {
        match self {
            Self::Overflow { .. } | Self::NoTools(_) => 400,
            Self::PoolFull(_) => 500,
            Self::Unreachable(_) | Self::Broken(_) => 502,
            Self::Loading(_) => 503,
            Self::Silent(_) => 504,
            Self::Refused { status, .. } => *status,
        }
    }
}

/// A size that a server reports. Zero means that it does not know.
pub(super) fn count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok().filter(|&it| it > 0)
}

fn number_after(text: &str, lead: &str) -> Option<u32> {
    let rest = text.split_once(lead)?.1;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}
