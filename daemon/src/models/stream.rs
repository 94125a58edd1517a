//! An answer as it streams: lines of server-sent events, read under a watchdog.

use std::{pin::Pin, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead},
    io::StreamReader,
};

use super::{
    Failure,
    http::broken,
    in_flight::{InFlight, Requests},
    piece::Piece,
    scrub::Body,
    sse_event::{Chunk, Received},
};
use crate::core::chat::Usage;

const MAX_LINE: usize = 16 << 20;
/// The most bytes between two events. Pings would take days to add up to it.
const MAX_NOISE: usize = 1 << 20;
/// The most events in a row that add nothing to the answer.
const MAX_EMPTY_EVENTS: usize = 100_000;
const MAX_ANSWER: usize = 64 << 20;
/// Ollama says nothing while a whole tool call is written.
const DEFAULT_SILENCE: Duration = Duration::from_secs(30 * 60);
/// After the finish reason, only the token counts are still to come.
const COUNTS_WAIT: Duration = Duration::from_secs(5);
/// After `[DONE]`, the end of the body, without which the connection cannot be used again.
const END_WAIT: Duration = Duration::from_millis(100);

/// Dropping it closes the connection, which is how a server is told to stop.
pub struct Stream {
    lines: FramedRead<StreamReader<Body, Bytes>, AnyDelimiterCodec>,
    received: Received,
    /// The silence that is allowed at this stage, from `last_event` on.
    patience: Option<Duration>,
    last_event: Instant,
    /// The bytes since `last_event`.
    noise: usize,
    /// The events since the answer last grew.
    empty_events: usize,
    answer_bytes: usize,
    timer: Pin<Box<Sleep>>,
    request: InFlight,
}

impl Stream {
    pub(super) fn new(body: Body, watchdog: Option<Duration>, request: InFlight) -> Self {
        let codec = AnyDelimiterCodec::new_with_max_length(b"\r\n".into(), Vec::new(), MAX_LINE);
        Self {
            lines: FramedRead::new(StreamReader::new(body), codec),
            received: Received::default(),
            patience: watchdog,
            last_event: Instant::now(),
            noise: 0,
            empty_events: 0,
            answer_bytes: 0,
            timer: Box::pin(sleep(Duration::ZERO)),
            request,
        }
    }

    /// A body that comes from no server, and so holds no slot.
    pub fn detached(body: Body) -> Self {
        Self::new(body, None, Requests::default().begin())
    }

    /// A reply that was not streamed. It arrived whole, so it needs no finish reason.
    pub(super) fn whole(reply: &Value, request: InFlight) -> Result<Self, Failure> {
        let mut stream = Self::new(futures_util::stream::empty().boxed(), None, request);
        let known = ["choices", "content", "timings", "error"]
            .iter()
            .any(|key| reply.get(key).is_some());
        let chunk = Chunk::deserialize(reply).ok().filter(|_| known);
        let chunk =
            chunk.ok_or_else(|| Failure::refused(502, "the server's reply holds no answer"))?;
        stream.received.add(chunk)?;
        stream.received.finish.get_or_insert_with(|| "stop".into());
        Ok(stream)
    }

    /// Cancel-safe: the watchdog runs on between calls.
    pub async fn next(&mut self) -> Result<Piece, Failure> {
        loop {
            if let Some(piece) = self.received.pieces.pop_front() {
                if !matches!(piece, Piece::Progress { .. }) {
                    self.patience = self.patience.or(Some(DEFAULT_SILENCE));
                    self.empty_events = 0;
                }
                self.answer_bytes += piece.bytes();
                if self.answer_bytes > MAX_ANSWER {
                    return Err(Failure::Broken(format!(
                        "the answer is over {} MiB",
                        MAX_ANSWER >> 20
                    )));
                }
                return Ok(piece);
            }
            match self.line().await {
                Ok(line) => self.read(&String::from_utf8_lossy(&line))?,
                // Only a finish reason shows that an answer is whole. After one, nothing can spoil it.
                Err(failure) => {
                    let finish = self.received.finish.clone().ok_or(failure)?;
                    self.request.finish();
                    let usage = self.received.usage;
                    return Ok(Piece::Done { finish, usage });
                }
            }
        }
    }

    /// Drops the answer, and keeps its counts.
    pub(super) async fn usage(mut self) -> Result<Usage, Failure> {
        loop {
            if let Piece::Done { usage, .. } = self.next().await? {
                return Ok(usage);
            }
        }
    }

    async fn line(&mut self) -> Result<Bytes, Failure> {
        let silence = async {
            let Some(patience) = self.patience else {
                return std::future::pending().await;
            };
            match self.last_event.checked_add(patience) {
                Some(deadline) => self.timer.as_mut().reset(deadline),
                None => std::future::pending().await,
            }
            self.timer.as_mut().await;
            patience
        };
        let line = tokio::select! {
            biased;
            line = self.lines.next() => line,
            patience = silence => return Err(Failure::Silent(patience)),
        };
        match line {
            Some(Ok(line)) => Ok(line),
            Some(Err(AnyDelimiterCodecError::Io(error))) => Err(broken(&error)),
            Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => Err(Failure::Broken(
                format!("the server sent a line of over {} MiB", MAX_LINE >> 20),
            )),
            None => Err(ended_early()),
        }
    }

    fn read(&mut self, line: &str) -> Result<(), Failure> {
        let line = line.trim_start_matches('\u{feff}');
        let data = match line.split_once(':') {
            Some(("data", data)) => data.trim(),
            Some(("error", error)) => return Err(Failure::from_event(error)),
            _ if line.starts_with('{') => line,
            // A comment shows that the server is alive, not that it advances.
            _ if self.noise < MAX_NOISE => {
                self.noise += line.len() + 1;
                return Ok(());
            }
            _ => {
                let message = "the server keeps sending something other than events";
                return Err(Failure::Broken(message.into()));
            }
        };
        (self.last_event, self.noise) = (Instant::now(), 0);
        self.empty_events += 1;
        if self.empty_events > MAX_EMPTY_EVENTS {
            return Err(Failure::Broken(
                "the server keeps sending empty events".into(),
            ));
        }
        match data {
            "" => {}
            "[DONE]" if self.received.finish.is_none() => return Err(ended_early()),
            "[DONE]" => self.patience = Some(END_WAIT),
            _ => match serde_json::from_str(data) {
                Ok(chunk) => {
                    self.received.add(chunk)?;
                    if self.received.finish.is_some() {
                        self.patience = Some(COUNTS_WAIT);
                    }
                }
                Err(_) if self.received.finish.is_some() => {}
                Err(error) if error.is_eof() => return Err(ended_early()),
                Err(error) => {
                    // The parser's own words would quote the event, which may hold the key.
                    let column = error.column();
                    let message = format!("the server sent an unreadable event (column {column})");
                    return Err(Failure::Broken(message));
                }
            },
        }
        Ok(())
    }
}

fn ended_early() -> Failure {
    Failure::Broken("the connection broke before the answer was finished".into())
}
