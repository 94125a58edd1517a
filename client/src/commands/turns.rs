//! The commands that act on a turn from outside: `cancel`, `confirm`, `approve` and `deny`.

use anyhow::{Result, ensure};
use mm_proto::v1::{Decision, event::Kind};
use serde_json::json;

use super::context::Context;
use crate::{
    args::{Pending, Target},
    json,
    render::{safe, usage::plural},
    session::Replay,
};

impl Context {
    pub async fn cancel(&self, target: Target, turn: Option<u64>, queued: bool) -> Result<()> {
        let session = self.session(target).await?;
        let mut turns = vec![turn.unwrap_or(0)];
        if queued {
            // From the back, or withdrawing one could let the next one start.
            let queue = session.get_with_queue().await?.queue;
            turns = queue.iter().rev().map(|it| it.turn).collect();
        }
        let mut cancelled = 0;
        for turn in turns {
            cancelled += usize::from(session.cancel(turn).await?);
        }
        let text = match cancelled {
            0 => "Nothing to cancel.".into(),
            count if queued => format!("Withdrew {}.", plural(count, "question")),
            _ => "Cancelled.".into(),
        };
        self.report(&json!({"cancelled": cancelled}), &text)
    }

    pub async fn confirm(&self, target: Target, turn: Option<u64>) -> Result<()> {
        let handle = self.session(target).await?;
        let session = handle.get_with_queue().await?;
        let held = session.queue.iter().filter(|it| it.held).map(|it| it.turn);
        let turns = Vec::from_iter(held.filter(|&it| turn.is_none_or(|turn| turn == it)));
        let name = session.name;
        ensure!(!turns.is_empty(), "no such question is held in {name}");
        handle.confirm(turn.unwrap_or(0)).await?;
        let text = format!("Released {}.", plural(turns.len(), "question"));
        self.report(&json!({"confirmed": turns}), &text)
    }

    pub async fn decide(&self, pending: Pending, decision: Decision, reason: &str) -> Result<()> {
        let handle = self.session(pending.target).await?;
        let session = handle.get().await?;
        let name = session.name;
        ensure!(session.approval > 0, "no call of {name} waits for approval");
        let approval = pending.approval.unwrap_or(session.approval);
        handle.approve(approval, decision, reason.into()).await?;

        let mut follower = handle.follow(Replay::After(approval - 1));
        let action = loop {
            if let Some((_, Kind::ApprovalAsked(asked))) = follower.next_or_fail().await?.event() {
                break asked.action.clone().unwrap_or_default();
            }
        };
        let verb = match decision {
            Decision::Deny => "Denied",
            _ => "Allowed",
        };
        let document = json!({
            "approval": approval,
            "decision": json::word(decision.as_str_name()),
            "tool": action.tool,
            "subject": action.subject,
        });
        let text = format!("{verb}: {} {}", action.tool, safe::visible(&action.subject));
        self.report(&document, &text)
    }
}
