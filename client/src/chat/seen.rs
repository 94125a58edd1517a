//! What the prompt remembers of a session's log.

use mm_proto::v1::{Event, Outcome, event::Kind};

/// The end of a shorter turn does not ring: its user is still looking.
const LONG_TURN_MS: i64 = 10_000;

#[derive(Default)]
pub struct Seen {
    pub has_question: bool,
    pub last_answer: Option<String>,
    /// Whether the log holds more than the session's settings.
    pub used: bool,
    turn_start_ms: i64,
}

impl Seen {
    /// Takes in an event, and says whether the bell should ring for it.
    pub fn take(&mut self, event: &Event, kind: &Kind, replaying: bool) -> bool {
        self.used |= !matches!(kind, Kind::Configured(_));
        match kind {
            Kind::Asked(asked) if asked.queued == event.turn => {
                (self.has_question, self.turn_start_ms) = (true, event.time_ms);
            }
            Kind::Rewound(_) => self.last_answer = None,
            Kind::Answer(answer) if !answer.text.trim().is_empty() => {
                self.last_answer = Some(answer.text.clone());
            }
            Kind::ApprovalAsked(_) => return !replaying,
            Kind::TurnEnded(ended) if !replaying => {
                let long = event.time_ms - self.turn_start_ms >= LONG_TURN_MS;
                return is_failure(ended.outcome())
                    || long && ended.outcome() == Outcome::Completed;
            }
            _ => {}
        }
        false
    }
}

pub fn is_failure(outcome: Outcome) -> bool {
    matches!(outcome, Outcome::Failed | Outcome::Limit | Outcome::Refused)
}

#[cfg(test)]
mod tests {
    use mm_proto::v1::TurnEnded;

    use super::*;

    #[test]
    fn long_turns_and_failures_ring() {
        for (outcome, time_ms, replaying, rings) in [
            (Outcome::Completed, 9_999, false, false),
            (Outcome::Completed, 10_000, false, true),
            (Outcome::Cancelled, 10_000, false, false),
            (Outcome::Failed, 1, false, true),
            (Outcome::Failed, 1, true, false),
        ] {
            let (mut event, mut ended) = (Event::default(), TurnEnded::default());
            (event.time_ms, ended.outcome) = (time_ms, outcome.into());
            let rang = Seen::default().take(&event, &Kind::TurnEnded(ended), replaying);
            assert_eq!(rang, rings, "{outcome:?}");
        }
    }
}
