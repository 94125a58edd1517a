//! Follows a session, and tracks this client's questions and the approval that waits.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use mm_proto::v1::{Decision, Event, Overrides, Session, event::Kind};
use tokio::sync::watch;
use tonic::{Code, Status};

use super::{
    follow::{Follower, Replay},
    handle::SessionHandle,
};
use crate::{approval::Approval, item::Item};

/// A call that takes what the user typed as its argument.
pub type SessionCall<R> = for<'a> fn(&'a SessionHandle, &'a str) -> BoxFuture<'a, Result<R>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    Opening,
    Replaying,
    Live,
    Lost,
}

/// `T` is what a front end keeps for each of its questions until the turn ends.
pub struct SessionClient<T> {
    pub handle: SessionHandle,
    /// The session as the daemon last described it.
    pub session: Session,
    pub connection: Connection,
    /// The approval that waits, whichever client's turn it is in.
    pub approval: Option<Approval>,
    /// This client's unfinished questions, by turn. Add one before calling [`Self::next`] again.
    pub own: BTreeMap<u64, T>,
    /// Whether `own` questions that a restart has held are released without asking the user.
    pub confirms_held: bool,
    last_event: watch::Sender<u64>,
    follower: Follower,
}

pub struct Update<T> {
    pub item: Item,
    /// Set if the item is the end of one of this client's turns.
    pub ended: Option<T>,
}

impl<T> SessionClient<T> {
    pub fn new(handle: SessionHandle, session: Session, replay: Replay) -> Self {
        Self {
            follower: handle.follow(replay),
            last_event: watch::Sender::new(session.last_event),
            handle,
            session,
            connection: Connection::Opening,
            approval: None,
            own: BTreeMap::new(),
            confirms_held: true,
        }
    }

    /// Waits for the session's next item, and brings the fields up to date. Cancel-safe.
    pub async fn next(&mut self) -> Result<Update<T>> {
        let item = self.follower.next().await?;
        let item = item.context("the session's log ended early")?;
        self.connection = match (&item, self.connection) {
            (Item::Session(_), _) => Connection::Live,
            (Item::Disconnected, Connection::Live) => Connection::Lost,
            (_, Connection::Opening) => Connection::Replaying,
            (_, unchanged) => unchanged,
        };
        if let Item::Session(session) = &item {
            self.session.clone_from(session);
            self.confirm_held();
        }
        // Also for an event without a kind, which may be the last that a call wrote.
        if let Item::Event(event) = &item {
            self.last_event.send_replace(event.number);
        }
        let ended = item
            .event()
            .and_then(|(event, kind)| self.track(event, kind));
        Ok(Update { item, ended })
    }

    fn track(&mut self, event: &Event, kind: &Kind) -> Option<T> {
        match kind {
            // A steering message has joined another turn, and gets no end of its own.
            Kind::Asked(asked) if asked.queued != event.turn => _ = self.own.remove(&asked.queued),
            Kind::ApprovalAsked(asked) => {
                self.approval = Some(Approval {
                    number: event.number,
                    turn: event.turn,
                    asked: asked.clone(),
                });
            }
            Kind::ApprovalAnswered(_) | Kind::ToolFinished(_) => self.approval = None,
            // The work is done, so later questions go without the command.
            Kind::Checked(it) if it.passed && it.attempt > 0 && self.owns(event.turn) => {
                let until = &mut self.handle.daemon.options.until;
                until.take_if(|command| *command == it.command);
            }
            Kind::TurnEnded(_) => {
                self.approval.take_if(|it| it.turn == event.turn);
                return self.own.remove(&event.turn);
            }
            _ => {}
        }
        None
    }

    fn confirm_held(&self) {
        let held = self.session.queue.iter().filter(|it| it.held);
        let turns = Vec::from_iter(held.map(|it| it.turn).filter(|&turn| self.owns(turn)));
        if self.confirms_held && !turns.is_empty() {
            let handle = self.handle.clone();
            tokio::spawn(async move {
                for turn in turns {
                    // The call fails if another client was first, which the log shows.
                    let _ = handle.confirm(turn).await;
                }
            });
        }
    }

    pub fn owns(&self, turn: u64) -> bool {
        self.own.contains_key(&turn)
    }

    /// This client's question that is last in the queue.
    pub fn last_queued(&self) -> Option<u64> {
        let mut turns = self.session.queue.iter().map(|it| it.turn);
        turns.rfind(|&turn| self.owns(turn))
    }

    /// Answers the approval that waits, if any. Being second to another client is no error.
    pub fn answer(
        &self,
        decision: Decision,
        reason: String,
    ) -> impl Future<Output = Result<()>> + use<T> {
        let handle = self.handle.clone();
        let approval = self.approval.as_ref().map(|it| it.number);
        async move {
            let Some(approval) = approval else {
                return Ok(());
            };
            let result = handle.approve(approval, decision, reason).await;
            result.or_else(|error| match error.downcast_ref().map(Status::code) {
                Some(Code::FailedPrecondition) => Ok(()),
                _ => Err(error),
            })
        }
    }

    /// Cancels this client's turns. Returns those whose end the log will not bring, since the
    /// daemon could not be told.
    pub fn cancel_own(&self) -> impl Future<Output = Vec<u64>> + use<T> {
        let (handle, turns) = (
            self.handle.clone(),
            Vec::from_iter(self.own.keys().copied()),
        );
        async move {
            let mut untold = Vec::new();
            // From the back, or stopping one would let the next one start.
            for turn in turns.into_iter().rev() {
                untold.extend(handle.cancel(turn).await.is_err().then_some(turn));
            }
            untold
        }
    }

    /// Makes a call, and ends once [`Self::next`] has yielded the events that the call wrote.
    pub fn run<R>(
        &self,
        call: SessionCall<R>,
        argument: &str,
    ) -> impl Future<Output = Result<R>> + use<T, R> {
        let (handle, argument) = (self.handle.clone(), argument.to_owned());
        self.shown(async move { call(&handle, &argument).await })
    }

    /// Like [`Self::run`], for any call.
    pub fn shown<R, F: Future<Output = Result<R>>>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<R>> + use<T, R, F> {
        let caught_up = self.caught_up();
        async move {
            let result = call.await?;
            caught_up.await.and(Ok(result))
        }
    }

    /// Like [`Self::run`]. It ends in the session as it then stands.
    pub fn switch_model(&self, model: Overrides) -> impl Future<Output = Result<Session>> + use<T> {
        let (handle, caught_up) = (self.handle.clone(), self.caught_up());
        async move {
            handle.switch_model(Some(model), false).await?;
            caught_up.await
        }
    }

    /// Waits for [`Self::next`] to yield all that the log holds at the first poll.
    fn caught_up(&self) -> impl Future<Output = Result<Session>> + use<T> {
        let (handle, mut yielded) = (self.handle.clone(), self.last_event.subscribe());
        async move {
            let session = handle.get().await?;
            let _ = yielded.wait_for(|&it| it >= session.last_event).await;
            Ok(session)
        }
    }
}
