//! Changes a session's log.

use std::{convert::Infallible, ops::Deref, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    presence::now_ms,
    queries::Log,
    state::{State, refold},
};
use crate::{
    core::{
        context::{Conversation, notes},
        error::Result,
        event::{
            Action, Answer, AnswerEnd, Event, Outcome, Part, Record, Rewound, Severity, ToolStatus,
        },
        summary::TurnSummary,
    },
    store::{Row, Store},
};

/// How much of an answer a crash can lose.
const SAVE_EVERY: Duration = Duration::from_millis(500);

/// There is one for each log.
pub struct Writer(Arc<Log>);

impl Writer {
    pub const INTERRUPTED: &str = "the daemon stopped during this turn; say \"continue\" to go on";

    /// Reads the log, and ends a turn that a crash left open.
    pub fn load(store: Arc<Store>, row: Row) -> Result<Self> {
        let writer = Self(Arc::new(Log::load(store, row)?));
        if let Some(turn) = writer.running_turn() {
            writer.end_turn(turn, Outcome::Interrupted, Self::INTERRUPTED.into())?;
        }
        Ok(writer)
    }

    /// Adds an event to the running turn, if there is one, and returns its number.
    pub fn append(&self, event: Event) -> Result<u64> {
        self.append_to(self.running_turn().unwrap_or(0), event)
    }

    pub fn append_to(&self, turn: u64, event: Event) -> Result<u64> {
        if let Some(error) = self.closed() {
            return Err(error);
        }
        let number = self.last_event() + 1;
        let record = Record {
            number,
            time_ms: now_ms(),
            turn: if matches!(event, Event::Queued(_)) {
                number
            } else {
                turn
            },
            event,
        };
        let earlier = self.conversation_before(&record)?;
        self.state.send_modify(|state| {
            if let Some(earlier) = earlier {
                state.conversation = earlier;
            }
            state.apply(&record);
        });
        let status = self.state.borrow().status();
        if let Err(error) = self.store.append(self.key, &record, &status.row.digest) {
            // Memory is now ahead of the disk. The next client loads what was really stored.
            tracing::error!(session = self.id(), %error, "cannot store an event");
            self.close(error.clone());
            return Err(error);
        }
        self.presence().show_event(&record.event, status);
        Ok(number)
    }

    /// The conversation that this record goes back to, if it is a rewind.
    fn conversation_before(&self, record: &Record) -> Result<Option<Conversation>> {
        if !matches!(record.event, Event::Rewound(_)) {
            return Ok(None);
        }
        let mut rewinds = self.state.borrow().turns.rewinds.clone();
        rewinds.apply(record);
        refold(&self.store, self.key, &rewinds).map(Some)
    }

    pub fn notice(&self, severity: Severity, text: impl Into<String>) -> Result<()> {
        let text = text.into();
        self.append(Event::Notice { severity, text }).map(drop)
    }

    /// Logs the text that followers have seen of an answer that will not finish.
    pub fn end_partial_answer(&self, end: AnswerEnd) -> Result<()> {
        let partial = self.presence().partial_answer();
        if partial.is_empty() && !self.presence().shows_call() {
            return Ok(());
        }
        let answer = Answer {
            text: partial.text,
            reasoning: partial.reasoning,
            end,
            ..Answer::default()
        };
        self.append(Event::Answer(answer)).map(drop)
    }

    /// Ends a turn wherever it stands, so that the history is sendable. A cancel, a shutdown and
    /// the recovery from a crash all come through here.
    pub fn end_turn(&self, turn: u64, outcome: Outcome, message: String) -> Result<()> {
        self.end_turn_with(turn, outcome, message, None)
    }

    pub fn end_turn_with(
        &self,
        turn: u64,
        outcome: Outcome,
        message: String,
        summary: Option<TurnSummary>,
    ) -> Result<()> {
        let mut denied_calls = 0;
        if self.running_turn() == Some(turn) {
            self.end_partial_answer(AnswerEnd::Interrupted)?;
            self.abandon_calls()?;
            if let Some(from) = self.subtask_since() {
                let (part, note) = (Part::Subtask, String::new());
                self.append(Event::Rewound(Rewound { from, part, note }))?;
                self.abandon_calls()?;
            }
            denied_calls = self
                .state
                .borrow()
                .turns
                .running
                .as_ref()
                .map_or(0, |it| it.denied_calls);
        }
        let ended = Event::TurnEnded {
            outcome,
            message,
            denied_calls,
            summary,
        };
        self.append_to(turn, ended).map(drop)
    }

    fn abandon_calls(&self) -> Result<()> {
        while let Some(event) = self.abandon_call() {
            self.append(event)?;
        }
        Ok(())
    }

    fn abandon_call(&self) -> Option<Event> {
        let state = self.state.borrow();
        let running = state.turns.running.as_ref()?;
        let call = running.open_calls.first()?;
        let text = match running.started {
            true => format!(
                "{}\n{}",
                self.presence().end_of_output(),
                notes::INTERRUPTED
            ),
            false => notes::NOT_RUN.to_owned(),
        };
        Some(Event::ToolFinished {
            action: running.action.clone().unwrap_or_else(|| Action::of(call)),
            status: ToolStatus::Interrupted,
            content: text.trim_start().to_owned().into(),
        })
    }

    /// Saves the answer under way in batches, for as long as it is polled.
    pub async fn save_partial_answers(&self) -> Result<Infallible> {
        let mut changes = self.presence().0.subscribe();
        loop {
            let _ = changes.changed().await;
            sleep(SAVE_EVERY).await;
            let partial = changes.borrow_and_update().partial.clone();
            if !partial.is_empty() && !self.store.try_save_partial(self.key, &partial)? {
                changes.mark_changed();
            }
        }
    }

    pub fn rename(&self, name: &str) -> Result<()> {
        self.store.rename_session(self.key, name)?;
        self.change(|state| state.row.name = name.to_owned());
        Ok(())
    }

    /// Lets questions from before a restart run: the one named, or all. Returns their turns.
    pub fn confirm(&self, turn: Option<u64>) -> Vec<u64> {
        let named = |waiting: &mut u64| turn.is_none_or(|turn| turn == *waiting);
        let mut confirmed = Vec::new();
        self.change(|state| confirmed.extend(state.unconfirmed.extract_if(.., named)));
        confirmed
    }

    /// Takes the server's count of the prompt as it stands.
    pub fn counted(&self, tokens: u32) {
        self.change(|state| state.conversation.counted(tokens));
    }

    /// Takes the count of a pre-read, which is lower if the template has dropped reasoning.
    pub fn counted_ahead(&self, tokens: u32) {
        self.change(|state| {
            let conversation = &mut state.conversation;
            if conversation.setup().is_some() && tokens > 0 && !conversation.was_cut(tokens) {
                conversation.counted(tokens);
            }
        });
    }

    /// Shows clients what is known before any event says so.
    pub fn expect(&self, model: &str, window: Option<u32>) {
        self.change(|state| {
            state.turns.window = window.or(state.turns.window);
            state.row.digest.model = model.to_owned();
        });
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        self.state.send_modify(change);
        self.presence().show_status(self.state.borrow().status());
    }
}

impl Deref for Writer {
    type Target = Arc<Log>;

    fn deref(&self) -> &Arc<Log> {
        &self.0
    }
}
