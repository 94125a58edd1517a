//! What a session's task works with: the session's workspace, and the right to write its log.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{services::Services, workspace::Workspace};
use crate::{
    core::{
        context::{Budget, Conversation, pending::PendingSummary},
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
    summary: Mutex<Option<PendingSummary>>,
}

/// Spaces out background summaries.
#[derive(Default)]
struct Backoff {
    failures: u32,
    /// Each of them is a pause, as is the end of each turn.
    approvals: usize,
    /// None is tried before this many pauses have begun.
    next_pause: usize,
}

impl Agent {
    pub fn load(services: &Arc<Services>, row: Row) -> Result<Self> {
        let log = Writer::load(services.store.clone(), row)?;
        Ok(Self {
            workspace: Arc::new(Workspace::new(services.clone(), Arc::clone(&log))),
            log,
            backoff: Mutex::default(),
            summary: Mutex::default(),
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

    /// The summary that earlier pauses have worked on if it still suits, or else an empty one.
    pub(super) fn pending_summary(&self, history: &Conversation, budget: Budget) -> PendingSummary {
        let kept = self.summary.lock().clone();
        let usable = kept.filter(|summary| history.can_use(budget, summary));
        usable.unwrap_or_else(|| history.begin_summary(budget))
    }

    pub(super) fn keep_summary(&self, summary: Option<PendingSummary>) {
        *self.summary.lock() = summary;
    }

    pub(super) fn count_approval(&self) {
        self.backoff.lock().approvals += 1;
    }

    pub(super) fn may_summarise_idly(&self) -> bool {
        let backoff = self.backoff.lock();
        self.log.finished_turns() + backoff.approvals >= backoff.next_pause
    }

    /// Never twice in one pause, and after each failure twice as many pauses later.
    pub(super) fn tried_idle_summary(&self, succeeded: bool) {
        let mut backoff = self.backoff.lock();
        backoff.failures = if succeeded { 0 } else { backoff.failures + 1 };
        let pauses = self.log.finished_turns() + backoff.approvals;
        backoff.next_pause = pauses + (1 << backoff.failures.min(10));
    }
}
