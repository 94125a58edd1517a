//! Changes what a session may do without asking, while it runs.

use super::handle::Session;
use crate::core::{
    choice::Mode,
    error::Result,
    event::{Decision, Event, Verdict},
};

impl Session {
    /// Returns whether the running turn, or a question that this client has queued, had another mode.
    pub async fn set_mode(&self, mode: Mode, client: String) -> Result<bool> {
        self.write(move |log| {
            let changes_turn = log.running_mode().is_some_and(|old| old != mode);
            let mut queue = log.queue().into_iter();
            if !changes_turn
                && !queue.any(|(_, it)| it.label.asker == client && it.mode != Some(mode))
            {
                return Ok(false);
            }
            log.append(Event::ModeChanged {
                mode,
                client: client.clone(),
            })?;
            if let Some(approval) = log.waiting_approval().filter(|_| changes_turn) {
                let verdict = Verdict {
                    decision: Decision::Withdrawn,
                    reason: String::new(),
                    client,
                };
                log.append(Event::ApprovalAnswered { approval, verdict })?;
            }
            Ok(true)
        })
        .await
    }

    /// Takes back those of the rules that were granted for this session.
    pub async fn revoke(&self, mut rules: Vec<String>) -> Result<()> {
        self.write(move |log| {
            let granted = log.granted_rules();
            rules.retain(|rule| granted.contains(rule));
            if !rules.is_empty() {
                log.append(Event::Revoked(rules))?;
            }
            Ok(())
        })
        .await
    }
}
