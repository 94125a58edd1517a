//! What can go wrong with a server, sorted by what the caller should do about it.

use std::time::Duration;

use reqwest::StatusCode;
use serde_json::Value;

use super::{Key, Server};

const MAX_MESSAGE_CHARS: usize = 600;

/// How llama-server, vLLM, LM Studio, Ollama and others say that a prompt is too long.
const OVERFLOW: [&str; 10] = [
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
];
/// In those messages, the words before the window's size, and before the prompt's.
const BEFORE_WINDOW: [&str; 8] = [
    "context size (",
    "context length is ",
    "context length of only ",
    "context length of ",
    "context length (",
    "allowed length (",
    "model length of ",
    "n_ctx: ",
];
const BEFORE_PROMPT: [&str; 7] = [
    "request (",
    "resulted in ",
    "request has ",
    "keep the first ",
    "input (",
    "input length (",
    "n_keep: ",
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
        if error["type"] == "exceed_context_size_error"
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

impl Server {
    /// One line that names the fix. A failure with no known fix comes back as it is.
    pub fn explain(&self, model: &str, failure: &Failure) -> String {
        let (row, url) = (self.provider(), self.url());
        let said = failure.to_string();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let quoted = said.trim_end_matches('.');
        if let Some((_, fix)) = row.error_advice.iter().find(|(it, _)| said.contains(it)) {
            return format!("{quoted}: {fix}");
        }
        let missing = row.missing_advice.replace("{model}", model);
        let about_model = said.to_lowercase().contains("model");
        match failure {
            Failure::Unreachable(_) => format!("cannot reach {url} ({said}): {}", row.start_advice),
            Failure::Loading(_) => format!("{url} is not ready ({said}): try again in a moment"),
            Failure::Overflow { .. } | Failure::PoolFull(_) => {
                format!("{quoted}: {}", row.window_advice)
            }
            Failure::NoTools(_) => format!("{quoted}: choose another model, or use --no-tools"),
            Failure::Silent(_) => format!("{said}: if it is only slow, raise `watchdog`"),
            Failure::Broken(_) => said,
            Failure::Refused { status, .. } => match status {
                300..400 => format!("{url} redirects ({said}): set base_url to where it leads"),
                401 | 403 => self.explain_key(&said),
                404 if about_model => format!("{quoted}: {missing}"),
                400 if about_model && said.contains("not found") => format!("{quoted}: {missing}"),
                404 => format!(
                    "{url} answered 404 ({said}): check base_url; if {model} is missing, {missing}"
                ),
                429 => format!("{url} has too many requests ({said}): wait, or lower `parallel`"),
                500.. => format!("{url} failed with {status} ({said}): see the server's log"),
                _ => said,
            },
        }
    }

    fn explain_key(&self, said: &str) -> String {
        let url = self.url();
        match &self.key {
            Some(Key {
                variable,
                value: Some(_),
            }) => {
                format!("{url} refused the key in {variable} ({said}): correct that variable")
            }
            Some(Key { variable, .. }) => {
                format!("{url} wants a key ({said}), but {variable} is not set: export it")
            }
            None => format!(
                "{url} refused the request ({said}): if it wants a key, name the key's variable in api_key_env"
            ),
        }
    }
}
