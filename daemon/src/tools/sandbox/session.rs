//! What the sandbox keeps for one session: its enclosure, and a watch on what commands leave running.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{task::block_in_place, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Enclosure,
    guarded::{Baseline, Scanner},
    network::Gate,
};
use crate::tools::process::Members;

/// The least time between two looks at the project while a command runs on.
const WATCH_PERIOD: Duration = Duration::from_secs(2);
/// In a large project the time between them is this many times what a look takes.
const WATCH_RATIO: u32 = 200;

/// It lasts while the session is in memory or has a background command. Then all its processes end.
#[derive(Default)]
pub struct SessionSandbox {
    pub scanner: Mutex<Scanner>,
    pub neighbours: Mutex<Scanner>,
    enclosure: Mutex<Option<Arc<Enclosure>>>,
    left_running: Mutex<Vec<Arc<LeftRunning>>>,
    /// What the user has not been told yet.
    warnings: Mutex<Vec<String>>,
}

/// A command with processes that outlast its call.
pub struct LeftRunning {
    pub baseline: Arc<Baseline>,
    pub members: Members,
    pub gate: Option<Arc<Gate>>,
    /// Cancelled when its last process has ended, also one that left its group. Without an
    /// enclosure there is none, and no process can leave.
    pub ended: Option<CancellationToken>,
}

impl LeftRunning {
    pub fn is_running(&self) -> bool {
        (self.ended.as_ref()).map_or_else(|| self.members.are_alive(), |it| !it.is_cancelled())
    }
}

impl SessionSandbox {
    /// Opens it unless it is open, or the machine lacks something for it.
    pub fn enclosure(
        &self,
        directory: &Path,
        caches: impl FnOnce() -> Vec<PathBuf>,
    ) -> Option<Arc<Enclosure>> {
        let mut enclosure = self.enclosure.lock();
        if let Some(open) = enclosure.as_ref().filter(|it| it.is_open()) {
            return Some(open.clone());
        }
        let opened = Enclosure::open(directory, &caches())
            .inspect_err(|error| tracing::debug!("no enclosure: {error}"))
            .ok()?;
        Some(enclosure.insert(Arc::new(opened)).clone())
    }

    /// Looks for new repositories from time to time, and when the command has ended.
    pub fn watch(self: &Arc<Self>, command: LeftRunning) {
        let command = Arc::new(command);
        self.left_running.lock().push(command.clone());
        let (sandbox, mut kept) = (Arc::downgrade(self), Some(self.clone()));
        tokio::spawn(async move {
            let ended = command.ended.clone().unwrap_or_default();
            let mut pause = WATCH_PERIOD;
            loop {
                _ = timeout(pause, ended.cancelled()).await;
                let Some(sandbox) = sandbox.upgrade() else {
                    return;
                };
                let start = Instant::now();
                if !block_in_place(|| sandbox.check(&command)) {
                    return;
                }
                pause = WATCH_PERIOD.max(start.elapsed() * WATCH_RATIO);
                // A process that has left its group is no job, and keeps nothing alive.
                kept.take_if(|_| !command.members.are_alive());
            }
        });
    }

    /// Sets aside the hooks and configs of repositories that appeared while commands ran on.
    pub fn check_left_running(&self) {
        let commands = self.left_running.lock().clone();
        for command in commands {
            self.check(&command);
        }
    }

    /// Returns whether the command still runs.
    fn check(&self, command: &Arc<LeftRunning>) -> bool {
        // Asked first, so that the last look comes after the last write.
        let is_running = command.is_running();
        let mut scanner = self.scanner.lock();
        let notes = command.baseline.disarm_new(&mut scanner);
        let notes = notes
            .iter()
            .map(|note| format!("while a command ran in the background, {note}"));
        let mut warnings = self.warnings.lock();
        warnings.extend(notes);
        if let Some(gate) = &command.gate {
            warnings.extend(
                gate.take_refusal()
                    .into_iter()
                    .chain(gate.take_moved_ports()),
            );
        }
        warnings.dedup();
        if !is_running {
            (self.left_running.lock()).retain(|it| !Arc::ptr_eq(it, command));
        }
        is_running
    }

    pub fn take_warnings(&self) -> Vec<String> {
        mem::take(&mut self.warnings.lock())
    }

    /// Ends every process of the session, and blocks until they have gone.
    pub fn close(&self) {
        if let Some(enclosure) = self.enclosure.lock().take() {
            enclosure.close();
        }
        let commands = self.left_running.lock().clone();
        commands.iter().for_each(|command| command.members.wait());
        self.check_left_running();
        self.left_running.lock().clear();
        for warning in self.take_warnings() {
            tracing::warn!("{warning}");
        }
    }
}

impl Drop for SessionSandbox {
    fn drop(&mut self) {
        block_in_place(|| self.close());
    }
}
