//! Events in, request out.
//!
//! The prompt is a fold over the log that only appends, so the same log gives the same bytes after
//! any restart. Only `Compacted` and `ImagesLeftOut` rewrite it. After `Rewound`, the log is folded
//! anew without the events that it took back.

mod budget;
mod entry;
mod gauge;
mod images;
mod memory;
mod mode;
pub mod notes;
pub mod pending;
mod plan;
mod prompt;
mod recall;
mod rewind;
pub mod slices;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, mem, path::PathBuf, sync::Arc};

pub use budget::Budget;
use entry::{Entry, Kind, say, weight_of};
pub use gauge::Gauge;
use gauge::Weight;
use memory::Memory;

use crate::core::{
    chat::{Content, Message, Reasoning, Reply},
    event::{
        Answer, AnswerEnd, Asked, Event, Facts, ImagesLeftOut, Outcome, Question, Record, Rewrite,
        Setup, ToolStatus, ToolStyle,
    },
};

/// Strict templates refuse a user message that no finished answer precedes. These stand in for
/// one. They are not in the log, so changing them changes the prefix of stored sessions.
const AFTER_OPENING: &str = "Understood.";
const NO_ANSWER: &str = "(no answer)";

#[derive(Clone, Default)]
pub struct Conversation {
    setup: Option<Arc<Setup>>,
    /// The weight of the system prompt and the tools.
    head: Weight,
    entries: Vec<Entry>,
    queued: HashMap<u64, Arc<Question>>,
    /// The questions that no answer has followed yet.
    unanswered: Vec<Arc<Question>>,
    told: Told,
    /// `told` as it was before the latest question, in case that is refused.
    told_before: Told,
    memory: Memory,
    gauge: Gauge,
    answered: Option<Answered>,
    /// Where a compaction may save what it takes out of the prompt.
    directory: PathBuf,
    is_hurried: bool,
}

/// The prompt as the server had it after its last answer.
#[derive(Clone)]
struct Answered {
    setup: Arc<Setup>,
    entries: usize,
}

/// What the notes before questions have told the model.
#[derive(Clone, Default)]
struct Told {
    facts: Option<Facts>,
    /// What the model will hear with the next question.
    pending: Vec<String>,
}

impl Conversation {
    pub fn apply(&mut self, record: &Record) {
        let &Record { number, turn, .. } = record;
        self.track_plan(record);
        self.gauge.time_pauses(record);
        match &record.event {
            Event::Chose(_) => self.setup = None,
            Event::Configured(setup) => self.configure(setup.clone()),
            Event::Queued(question) => drop(self.queued.insert(number, question.clone())),
            Event::Asked(asked) => self.ask(number, turn, asked),
            Event::Answer(answer) => self.answer(number, turn, answer),
            Event::ToolFinished {
                action,
                status,
                content,
            } => {
                if *status == ToolStatus::Ok {
                    self.memory.touch(action);
                }
                let message = Message::Tool {
                    call_id: action.call_id.clone(),
                    content: content.clone(),
                };
                self.push(number, turn, Kind::Result, message);
            }
            Event::Nudged(note) => self.add_aside(number, turn, note.clone().into()),
            Event::ModeTold { mode, note } => {
                self.told.facts.iter_mut().for_each(|it| it.mode = *mode);
                self.add_aside(number, turn, note.clone().into());
            }
            Event::TurnEnded { outcome, .. } => self.end_turn(turn, *outcome),
            Event::Compacted(compacted) => self.rewrite(&compacted.rewrite),
            Event::ImagesLeftOut(images) => self.leave_out(images),
            Event::JobEnded(end) if turn == 0 => self.told.pending.push(end.note.clone()),
            Event::JobEnded(end) => self.add_aside(number, turn, end.note.clone().into()),
            Event::CommandRan { note, .. } => self.told.pending.push(note.clone()),
            Event::Undone(undone) | Event::Redone(undone) => {
                self.told.pending.push(undone.note.clone());
            }
            Event::Rewound(rewound) => self.hear_of_rewind(number, turn, rewound),
            Event::Checked(checked) => self.tell(number, turn, &checked.note),
            Event::Delegated(results) => self.delegate(number, turn, results),
            Event::Validated(_)
            | Event::ApprovalAsked { .. }
            | Event::ApprovalAnswered { .. }
            | Event::ToolStarted { .. }
            | Event::Saved(_)
            | Event::Changed { .. }
            | Event::Forked
            | Event::Revoked(_)
            | Event::ModeChanged { .. }
            | Event::Notice { .. } => {}
        }
    }

