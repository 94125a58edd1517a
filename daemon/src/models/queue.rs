//! Who may use a server now: people first, in the order in which they came.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::probe::Probe;

/// Beside its prompt, each request is taken to need the window divided by this for its answer.
const ANSWER_SHARE: u64 = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Ticket {
    /// A session's id, or a request to the gateway.
    pub owner: String,
    pub model: String,
    pub tokens: u32,
    /// Nothing may run beside it.
    pub alone: bool,
    /// The user's setting, which replaces what the probe says.
    pub parallel: Option<u32>,
    pub probe: Arc<Probe>,
}

#[derive(Clone)]
pub(super) struct Queue(watch::Sender<State>);

/// The right to make one model call.
pub(super) struct Permit {
    state: watch::Sender<State>,
    id: u64,
}

/// A turn's place between two of its calls. It keeps out only those who would cost it the cache.
pub struct Reservation {
    _place: Permit,
}

#[derive(Default)]
struct State {
    /// The server schedules any number of requests by itself.
    scales: bool,
    /// In the order of arrival.
    places: Vec<Place>,
    last_id: u64,
    /// The session that a person last asked or typed in. Only it gets idle work.
    focus: Option<String>,
}

struct Place {
    id: u64,
    ticket: Ticket,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Running,
    Reserved,
    Background,
}

impl Queue {
    pub fn new(scales: bool) -> Self {
        Self(watch::Sender::new(State {
            scales,
            ..State::default()
        }))
    }

    /// Waits for a person's turn. `on_wait` is called if that means waiting for another person.
    /// Dropping the future gives up the place.
    pub async fn enter(&self, ticket: Ticket, on_wait: impl FnOnce()) -> Permit {
        self.set_focus(&ticket.owner);
        self.wait_in_line(ticket, on_wait).await
    }

    async fn wait_in_line(&self, ticket: Ticket, on_wait: impl FnOnce()) -> Permit {
        let mut id = 0;
        self.0.send_modify(|state| {
            id = state.add(ticket, Stage::Waiting);
            state.admit();
        });
        let permit = Permit {
            state: self.0.clone(),
            id,
        };
        let runs = |state: &State| state.at(Stage::Running).any(|place| place.id == id);
        until(&self.0, |state| !state.has(Stage::Background)).await;
        if !runs(&self.0.borrow()) {
            on_wait();
            until(&self.0, runs).await;
        }
        permit
    }

    /// Waits until nothing runs, waits or is reserved. `None` if the owner loses the focus.
    pub async fn enter_background(&self, ticket: Ticket) -> Option<Permit> {
        while self.has_focus(&ticket.owner) {
            match self.enter_if_vacant(&ticket) {
                Some(permit) => return Some(permit),
                None => self.until_vacant().await,
            }
        }
        None
    }

    /// Waits until nobody has used the server for so long, and then keeps everybody out.
    pub async fn vacant_for(&self, time: impl Fn() -> Duration) -> Permit {
        loop {
            self.until_vacant().await;
            if timeout(time(), self.0.subscribe().changed()).await.is_err()
                && let Some(permit) = self.enter_if_vacant(&Ticket::default())
            {
                return permit;
            }
        }
    }

    /// Ends background work and keeps everybody out. `None` if a person is using the server.
    pub async fn take_over(&self) -> Option<Permit> {
        let (refuse, refused) = oneshot::channel();
        let ticket = Ticket {
            alone: true,
            ..Ticket::default()
        };
        tokio::select! {
            biased;
            Ok(()) = refused => None,
            permit = self.wait_in_line(ticket, || _ = refuse.send(())) => Some(permit),
        }
    }

    fn enter_if_vacant(&self, ticket: &Ticket) -> Option<Permit> {
        let mut id = None;
        self.0.send_if_modified(|state| {
            id = state
                .places
                .is_empty()
                .then(|| state.add(ticket.clone(), Stage::Background));
            id.is_some()
        });
        id.map(|id| Permit {
            state: self.0.clone(),
            id,
        })
    }

    async fn until_vacant(&self) {
        until(&self.0, |state| state.places.is_empty()).await;
    }

