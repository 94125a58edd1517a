//! Calls to the daemon that run while the prompt stays usable.

use std::collections::VecDeque;

use futures_util::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};

/// All but urgent calls run one by one, so that a question follows the command typed before it.
#[derive(PartialEq)]
pub enum Lane {
    Urgent,
    Question,
    /// A slash or shell command, with the label that the user sees. Ctrl+C stops it.
    Command(String),
    /// A command that ends in another session.
    Move,
}

pub struct PendingCalls<T> {
    ordered: VecDeque<(Lane, LocalBoxFuture<'static, T>)>,
    urgent: FuturesUnordered<LocalBoxFuture<'static, T>>,
}

impl<T> PendingCalls<T> {
    pub fn new() -> Self {
        Self {
            ordered: VecDeque::new(),
            urgent: FuturesUnordered::new(),
        }
    }

    pub fn push(&mut self, lane: Lane, call: impl Future<Output = T> + 'static) {
        match lane {
            Lane::Urgent => self.urgent.push(call.boxed_local()),
            _ => self.ordered.push_back((lane, call.boxed_local())),
        }
    }

    /// The label of the command that runs.
    pub fn label(&self) -> Option<&str> {
        match &self.ordered.front()?.0 {
            Lane::Urgent | Lane::Question => None,
            Lane::Command(label) => Some(label),
            Lane::Move => Some("Opening"),
        }
    }

    pub fn is_asking(&self) -> bool {
        matches!(self.ordered.front(), Some((Lane::Question, _)))
    }

    pub fn is_moving(&self) -> bool {
        self.ordered.iter().any(|(lane, _)| *lane == Lane::Move)
    }

    pub fn is_empty(&self) -> bool {
        self.ordered.is_empty() && self.urgent.is_empty()
    }

    /// Drops the command that runs, which ends it in the daemon too.
    pub fn stop_command(&mut self) -> bool {
        self.label().is_some() && self.ordered.pop_front().is_some()
    }

    /// A move stays, since questions may wait for it.
    pub fn stop_commands(&mut self) {
        self.ordered
            .retain(|(lane, _)| !matches!(lane, Lane::Command(_)));
    }

    /// Waits for a call to end. `None` if there is none. Cancel-safe.
    pub async fn next(&mut self) -> Option<T> {
        let first = async { Some((&mut self.ordered.front_mut()?.1).await) };
        tokio::select! {
            Some(result) = first => self.ordered.pop_front().and(Some(result)),
            Some(result) = self.urgent.next() => Some(result),
            else => None,
        }
    }
}
