//! What a session's events add up to.

use tokio::task::block_in_place;

use super::presence::{Status, Waiting};
use crate::{
    core::{
        context::Conversation,
        error::Result,
        event::Record,
        turns::{Rewinds, Turns},
    },
    store::{Row, Store},
};

pub(super) struct State {
    pub turns: Turns,
    pub conversation: Conversation,
    pub row: Row,
    /// The questions from before a restart. Their askers' environments are gone, so they wait for
    /// a client to confirm them.
    pub unconfirmed: Vec<u64>,
}

impl State {
    pub fn new(mut row: Row) -> Self {
        row.digest.last_event = 0;
        Self {
            turns: Turns::default(),
            conversation: Conversation::default(),
            row,
            unconfirmed: Vec::new(),
        }
    }

    pub fn apply(&mut self, record: &Record) {
        self.turns.apply(record);
        self.conversation.apply(record);
        let (turns, digest) = (&self.turns, &mut self.row.digest);
        digest.last_event = record.number;
        digest.updated_ms = record.time_ms;
        digest.queued = !turns.queue.is_empty();
        digest.failed = turns.failed;
        digest.title.clone_from(&turns.title);
        digest.profile = turns.choice.profile.clone().unwrap_or_default();
        if let Some(model) = &turns.choice.model {
            digest.model.clone_from(model);
        }
    }

    pub fn status(&self) -> Status {
        let queue = self.turns.queue.iter().map(|(turn, question)| Waiting {
            turn: *turn,
            question: question.clone(),
            held: self.unconfirmed.contains(turn),
        });
        Status {
            turn: self.turns.running_turn(),
            turn_mode: self.turns.running_mode(),
            queue: queue.collect(),
            approval: self.turns.waiting_approval(),
            tokens: self.conversation.tokens(),
            window: self.turns.window,
            ..Status::stored(self.row.clone())
        }
    }
}

/// Folds the stored log without what these rewinds took back. Keeping a copy of the conversation
/// for each question instead would cost memory in every session, for a rare event.
pub(super) fn refold(store: &Store, key: i64, rewinds: &Rewinds) -> Result<Conversation> {
    let mut conversation = Conversation::default();
    block_in_place(|| {
        store.visit(key, 0, |record| match rewinds.took_back(record) {
            true => conversation.pass_over(record),
            false => conversation.apply(record),
        })
    })?;
    Ok(conversation)
}
