//! What a session's task works with: the session's workspace, and the right to write its log.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{services::Services, workspace::Workspace};
use crate::{
    core::{
        error::Result,
        event::{Event, Severity},
    },
    log::{ActivityKind, Showing, Writer},
    models::{Lease, Model, Piece, Priority, Wait},
    store::Row,
};

pub struct Agent {
    workspace: Arc<Workspace>,
    log: Writer,
    backoff: Mutex<Backoff>,
}

/// Spaces out background summaries.
#[derive(Default)]
struct Backoff {
    failures: u32,
    /// None is tried before this many turns have ended.
    next_turn: usize,
}

impl Agent {
    pub fn load(services: &Arc<Services>, row: Row) -> Result<Self> {
        let log = Writer::load(services.store.clone(), row)?;
        Ok(Self {
            workspace: Arc::new(Workspace::new(services.clone(), Arc::clone(&log))),
            log,
            backoff: Mutex::default(),
        })
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    pub fn log(&self) -> &Writer {
        &self.log
    }

    /// Tells the user each of these once.
    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        let mut new = self.workspace.new_warnings(warnings).into_iter();
        new.try_for_each(|warning| self.log.notice(Severity::Warning, warning))
    }

    /// Logs the background jobs that have ended. In a turn, call it only after a step's last result.
    pub fn report_ended_jobs(&self) -> Result<()> {
        let mut ended = self.workspace.toolbox().jobs().take_ended().into_iter();
        ended.try_for_each(|end| self.log.append(Event::JobEnded(end)).map(drop))
    }

    /// Tells clients which model and window the session is headed for.
    pub fn announce(&self, model: &Model) {
        self.log.expect(model.name(), model.window());
    }

    /// Takes a lease for the session. A person who has to wait is told what for.
    pub async fn acquire(&self, model: &Model, priority: Priority) -> Result<Lease> {
        let show = |kind, detail| self.log.presence().show(kind, false, detail);
        // Without another person ahead, it waits at most for a slice of reading ahead.
        let mut showing = (priority != Priority::Idle).then(|| show(ActivityKind::Reading, ""));
        let on_wait = |wait| {
            showing.take();
            showing = Some(show(
                ActivityKind::Waiting,
                match wait {
                    Wait::ForOthers => "waiting for another session to finish with the server",
                    Wait::ForLoading => "waiting for the server to load the model",
                },
            ));
        };
        model
            .acquire(self.log.id(), self.log.tokens(), priority, on_wait)
            .await
    }

    pub(super) fn show_progress(&self, showing: &Showing, piece: &Piece) {
        if let Piece::Progress {
            total,
            cached,
            processed,
            ms,
        } = *piece
        {
            let done = processed.saturating_sub(cached);
            let measured = (done > 0 && ms > 0.0).then(|| f64::from(done) * 1000.0 / ms);
            let speed = measured.or_else(|| self.log.gauge().read_speed());
            showing.progress(done, total.saturating_sub(cached), speed);
        }
    }

    pub(super) fn may_summarise_idly(&self) -> bool {
        self.log.finished_turns() >= self.backoff.lock().next_turn
    }

    /// Never twice between two turns, and after each failure twice as many turns later.
    pub(super) fn tried_idle_summary(&self, succeeded: bool) {
        let mut backoff = self.backoff.lock();
        backoff.failures = if succeeded { 0 } else { backoff.failures + 1 };
        backoff.next_turn = self.log.finished_turns() + (1 << backoff.failures.min(10));
    }
}
