//! What a compacted prompt repeats of the user's messages, and the files that hold the rest.

use std::{fmt::Write, path::Path};

use super::{Budget, Conversation, Kind, memory::Said, notes};
use crate::core::clip::ends;

/// Holds all that the user typed before the last compaction.
const TYPED_FILE: &str = "typed.txt";

impl Conversation {
    /// The directory that a compaction may name for what it takes out of the prompt.
    pub fn saving_in(mut self, directory: &Path) -> Self {
        self.directory = directory.into();
        self
    }

    /// The names and contents of the files that the prompt refers to.
    pub fn saved_files(&self) -> Vec<(String, String)> {
        if self.memory.saved.is_none() {
            return Vec::new();
        }
        let gone = || self.memory.said_before(self.memory.kept_from);
        let typed = gone().map(|said| self.quote(said, &said.typed));
        let files = self.memory.saved_questions();
        let files = files.map(|said| (file_name(said), said.text.to_string()));
        files
            .chain([(TYPED_FILE.into(), typed.collect())])
            .collect()
    }

    /// For the user: the questions whose text is in a file now, and was not in `earlier`.
    pub fn saved_since(&self, earlier: &Self) -> Vec<String> {
        let known: Vec<_> = earlier.memory.saved_questions().map(file_name).collect();
        let questions = self.memory.saved_questions();
        let new = questions.filter(|said| !known.contains(&file_name(said)));
        new.map(|said| format!("{} ({})", said.what_came_with, self.path_of(said)))
            .collect()
    }

    /// What the user typed in these messages, and whether any of it is left to the files.
    pub(super) fn recite(&self, budget: Budget, messages: &[&Said]) -> (String, bool) {
        let room = budget.typed();
        let cost = |quote: &String| self.gauge.estimate_text(quote);
        let whole = messages.iter().map(|said| self.quote(said, &said.typed));
        let whole: Vec<_> = whole.collect();

        // The newest first. Long ones share half of the room, and beyond that keep their ends.
        let (mut left, mut left_for_long) = (room, room / 2);
        let mut kept = Vec::new();
        for (said, quote) in messages.iter().zip(&whole).rev() {
            let mut quote = quote.clone();
            if cost(&quote) > room / 8 {
                match left_for_long.min(left).checked_sub(cost(&quote)) {
                    Some(_) => left_for_long -= cost(&quote),
                    None => quote = self.quote(said, &self.ends_within(&said.typed, room / 16)),
                }
            }
            // An older message must not outlast a newer one, which may revoke it.
            let Some(rest) = left.checked_sub(cost(&quote)) else {
                break;
            };
            left = rest;
            kept.push(quote);
        }
        for (quote, whole) in kept.iter_mut().zip(whole.iter().rev()) {
            if let Some(rest) = (left + cost(quote)).checked_sub(cost(whole)) {
                left = rest;
                quote.clone_from(whole);
            }
        }
        kept.reverse();

        let intact = kept.iter().zip(&whole[whole.len() - kept.len()..]);
        let incomplete = whole.len() - intact.filter(|(kept, whole)| kept == whole).count();
        let mut text = String::new();
        if !whole.is_empty() {
            text += notes::TYPED_EARLIER;
        }
        if incomplete > 0 {
            text += &notes::typed_left_out(incomplete, &self.directory.join(TYPED_FILE));
        }
        (text + &kept.concat(), incomplete > 0)
    }

    /// The messages of the turn that a compaction cuts in two, whole as far as they fit `room`.
    /// Also returns the numbers of those that are not.
    pub(super) fn restate(
        &self,
        budget: Budget,
        messages: &[&Said],
        mut room: u32,
    ) -> (String, Vec<u64>) {
        let mut shortest_first = messages.to_vec();
        shortest_first.sort_by_key(|said| said.text.len());
        let mut cut = Vec::new();
        for said in shortest_first {
            match room.checked_sub(self.gauge.estimate_text(&said.text)) {
                Some(rest) => room = rest,
                None => cut.push(said.number),
            }
        }
        let share = room.min(budget.recent()) / cut.len().max(1) as u32;
        let mut text = String::new();
        for said in messages {
            if !cut.contains(&said.number) {
                let _ = write!(text, "\n\n{}", said.text);
                continue;
            }
            let start = match &*said.typed {
                "" => &said.text,
                typed => typed,
            };
            let start = self.ends_within(start, share);
            let _ = write!(text, "\n\n{start}\n{}", self.pointer(said));
        }
        (text, cut)
    }

    /// Whether the model is still at work on this turn.
    pub(super) fn is_under_way(&self, turn: u64) -> bool {
        let last = self.entries.last();
        last.is_some_and(|last| last.turn == turn && last.kind != Kind::Answer)
    }

    fn quote(&self, said: &Said, typed: &str) -> String {
        let mut text = String::new();
        if !typed.is_empty() {
            let _ = writeln!(text, "<user>{typed}</user>");
        }
        if said.has_material() {
            let _ = writeln!(text, "{}", self.pointer(said));
        }
        text
    }

    fn ends_within(&self, text: &str, tokens: u32) -> String {
        ends(text, self.gauge.bytes_within(text, tokens), "[…]")
    }

    fn pointer(&self, said: &Said) -> String {
        notes::saved_question(&said.what_came_with, &self.path_of(said))
    }

    fn path_of(&self, said: &Said) -> String {
        self.directory.join(file_name(said)).display().to_string()
    }
}

fn file_name(said: &Said) -> String {
    format!("{}.txt", said.number)
}
