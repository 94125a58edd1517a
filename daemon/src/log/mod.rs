//! One session's log in memory: stores each event, folds it, and only then shows it to followers.

mod follow;
mod live;

use std::{
    convert::Infallible,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use follow::{Cursor, Follower, Item};
use live::Live;
pub use live::{Activity, ActivityKind, Showing, Status};
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    core::{
        context::{Conversation, notes},
        error::{Error, Result},
        event::{Action, Answer, AnswerEnd, Event, Outcome, Record, Severity, ToolStatus},
        turns::Turns,
    },
    store::{Row, Store},
};

/// How much of an answer a crash can lose.
const SAVE_EVERY: Duration = Duration::from_millis(500);

pub struct Log {
    pub id: String,
    pub directory: PathBuf,
    key: i64,
    store: Arc<Store>,
    state: Mutex<State>,
    live: watch::Sender<Live>,
    closing: CancellationToken,
}

pub struct State {
    pub turns: Turns,
    pub conversation: Conversation,
    row: Row,
    /// Questions from before a restart. Their askers' environments are gone.
    held: Vec<u64>,
}

impl Log {
    pub const INTERRUPTED: &str = "the daemon stopped during this turn; say \"continue\" to go on";

    /// Reads the log, and ends a turn that a crash left open.
    pub fn load(store: Arc<Store>, row: Row) -> Result<Self> {
        let mut state = State {
            turns: Turns::default(),
            conversation: Conversation::default(),
            row,
            held: Vec::new(),
        };
        let key = state.row.key;
        state.row.digest.last_event = 0;
        loop {
            let page = store.events_after(key, state.row.digest.last_event)?;
            if page.is_empty() {
                break;
            }
            page.iter().for_each(|record| state.apply(record));
        }
        state.held = state.turns.queue.iter().map(|(turn, _)| *turn).collect();
        let open_turn = state.turns.running_turn();
        let log = Self {
            id: state.row.id.clone(),
            directory: state.row.directory.clone(),
            key,
            live: watch::Sender::new(Live::new(&state, store.partial(key)?)),
            closing: CancellationToken::new(),
            store,
            state: Mutex::new(state),
        };
        if let Some(turn) = open_turn {
            log.end_turn(turn, Outcome::Interrupted, Self::INTERRUPTED.into())?;
        }
        Ok(log)
    }

    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.lock())
    }

    pub fn conversation(&self) -> Conversation {
        self.lock().conversation.clone()
    }

    pub fn status(&self) -> Arc<Status> {
        self.live.borrow().status.clone()
    }

    /// Adds an event to the running turn, if there is one, and returns its number.
    pub fn append(&self, event: Event) -> Result<u64> {
        let turn = self.lock().turns.running_turn();
        self.append_to(turn.unwrap_or(0), event)
    }

    pub fn append_to(&self, turn: u64, event: Event) -> Result<u64> {
        let mut state = self.lock();
        if let Some(error) = self.closed() {
            return Err(error);
        }
        let number = state.row.digest.last_event + 1;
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
        state.apply(&record);
        if let Err(error) = self.store.append(self.key, &record, &state.row.digest) {
            // Memory is now ahead of the disk. The next client loads what was really stored.
            tracing::error!(session = self.id, %error, "cannot store an event");
            self.close(error.clone());
            return Err(error);
        }
        self.live
            .send_modify(|live| live.apply(&record.event, &state));
        Ok(number)
    }

    pub fn notice(&self, severity: Severity, text: impl Into<String>) -> Result<()> {
        let text = text.into();
        self.append(Event::Notice { severity, text }).map(drop)
    }

    /// Logs the text that followers have seen of an answer that will not finish.
    pub fn end_partial_answer(&self, end: AnswerEnd) -> Result<()> {
        let partial = self.live.borrow().partial.clone();
        if partial.is_empty() {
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
        let mut denied_calls = 0;
        if self.lock().turns.running_turn() == Some(turn) {
            self.end_partial_answer(AnswerEnd::Interrupted)?;
            while let Some(event) = self.abandon_call() {
                self.append(event)?;
            }
            denied_calls = self.read(|s| s.turns.running.as_ref().map_or(0, |r| r.denied_calls));
        }
        let ended = Event::TurnEnded {
            outcome,
            message,
            denied_calls,
        };
        self.append_to(turn, ended).map(drop)
    }

    fn abandon_call(&self) -> Option<Event> {
        let state = self.lock();
        let running = state.turns.running.as_ref()?;
        let call = running.open_calls.first()?;
        let text = match running.started {
            true => format!(
                "{}\n{}",
                self.live.borrow().output.end(),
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
        let mut changes = self.live.subscribe();
        loop {
            let _ = changes.changed().await;
            sleep(SAVE_EVERY).await;
            let partial = changes.borrow_and_update().partial.clone();
            if !partial.is_empty() {
                self.store.save_partial(self.key, &partial)?;
            }
        }
    }

    /// Resolves once the status satisfies the condition.
    pub async fn until(&self, condition: impl Fn(&Status) -> bool) -> Result<()> {
        let mut changes = self.live.subscribe();
        let over = |live: &Live| live.closed.is_some() || condition(&live.status);
        let _ = changes.wait_for(over).await;
        self.closed().map_or(Ok(()), Err)
    }

    /// From now on appends fail with this error, and followers get it after the last event.
    pub fn close(&self, reason: Error) {
        self.live
            .send_modify(|live| _ = live.closed.get_or_insert(reason));
        self.closing.cancel();
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    pub fn closed(&self) -> Option<Error> {
        self.live.borrow().closed.clone()
    }

    pub fn rename(&self, name: &str) -> Result<()> {
        self.store.rename_session(self.key, name)?;
        self.change(|state| state.row.name = name.to_owned());
        Ok(())
    }

    /// Lets held questions run: the one named, or all. Returns their turns.
    pub fn release(&self, turn: Option<u64>) -> Vec<u64> {
        let named = |held: &mut u64| turn.is_none_or(|turn| turn == *held);
        self.change(|state| state.held.extract_if(.., named).collect())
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

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state);
        self.live.send_if_modified(|live| live.refresh(&state));
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn apply(&mut self, record: &Record) {
        self.turns.apply(record);
        self.conversation.apply(record);
        let (turns, digest) = (&self.turns, &mut self.row.digest);
        digest.last_event = record.number;
        digest.updated_ms = record.time_ms;
        digest.queued = !turns.queue.is_empty();
        digest.failed = turns.failed;
        digest.title.clone_from(&turns.title);
        digest.profile = turns.choice.profile.clone().unwrap_or_default();
        if let Some(model) = &turns.choice.model {
            digest.model.clone_from(model);
        }
    }
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
