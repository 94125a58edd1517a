//! The images of tools' results, for a server that takes images from the user only.

use std::mem;

use serde_json::{Value, json};

/// Puts the images of each run of `tool` messages into a `user` message that follows the run.
pub(super) fn move_to_user(messages: &mut Vec<Value>) {
    let mut parts = Vec::new();
    let mut rest = mem::take(messages).into_iter().peekable();
    while let Some(mut message) = rest.next() {
        if message["role"] == "tool" && message["content"].is_array() {
            let content = message["content"].take();
            let (texts, images): (Vec<_>, Vec<_>) =
                (content.as_array().into_iter().flatten()).partition(|part| part["type"] == "text");
            let texts = texts.iter().filter_map(|part| part["text"].as_str());
            message["content"] = texts.collect::<String>().into();
            parts.extend(images.into_iter().cloned());
        }
        messages.push(message);
        if !parts.is_empty() && rest.peek().is_none_or(|next| next["role"] != "tool") {
            parts.insert(
                0,
                json!({"type": "text", "text": "[The images of the results above]"}),
            );
            messages.push(json!({"role": "user", "content": mem::take(&mut parts)}));
        }
    }
}
