//! Reads a command's output, for the result and for those who watch.

use std::{io, pin::pin, process::ExitStatus, time::Duration};

use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::Child,
    time::{interval, sleep},
};

use crate::tools::{Capture, OnOutput};

/// Watchers get at most this much in each `LIVE_PERIOD`.
const LIVE_BYTES: usize = 16 << 10;
const LIVE_PERIOD: Duration = Duration::from_millis(50);

pub struct PipeReader {
    /// `None` once every process has closed it.
    pipe: Option<pipe::Receiver>,
    pub capture: Capture,
    /// How much has been read.
    pub bytes: usize,
    /// The latest output that watchers have not had.
    unsent: Vec<u8>,
}

impl PipeReader {
    pub fn new(pipe: pipe::Receiver, capture: Capture) -> Self {
        Self {
            pipe: Some(pipe),
            capture,
            bytes: 0,
            unsent: Vec::new(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Reads until the shell exits, or returns `None` when patience runs out.
    pub async fn follow(
        &mut self,
        shell: &mut Child,
        patience: Duration,
        on_output: OnOutput<'_>,
    ) -> io::Result<Option<ExitStatus>> {
        let mut deadline = pin!(sleep(patience));
        let mut ticks = interval(LIVE_PERIOD);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                status = shell.wait() => return status.map(Some),
                () = &mut deadline => return Ok(None),
                _ = ticks.tick(), if !self.unsent.is_empty() => self.send(on_output),
                () = self.read(), if self.pipe.is_some() => {}
            }
        }
    }

    pub async fn read_to_end(&mut self) {
        while self.pipe.is_some() {
            self.read().await;
        }
    }

    async fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let start = self.unsent.len();
        self.unsent.reserve(64 << 10);
        if let Ok(0) | Err(_) = pipe.read_buf(&mut self.unsent).await {
            self.pipe = None;
        }
        self.capture.push(&self.unsent[start..]);
        self.bytes += self.unsent.len() - start;
        let excess = self.unsent.len().saturating_sub(LIVE_BYTES);
        self.unsent.drain(..excess);
    }

    /// Holds back a character whose last bytes have not arrived.
    pub fn send(&mut self, on_output: OnOutput<'_>) {
        let last = self.unsent.utf8_chunks().last();
        let whole = self.unsent.len() - last.map_or(0, |chunk| chunk.invalid().len());
        if whole > 0 {
            on_output(&String::from_utf8_lossy(&self.unsent[..whole]));
            self.unsent.drain(..whole);
        }
    }
}
