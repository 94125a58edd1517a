//! Which events rewinds have taken out of the prompt.

use crate::core::event::{Event, Part, Record};

/// Stretches of the log, in order and without overlap.
#[derive(Clone, Default)]
pub struct Rewinds(Vec<Stretch>);

#[derive(Clone)]
struct Stretch {
    from: u64,
    /// The `Rewound` event, which is not part of it.
    end: u64,
    /// The earliest turn that it reaches into.
    turn: u64,
    whole_turns: bool,
}

impl Rewinds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&mut self, record: &Record) {
        let Event::Rewound(rewound) = &record.event else {
            return;
        };
        let (turn, whole_turns) = match rewound.part {
            Part::Turns { first, .. } => (first, true),
            Part::Attempt | Part::Subtask => (record.turn, false),
        };
        self.0.retain(|stretch| stretch.from < rewound.from);
        self.0.push(Stretch {
            from: rewound.from,
            end: record.number,
            turn,
            whole_turns,
        });
    }

    pub fn took_back(&self, record: &Record) -> bool {
        let next = self.0.partition_point(|it| it.end <= record.number);
        let Some(stretch) = self.0.get(next).filter(|it| it.from <= record.number) else {
            return false;
        };
        match (&record.event, stretch.whole_turns) {
            // The model remembers making that change, so it must still hear that it was undone.
            (Event::Undone(undone) | Event::Redone(undone), true) => undone.turn >= stretch.turn,
            (_, true) => true,
            // What the user adds to a turn holds for each attempt.
            (Event::Asked(_), false) => false,
            (_, false) => record.turn == stretch.turn,
        }
    }
}
