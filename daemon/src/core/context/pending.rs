//! A summary that is written over several pauses while the conversation goes on.

use super::{Budget, Conversation, Kind, say};
use crate::core::{
    chat::{Content, Message},
    event::Rewrite,
};

/// A reply that shares this many bytes with the start of a summary has begun it again.
const RESTART_BYTES: usize = 32;

/// A summary that is not in the prompt yet.
#[derive(Clone, Default)]
pub struct PendingSummary {
    pub text: String,
    pub is_finished: bool,
    /// The model saw every message before this event when it began.
    covers_until: u64,
    /// The latest answer that the model had seen when it wrote some of the text.
    latest_answer: Option<u64>,
    /// Tells whether another summary has been put in since.
    kept_from: u64,
}

impl PendingSummary {
    /// Notes what the model sees in the conversation that asks for the summary, or for its rest.
    pub fn written_on(mut self, asking: &Conversation) -> Self {
        let Some(answer) = asking.entries.iter().rfind(|e| e.kind == Kind::Answer) else {
            return self;
        };
        self.latest_answer = self.latest_answer.max(Some(answer.number));
        if self.text.is_empty() {
            // The results of an answer's calls may be withheld, and cannot be parted from it.
            let seen_until = answer.number + u64::from(answer.calls().is_empty());
            self.covers_until = self.covers_until.max(seen_until);
        }
        self
    }

    /// With more text, which `is_seamless` if the model wrote it right behind the earlier text.
    pub fn followed_by(&self, more: &str, is_seamless: bool) -> Self {
        let start = &self.text[..self.text.floor_char_boundary(RESTART_BYTES)];
        let text = match more.trim_start() {
            "" => self.text.clone(),
            again if again.starts_with(start) => again.into(),
            again if !is_seamless && start.starts_with(again) => self.text.clone(),
            _ if !is_seamless && more.starts_with(char::is_alphanumeric) => {
                format!("{} {more}", self.text)
            }
            _ => self.text.clone() + more,
        };
        Self {
            text: text.trim_end().into(),
            ..*self
        }
    }
}

impl Conversation {
    /// An empty summary of all but the recent turns.
    pub fn begin_summary(&self, budget: Budget) -> PendingSummary {
        PendingSummary {
            covers_until: self.boundary(budget).map_or(0, |at| self.number_at(at)),
            kept_from: self.memory.kept_from,
            ..PendingSummary::default()
        }
    }

    /// Whether a summary still tells of this history, and would still free enough of it.
    pub fn can_use(&self, budget: Budget, summary: &PendingSummary) -> bool {
        let is_there = |number| self.entries.iter().any(|entry| entry.number == number);
        let is_ample = |rewrite: Rewrite| {
            matches!(rewrite, Rewrite::Replace { then: None, .. })
                || self.rewritten(&rewrite).tokens() <= budget.limit() * 2 / 3
        };
        summary.kept_from == self.memory.kept_from
            && summary.latest_answer.is_some_and(is_there)
            && self.summarised_by(budget, summary).is_some_and(is_ample)
    }

    /// Replaces what a summary covers. Between that and the recent turns, tool output is shortened.
    pub fn summarised_by(&self, budget: Budget, summary: &PendingSummary) -> Option<Rewrite> {
        let boundary = self.boundary(budget)?;
        let mut old = self.entries[..boundary].iter();
        let uncovered = old.position(|e| e.number >= summary.covers_until && !e.is_frame());
        let mut rewrite = self.replace(budget, uncovered.unwrap_or(boundary), Some(&summary.text));
        if let (Some(uncovered), Rewrite::Replace { then, .. }) = (uncovered, &mut rewrite) {
            *then = Some(Box::new(self.shorten(uncovered..boundary)));
        }
        Some(rewrite)
    }

    /// How many tokens a summary is likely to lack, going by the length of the last one.
    pub fn left_to_write(&self, budget: Budget, summary: &PendingSummary) -> u32 {
        let (asked, last) = (budget.summary(), self.memory.summary.as_deref());
        let likely = last.map_or(asked, |last| self.gauge.estimate_text(last));
        let likely = likely.clamp(asked / 2, asked);
        let written = self.gauge.estimate_text(&summary.text);
        match summary.is_finished {
            true => 0,
            false => likely.saturating_sub(written).max(likely / 8),
        }
    }

    /// This conversation with the start of an answer, for the model to go on with.
    pub fn with_begun_answer(mut self, text: &str) -> Self {
        self.push(u64::MAX, 0, Kind::Bridge, say(text));
        self
    }

    /// Whether the last answer has calls without a result, as it does while an approval waits.
    pub fn has_open_calls(&self) -> bool {
        !self.open_calls().is_empty()
    }

    /// This conversation made sendable: the first open call gets this result, and others an empty one.
    pub fn with_result(mut self, mut text: String) -> Self {
        let (number, turn) = self.entries.last().map_or((0, 0), |e| (e.number, e.turn));
        for call_id in self.open_calls() {
            let content = Content::from(std::mem::take(&mut text));
            self.push(
                number,
                turn,
                Kind::Result,
                Message::Tool { call_id, content },
            );
        }
        self
    }

    fn open_calls(&self) -> Vec<String> {
        let latest_first = self.entries.iter().rev();
        let answer = latest_first
            .enumerate()
            .find(|(_, e)| e.kind != Kind::Result);
        let calls = answer.map(|(results, e)| e.calls().iter().skip(results));
        calls
            .into_iter()
            .flatten()
            .map(|it| it.id.clone())
            .collect()
    }
}
