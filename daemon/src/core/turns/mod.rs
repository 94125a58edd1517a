//! The state of a session's turns, folded from its log.

mod changes;
mod grants;
mod rewinds;

use std::{collections::HashMap, mem, sync::Arc};

pub use changes::{Changes, Source, StartedCall, Step};
use grants::Grants;
pub use rewinds::Rewinds;

use crate::core::{
    chat::{Call, Usage},
    choice::{Choice, Mode},
    event::{
        Action, AnswerEnd, Event, Outcome, Part, Question, Record, Setup, ToolStatus, Verdict,
    },
    think::Effort,
};

const TITLE_CHARS: usize = 80;

#[derive(Default)]
pub struct Turns {
    pub title: String,
    /// The flags that the user gave, with the profile and model that they came to.
    pub choice: Choice,
    /// The latest setup, even if the user has picked another model since.
    pub last_setup: Option<Arc<Setup>>,
    pub queue: Vec<(u64, Arc<Question>)>,
    /// The question that began the latest turn.
    pub last_question: Option<Arc<Question>>,
    pub running: Option<Running>,
    pub failed: bool,
    pub window: Option<u32>,
    pub server_instance: Option<String>,
    /// The level of reasoning of the last answer, once there is one.
    pub last_effort: Option<Option<Effort>>,
    /// The numbers of the events that begin and end each finished turn.
    pub finished: Vec<(u64, u64)>,
    pub changes: Changes,
    /// Every turn that has begun, in that order.
    pub begun: Vec<Begun>,
    pub rewinds: Rewinds,
    pub grants: Grants,
    keys: HashMap<String, u64>,
    /// A fork has the original's title only until it gets a question of its own.
    is_fresh_fork: bool,
}

#[derive(Clone, Copy)]
pub struct Begun {
    pub turn: u64,
    /// The number of its `Asked` event.
    pub since: u64,
    pub is_rewound: bool,
}

/// A sub-task under way, and what its turn goes on with afterwards.
pub struct Subtask {
    /// The number of its `Delegated` event.
    pub since: u64,
    open_calls: Vec<Call>,
    action: Option<Action>,
}

#[derive(Default)]
pub struct Running {
    pub turn: u64,
    /// The number of its `Asked` event.
    pub since: u64,
    pub mode: Mode,
    /// Calls that have no result yet.
    pub open_calls: Vec<Call>,
    /// The first open call, once it has been described.
    pub action: Option<Action>,
    pub started: bool,
    /// The number of the approval that waits for an answer.
    pub approval: Option<u64>,
    pub verdict: Option<Verdict>,
    pub denied_calls: u32,
    /// The numbers of its first and its latest `Answer` event. Those before `until` began are not first.
    pub first_answer: Option<u64>,
    pub last_answer: Option<u64>,
    pub subtask: Option<Subtask>,
}

impl Turns {
    pub fn turn_with_key(&self, key: &str) -> Option<u64> {
        self.keys.get(key).copied()
    }

    pub fn running_turn(&self) -> Option<u64> {
        self.running.as_ref().map(|running| running.turn)
    }

    pub fn running_mode(&self) -> Option<Mode> {
        self.running.as_ref().map(|running| running.mode)
    }

    pub fn waiting_approval(&self) -> Option<u64> {
        self.running.as_ref()?.approval
    }

    /// What undo would take back of the turns from the one that began at this event, the latest first.
    pub fn steps_since(&self, event: u64) -> Vec<Step> {
        let later = &self.begun[self.begun.partition_point(|it| it.since < event)..];
        let steps = self.changes.done.iter().rev();
        let steps = steps.filter(|step| later.iter().any(|it| it.turn == step.turn));
        steps.cloned().collect()
    }

