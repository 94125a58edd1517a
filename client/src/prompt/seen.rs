//! What a client knows from following its session's log.

use std::collections::BTreeMap;

use mm_proto::v1::{Event, Outcome, Question, event::Kind};

use super::approval::Approval;

/// The end of a shorter turn does not ring: its user is still looking.
const LONG_TURN_MS: i64 = 10_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Link {
    #[default]
    Opening,
    Replaying,
    Live,
    Lost,
}

#[derive(Default)]
pub struct Seen {
    pub link: Link,
    pub approval: Option<Approval>,
    pub last_question: Option<Question>,
    pub last_answer: Option<String>,
    pub last_event: u64,
    /// An event that a finished call has written, and that may not have come yet.
    pub awaited_event: u64,
    /// This client's unfinished questions, by turn.
    pub own: BTreeMap<u64, String>,
    /// Whether the log holds more than the session's settings.
    pub used: bool,
    turn_start_ms: i64,
}

/// What an event means for the user of this client.
#[derive(Default)]
pub struct News {
    pub ring: bool,
    /// Their own turn has failed.
    pub failed: bool,
    /// Their question was not asked after all.
    pub returned: Option<String>,
}

impl Seen {
    pub fn take(&mut self, event: Event) -> News {
        self.last_event = event.number;
        self.used |= !matches!(event.kind, Some(Kind::Configured(_)));
        let mut news = News::default();
        match event.kind {
            Some(Kind::Asked(asked)) => {
                self.last_question = asked.question;
                if asked.queued == event.turn {
                    self.turn_start_ms = event.time_ms;
                } else {
                    self.own.remove(&asked.queued);
                }
            }
            Some(Kind::Answer(answer)) if !answer.text.trim().is_empty() => {
                self.last_answer = Some(answer.text);
            }
            Some(Kind::ApprovalAsked(asked)) => {
                self.approval = Some(Approval {
                    number: event.number,
                    turn: event.turn,
                    asked,
                });
                news.ring = true;
            }
            Some(Kind::ApprovalAnswered(_) | Kind::ToolFinished(_)) => self.approval = None,
            Some(Kind::TurnEnded(ended)) => {
                self.approval
                    .take_if(|approval| approval.turn == event.turn);
                let outcome = ended.outcome();
                let failed = matches!(outcome, Outcome::Failed | Outcome::Limit | Outcome::Refused);
                let long = event.time_ms - self.turn_start_ms >= LONG_TURN_MS;
                let own = self.own.remove(&event.turn);
                news = News {
                    ring: failed || long && outcome == Outcome::Completed,
                    failed: failed && own.is_some(),
                    returned: own
                        .filter(|_| matches!(outcome, Outcome::Refused | Outcome::Withdrawn)),
                };
            }
            _ => {}
        }
        news.ring &= self.link != Link::Replaying;
        news
    }
}

#[cfg(test)]
mod tests {
    use mm_proto::v1::TurnEnded;

    use super::*;

    #[test]
    fn long_turns_and_failures_ring() {
        for (outcome, time_ms, link, rings) in [
            (Outcome::Completed, 9_999, Link::Live, false),
            (Outcome::Completed, 10_000, Link::Live, true),
            (Outcome::Cancelled, 10_000, Link::Live, false),
            (Outcome::Failed, 1, Link::Live, true),
            (Outcome::Failed, 1, Link::Replaying, false),
        ] {
            let ended = TurnEnded {
                outcome: outcome.into(),
                ..TurnEnded::default()
            };
            let event = Event {
                time_ms,
                kind: Some(Kind::TurnEnded(ended)),
                ..Event::default()
            };
            assert_eq!(
                Seen {
                    link,
                    ..Seen::default()
                }
                .take(event)
                .ring,
                rings,
                "{outcome:?}"
            );
        }
    }
}
