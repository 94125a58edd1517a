//! Events, by kind.

use std::ops::Deref;

use mm_proto::v1::{self, Event, Outcome, event::Kind};

/// The events of a turn or of a session, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript(pub Vec<Event>);

macro_rules! by_kind {
    ($($method:ident: $kind:ident),* $(,)?) => {$(
        pub fn $method(&self) -> Vec<&v1::$kind> {
            let events = self.iter().filter_map(|event| match &event.kind {
                Some(Kind::$kind(inner)) => Some(inner),
                _ => None,
            });
            events.collect()
        }
    )*};
}

impl Transcript {
    by_kind! {
        configurations: Configured,
        asked: Asked,
        answers: Answer,
        approvals: ApprovalAsked,
        decisions: ApprovalAnswered,
        started: ToolStarted,
        results: ToolFinished,
        endings: TurnEnded,
        notices: Notice,
        compactions: Compacted,
        rewinds: Rewound,
        checks: Checked,
    }

    pub fn of_turn(&self, turn: u64) -> Self {
        Self(self.iter().filter(|e| e.turn == turn).cloned().collect())
    }

    /// The last answer.
    #[track_caller]
    pub fn answer(&self) -> &v1::Answer {
        let answer = self.answers().pop();
        answer.unwrap_or_else(|| panic!("no answer in {self:#?}"))
    }

    /// The text of every notice, one a line.
    pub fn notice_text(&self) -> String {
        let lines = self.notices().into_iter().map(|notice| &*notice.text);
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Asserts how the last turn ended.
    #[track_caller]
    pub fn ended(&self, outcome: Outcome) -> &v1::TurnEnded {
        match self.endings().pop() {
            Some(ending) if ending.outcome() == outcome => ending,
            _ => panic!("expected {outcome:?}, got {self:#?}"),
        }
    }

    /// Asserts that the last turn completed.
    #[track_caller]
    pub fn completed(&self) -> &Self {
        self.ended(Outcome::Completed);
        self
    }
}

impl Deref for Transcript {
    type Target = [Event];

    fn deref(&self) -> &[Event] {
        &self.0
    }
}