    /// `None` until the first turn, and after the user has picked another model.
    pub fn setup(&self) -> Option<&Arc<Setup>> {
        self.setup.as_ref()
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    /// The size of the prompt: the server's last count, plus a cautious estimate for what is new.
    pub fn tokens(&self) -> u32 {
        self.gauge.size(self.weight())
    }

    /// Takes a count of the prompt as it stands, from a call that leaves no event.
    pub fn counted(&mut self, tokens: u32) {
        self.gauge.anchor(tokens, self.weight());
    }

    /// The size of what has been added since the last answer. `None` after a compaction.
    pub fn tokens_since_answer(&self) -> Option<u32> {
        Some(self.tokens_of(self.entries.get(self.answered.as_ref()?.entries..)?))
    }

    /// What has changed at the top of the prompt since the last answer.
    pub fn changed_since_answer(&self) -> Option<&'static str> {
        let (then, now) = (&self.answered.as_ref()?.setup, self.setup.as_ref()?);
        let changes = [
            (then.model != now.model, "the model changed"),
            (then.tools != now.tools, "the tools changed"),
            (then.system != now.system, "the system prompt changed"),
        ];
        changes
            .into_iter()
            .find_map(|(changed, what)| changed.then_some(what))
    }

    /// Whether a server that reports this count must have left part of the prompt out.
    pub fn was_cut(&self, counted: u32) -> bool {
        self.gauge.is_too_low(counted, self.weight())
    }

    /// The files that the model gets to see with this prompt, as attachments.
    pub fn new_files(&self) -> impl Iterator<Item = &(PathBuf, Vec<u8>)> {
        self.unanswered.iter().flat_map(|question| &question.files)
    }

    pub fn has_told_facts(&self) -> bool {
        self.told.facts.is_some()
    }

    /// The notes that go before the next question, and the facts if those tell of new ones.
    pub fn preface(&self, mut facts: Facts, budget: Budget) -> (String, Option<Facts>) {
        facts.saved_in.take_if(|_| self.memory.saved.is_none());
        if let Some(told) = &self.told.facts {
            facts.overview.clone_from(&told.overview);
        }
        let news = notes::facts(self.told.facts.as_ref(), &facts);
        let facts = news.is_some().then_some(facts);
        // Notes that left no room for a question would get every question refused.
        let pending = &self.told.pending;
        let mut bytes = 0;
        let left_out = pending.iter().rposition(|note| {
            bytes += note.len();
            bytes > 2 * budget.output_bytes()
        });
        let left_out = left_out.map_or(0, |index| index + 1);
        let gap = (left_out > 0).then(|| notes::left_out(left_out));
        let notes = news.iter().chain(&gap).chain(&pending[left_out..]);
        (notes.map(|note| format!("{note}\n\n")).collect(), facts)
    }

    /// This conversation as it would be with another system prompt and other tools.
    pub fn with_setup(mut self, setup: &Arc<Setup>) -> Self {
        if self.setup.as_ref() != Some(setup) {
            self.configure(setup.clone());
        }
        self
    }

    /// This conversation as it would be with one more question.
    pub fn with_question(mut self, text: String) -> Self {
        self.push_user(u64::MAX, 0, Kind::Question, text.into());
        self
    }

    fn weight(&self) -> Weight {
        self.head + weight_of(&self.entries)
    }

    fn tokens_of(&self, entries: &[Entry]) -> u32 {
        self.gauge.estimate(weight_of(entries))
    }

    fn last_kind(&self) -> Option<Kind> {
        self.entries.last().map(|entry| entry.kind)
    }

    fn configure(&mut self, setup: Arc<Setup>) {
        let is_native = setup.style == ToolStyle::Native;
        let tools = setup.tools.iter().filter(|_| is_native);
        self.head = Weight::of_text(&setup.system) + tools.map(Weight::of_tool).sum();
        self.setup = Some(setup);
        self.gauge.forget_count();
    }

    fn ask(&mut self, number: u64, turn: u64, asked: &Asked) {
        let Some(question) = self.queued.remove(&asked.queued) else {
            return;
        };
        let mut content = question.content.clone();
        content.text.insert_str(0, &asked.preface);
        self.memory.hear(number, turn, &question);
        if asked.queued == turn {
            self.memory.orders = notes::conditions(&question, asked.mode).collect();
        }
        self.unanswered.push(question);
        if asked.queued != turn {
            return self.add_aside(number, turn, content);
        }
        let facts = asked.facts.clone().or_else(|| self.told.facts.clone());
        let pending = Vec::new();
        self.told_before = mem::replace(&mut self.told, Told { facts, pending });
        self.push_user(number, turn, Kind::Question, content);
    }

    fn answer(&mut self, number: u64, turn: u64, answer: &Answer) {
        let counted = answer.usage.prompt_tokens;
        let counted = counted.filter(|&tokens| tokens > 0 && !self.was_cut(tokens));
        self.gauge.time(&answer.usage);
        if let Some(tokens) = counted {
            self.gauge.calibrate(tokens, self.weight());
        }
        let silent = answer.text.is_empty() && answer.calls.is_empty();
        if answer.end == AnswerEnd::Discarded || silent {
            return;
        }
        self.unanswered.clear();
        let whole = answer.written.as_ref().filter(|_| !answer.recovered);
        let reply = Reply {
            text: whole.unwrap_or(&answer.text).clone(),
            reasoning: answer.reasoning_field.map(|field| Reasoning {
                field,
                text: answer.reasoning.clone(),
            }),
            calls: answer.calls.clone(),
        };
        let with_calls = answer.written.as_deref().filter(|_| answer.recovered);
        self.entries.push(Entry {
            with_calls: with_calls.map(Arc::from),
            ..Entry::new(number, turn, Kind::Answer, Message::Assistant(reply))
        });
        self.answered = self.setup.clone().map(|setup| Answered {
            setup,
            entries: self.entries.len(),
        });
        if let (Some(prompt), Some(written)) = (counted, answer.usage.completion_tokens)
            && written > 0
        {
            self.counted(prompt.saturating_add(written));
        }
    }

