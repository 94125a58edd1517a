//! The rules that the user has granted for this session alone.

use crate::core::event::{Decision, Event};

#[derive(Default)]
pub struct Grants {
    pub rules: Vec<String>,
    /// What the latest approval offered.
    offered: Vec<String>,
}

impl Grants {
    pub(super) fn apply(&mut self, event: &Event) {
        match event {
            Event::ApprovalAsked { rules, .. } => self.offered.clone_from(rules),
            Event::ApprovalAnswered { verdict, .. } if verdict.decision == Decision::Session => {
                self.rules.retain(|rule| !self.offered.contains(rule));
                self.rules.append(&mut self.offered);
            }
            Event::Revoked(revoked) => self.rules.retain(|rule| !revoked.contains(rule)),
            Event::Forked => self.rules.clear(),
            _ => {}
        }
    }
}
