//! One message of a conversation, with where it came from and what it weighs.

use std::sync::Arc;

use super::gauge::Weight;
use crate::core::{
    chat::{Call, Content, Message, Reply},
    clip::ends,
};

/// One message after the system prompt.
#[derive(Clone)]
pub(super) struct Entry {
    /// The event that made it.
    pub number: u64,
    pub turn: u64,
    pub kind: Kind,
    pub message: Arc<Message>,
    /// An answer with its calls inside its text, as the model wrote it.
    pub with_calls: Option<Arc<str>>,
    /// The bytes at the end of a result that are the user's or mm's words, not the tool's.
    pub aside_bytes: usize,
    pub weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Stands for what a compaction took out.
    Opening,
    /// Stands in for an answer, so that roles alternate.
    Bridge,
    Question,
    /// A user message in the middle of a turn.
    Aside,
    Answer,
    Result,
}

impl Entry {
    pub fn new(number: u64, turn: u64, kind: Kind, message: Message) -> Self {
        Self {
            number,
            turn,
            kind,
            weight: Weight::of(&message),
            message: Arc::new(message),
            with_calls: None,
            aside_bytes: 0,
        }
    }

    /// Changes a question or a result.
    pub fn edit(&mut self, change: impl FnOnce(&mut Content)) {
        if let Message::User(content) | Message::Tool { content, .. } =
            Arc::make_mut(&mut self.message)
        {
            change(content);
        }
        self.weight = Weight::of(&self.message);
    }

    /// Whether mm made it up, to open a compacted prompt or to make roles alternate.
    pub fn is_frame(&self) -> bool {
        matches!(self.kind, Kind::Opening | Kind::Bridge)
    }

    pub fn calls(&self) -> &[Call] {
        match &*self.message {
            Message::Assistant(reply) => &reply.calls,
            _ => &[],
        }
    }

    pub fn has_reasoning(&self) -> bool {
        matches!(&*self.message, Message::Assistant(reply) if reply.reasoning.is_some())
    }

    pub fn drop_reasoning(&mut self) {
        if let Message::Assistant(reply) = Arc::make_mut(&mut self.message) {
            reply.reasoning = None;
        }
        self.weight = Weight::of(&self.message);
    }

    pub fn images(&self) -> usize {
        self.message.content().map_or(0, |it| it.images.len())
    }

    /// A result's number, and its text cut to about as many bytes as `room` gives for it. `None` if
    /// it is hardly longer.
    pub fn cut(&self, room: impl Fn(&str) -> usize, mark: &str) -> Option<(u64, String)> {
        let Message::Tool { content, .. } = &*self.message else {
            return None;
        };
        let bytes = room(&content.text);
        let output_bytes = content.text.len().checked_sub(self.aside_bytes)?;
        let (output, aside) = content.text.split_at_checked(output_bytes)?;
        let worthwhile = output.len() > bytes + 2 * mark.len();
        (worthwhile || !content.images.is_empty())
            .then(|| (self.number, ends(output, bytes, mark) + aside))
    }
}

pub(super) fn weight_of(entries: &[Entry]) -> Weight {
    entries.iter().map(|entry| entry.weight).sum()
}

pub(super) fn say(text: &str) -> Message {
    Message::Assistant(Reply {
        text: text.into(),
        ..Reply::default()
    })
}
