//! Takes back changes to files, and parts of the conversation.

use super::session_agent::Agent;
use crate::{
    config::Environment,
    core::{
        clip::some_names,
        context::notes,
        error::{Error, Result},
        event::{Event, Rewound, Undone},
        turns::Step,
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Undo,
    Redo,
}

impl Direction {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Undo => "undo",
            Self::Redo => "redo",
        }
    }
}

impl Agent {
    /// Takes a step back, and logs that.
    pub async fn reverse(
        &self,
        step: Step,
        direction: Direction,
        environment: &Environment,
    ) -> Result<Undone> {
        let verb = direction.verb();
        let checkpoints = self.workspace().checkpoints();
        let mut undone = checkpoints
            .reverse(step, environment)
            .await
            .map_err(|error| {
                Error::Blocked(format!(
                    "cannot {verb}: {error:#}. No file is half written: {verb} again to finish"
                ))
            })?;
        let files = some_names(&[&undone.restored[..], &undone.deleted].concat());
        let event = match direction {
            Direction::Undo => {
                undone.note = notes::undone(&files);
                Event::Undone(undone.clone())
            }
            Direction::Redo => {
                undone.note = notes::redone(&files);
                // What undo could not reach is in place anyway.
                undone.notes.clear();
                Event::Redone(undone.clone())
            }
        };
        self.log().append(event)?;
        Ok(undone)
    }

    /// Logs a rewind. The tools then forget what only the part that left had shown the model.
    pub fn rewind(&self, rewound: Rewound) -> Result<()> {
        let (log, toolbox) = (self.log(), self.workspace().toolbox());
        toolbox.forget_seen(log.files_used_since(rewound.from)?);
        toolbox.forget_instructions();
        log.append(Event::Rewound(rewound))?;
        // An earlier compaction may be back, with the files that it refers to.
        self.save_questions(&self.history())
    }
}
