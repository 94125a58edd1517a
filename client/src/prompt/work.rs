//! Calls to the daemon that run while the prompt stays usable.

use std::collections::VecDeque;

use anyhow::Result;
use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

use super::chat::Chat;
use crate::daemon::explain;

/// What to do with a call's result, once the chat can be borrowed again.
pub type Then = Box<dyn FnOnce(&mut Chat)>;

pub fn then(apply: impl FnOnce(&mut Chat) + 'static) -> Result<Then> {
    Ok(Box::new(apply))
}

type Call = LocalBoxFuture<'static, Result<Then>>;

#[derive(Default)]
pub struct Work {
    /// These run one by one, so that a question follows the command that was typed before it.
    ordered: VecDeque<(Kind, Call)>,
    /// These wait for nothing.
    urgent: FuturesUnordered<Call>,
}

#[derive(PartialEq)]
enum Kind {
    Question,
    /// The user sees its label, and may stop it.
    Command(String),
    /// A command that ends in another session.
    Move,
}

impl Work {
    pub fn command(&mut self, label: &str, call: impl Future<Output = Result<Then>> + 'static) {
        self.ordered
            .push_back((Kind::Command(label.into()), call.boxed_local()));
    }

    pub fn question(&mut self, call: impl Future<Output = Result<Then>> + 'static) {
        self.ordered.push_back((Kind::Question, call.boxed_local()));
    }

    pub fn move_on(&mut self, call: impl Future<Output = Result<Then>> + 'static) {
        let failed = |error| {
            then(|chat| {
                chat.complain(&explain(error));
                chat.give_back_typed();
            })
        };
        let call = call.map(move |result| result.or_else(failed));
        self.ordered.push_back((Kind::Move, call.boxed_local()));
    }

    pub fn urgent(&mut self, call: impl Future<Output = Result<Then>> + 'static) {
        self.urgent.push(call.boxed_local());
    }

    /// A call whose failure is not worth a word.
    pub fn hint(&mut self, call: impl Future + 'static) {
        self.urgent(call.map(|_| then(|_| ())));
    }

    /// The label of the command that runs.
    pub fn label(&self) -> Option<&str> {
        match &self.ordered.front()?.0 {
            Kind::Question => None,
            Kind::Command(label) => Some(label),
            Kind::Move => Some("Opening"),
        }
    }

    pub fn is_asking(&self) -> bool {
        self.ordered
            .front()
            .is_some_and(|(kind, _)| *kind == Kind::Question)
    }

    pub fn is_moving(&self) -> bool {
        self.ordered.iter().any(|(kind, _)| *kind == Kind::Move)
    }

    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.urgent.is_empty()
    }

    /// Drops the command that runs, which ends it in the daemon too.
    pub fn stop_command(&mut self) -> bool {
        self.ordered
            .pop_front_if(|(kind, _)| *kind != Kind::Question)
            .is_some()
    }

    /// A move stays, since questions may wait for it.
    pub fn stop_commands(&mut self) {
        self.ordered
            .retain(|(kind, _)| !matches!(kind, Kind::Command(_)));
    }

    /// Waits for a call to end, for ever if there is none. Cancel-safe.
    pub async fn next(&mut self) -> Result<Then> {
        let first = async { Some((&mut self.ordered.front_mut()?.1).await) };
        tokio::select! {
            Some(result) = first => {
                self.ordered.pop_front();
                result
            }
            Some(result) = self.urgent.next() => result,
            else => std::future::pending().await,
        }
    }
}
