//! What is going on in a session now: its status, and the answer, call and output under way.
//!
//! It is for display. No decision about a turn depends on it.

use std::sync::Arc;

use tokio::sync::watch;

use super::{call::CallUnderWay, tail::Tail};
use crate::{
    core::{
        calls::Glimpse,
        choice::Mode,
        error::Error,
        event::{Event, Question},
    },
    store::{Partial, Row},
};

/// How much of a tool's output the model is told if the tool is interrupted.
const INTERRUPTED_BYTES: usize = 512;

pub struct Presence(pub(super) watch::Sender<Live>);

pub(super) struct Live {
    pub status: Arc<Status>,
    pub partial: Partial,
    pub call: CallUnderWay,
    pub output: Output,
    pub closed: Option<Error>,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub row: Row,
    pub turn: Option<u64>,
    pub turn_mode: Option<Mode>,
    /// The session's task has a job, if only idle work that waits.
    pub working: bool,
    pub activity: Option<Activity>,
    /// How many background jobs run.
    pub jobs: usize,
    pub clients: Vec<String>,
    pub queue: Vec<Waiting>,
    pub approval: Option<u64>,
    pub tokens: u32,
    pub window: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Waiting {
    pub turn: u64,
    pub question: Arc<Question>,
    /// It waits for a client to confirm it.
    pub held: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub kind: ActivityKind,
    pub background: bool,
    pub detail: String,
    /// Tokens read, and to read.
    pub progress: (u32, u32),
    pub speed: Option<f64>,
    pub start_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActivityKind {
    Waiting,
    Reading,
    Writing,
    RunningTool,
    Compacting,
}

/// The end of the running tool's output.
#[derive(Default)]
pub(super) struct Output {
    pub call_id: String,
    pub text: Tail,
}

impl Status {
    /// Of a session that is not in memory.
    pub fn stored(row: Row) -> Self {
        Self {
            row,
            turn: None,
            turn_mode: None,
            working: false,
            activity: None,
            jobs: 0,
            clients: Vec::new(),
            queue: Vec::new(),
            approval: None,
            tokens: 0,
            window: None,
        }
    }

    /// Whether a turn runs or is about to.
    pub fn is_busy(&self) -> bool {
        self.turn.is_some() || self.queue.iter().any(|waiting| !waiting.held)
    }
}

impl Live {
    /// Takes over what the log says.
    fn adopt(&mut self, logged: Status) {
        self.status = Arc::new(Status {
            working: self.status.working,
            jobs: self.status.jobs,
            activity: self.status.activity.clone(),
            clients: self.status.clients.clone(),
            ..logged
        });
    }
}

impl Presence {
    pub(super) fn new(status: Status, partial: Partial) -> Self {
        Self(watch::Sender::new(Live {
            status: Arc::new(status),
            partial,
            call: CallUnderWay::default(),
            output: Output::default(),
            closed: None,
        }))
    }

    pub(super) fn show_event(&self, event: &Event, status: Status) {
        self.0.send_modify(|live| {
            match event {
                Event::Answer(_) => {
                    live.partial = Partial::default();
                    live.call.end();
                }
                Event::ToolStarted { action, .. } | Event::ToolFinished { action, .. } => {
                    live.output = Output {
                        call_id: action.call_id.clone(),
                        ..Output::default()
                    };
                }
                _ => {}
            }
            live.adopt(status);
        });
    }

    /// For what changes without an event.
    pub(super) fn show_status(&self, new: Status) {
        let held = |status: &Status| status.queue.iter().filter(|waiting| waiting.held).count();
        self.0.send_if_modified(|live| {
            let old = &live.status;
            let changed = (&new.row, new.tokens, new.window, held(&new))
                != (&old.row, old.tokens, old.window, held(old));
            if changed {
                live.adopt(new);
            }
            changed
        });
    }

    pub(super) fn end_of_output(&self) -> String {
        let live = self.0.borrow();
        live.output.text.last(INTERRUPTED_BYTES).trim_end().into()
    }

    pub fn show_call(&self, glimpses: Vec<Glimpse>) {
        if !glimpses.is_empty() {
            let show = |live: &mut Live| glimpses.into_iter().for_each(|it| live.call.take(it));
            self.0.send_modify(show);
        }
    }

    pub(super) fn shows_call(&self) -> bool {
        self.0.borrow().call.is_shown()
    }

    pub fn show_delta(&self, text: &str, reasoning: &str) {
        self.0.send_if_modified(|live| {
            live.partial.text += text;
            live.partial.reasoning += reasoning;
            !(text.is_empty() && reasoning.is_empty())
        });
    }

    pub fn partial_answer(&self) -> Partial {
        self.0.borrow().partial.clone()
    }

    pub fn show_working(&self, working: bool) {
        if self.0.borrow().status.working != working {
            self.edit_status(|status| status.working = working);
        }
    }

    pub fn show_jobs(&self, jobs: usize) {
        if self.0.borrow().status.jobs != jobs {
            self.edit_status(|status| status.jobs = jobs);
        }
    }

    pub fn show_output(&self, text: &str) {
        self.0.send_modify(|live| live.output.text.push(text));
    }

    /// Shows an activity until the guard is dropped.
    pub fn show(&self, kind: ActivityKind, background: bool, detail: &str) -> Showing<'_> {
        let activity = Activity {
            kind,
            background,
            detail: detail.to_owned(),
            progress: (0, 0),
            speed: None,
            start_ms: now_ms(),
        };
        let mut outer = None;
        self.edit_status(|status| outer = status.activity.replace(activity));
        Showing {
            presence: self,
            outer,
        }
    }

    pub(super) fn edit_status(&self, edit: impl FnOnce(&mut Status)) {
        self.0
            .send_modify(|live| edit(Arc::make_mut(&mut live.status)));
    }
}

#[must_use]
pub struct Showing<'a> {
    presence: &'a Presence,
    outer: Option<Activity>,
}

impl Showing<'_> {
    pub fn progress(&self, done: u32, total: u32, speed: Option<f64>) {
        self.edit(|activity| (activity.progress, activity.speed) = ((done, total), speed));
    }

    pub fn says(&self, detail: &str) {
        self.edit(|activity| activity.detail = detail.into());
    }

    pub fn becomes(&self, kind: ActivityKind) {
        self.edit(|activity| {
            (activity.kind, activity.start_ms) = (kind, now_ms());
            (activity.progress, activity.speed) = ((0, 0), None);
        });
    }

    fn edit(&self, edit: impl Fn(&mut Activity)) {
        self.presence
            .edit_status(|status| status.activity.iter_mut().for_each(&edit));
    }
}

impl Drop for Showing<'_> {
    fn drop(&mut self) {
        let outer = self.outer.take();
        self.presence.edit_status(|status| status.activity = outer);
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
