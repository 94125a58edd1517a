//! Cuts a prompt into growing prefixes, so that no single pre-read keeps a server busy for long.

use std::sync::Arc;

use super::{NO_ANSWER, say};
use crate::core::chat::{Message, Prompt};

/// Stands for the next message, to find where that goes in a rendered prompt.
pub const MARKER: &str = "\u{1}mm-question\u{1}";

/// Where to end a piece of rendered text near this offset. Before white space, the tokens so far
/// stay the same when more text follows.
pub fn text_boundary(text: &str, near: usize) -> usize {
    const REACH: usize = 64;
    let near = text.ceil_char_boundary(near);
    let ahead = &text.as_bytes()[near..];
    let ends_word = |pair: &[u8]| !pair[0].is_ascii_whitespace() && pair[1].is_ascii_whitespace();
    match ahead.windows(2).take(REACH).position(ends_word) {
        Some(offset) => near + offset + 1,
        None if ahead.len() <= REACH => text.len(),
        None => near,
    }
}

pub fn common_prefix(one: &str, other: &str) -> usize {
    let pairs = one.bytes().zip(other.bytes());
    one.floor_char_boundary(pairs.take_while(|(a, b)| a == b).count())
}

/// The length of these messages, on the scale that `prefix` cuts by.
pub fn length(messages: &[Arc<Message>]) -> usize {
    messages.iter().map(|message| length_of(message)).sum()
}

/// The length of what two prompts begin with.
pub fn shared_length(one: &[Arc<Message>], other: &[Arc<Message>]) -> usize {
    let mut shared = 0;
    for (one, other) in one.iter().zip(other) {
        if !Arc::ptr_eq(one, other) && one != other {
            let contents = one.content().zip(other.content());
            return shared + contents.map_or(0, |(a, b)| common_prefix(&a.text, &b.text));
        }
        shared += length_of(one);
    }
    shared
}

/// The first `bytes` of a prompt, ending in a question as every template demands.
pub fn prefix(prompt: &Prompt, bytes: usize) -> Prompt {
    let mut messages = Vec::new();
    let mut left = bytes;
    for message in &prompt.messages {
        let length = length_of(message);
        match &**message {
            _ if length <= left => messages.push(message.clone()),
            // Templates put the tools after the system text, so it cannot be read in parts.
            Message::System(_) => messages.push(message.clone()),
            // Every call needs its result, even an empty one.
            Message::Tool { call_id, content } => messages.push(Arc::new(Message::Tool {
                call_id: call_id.clone(),
                content: start(&content.text, left).into(),
            })),
            _ if left == 0 => break,
            Message::User(content) => {
                messages.push(Arc::new(Message::User(start(&content.text, left).into())));
            }
            Message::Assistant(reply) => {
                messages.push(Arc::new(say(&start(&reply.text, left))));
                break;
            }
        }
        left = left.saturating_sub(length);
    }
    if let Some(Message::Tool { .. }) = messages.last().map(|last| &**last) {
        messages.push(Arc::new(say(NO_ANSWER)));
    }
    if !matches!(messages.last().map(|last| &**last), Some(Message::User(_))) {
        messages.push(Arc::new(Message::User(String::from(".").into())));
    }
    let tools = prompt.tools.clone();
    Prompt { messages, tools }
}

/// The first answer with reasoning since the last user message, and that reasoning. A template that
/// drops old reasoning rewrites the prompt from there once the next question follows.
pub fn droppable_reasoning(messages: &[Arc<Message>]) -> Option<(usize, &str)> {
    let latest_first = messages.iter().map(|message| &**message).enumerate().rev();
    let turn = latest_first.take_while(|(_, message)| !matches!(message, Message::User(_)));
    let reasoning = turn.filter_map(|(index, message)| match message {
        Message::Assistant(reply) => Some((index, reply.reasoning.as_ref()?.text.as_str())),
        _ => None,
    });
    reasoning.last()
}

fn length_of(message: &Message) -> usize {
    // A template's markup around each message.
    const FRAME: usize = 24;
    let text = match message {
        Message::System(text) => text.len(),
        Message::User(content) | Message::Tool { content, .. } => content.text.len(),
        Message::Assistant(reply) => {
            let calls = reply.calls.iter().map(|call| FRAME + call.arguments.len());
            reply.text.len() + calls.sum::<usize>()
        }
    };
    FRAME + text
}

fn start(text: &str, bytes: usize) -> String {
    match bytes {
        0 => String::new(),
        _ => text[..text_boundary(text, bytes)].to_owned(),
    }
}
