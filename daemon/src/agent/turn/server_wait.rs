//! Waits visibly for a server that is away, for `server_wait` in all.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::end::End;
use crate::{
    config::Settings,
    core::event::Outcome,
    log::{ActivityKind, Log, Showing},
};

pub(super) struct ServerWait<'a> {
    log: &'a Log,
    limit: Duration,
    waiting: Option<(Instant, Showing<'a>)>,
}

impl<'a> ServerWait<'a> {
    pub fn new(log: &'a Log, settings: &Settings) -> Self {
        Self {
            log,
            limit: settings.server_wait,
            waiting: None,
        }
    }

    pub async fn pause(&mut self, why: &str, give_up: impl FnOnce() -> String) -> Result<(), End> {
        let (since, _) = self.waiting.get_or_insert_with(|| {
            let detail = format!("waiting for the server: {why}");
            (
                Instant::now(),
                self.log
                    .presence()
                    .show(ActivityKind::Waiting, false, &detail),
            )
        });
        let waited = since.elapsed();
        if waited >= self.limit {
            return Err(End::new(Outcome::Failed, give_up()));
        }
        sleep((waited / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// The server is back.
    pub fn end(&mut self) {
        self.waiting = None;
    }
}
