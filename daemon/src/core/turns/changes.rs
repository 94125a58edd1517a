//! Which changes to files can be undone, and which undos can be redone.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::core::event::{Event, Record, ToolStatus};

#[derive(Default)]
pub struct Changes {
    /// What undo takes back, the latest last.
    pub done: Vec<Step>,
    /// What redo takes back, the latest last.
    pub undone: Vec<Step>,
    /// What each turn did, also if it has been undone since.
    pub by_turn: BTreeMap<u64, Vec<Source>>,
    /// The latest call, as long as the log does not say what came of it.
    pub open_call: Option<StartedCall>,
}

/// A turn's changes, or what an undo or a redo made of them.
#[derive(Clone)]
pub struct Step {
    pub turn: u64,
    /// The last event that added to it. The record of its reversal gets this number.
    pub event: u64,
    pub sources: Vec<Source>,
}

/// Where the checkpoints hold some changes.
#[derive(Clone)]
pub enum Source {
    Record(u64),
    /// Format 1: the git trees before a turn and, unless a crash ended it, after it.
    Trees(String, Option<String>),
    /// Nowhere, for this reason.
    Uncovered(String),
}

#[derive(Clone, Copy)]
pub struct StartedCall {
    /// Of its `ToolStarted` event.
    pub number: u64,
    pub turn: u64,
    pub began: SystemTime,
    /// It names the one file that it may change.
    pub is_on_file: bool,
}

impl Changes {
    /// All that a fork needs.
    pub fn sources(&self) -> Vec<Source> {
        let steps = self.done.iter().chain(&self.undone);
        let all = steps.map(|step| &step.sources).chain(self.by_turn.values());
        all.flatten().cloned().collect()
    }

    pub(super) fn apply(&mut self, record: &Record) {
        let &Record { number, turn, .. } = record;
        match &record.event {
            Event::ToolStarted { action, .. } => {
                self.open_call = Some(StartedCall {
                    number,
                    turn,
                    began: UNIX_EPOCH + Duration::from_millis(record.time_ms.unsigned_abs()),
                    is_on_file: action.path.is_some(),
                });
            }
            Event::ToolFinished { status, .. } if *status != ToolStatus::Interrupted => {
                self.open_call = None;
            }
            Event::Changed { call, uncovered } => {
                self.open_call = None;
                let source = uncovered
                    .clone()
                    .map_or(Source::Record(*call), Source::Uncovered);
                self.add(record, source);
            }
            Event::Saved(tree) => self.saved(record, tree),
            Event::Undone(undone) | Event::Redone(undone) => {
                let (from, to) = match record.event {
                    Event::Undone(_) => (&mut self.done, &mut self.undone),
                    _ => (&mut self.undone, &mut self.done),
                };
                // A turn with several attempts has a step for each.
                from.retain(|step| match undone.record {
                    Some(reversal) => step.event != reversal,
                    None => step.turn != undone.turn,
                });
                if turn == undone.turn {
                    let own_undo = undone.record.map(Source::Record);
                    self.by_turn.entry(turn).or_default().extend(own_undo);
                }
                to.extend(undone.record.map(|reversal| Step {
                    turn: undone.turn,
                    event: number,
                    sources: vec![Source::Record(reversal)],
                }));
            }
            _ => {}
        }
    }

    fn add(&mut self, &Record { number, turn, .. }: &Record, source: Source) {
        self.by_turn.entry(turn).or_default().push(source.clone());
        let earlier = self.done.pop_if(|step| step.turn == turn);
        let mut sources = earlier.map_or_else(Vec::new, |step| step.sources);
        sources.push(source);
        self.done.push(Step {
            turn,
            event: number,
            sources,
        });
    }

    fn saved(&mut self, record: &Record, tree: &str) {
        self.done.pop_if(|step| step.turn == record.turn);
        match self
            .by_turn
            .remove(&record.turn)
            .and_then(|mut it| it.pop())
        {
            Some(Source::Trees(before, _)) if before == tree => {}
            Some(Source::Trees(before, _)) => {
                self.add(record, Source::Trees(before, Some(tree.into())));
            }
            _ => self.add(record, Source::Trees(tree.into(), None)),
        }
    }
}
