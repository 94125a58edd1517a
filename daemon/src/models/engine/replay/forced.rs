//! The bodies of llama-server's requests that make a model write given tokens, and time it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::script::Token;

/// A limit on the answer also limits drafts, so it lies this far past the end.
const LONGEST_DRAFT: usize = 256;

/// The `timings` of a reply. Writing is timed from the first token on, which reading yields.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub prompt_n: usize,
    pub prompt_ms: f64,
    pub predicted_n: usize,
    pub predicted_ms: f64,
    pub draft_n: usize,
    pub draft_n_accepted: usize,
}

#[derive(Deserialize)]
pub struct Completed {
    pub timings: Timings,
}

#[derive(Deserialize)]
pub struct Tokenized {
    pub tokens: Vec<Token>,
}

/// For `/tokenize`. A control token in the text could end a forced answer early.
pub fn tokenize(text: &str) -> Value {
    json!({"content": text, "parse_special": false})
}

/// For `/completion`: leaves the slot holding exactly this prompt.
pub fn read(prompt: &[Token]) -> Value {
    let mut body = write(prompt, &prompt[..1]);
    body["n_predict"] = 1.into();
    body
}

/// For `/completion`: the model writes these tokens and then ends its answer. A grammar allows it
/// nothing else, so drafts are judged against them.
pub fn write(prompt: &[Token], tokens: &[Token]) -> Value {
    let sequence = String::from_iter(tokens.iter().map(|token| format!(" <[{token}]>")));
    json!({
        "prompt": prompt,
        "grammar": format!("root ::={sequence}"),
        "n_predict": tokens.len() + LONGEST_DRAFT,
        "temperature": 0,
        "cache_prompt": true,
        "id_slot": 0,
    })
}
