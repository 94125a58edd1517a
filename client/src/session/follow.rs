//! Follows a session's log with no gap or repeat, across restarts of the daemon.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use mm_proto::v1::{
    Delta, Event, FollowRequest, FollowResponse, Outcome, event::Kind, follow_response,
};
use tokio::time::sleep;
use tonic::{Code, Status, Streaming};

use crate::{
    daemon::{Daemon, is_disconnection},
    item::Item,
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// Which part of the log comes before what is new.
#[derive(Clone, Copy)]
pub enum Replay {
    /// What follows this event. Zero is the start of the log.
    After(u64),
    LastTurns(u32),
    /// The log from this turn on. The turn is cancelled if this client goes away.
    OwnTurn(u64),
    /// The whole log, and nothing new.
    Only,
}

pub struct Follower(BoxStream<'static, Result<Item>>);

impl Follower {
    /// Connects at the first `next`.
    pub fn new(daemon: Daemon, session: String, replay: Replay) -> Self {
        let mut request = FollowRequest {
            session,
            client_name: daemon.name().into(),
            ..FollowRequest::default()
        };
        match replay {
            Replay::After(event) => request.after = event,
            Replay::LastTurns(count) => request.last_turns = count,
            Replay::OwnTurn(turn) => {
                (request.after, request.cancel_turn_on_close) = (turn - 1, turn);
            }
            Replay::Only => request.replay_only = true,
        }
        let state = ResumingStream {
            daemon,
            cursor: ResumePoint(request),
            stream: None,
            due: None,
            outage: None,
            idle: false,
        };
        let items = stream::try_unfold(state, |mut state| async {
            Ok(state.next().await?.map(|item| (item, state)))
        });
        Self(items.fuse().boxed())
    }

    /// `None` ends a replay. Cancel-safe: the work under way lives in the stream.
    pub async fn next(&mut self) -> Result<Option<Item>> {
        self.0.try_next().await
    }

    /// For a command that does not wait for a daemon to come back.
    pub async fn next_or_fail(&mut self) -> Result<Item> {
        let item = self.next().await?.filter(|it| *it != Item::Disconnected);
        item.context("mmd went away")
    }
}

struct ResumingStream {
    daemon: Daemon,
    cursor: ResumePoint,
    stream: Option<Streaming<FollowResponse>>,
    /// An answer whose last delta has just been yielded, and which comes next.
    due: Option<Event>,
    outage: Option<Outage>,
    /// Whether the session has no turn running or about to.
    idle: bool,
}

struct Outage {
    delay: Duration,
    /// False if the daemon said goodbye, or once we have tried to start it.
    may_restart: bool,
}

impl ResumingStream {
    async fn next(&mut self) -> Result<Option<Item>> {
        if let Some(event) = self.due.take() {
            return Ok(Some(Item::Event(event)));
        }
        loop {
            let replay_only = self.cursor.0.replay_only;
            let broke = match self.receive().await {
                Ok(Some(response)) => {
                    self.outage = None;
                    match response.item {
                        Some(item) => return Ok(Some(self.accept(item))),
                        None => continue,
                    }
                }
                Ok(None) if replay_only => return Ok(None),
                Ok(None) => false,
                Err(status) if replay_only => return Err(status.into()),
                Err(status) if is_disconnection(&status) => true,
                Err(status) if status.code() == Code::Unavailable => false,
                Err(status) => return Err(status.into()),
            };
            self.stream = None;
            let Some(outage) = &mut self.outage else {
                self.outage = Some(Outage {
                    delay: FIRST_RETRY,
                    may_restart: broke,
                });
                return Ok(Some(Item::Disconnected));
            };
            sleep(outage.delay).await;
            outage.delay = SLOWEST_RETRY.min(outage.delay * 2);
            if outage.may_restart && self.daemon.has_crashed().await {
                outage.may_restart = false;
                self.daemon.ensure_running().await?;
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<FollowResponse>, Status> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let reply = self.daemon.rpc().follow(self.cursor.0.clone()).await?;
                self.stream.insert(reply.into_inner())
            }
        };
        // Checking on an idle daemon would keep waking it up.
        match self.idle {
            true => stream.message().await,
            false => self.daemon.next(stream).await,
        }
    }

    fn accept(&mut self, item: follow_response::Item) -> Item {
        match item {
            follow_response::Item::Event(event) => match self.cursor.pass_event(&event) {
                Some(rest) => {
                    self.due = Some(event);
                    Item::Delta(rest)
                }
                None => Item::Event(event),
            },
            follow_response::Item::Delta(delta) => {
                self.cursor.pass_delta(&delta);
                Item::Delta(delta)
            }
            follow_response::Item::CallDelta(delta) => Item::CallDelta(delta),
            follow_response::Item::ToolOutput(output) => Item::ToolOutput(output),
            follow_response::Item::Session(session) => {
                // Unlike its name, a session's id survives a rename.
                self.cursor.0.session.clone_from(&session.id);
                self.idle = session.turn == 0 && session.queue.iter().all(|it| it.held);
                Item::Session(session)
            }
        }
    }
}

/// The request that would resume the stream where it is now.
struct ResumePoint(FollowRequest);

impl ResumePoint {
    fn pass_delta(&mut self, delta: &Delta) {
        self.0.text_offset += delta.text.len() as u64;
        self.0.reasoning_offset += delta.reasoning.len() as u64;
    }

    /// Returns the part of an answer that no delta has brought.
    fn pass_event(&mut self, event: &Event) -> Option<Delta> {
        self.0.after = event.number;
        self.0.last_turns = 0;
        let answer = match &event.kind {
            Some(Kind::Answer(answer)) => answer,
            // A crash can end a turn before any of its answer was saved.
            Some(Kind::TurnEnded(ended)) if ended.outcome() != Outcome::Withdrawn => {
                (self.0.text_offset, self.0.reasoning_offset) = (0, 0);
                return None;
            }
            _ => return None,
        };
        // After a crash, the saved answer can be shorter than what went out live.
        let rest = |whole: &str, offset: &mut u64| {
            let seen = std::mem::take(offset) as usize;
            whole.get(seen..).unwrap_or_default().to_owned()
        };
        if answer.reasoning_as_text > 0 && self.0.text_offset > 0 {
            self.0.text_offset = self.0.text_offset.saturating_sub(answer.reasoning_as_text);
            self.0.reasoning_offset = answer.reasoning.len() as u64;
        }
        let delta = Delta {
            turn: event.turn,
            text: rest(&answer.text, &mut self.0.text_offset),
            reasoning: rest(&answer.reasoning, &mut self.0.reasoning_offset),
        };
        (!delta.text.is_empty() || !delta.reasoning.is_empty()).then_some(delta)
    }
}

#[cfg(test)]
mod tests {
    use mm_proto::v1::Answer;

    use super::*;

    #[track_caller]
    fn check(deltas: &[&str], answer: &str, expected: Option<&str>) {
        let mut cursor = ResumePoint(FollowRequest::default());
        for &text in deltas {
            cursor.pass_delta(&Delta {
                text: text.into(),
                ..Delta::default()
            });
            assert_eq!(cursor.pass_event(&Event::default()), None);
        }
        let rest = cursor.pass_event(&Event {
            number: 7,
            kind: Some(Kind::Answer(Answer {
                text: answer.into(),
                ..Answer::default()
            })),
            ..Event::default()
        });
        assert_eq!(rest.map(|delta| delta.text).as_deref(), expected);
        assert_eq!((cursor.0.after, cursor.0.text_offset), (7, 0));
    }

    #[test]
    fn an_answer_yields_what_no_delta_brought() {
        check(&[], "whole", Some("whole"));
        check(&["né", "e "], "née Smith", Some("Smith"));
        check(&["all"], "all", None);
        check(&["more than was saved"], "more", None);
    }
}
