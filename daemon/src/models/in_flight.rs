//! Lets llama-server free the slot of a dropped request before the next one is sent.
//!
//! It takes a moment to notice the closed connection. A request that comes sooner is given another
//! slot, whose cache is empty, and the whole prompt is read again.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::http::Endpoint;

/// llama-server looks at a waiting connection once a second.
const NOTICE_TIME: Duration = Duration::from_secs(2);
/// It answers only between batches, and may begin one more before it has noticed.
const MIN_POLLS: u32 = 3;
const POLL_PAUSE: Duration = Duration::from_millis(10);
/// Only a slow batch takes this long, and the next request would wait for that too.
const LIMIT: Duration = Duration::from_secs(60);

/// Our requests to one server.
#[derive(Clone, Default)]
pub(super) struct Requests(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    under_way: usize,
    last_dropped: Option<Instant>,
}

/// A request under way.
pub(super) struct InFlight {
    requests: Requests,
    finished: bool,
}

impl Requests {
    pub fn begin(&self) -> InFlight {
        self.0.lock().under_way += 1;
        InFlight {
            requests: self.clone(),
            finished: false,
        }
    }

    pub async fn wait_for_dropped(&self, endpoint: &Endpoint, model: &str) {
        let dropped = self.0.lock().last_dropped;
        if let (Some(dropped), Some(engine)) = (dropped, endpoint.provider.engine) {
            let url = endpoint.route(&format!("{engine}slots?model={{model}}"), model);
            let _ = timeout(LIMIT, self.until_freed(endpoint, &url, dropped)).await;
            self.0
                .lock()
                .last_dropped
                .take_if(|latest| *latest == dropped);
        }
    }

    async fn until_freed(&self, endpoint: &Endpoint, url: &str, dropped: Instant) -> Option<()> {
        for polls in 1.. {
            let reply = endpoint
                .send(endpoint.request(url, None).ok()?)
                .await
                .ok()?;
            let slots = endpoint.json(reply).await.ok()?;
            let slots = slots.as_array()?.iter();
            let busy = slots.filter(|slot| slot["is_processing"] == true).count();
            let freed = busy <= self.0.lock().under_way;
            // What is still busy by then is another program's.
            if freed || (polls >= MIN_POLLS && dropped.elapsed() > NOTICE_TIME) {
                break;
            }
            sleep(POLL_PAUSE).await;
        }
        Some(())
    }
}

impl InFlight {
    /// The server itself has ended the request.
    pub fn finish(&mut self) {
        self.finished = true;
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = self.requests.0.lock();
        state.under_way -= 1;
        if !self.finished {
            state.last_dropped = Some(Instant::now());
        }
    }
}
