//! The commands that act on a turn from outside: `cancel`, `confirm`, `approve` and `deny`.

use anyhow::{Context as _, Result, ensure};
use mm_proto::v1::{
    ApproveRequest, CancelRequest, ConfirmRequest, Decision, FollowRequest, Session, event::Kind,
};
use serde_json::json;

use super::Context;
use crate::{
    args::{Pending, Target},
    follow::Follower,
    item::Item,
    json,
    open::get_session,
    render::{safe, usage::plural},
};

impl Context {
    pub async fn cancel(&self, target: Target, turn: Option<u64>, queued: bool) -> Result<()> {
        let session = self.name(target).await?;
        // From the back, or withdrawing one could let the next one start.
        let turns = match queued {
            true => self
                .live_session(&session)
                .await?
                .queue
                .iter()
                .rev()
                .map(|it| it.turn)
                .collect(),
            false => vec![turn.unwrap_or(0)],
        };
        let mut cancelled = 0;
        for turn in turns {
            let request = CancelRequest {
                session: session.clone(),
                turn,
            };
            cancelled += usize::from(
                self.daemon
                    .rpc()
                    .cancel(request)
                    .await?
                    .into_inner()
                    .cancelled,
            );
        }
        let text = match cancelled {
            0 => "Nothing to cancel.".into(),
            count if queued => format!("Withdrew {}.", plural(count, "question")),
            _ => "Cancelled.".into(),
        };
        self.report(&json!({"cancelled": cancelled}), &text)
    }

    pub async fn confirm(&self, target: Target, turn: Option<u64>) -> Result<()> {
        let session = self.live_session(&self.name(target).await?).await?;
        let held = session
            .queue
            .iter()
            .filter(|it| it.held && turn.is_none_or(|turn| turn == it.turn));
        let turns: Vec<_> = held.map(|it| it.turn).collect();
        ensure!(
            !turns.is_empty(),
            "no such question is held in {}",
            session.name
        );
        let request = ConfirmRequest {
            session: session.id,
            caller: self.caller(),
            turn: turn.unwrap_or(0),
            can_approve: true,
        };
        self.daemon.rpc().confirm(request).await?;
        let text = format!("Released {}.", plural(turns.len(), "question"));
        self.report(&json!({"confirmed": turns}), &text)
    }

    pub async fn approve(&self, pending: Pending, always: bool) -> Result<()> {
        let decision = if always {
            Decision::Always
        } else {
            Decision::Once
        };
        self.decide(pending, decision, String::new()).await
    }

    pub async fn deny(&self, pending: Pending, reason: String) -> Result<()> {
        self.decide(pending, Decision::Deny, reason).await
    }

    async fn decide(&self, pending: Pending, decision: Decision, reason: String) -> Result<()> {
        let session = get_session(&self.daemon, &self.name(pending.target).await?).await?;
        ensure!(
            session.approval > 0,
            "no call of {} waits for approval",
            session.name
        );
        let approval = pending.approval.unwrap_or(session.approval);
        let request = ApproveRequest {
            session: session.id.clone(),
            approval,
            decision: decision.into(),
            reason,
            client_name: self.daemon.name().into(),
        };
        self.daemon.rpc().approve(request).await?;

        let asked = self.first_after(&session.id, approval - 1, |item| match item {
            Item::Event(event) => match event.kind? {
                Kind::ApprovalAsked(asked) => asked.action,
                _ => None,
            },
            _ => None,
        });
        let action = asked.await?;
        let verb = if decision == Decision::Deny {
            "Denied"
        } else {
            "Allowed"
        };
        let document = json!({
            "approval": approval,
            "decision": json::word(decision.as_str_name()),
            "tool": action.tool,
            "subject": action.subject,
        });
        self.report(
            &document,
            &format!("{verb}: {} {}", action.tool, safe::visible(&action.subject)),
        )
    }

    /// A session with its queue, which only following it is sure to bring.
    pub async fn live_session(&self, name: &str) -> Result<Session> {
        let session = get_session(&self.daemon, name).await?;
        let live = self.first_after(&session.id, session.last_event, |item| match item {
            Item::Session(session) => Some(session),
            _ => None,
        });
        live.await
    }

    async fn first_after<T>(
        &self,
        session: &str,
        after: u64,
        pick: impl Fn(Item) -> Option<T>,
    ) -> Result<T> {
        let request = FollowRequest {
            session: session.into(),
            after,
            ..FollowRequest::default()
        };
        let mut follower = Follower::new(self.daemon.clone(), request);
        loop {
            let item = follower
                .next()
                .await?
                .filter(|item| *item != Item::Disconnected);
            if let Some(found) = pick(item.context("mmd went away")?) {
                return Ok(found);
            }
        }
    }
}