    pub fn set_focus(&self, owner: &str) {
        self.0.send_if_modified(|state| {
            state.focus = Some(owner.to_owned());
            // Nobody waits for this.
            false
        });
    }

    /// Also true if nobody has had it yet.
    pub fn has_focus(&self, owner: &str) -> bool {
        self.0
            .borrow()
            .focus
            .as_ref()
            .is_none_or(|last| last == owner)
    }
}

impl Permit {
    /// Resolves when a person waits. Background work should then drop its permit.
    pub async fn wanted(&self) {
        until(&self.state, |state| state.has(Stage::Waiting)).await;
    }

    /// Ends the call but not the turn. Keep the reservation until the next `enter` has returned.
    pub fn reserve(self) -> Reservation {
        self.state.send_modify(|state| {
            if let Some(place) = state.places.iter_mut().find(|place| place.id == self.id) {
                place.stage = Stage::Reserved;
            }
            state.admit();
        });
        Reservation { _place: self }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.state.send_modify(|state| {
            state.places.retain(|place| place.id != self.id);
            state.admit();
        });
    }
}

async fn until(state: &watch::Sender<State>, holds: impl FnMut(&State) -> bool) {
    // It fails only without a sender, and we hold one.
    let _ = state.subscribe().wait_for(holds).await;
}

impl State {
    fn add(&mut self, ticket: Ticket, stage: Stage) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.places.push(Place { id, ticket, stage });
        id
    }

    fn at(&self, stage: Stage) -> impl Iterator<Item = &Place> {
        self.places.iter().filter(move |place| place.stage == stage)
    }

    fn has(&self, stage: Stage) -> bool {
        self.at(stage).next().is_some()
    }

    fn admit(&mut self) {
        while let Some(id) = self.next_in_line() {
            for place in self.places.iter_mut().filter(|place| place.id == id) {
                place.stage = Stage::Running;
            }
        }
    }

    fn next_in_line(&self) -> Option<u64> {
        if self.has(Stage::Background) {
            return None;
        }
        let reserved = || self.at(Stage::Reserved).map(|place| &place.ticket);
        let in_a_turn = |ticket: &Ticket| reserved().any(|turn| turn.owner == ticket.owner);
        let mut next = self.at(Stage::Waiting).next()?;
        if !in_a_turn(&next.ticket) && reserved().any(|turn| self.evicts(&next.ticket, turn)) {
            // It waits for turns to end, so their calls pass it.
            next = self
                .at(Stage::Waiting)
                .find(|place| in_a_turn(&place.ticket))?;
        }
        self.has_room(&next.ticket).then_some(next.id)
    }

    fn has_room(&self, ticket: &Ticket) -> bool {
        let running = self.at(Stage::Running).map(|place| &place.ticket);
        let together: Vec<_> = running.chain([ticket]).collect();
        if together.len() == 1 {
            return true;
        }
        if together.iter().any(|it| it.alone) {
            return false;
        }
        if let Some(parallel) = ticket.parallel {
            return together.len() <= parallel as usize;
        }
        // Slots may share one window between them, and if it fills, every request fails.
        let window = u64::from(ticket.probe.window.unwrap_or(0));
        let needs = together
            .iter()
            .map(|it| u64::from(it.tokens) + window / ANSWER_SHARE);
        self.scales
            || (together.len() <= slots(ticket)
                && window > 0
                && needs.sum::<u64>() <= window
                && !together.iter().any(|other| swaps(ticket, other)))
    }

    /// Whether a call between two of another's would cost that other its model or its cache.
    fn evicts(&self, ticket: &Ticket, other: &Ticket) -> bool {
        let side_by_side = self.scales || ticket.parallel.is_some_and(|parallel| parallel > 1);
        !side_by_side && (swaps(ticket, other) || slots(other) == 1)
    }
}

fn slots(ticket: &Ticket) -> usize {
    ticket.probe.slots.unwrap_or(1) as usize
}

fn swaps(ticket: &Ticket, other: &Ticket) -> bool {
    ticket.probe.unloads && ticket.model != other.model
}
