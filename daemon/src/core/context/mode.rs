//! What the model knows of the mode, and the plan that it wrote in `plan` mode.

use super::{Budget, Conversation, notes};
use crate::core::{
    choice::Mode,
    event::{AnswerEnd, Event, Outcome, Record},
};

impl Conversation {
    /// The event that tells the model of this mode in the middle of a turn, if that is news.
    pub fn mode_news(&self, mode: Mode) -> Option<Event> {
        let told = self.told_mode().filter(|&told| told != mode)?;
        let note = notes::note(&notes::mode(Some(told), mode));
        Some(Event::ModeTold { mode, note })
    }

    /// The plan is the last answer in `plan` mode, until a turn in another mode has completed.
    pub(super) fn track_plan(&mut self, record: &Record) {
        let is_planning = self.told_mode() == Some(Mode::Plan);
        match &record.event {
            Event::Answer(answer)
                if is_planning && answer.calls.is_empty() && answer.end == AnswerEnd::Complete =>
            {
                self.memory.plan = Some((record.number, answer.text.trim().into()));
            }
            Event::TurnEnded { outcome, .. } if !is_planning && *outcome == Outcome::Completed => {
                self.memory.plan = None;
            }
            _ => {}
        }
    }

    /// For a compaction that takes the plan out of the prompt. One that is too long is left to the
    /// summary.
    pub(super) fn recite_plan(&self, budget: Budget, keep_from: u64) -> String {
        match &self.memory.plan {
            Some((number, plan))
                if *number < keep_from && self.gauge.estimate_text(plan) <= budget.recent() / 2 =>
            {
                format!("Your plan, word for word:\n{plan}\n")
            }
            _ => String::new(),
        }
    }

    fn told_mode(&self) -> Option<Mode> {
        self.told.facts.as_ref().map(|facts| facts.mode)
    }
}
