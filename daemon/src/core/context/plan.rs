//! The ways to make a prompt smaller. Each is a `Rewrite`, which the caller weighs and logs.

use std::{fmt::Write, ops::Range};

use super::{Budget, Conversation, Entry, Kind, notes, weight_of};
use crate::core::event::{Rewrite, SavedQuestions};

/// What is left of an old tool result, in bytes.
const STUB_BYTES: usize = 64;

impl Conversation {
    pub fn rewritten(&self, rewrite: &Rewrite) -> Self {
        let mut conversation = self.clone();
        conversation.rewrite(rewrite);
        conversation
    }

    /// The tokens that a server reads again because of a rewrite.
    pub fn reread(&self, rewrite: &Rewrite) -> u32 {
        let after = self.rewritten(rewrite).entries;
        let pairs = after.iter().zip(&self.entries);
        let same = pairs.take_while(|(new, old)| new.message == old.message);
        self.tokens_of(&after[same.count()..])
    }

    /// By how much the estimate falls. Unlike `tokens`, it does not compare a count with a guess.
    pub fn freed(&self, rewrite: &Rewrite) -> u32 {
        let after = self.rewritten(rewrite).weight();
        self.gauge.estimate(self.weight() - after)
    }

    /// The size of the smallest prompt that holds the question which waits for its first answer.
    pub fn tokens_of_question_alone(&self) -> Option<u32> {
        let question = self.entries.last().filter(|e| e.kind == Kind::Question)?;
        if self.entries.len() == 1 {
            return Some(self.tokens());
        }
        let facts = self.gauge.estimate_text(&self.facts_note());
        Some(self.gauge.estimate(self.head + question.weight) + facts)
    }

    /// Plans for a user who waits: half as much stays word for word, since it is read again.
    pub fn in_a_hurry(self, is_hurried: bool) -> Self {
        Self { is_hurried, ..self }
    }

    /// Whether a summary is shorter than the messages that it would replace.
    pub fn is_condensed_by(&self, budget: Budget, summary: &str) -> bool {
        let replaced = &self.entries[..self.boundary(budget).unwrap_or(0)];
        let opening = self.facts_note() + summary;
        self.gauge.estimate_text(&opening) < self.tokens_of(replaced)
    }

    /// Leaves the oldest turns out, until the prompt takes about half of its limit.
    pub fn dropped(&self, budget: Budget) -> Option<Rewrite> {
        let keep = (budget.limit() / 2).saturating_sub(self.gauge.estimate(self.head));
        Some(self.replace(budget, self.boundary_keeping(budget, keep)?, None))
    }

    /// Cuts tool output before the recent turns down to its first words, and drops the reasoning.
    pub fn shortened(&self, budget: Budget) -> Option<Rewrite> {
        Some(self.shorten(0..self.boundary(budget)?))
    }

    pub(super) fn shorten(&self, entries: Range<usize>) -> Rewrite {
        let stub = |entry: &Entry| entry.cut(|_| STUB_BYTES, notes::SHORTENED_OLD);
        Rewrite::Shorten {
            keep_from: self.number_at(entries.end),
            results: self.entries[entries].iter().filter_map(stub).collect(),
        }
    }

    /// The last resort: all results share equally what room there is, the newest too.
    pub fn squeezed(&self, budget: Budget) -> Option<Rewrite> {
        let results = || self.entries.iter().filter(|e| e.kind == Kind::Result);
        let taken = self.gauge.estimate(results().map(|e| e.weight).sum());
        let rest = self.gauge.estimate(self.weight()).saturating_sub(taken);
        let room = (budget.limit() * 3 / 4).saturating_sub(rest);
        let share = room.checked_div(results().count() as u32)?;
        let within_share = |entry: &Entry| {
            entry.cut(
                |text| self.gauge.bytes_within(text, share),
                notes::SHORTENED,
            )
        };
        Some(Rewrite::Shorten {
            keep_from: 0,
            results: results().filter_map(within_share).collect(),
        })
    }

    /// The live prompt with a request for a summary at its end, shrunk if the summary would not fit
    /// behind it otherwise.
    pub fn summary_request(&self, budget: Budget, tokens: u32, request: &str) -> Option<Self> {
        let room = tokens + tokens / 2;
        let fitting = |conversation: &Self| {
            let mut asking = conversation.clone();
            asking.add_aside(u64::MAX, 0, request.to_owned().into());
            (asking.tokens() + room <= budget.window).then_some(asking)
        };
        let mut history = self.without_unread();
        if let Some(asking) = fitting(&history) {
            return Some(asking);
        }
        // The recent turns stay word for word, so the summary can do without them.
        history.entries.truncate(self.boundary(budget)?);
        for shrink in [Self::shortened, Self::dropped, Self::squeezed] {
            if let Some(asking) = fitting(&history) {
                return Some(asking);
            }
            if let Some(rewrite) = shrink(&history, budget) {
                history.rewrite(&rewrite);
            }
        }
        fitting(&history)
    }

    /// Without the question or results that the server has yet to read. They stay word for word,
    /// and it would read them twice.
    fn without_unread(&self) -> Self {
        let mut history = self.clone();
        if history.last_kind() == Some(Kind::Question) {
            history.entries.pop();
        }
        let turn = self.entries.last().map(|last| last.turn);
        let newest = history.entries.iter_mut().rev();
        for entry in newest.take_while(|e| e.kind == Kind::Result && Some(e.turn) == turn) {
            entry.edit(|content| *content = String::from("(shown after the summary)").into());
        }
        history
    }

