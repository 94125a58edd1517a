//! Changes to what the model sees of a session's history.
//!
//! One that loses something is tried out first and logged once the server has answered, so a server
//! that fails whatever it is asked costs nothing.

use std::iter;

use tokio::task::block_in_place;

use super::session_agent::Agent;
use crate::{
    core::{
        context::Conversation,
        error::{Error, Result},
        event::{Compacted, Event, ImagesLeftOut, Rewrite, Severity},
    },
    files::atomic,
    models::{Failure, Model},
};

/// The conversation as it would be after changes that are not in the log yet.
#[derive(Clone)]
pub struct Trial {
    pub conversation: Conversation,
    changes: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Rewrite(Rewrite),
    LeaveOut(ImagesLeftOut),
    Warning(String),
}

impl Trial {
    pub fn of(conversation: Conversation) -> Self {
        Self {
            conversation,
            changes: Vec::new(),
        }
    }

    pub fn rewrite(&mut self, rewrite: Rewrite) {
        self.conversation = self.conversation.rewritten(&rewrite);
        self.changes.push(Change::Rewrite(rewrite));
    }

    /// What to send in place of a prompt whose images may have caused this failure, in order.
    pub fn without_images(&self, model: &Model, failure: &Failure) -> Vec<Trial> {
        let suspects = self.conversation.suspect_images();
        if suspects.is_empty() || !failure.may_blame_content() {
            return Vec::new();
        }
        let said = model.explain(failure);
        let without = suspects.into_iter().map(|suspects| {
            let what = match suspects.images.len() {
                1 => "an image is".into(),
                count => format!("{count} images are"),
            };
            let mut trial = self.clone();
            trial.conversation.leave_out(&suspects);
            trial.changes.push(Change::LeaveOut(suspects));
            trial.warn(format!("{what} left out, since the server refused: {said}"));
            trial
        });
        // A server's own error may pass by itself.
        let again = iter::once(self.clone()).filter(|_| failure.status() == 500);
        again.chain(without).collect()
    }

    pub fn warn(&mut self, warning: String) {
        self.changes.push(Change::Warning(warning));
    }
}

impl Agent {
    /// The conversation, ready for a compaction to be planned on it.
    pub fn history(&self) -> Conversation {
        let directory = self.workspace().saved_questions();
        let conversation = self.log().conversation().saving_in(&directory);
        conversation.with_result(String::new())
    }

    pub fn commit(&self, trial: Trial) -> Result<()> {
        let log = self.log();
        for change in trial.changes {
            match change {
                Change::Rewrite(rewrite) => drop(self.compact(rewrite, false)?),
                Change::LeaveOut(images) => drop(log.append(Event::ImagesLeftOut(images))?),
                Change::Warning(warning) => log.notice(Severity::Warning, warning)?,
            }
        }
        Ok(())
    }

    pub fn compact(&self, rewrite: Rewrite, background: bool) -> Result<Compacted> {
        let (log, old) = (self.log(), self.history());
        let new = old.rewritten(&rewrite);
        self.save_questions(&new)?;
        let saved = new.saved_since(&old);
        if !saved.is_empty() {
            let saved = saved.join(", ");
            let text = format!("moved from the prompt to a file that the model can read: {saved}");
            log.notice(Severity::Warning, text)?;
        }
        let (before, after) = (old.tokens(), new.tokens());
        let compacted = Compacted {
            rewrite,
            tokens_before: before,
            tokens_after: after,
            background,
        };
        log.append(Event::Compacted(compacted.clone()))?;
        if let Rewrite::Replace { .. } = compacted.rewrite {
            self.keep_summary(None);
        }
        self.workspace().toolbox().forget_instructions();
        tracing::info!(session = log.id(), before, after, background, "compacted");
        Ok(compacted)
    }

    /// A fork has the log of its original, but not the files that the log refers to.
    pub fn restore_saved_questions(&self) -> Result<()> {
        match self.workspace().saved_questions().exists() {
            true => Ok(()),
            false => self.save_questions(&self.history()),
        }
    }

    pub(super) fn save_questions(&self, conversation: &Conversation) -> Result<()> {
        let directory = self.workspace().saved_questions();
        let longest_line = self.workspace().budget().output_bytes() / 2;
        for (name, text) in conversation.saved_files() {
            let (file, text) = (directory.join(name), wrapped(&text, longest_line));
            if std::fs::read(&file).is_ok_and(|saved| saved == text.as_bytes()) {
                continue;
            }
            block_in_place(|| atomic::write(&file, text.as_bytes(), 0o077)).map_err(|error| {
                Error::Storage(format!("cannot write {}: {error}", file.display()))
            })?;
        }
        Ok(())
    }
}

/// `read` shows only the start of a line that is longer than its page, so those are broken.
fn wrapped(text: &str, longest_line: usize) -> String {
    let mut wrapped = String::new();
    for mut line in text.split_inclusive('\n') {
        while line.len() > longest_line {
            let most = line.ceil_char_boundary(longest_line.max(1));
            let (start, rest) = line.split_at(line[..most].rfind(' ').map_or(most, |at| at + 1));
            wrapped.extend([start, "\n"]);
            line = rest;
        }
        wrapped += line;
    }
    wrapped
}
