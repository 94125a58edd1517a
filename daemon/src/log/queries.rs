//! What anybody may ask of a session's log.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    presence::{Presence, Status},
    state::{State, refold},
};
use crate::{
    core::{
        choice::{Choice, Mode},
        context::{Conversation, Gauge},
        error::{Error, Result},
        event::{Event, Question, Setup, Verdict},
        think::Effort,
        turns::{Source, StartedCall, Step},
    },
    store::{Row, Store},
};

pub struct Log {
    id: String,
    directory: PathBuf,
    pub(super) key: i64,
    pub(super) store: Arc<Store>,
    pub(super) state: watch::Sender<State>,
    presence: Presence,
    /// It has a receiver while the model reasons.
    answer_now: watch::Sender<()>,
    closing: CancellationToken,
}

impl Log {
    pub(super) fn load(store: Arc<Store>, row: Row) -> Result<Self> {
        let (key, mut state) = (row.key, State::new(row));
        store.visit(key, 0, |record| state.apply(record))?;
        if !state.turns.rewinds.is_empty() {
            state.conversation = refold(&store, key, &state.turns.rewinds)?;
        }
        state.unconfirmed = state.turns.queue.iter().map(|(turn, _)| *turn).collect();
        Ok(Self {
            id: state.row.id.clone(),
            directory: state.row.directory.clone(),
            key,
            presence: Presence::new(state.status(), store.partial(key)?),
            store,
            state: watch::Sender::new(state),
            answer_now: watch::Sender::new(()),
            closing: CancellationToken::new(),
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn presence(&self) -> &Presence {
        &self.presence
    }

    pub fn status(&self) -> Arc<Status> {
        self.presence.0.borrow().status.clone()
    }

    pub fn last_event(&self) -> u64 {
        self.state.borrow().row.digest.last_event
    }

    pub fn conversation(&self) -> Conversation {
        self.state.borrow().conversation.clone()
    }

    /// The size of the next prompt.
    pub fn tokens(&self) -> u32 {
        self.state.borrow().conversation.tokens()
    }

    pub fn gauge(&self) -> Gauge {
        self.state.borrow().conversation.gauge().clone()
    }

    pub fn window(&self) -> Option<u32> {
        self.state.borrow().turns.window
    }

    pub fn choice(&self) -> Choice {
        self.state.borrow().turns.choice.clone()
    }

    /// `None` until the first turn, and after the user has picked another model.
    pub fn setup(&self) -> Option<Arc<Setup>> {
        self.state.borrow().conversation.setup().cloned()
    }

    /// The latest setup, even if the user has picked another model since.
    pub fn last_setup(&self) -> Option<Arc<Setup>> {
        self.state.borrow().turns.last_setup.clone()
    }

    /// Which start of the server wrote the last answer.
    pub fn server_instance(&self) -> Option<String> {
        self.state.borrow().turns.server_instance.clone()
    }

    /// The level of reasoning of the last answer, once there is one.
    pub fn last_effort(&self) -> Option<Option<Effort>> {
        self.state.borrow().turns.last_effort
    }

    /// The receiver hears of each `answer_now`. Drop it when the reasoning ends.
    pub fn reasoning_begins(&self) -> watch::Receiver<()> {
        self.answer_now.subscribe()
    }

    /// Asks the turn to end the model's reasoning. Returns whether any is under way.
    pub fn answer_now(&self) -> bool {
        self.answer_now.send(()).is_ok()
    }

    pub fn queue(&self) -> Vec<(u64, Arc<Question>)> {
        self.state.borrow().turns.queue.clone()
    }

    pub fn last_question(&self) -> Option<Arc<Question>> {
        self.state.borrow().turns.last_question.clone()
    }

    pub fn turn_with_key(&self, key: &str) -> Option<u64> {
        self.state.borrow().turns.turn_with_key(key)
    }

    pub fn running_turn(&self) -> Option<u64> {
        self.state.borrow().turns.running_turn()
    }

    pub fn running_mode(&self) -> Option<Mode> {
        self.state.borrow().turns.running_mode()
    }

    /// The event that tells the model of a change of the running turn's mode, if it has not heard.
    pub fn mode_news(&self) -> Option<Event> {
        let state = self.state.borrow();
        state.conversation.mode_news(state.turns.running_mode()?)
    }

    pub fn finished_turns(&self) -> usize {
        self.state.borrow().turns.finished.len()
    }

    /// The last event of the first `count` turns, which is at least 1.
    pub fn end_of_turns(&self, count: usize) -> Option<u64> {
        Some(
            self.state
                .borrow()
                .turns
                .finished
                .get(count.checked_sub(1)?)?
                .1,
        )
    }

    /// The last event that belongs to no running turn.
    pub fn last_settled_event(&self) -> u64 {
        let state = self.state.borrow();
        state
            .turns
            .running
            .as_ref()
            .map_or(state.row.digest.last_event, |running| running.since - 1)
    }

    pub fn waiting_approval(&self) -> Option<u64> {
        self.state.borrow().turns.waiting_approval()
    }

    /// The rules that "for this session" has added.
    pub fn granted_rules(&self) -> Vec<String> {
        self.state.borrow().turns.grants.rules.clone()
    }

    /// Resolves once the running turn's approval is answered.
    pub async fn verdict(&self) -> Option<Verdict> {
        let mut changes = self.state.subscribe();
        let answered = changes.wait_for(|state| state.turns.waiting_approval().is_none());
        answered.await.ok()?.turns.running.as_ref()?.verdict.clone()
    }

    /// The latest call that may have written, if its changes are not recorded yet.
    pub fn unrecorded_call(&self) -> Option<StartedCall> {
        self.state.borrow().turns.changes.open_call
    }

    pub fn step_to_undo(&self) -> Option<Step> {
        self.state.borrow().turns.changes.done.last().cloned()
    }

    pub fn step_to_redo(&self) -> Option<Step> {
        self.state.borrow().turns.changes.undone.last().cloned()
    }

    pub fn changes_of(&self, turn: u64) -> Option<Vec<Source>> {
        self.state
            .borrow()
            .turns
            .changes
            .by_turn
            .get(&turn)
            .cloned()
    }

    pub fn all_changes(&self) -> Vec<Source> {
        self.state.borrow().turns.changes.sources()
    }

    /// From now on appends fail with this error, and followers get it after the last event.
    pub fn close(&self, reason: Error) {
        self.presence
            .0
            .send_modify(|live| _ = live.closed.get_or_insert(reason));
        self.closing.cancel();
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    pub fn closed(&self) -> Option<Error> {
        self.presence.0.borrow().closed.clone()
    }
}
