//! Changes of the prompt's mode, which also act on the running turn.

use std::time::Duration;

use mm_proto::v1::Outcome;
use tokio::time::sleep;

use super::{
    pending::Lane,
    state::{Chat, then},
};
use crate::args::ModeArg;

/// How long a key rests on a mode before that acts on the turn. Passing through `auto` on the way
/// to `plan` must not let a waiting call run.
const SETTLING: Duration = Duration::from_millis(600);

impl Chat {
    pub fn set_mode(&mut self, mode: ModeArg) {
        self.show_mode(mode);
        self.send_mode();
    }

    /// Goes to the next mode. Full mode is never a key press away.
    pub fn cycle_mode(&mut self) {
        self.show_mode(match self.mode {
            ModeArg::Ask => ModeArg::Auto,
            ModeArg::Auto => ModeArg::Plan,
            ModeArg::Plan | ModeArg::Full => ModeArg::Ask,
        });
        let change = self.mode_changes;
        self.pending.push(Lane::Urgent, async move {
            sleep(SETTLING).await;
            Ok(then(move |chat| {
                if chat.mode_changes == change {
                    chat.send_mode();
                }
            }))
        });
    }

    /// Says how to go on, after one of this client's turns has ended with a plan.
    pub(super) fn offer_work(&mut self, outcome: Outcome) {
        if self.attended && self.mode == ModeArg::Plan && outcome == Outcome::Completed {
            self.say("/go carries out the plan, and /go auto does so in auto mode.");
        }
    }

    fn show_mode(&mut self, mode: ModeArg) {
        (self.mode, self.options().mode) = (mode, Some(mode));
        self.mode_changes += 1;
    }

    fn send_mode(&mut self) {
        // A script's questions keep the mode that stood before them.
        if self.attended && (self.is_running() || !self.client.own.is_empty()) {
            let mode = self.mode;
            self.call(self.lane_after_questions(), async move |session| {
                session.set_mode(mode).await.map(|()| then(|_| ()))
            });
        }
    }
}
