//! What rewinds, checks and sub-tasks do to a conversation.

use super::{Conversation, Kind};
use crate::core::{
    chat::Message,
    event::{Event, Part, Record, Rewound},
};

impl Conversation {
    /// Stands in for `apply` where a rewind has taken the event back. The choice of model and the
    /// queue are not part of what was said, and stay.
    pub fn pass_over(&mut self, record: &Record) {
        match &record.event {
            Event::Chose(_) | Event::Configured(_) | Event::Queued(_) => self.apply(record),
            Event::Asked(asked) => drop(self.queued.remove(&asked.queued)),
            Event::TurnEnded { .. } => drop(self.queued.remove(&record.turn)),
            Event::Answer(answer) => self.gauge.time(&answer.usage),
            // The server's cache no longer begins like this prompt.
            Event::Compacted(_) | Event::ImagesLeftOut(_) => self.answered = None,
            _ => {}
        }
    }

    pub(super) fn hear_of_rewind(&mut self, number: u64, turn: u64, rewound: &Rewound) {
        match rewound.part {
            Part::Turns { .. } if rewound.note.is_empty() => {}
            Part::Turns { .. } => self.told.pending.push(rewound.note.clone()),
            Part::Attempt | Part::Subtask => self.tell(number, turn, &rewound.note),
        }
    }

    /// Adds a note in the middle of a turn, to a message that waits for an answer if there is one.
    pub(super) fn tell(&mut self, number: u64, turn: u64, note: &str) {
        if note.is_empty() {
            return;
        }
        match self.entries.last_mut() {
            Some(last) if matches!(last.kind, Kind::Question | Kind::Aside) => {
                last.edit(|content| content.text += &format!("\n\n{note}"));
            }
            _ => self.add_aside(number, turn, note.to_owned().into()),
        }
    }

    pub(super) fn delegate(&mut self, number: u64, turn: u64, results: &[(String, String)]) {
        // The sub-task's own call comes first. Its end takes this event back.
        let opening = results.first().map(|(_, text)| text.clone());
        self.memory.orders.extend(opening);
        for (call_id, text) in results {
            let (call_id, content) = (call_id.clone(), text.clone().into());
            self.push(
                number,
                turn,
                Kind::Result,
                Message::Tool { call_id, content },
            );
        }
    }
}
