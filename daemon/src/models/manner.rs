//! How a conversation is spelt, so that a model's template takes it and shows all of it.
//!
//! The log keeps what the model wrote. Each change here is the same for every request, so
//! requests still only grow.

use std::sync::Arc;

use uuid::Uuid;

use super::failure::Failure;
use crate::core::{
    calls,
    chat::{Message, Reply},
};

const SHORT_ID: usize = 9;

/// The default changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Manner {
    /// Ids are nine letters and digits, as Mistral's templates demand.
    pub short_ids: bool,
    /// Each call has a message of its own, which its result follows.
    pub one_call: bool,
    /// Calls are also written into their answer's text.
    pub calls_in_text: bool,
    /// Calls are nothing but text, and their results are the user's message.
    pub plain_history: bool,
    /// The system prompt opens the first question.
    pub no_system: bool,
    pub no_reasoning: bool,
}

type Remedy = fn(&mut Manner);

/// The words of a refusal, and what may help. Those for one fault come before the one for any.
const REMEDIES: [(&[&str], Remedy); 5] = [
    (&["call id", "call_id"], |it| it.short_ids = true),
    (&["single tool", "one tool", "parallel tool"], |it| {
        it.one_call = true;
    }),
    (&["system role", "system message"], |it| it.no_system = true),
    (
        &["reasoning_content", "reasoning'", "reasoning\"", "thinking"],
        |it| it.no_reasoning = true,
    ),
    (
        &[
            "template",
            "jinja",
            "role",
            "tool call",
            "tool-call",
            "tool_call",
        ],
        |it| {
            (it.plain_history, it.no_reasoning) = (true, true);
        },
    ),
];

impl Manner {
    pub(super) fn spell(self, mut messages: Vec<Arc<Message>>) -> Vec<Arc<Message>> {
        if self == Self::default() {
            return messages;
        }
        if self.plain_history {
            let runs = messages.chunk_by(|a, b| is_result(a) && is_result(b));
            messages = runs.map(|run| calls::without_calls(run, None)).collect();
        } else if self.one_call {
            let steps = messages.chunk_by(|_, next| is_result(next));
            messages = steps.flat_map(one_by_one).collect();
        }
        if self.no_system
            && let [first, second, ..] = &mut messages[..]
            && let (Message::System(system), Message::User(question)) =
                (&**first, Arc::make_mut(second))
        {
            question.text = format!("{system}\n\n{}", question.text);
            messages.remove(0);
        }
        for message in &mut messages {
            self.respell(Arc::make_mut(message));
        }
        messages
    }

    fn respell(self, message: &mut Message) {
        match message {
            Message::Assistant(reply) => {
                reply.reasoning.take_if(|_| self.no_reasoning);
                if self.calls_in_text {
                    reply.text = calls::text_with_calls(reply);
                }
                if self.short_ids {
                    reply
                        .calls
                        .iter_mut()
                        .for_each(|call| shorten(&mut call.id));
                }
            }
            Message::Tool { call_id, .. } if self.short_ids => shorten(call_id),
            _ => {}
        }
    }

    /// A manner in which these messages may get past this refusal, if one is left to try.
    pub(super) fn after(self, failure: &Failure, messages: &[Arc<Message>]) -> Option<Self> {
        if !matches!(failure, Failure::Refused { .. }) || !failure.may_blame_content() {
            return None;
        }
        let words = failure.to_string().to_lowercase();
        let apt = REMEDIES
            .iter()
            .filter(|(cues, _)| cues.iter().any(|cue| words.contains(cue)));
        let mut manners = apt.map(|(_, remedy)| {
            let mut manner = self;
            remedy(&mut manner);
            manner
        });
        manners.find(|manner| manner.spell(messages.to_vec()) != self.spell(messages.to_vec()))
    }

    /// Each change, in words for people.
    pub fn describe(self) -> Vec<&'static str> {
        let changes = [
            (self.short_ids, "ids are made nine characters long"),
            (self.one_call, "calls are sent one by one"),
            (
                self.calls_in_text,
                "earlier calls are written into the answers",
            ),
            (
                self.plain_history,
                "earlier calls and results are sent as text",
            ),
            (self.no_system, "the system prompt opens the first question"),
            (self.no_reasoning, "earlier reasoning is not sent"),
        ];
        let made = changes.into_iter().filter(|&(is_made, _)| is_made);
        made.map(|(_, words)| words).collect()
    }
}

fn is_result(message: &Message) -> bool {
    matches!(message, Message::Tool { .. })
}

/// An answer and its results. One that has none yet is cut to its first call.
fn one_by_one(step: &[Arc<Message>]) -> Vec<Arc<Message>> {
    let reply = match &*step[0] {
        Message::Assistant(reply) if reply.calls.len() > 1 => reply,
        _ => return step.to_vec(),
    };
    let mut words = Some(reply.clone());
    let mut messages = Vec::new();
    for call in &reply.calls {
        let calls = vec![call.clone()];
        let reply = Reply {
            calls,
            ..words.take().unwrap_or_default()
        };
        messages.push(Arc::new(Message::Assistant(reply)));
        let answers = |it: &&Arc<Message>| matches!(&***it, Message::Tool { call_id, .. } if *call_id == call.id);
        match step.iter().find(answers) {
            Some(result) => messages.push(result.clone()),
            None => break,
        }
    }
    messages
}

/// An id that fits stays, since the model may have written it and the server cached it.
fn shorten(id: &mut String) {
    if id.len() != SHORT_ID || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, id.as_bytes());
        *id = hash.simple().to_string()[..SHORT_ID].into();
    }
}