    pub(super) fn boundary(&self, budget: Budget) -> Option<usize> {
        let quarter = self.tokens_of(&self.entries) / 4;
        let recent = budget.recent() / if self.is_hurried { 2 } else { 1 };
        self.boundary_keeping(budget, recent.min(quarter))
    }

    /// The index of the first entry that stays: the start of a turn if the last exchange fits, or
    /// else of a step within it.
    fn boundary_keeping(&self, budget: Budget, keep: u32) -> Option<usize> {
        let oldest = self.entries.iter().position(|entry| !entry.is_frame())?;
        // Where a cut can fall, the latest first, with the tokens that it keeps.
        let mut kept = Default::default();
        let mut cuts = Vec::new();
        for (index, entry) in self.entries.iter().enumerate().skip(oldest + 1).rev() {
            kept = entry.weight + kept;
            if matches!(entry.kind, Kind::Question | Kind::Answer) {
                cuts.push((index, self.gauge.estimate(kept)));
            }
        }
        let answered = &self.entries[..self.entries.len() - 1];
        let begins_turn = |index| {
            answered
                .get(index)
                .is_some_and(|e: &Entry| e.kind == Kind::Question)
        };
        let mut turns = cuts.iter().filter(|&&(index, _)| begins_turn(index));
        let fits = |&&(_, tokens): &&(usize, u32)| tokens <= keep;
        let chosen = match turns.next() {
            Some(exchange) if exchange.1 <= budget.last_exchange().max(keep) => {
                turns.take_while(fits).last().or(Some(exchange))
            }
            _ => cuts.iter().take_while(fits).last(),
        };
        match chosen.map(|cut| cut.0) {
            None if self.last_kind() == Some(Kind::Answer) => Some(self.entries.len()),
            // The model has yet to answer the last question or results, so they stay at any size.
            None => cuts.first().map(|cut| cut.0),
            index => index,
        }
    }

    pub(super) fn replace(
        &self,
        budget: Budget,
        boundary: usize,
        summary: Option<&str>,
    ) -> Rewrite {
        let keep_from = self.number_at(boundary);
        let first_kept = self.entries.get(boundary);
        let cut_turn = first_kept.and_then(|e| (e.kind == Kind::Answer).then_some(e.turn));
        let gone = self.memory.said_before(keep_from);
        let (task, earlier): (Vec<_>, Vec<_>) = gone.partition(|it| Some(it.turn) == cut_turn);
        // First, since it begins as it did after the last compaction, which the server has cached.
        let (mut note, incomplete) = self.recite(budget, &earlier);
        if let Some(summary) = summary.or(self.memory.summary.as_deref()) {
            let _ = writeln!(note, "Summary of the conversation so far:\n{summary}");
        }
        if summary.is_none() {
            note += "Older turns were left out to save room.\n";
        }
        note += &self.recite_plan(budget, keep_from);
        for (verb, changed) in [("changed", true), ("read", false)] {
            let directory = self.told.facts.as_ref().map(|facts| &facts.directory);
            let files = self.memory.files(changed).map(|path| {
                let relative = directory.and_then(|directory| path.strip_prefix(directory).ok());
                relative.unwrap_or(path).display().to_string()
            });
            let files = self.within(budget, files);
            if !files.is_empty() {
                let _ = writeln!(note, "Files {verb}: {}", files.join(", "));
            }
        }
        let opening = format!("{}\n\n<note>\n{note}</note>", self.facts_note());
        let mut room = budget.recent();
        let is_mid_turn = cut_turn.is_some_and(|turn| self.is_under_way(turn));
        if is_mid_turn {
            let kept = self.head + weight_of(&self.entries[boundary..]);
            let taken = self.gauge.estimate(kept) + self.gauge.estimate_text(&opening);
            let free = (budget.limit() / 5 * 4).saturating_sub(taken);
            room = room.max(free.min(budget.task()));
        }
        let (mut task, mut questions) = self.restate(budget, &task, room);
        if is_mid_turn {
            task.extend(self.memory.orders.iter().map(|it| format!("\n\n{it}")));
        }
        let with_material = earlier.iter().filter(|it| it.has_material());
        questions.extend(with_material.map(|it| it.number));
        let saved = (incomplete || !questions.is_empty()).then(|| SavedQuestions {
            directory: self.directory.clone(),
            questions,
        });
        Rewrite::Replace {
            keep_from,
            opening: opening + &task,
            summary: summary.map(str::to_owned),
            saved,
            then: None,
        }
    }

    /// As many of the latest items as a list has room for, the oldest first.
    fn within(&self, budget: Budget, latest_first: impl Iterator<Item = String>) -> Vec<String> {
        let mut used = 0;
        let fits = |item: &String| {
            used += self.gauge.estimate_text(item) + 1;
            used <= budget.list()
        };
        let mut items: Vec<_> = latest_first.take_while(fits).collect();
        items.reverse();
        items
    }

    fn facts_note(&self) -> String {
        let facts = self.told.facts.as_ref();
        facts
            .and_then(|facts| notes::facts(None, facts))
            .unwrap_or_default()
    }

    pub(super) fn number_at(&self, index: usize) -> u64 {
        let after_last = || self.entries.last().map_or(0, |entry| entry.number) + 1;
        self.entries
            .get(index)
            .map_or_else(after_last, |entry| entry.number)
    }
}