    fn end_turn(&mut self, turn: u64, outcome: Outcome) {
        if self.queued.remove(&turn).is_some() {
            return;
        }
        if outcome == Outcome::Refused {
            self.entries.retain(|entry| entry.turn != turn);
            self.memory.unhear(turn);
            self.unanswered.clear();
            self.told = mem::take(&mut self.told_before);
            return;
        }
        let own = self.entries.iter().rev().take_while(|e| e.turn == turn);
        self.gauge.end_turn(own.map(|entry| entry.weight).sum());
    }

    /// A user message in the middle of a turn makes Qwen's templates rewrite the whole turn, so an
    /// aside goes at the end of the last tool result where there is one.
    fn add_aside(&mut self, number: u64, turn: u64, aside: Content) {
        if let Some(entry) = self.entries.last_mut()
            && entry.kind == Kind::Result
        {
            entry.aside_bytes += "\n\n".len() + aside.text.len();
            entry.edit(|content| {
                content.text += "\n\n";
                content.text += &aside.text;
                content.images.extend(aside.images);
            });
        } else {
            self.push_user(number, turn, Kind::Aside, aside);
        }
    }

    fn push_user(&mut self, number: u64, turn: u64, kind: Kind, content: Content) {
        let latest_first = self.entries.iter().rev();
        let mut turn_so_far = latest_first.take_while(|e| !matches!(*e.message, Message::User(_)));
        if turn_so_far.any(Entry::has_reasoning) {
            self.gauge.expect_rewrite();
        }
        let bridge = match self.last_kind() {
            None | Some(Kind::Answer | Kind::Bridge) => None,
            Some(Kind::Opening) => Some(AFTER_OPENING),
            Some(Kind::Question | Kind::Aside | Kind::Result) => Some(NO_ANSWER),
        };
        if let Some(text) = bridge {
            self.push(number, turn, Kind::Bridge, say(text));
        }
        self.push(number, turn, kind, Message::User(content));
    }

    fn push(&mut self, number: u64, turn: u64, kind: Kind, message: Message) {
        self.entries.push(Entry::new(number, turn, kind, message));
    }

    fn rewrite(&mut self, rewrite: &Rewrite) {
        self.gauge.forget_count();
        self.answered = None;
        match rewrite {
            Rewrite::Replace {
                keep_from,
                opening,
                summary,
                saved,
                then,
            } => {
                let kept = mem::take(&mut self.entries).into_iter();
                let kept = kept.skip_while(|e| e.number < *keep_from || e.kind == Kind::Bridge);
                let mut kept = kept.peekable();
                self.push(0, 0, Kind::Opening, Message::User(opening.clone().into()));
                if let Some(first) = kept.peek().filter(|first| first.kind != Kind::Answer) {
                    self.push(first.number, first.turn, Kind::Bridge, say(AFTER_OPENING));
                }
                self.entries.extend(kept);
                self.memory.kept_from = *keep_from;
                self.memory.saved.clone_from(saved);
                if let Some(summary) = summary {
                    self.memory.summary = Some(summary.as_str().into());
                }
                let told = self.told.facts.iter_mut();
                for facts in told.chain(&mut self.told_before.facts) {
                    facts.saved_in = saved.as_ref().map(|saved| saved.directory.clone());
                }
                if let Some(then) = then {
                    self.rewrite(then);
                }
            }
            Rewrite::Shorten { keep_from, results } => {
                let results: HashMap<_, _> = results.iter().map(|(n, text)| (*n, text)).collect();
                for entry in &mut self.entries {
                    if let Some(&text) = results.get(&entry.number) {
                        entry.edit(|content| *content = text.clone().into());
                    } else if entry.number < *keep_from && entry.has_reasoning() {
                        entry.drop_reasoning();
                    }
                }
            }
        }
    }

    pub fn leave_out(&mut self, left_out: &ImagesLeftOut) {
        self.gauge.forget_count();
        self.answered = None;
        for &(number, index) in left_out.images.iter().rev() {
            let holds = |e: &&mut Entry| e.number == number && index < e.images();
            if let Some(entry) = self.entries.iter_mut().find(holds) {
                entry.aside_bytes += left_out.note.len();
                entry.edit(|content| {
                    content.images.remove(index);
                    content.text += &left_out.note;
                });
            }
        }
    }
}
