//! A client's place in a session.
//!
//! Nothing is pushed to a follower. It pulls whatever lies past its cursor, so a slow one stalls
//! nobody, holds one page at most, and sees no gap or repeat.

use std::{sync::Arc, vec};

use tokio::sync::watch;

use super::{
    call::{CallCursor, CallNews},
    presence::{Live, Status},
    queries::Log,
};
use crate::core::{
    error::{Error, Result},
    event::{Event, Outcome, Record},
};

const MAX_CLIENTS: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub after: u64,
    /// Bytes of the answer under way.
    pub text: usize,
    pub reasoning: usize,
}

pub enum Item {
    Event(Record),
    Delta {
        turn: u64,
        text: String,
        reasoning: String,
    },
    Call {
        turn: u64,
        news: CallNews,
    },
    Output {
        turn: u64,
        call_id: String,
        text: String,
    },
    Status(Arc<Status>),
}

pub struct Follower {
    log: Arc<Log>,
    live: watch::Receiver<Live>,
    /// `None` for a replay, which ends at the end of the log and is not listed as a client.
    name: Option<String>,
    page: vec::IntoIter<Record>,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    cursor: Cursor,
    call: CallCursor,
    output: usize,
    status: Option<Arc<Status>>,
}

impl Follower {
    pub fn new(log: Arc<Log>, cursor: Cursor, name: Option<String>) -> Result<Self> {
        let status = log.status();
        let last = status.row.digest.last_event;
        if cursor.after > last {
            return Err(Error::Invalid(format!("the log ends at event {last}")));
        }
        if let Some(name) = &name {
            if status.clients.len() >= MAX_CLIENTS {
                return Err(Error::Full(format!(
                    "{MAX_CLIENTS} clients follow this session"
                )));
            }
            log.presence()
                .edit_status(|status| status.clients.push(name.clone()));
        }
        Ok(Self {
            live: log.presence().0.subscribe(),
            log,
            name,
            page: Vec::new().into_iter(),
            seen: Seen {
                cursor,
                ..Seen::default()
            },
        })
    }

    pub async fn next(&mut self) -> Result<Option<Item>> {
        if self.name.is_none() && self.seen.status.is_some() {
            return Ok(None);
        }
        loop {
            if let Some(record) = self.page.next() {
                self.seen.pass(&record);
                return Ok(Some(Item::Event(record)));
            }
            let after = self.seen.cursor.after;
            let last = {
                let live = self.live.borrow_and_update();
                let last = live.status.row.digest.last_event;
                if after == last
                    && let Some(item) = self.seen.news(&live)
                {
                    return Ok(Some(item));
                }
                match &live.closed {
                    Some(reason @ Error::NotFound(_)) => return Err(reason.clone()),
                    Some(reason) if after >= last => return Err(reason.clone()),
                    _ => last,
                }
            };
            if after < last {
                let mut page = self.log.store.events_after(self.log.key, after)?;
                // The store can be ahead, and a client that has an event must find the status to match.
                page.retain(|record| record.number <= last);
                if page.is_empty() {
                    return Err(Error::no_session(self.log.id()));
                }
                self.page = page.into_iter();
            } else {
                // The log outlives this follower, so the channel stays open.
                let _ = self.live.changed().await;
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let Some(name) = &self.name else { return };
        self.log.presence().edit_status(|status| {
            if let Some(index) = status.clients.iter().position(|client| client == name) {
                status.clients.remove(index);
            }
        });
    }
}

impl Seen {
    fn pass(&mut self, record: &Record) {
        self.cursor.after = record.number;
        match record.event {
            Event::TurnEnded {
                outcome: Outcome::Withdrawn,
                ..
            } => {}
            // A crash can end a turn before any of its answer was saved.
            Event::Answer(_) | Event::TurnEnded { .. } => {
                (self.cursor.text, self.cursor.reasoning) = (0, 0);
            }
            Event::ToolStarted { .. } | Event::ToolFinished { .. } => self.output = 0,
            _ => {}
        }
    }

    fn news(&mut self, live: &Live) -> Option<Item> {
        let turn = live.status.turn.unwrap_or(0);
        let text = take_new(&live.partial.text, &mut self.cursor.text);
        let reasoning = take_new(&live.partial.reasoning, &mut self.cursor.reasoning);
        if !(text.is_empty() && reasoning.is_empty()) {
            return Some(Item::Delta {
                turn,
                text,
                reasoning,
            });
        }
        let told = |status| Arc::ptr_eq(status, &live.status);
        if !self.status.as_ref().is_some_and(told) {
            self.status = Some(live.status.clone());
            return Some(Item::Status(live.status.clone()));
        }
        if let Some(news) = self.call.news(&live.call) {
            return Some(Item::Call { turn, news });
        }
        let output = &live.output;
        let text = output.text.take_new(&mut self.output);
        (!text.is_empty()).then(|| Item::Output {
            turn,
            call_id: output.call_id.clone(),
            text,
        })
    }
}

fn take_new(text: &str, offset: &mut usize) -> String {
    let new = text.get(*offset..).unwrap_or_default();
    *offset += new.len();
    new.to_owned()
}
