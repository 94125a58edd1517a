//! Lets llama-server free the slot of a dropped request before the next one is sent.
//!
//! It takes a moment to notice the closed connection. A request that comes sooner is given another
//! slot, whose cache is empty, and the whole prompt is read again.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::{Server, lock};

/// llama-server looks at a waiting connection once a second.
const NOTICE_TIME: Duration = Duration::from_secs(2);
/// It answers only between batches, and may begin one more before it has noticed.
const MIN_POLLS: u32 = 3;
const POLL_PAUSE: Duration = Duration::from_millis(10);
/// Only a slow batch takes this long, and the next request would wait for that too.
const LIMIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Slots(Mutex<State>);

#[derive(Default)]
struct State {
    /// Requests of ours that are under way.
    open: usize,
    dropped: Option<Instant>,
}

/// A request under way.
pub(super) struct Occupied {
    slots: Arc<Slots>,
    finished: bool,
}

impl Occupied {
    pub fn new(slots: &Arc<Slots>) -> Self {
        lock(&slots.0).open += 1;
        let slots = Arc::clone(slots);
        Self {
            slots,
            finished: false,
        }
    }

    /// The server itself has ended the request.
    pub fn finish(&mut self) {
        self.finished = true;
    }
}

impl Drop for Occupied {
    fn drop(&mut self) {
        let mut state = lock(&self.slots.0);
        state.open -= 1;
        if !self.finished {
            state.dropped = Some(Instant::now());
        }
    }
}

impl Server {
    pub(super) async fn occupy_slot(&self, model: &str) -> Occupied {
        let slots = &self.backend.slots;
        let dropped = lock(&slots.0).dropped;
        if let (Some(dropped), Some(url)) = (dropped, self.slots_route(model)) {
            let _ = timeout(LIMIT, self.until_freed(&url, dropped)).await;
            lock(&slots.0).dropped.take_if(|latest| *latest == dropped);
        }
        Occupied::new(slots)
    }

    fn slots_route(&self, model: &str) -> Option<String> {
        let engine = self.provider().engine?;
        Some(self.route(&format!("{engine}slots?model={{model}}"), model))
    }

    async fn until_freed(&self, url: &str, dropped: Instant) -> Option<()> {
        for polls in 1.. {
            let reply = self.send(self.request(url, None).ok()?).await.ok()?;
            let slots = self.json(reply).await.ok()?;
            let slots = slots.as_array()?.iter();
            let busy = slots.filter(|slot| slot["is_processing"] == true).count();
            let freed = busy <= lock(&self.backend.slots.0).open;
            // What is still busy by then is another program's.
            if freed || (polls >= MIN_POLLS && dropped.elapsed() > NOTICE_TIME) {
                break;
            }
            sleep(POLL_PAUSE).await;
        }
        Some(())
    }
}