    pub fn apply(&mut self, record: &Record) {
        let &Record { number, turn, .. } = record;
        match &record.event {
            Event::Chose(choice) => (self.choice, self.window) = (choice.clone(), None),
            Event::Configured(setup) => {
                self.choice.profile = Some(setup.profile.clone().unwrap_or_default());
                self.choice.model = Some(setup.model.clone());
                self.last_setup = Some(setup.clone());
            }
            Event::Queued(question) => {
                let starts_over = self.queue.is_empty()
                    && !self.begun.is_empty()
                    && self.begun.iter().all(|it| it.is_rewound);
                if mem::take(&mut self.is_fresh_fork) || self.title.is_empty() || starts_over {
                    self.title = title(question);
                }
                self.keys
                    .extend(question.key.clone().map(|key| (key, number)));
                self.queue.push((number, question.clone()));
            }
            Event::Asked(asked) => {
                let taken = self
                    .queue
                    .extract_if(.., |(queued, _)| *queued == asked.queued);
                let question = taken.last().map(|(_, question)| question);
                if asked.queued == turn {
                    let mode = question.as_ref().and_then(|it| it.mode);
                    self.last_question = question;
                    self.failed = false;
                    self.begun.push(Begun {
                        turn,
                        since: number,
                        is_rewound: false,
                    });
                    self.running = Some(Running {
                        turn,
                        since: number,
                        mode: mode.unwrap_or(asked.mode),
                        ..Running::default()
                    });
                }
            }
            Event::Answer(answer) if answer.usage != Usage::default() => {
                self.window = answer.window.or(self.window);
                self.server_instance.clone_from(&answer.server_instance);
                self.last_effort = Some(answer.effort);
            }
            Event::TurnEnded { outcome, .. } => {
                self.queue.retain(|(queued, _)| *queued != turn);
                if let Some(ended) = self.running.take_if(|running| running.turn == turn) {
                    self.finished.push((ended.since, number));
                }
                self.failed |=
                    matches!(outcome, Outcome::Failed | Outcome::Limit | Outcome::Refused);
            }
            Event::ModeChanged { mode, client } => {
                let queued = self.queue.iter_mut().map(|(_, question)| question);
                let own = queued.filter(|question| question.label.asker == *client);
                for question in own.chain(&mut self.last_question) {
                    Arc::make_mut(question).mode = Some(*mode);
                }
            }
            Event::Rewound(rewound) if matches!(rewound.part, Part::Turns { .. }) => {
                self.failed = false;
                for begun in &mut self.begun {
                    begun.is_rewound |= begun.since >= rewound.from;
                }
            }
            // The keys stay with the original.
            Event::Forked => (self.keys, self.is_fresh_fork) = (HashMap::new(), true),
            _ => {}
        }
        self.changes.apply(record);
        self.rewinds.apply(record);
        self.grants.apply(&record.event);
        if let Some(running) = &mut self.running {
            running.apply(number, &record.event);
        }
    }
}

impl Running {
    fn apply(&mut self, number: u64, event: &Event) {
        match event {
            Event::Answer(answer) => {
                self.first_answer.get_or_insert(number);
                self.last_answer = Some(number);
                if answer.end != AnswerEnd::Discarded {
                    self.open_calls.clone_from(&answer.calls);
                }
            }
            Event::Checked(checked) if checked.attempt == 0 => self.first_answer = None,
            Event::Delegated(_) => {
                self.started = false;
                self.subtask = Some(Subtask {
                    since: number,
                    open_calls: mem::take(&mut self.open_calls),
                    action: self.action.take(),
                });
            }
            Event::Rewound(_) => {
                if let Some(subtask) = self.subtask.take() {
                    (self.open_calls, self.action) = (subtask.open_calls, subtask.action);
                    self.started = true;
                }
            }
            Event::ModeChanged { mode, .. } => self.mode = *mode,
            Event::ApprovalAsked { action, .. } => {
                self.action = Some(action.clone());
                self.approval = Some(number);
            }
            Event::ApprovalAnswered { verdict, .. } => {
                self.approval = None;
                self.verdict = Some(verdict.clone());
            }
            Event::ToolStarted { action, .. } => {
                self.action = Some(action.clone());
                self.started = true;
            }
            Event::ToolFinished { action, status, .. } => {
                self.open_calls.retain(|call| call.id != action.call_id);
                self.action = None;
                self.started = false;
                self.approval = None;
                self.denied_calls += u32::from(*status == ToolStatus::Denied);
            }
            _ => {}
        }
    }
}

/// Asking the model for a title would push the conversation out of the server's cache.
fn title(question: &Question) -> String {
    let label = &question.label;
    let attachments = label.attachments.iter().map(String::as_str);
    let words = label.text.split_whitespace().chain(attachments);
    let spaced = words.flat_map(|word| [" ", word]).skip(1);
    spaced.flat_map(str::chars).take(TITLE_CHARS).collect()
}
