//! Carries a streamed answer to a client, which may be slow, frozen or gone.

use std::{io, mem, pin::pin, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use super::{error::Error, translate::answer::Answer, upstream::Admitted};
use crate::models;

/// A client that takes nothing for this long is dropped, since others may wait for its turn.
const STALL_LIMIT: Duration = Duration::from_secs(60);
/// A write costs more than a line does. So a line that follows the last write this closely, which
/// is faster than any model, waits that long for others to go out with it.
const BURST: Duration = Duration::from_micros(200);
const BATCH_BYTES: usize = 16 << 10;

/// An answer's lines. The last one says `done`, or is an error.
pub fn lines(pieces: models::Stream, answer: Answer) -> impl Stream<Item = io::Result<Bytes>> {
    let lines = Lines {
        pieces,
        answer,
        out: Vec::new(),
        ended: false,
        last_write: None,
    };
    stream::unfold(lines, |mut lines| async {
        Some((Ok(lines.batch().await?), lines))
    })
}

struct Lines {
    pieces: models::Stream,
    answer: Answer,
    out: Vec<u8>,
    ended: bool,
    last_write: Option<Instant>,
}

impl Lines {
    async fn batch(&mut self) -> Option<Bytes> {
        self.fill(1).await;
        if self.last_write.is_some_and(|last| last.elapsed() < BURST) {
            let _ = timeout(BURST, self.fill(BATCH_BYTES)).await;
        }
        self.last_write = Some(Instant::now());
        (!self.out.is_empty()).then(|| mem::take(&mut self.out).into())
    }

    /// Cancel-safe.
    async fn fill(&mut self, bytes: usize) {
        while !self.ended && self.out.len() < bytes {
            let piece = self.pieces.next().await.map_err(Error::from);
            let written =
                piece.and_then(|it| self.answer.write(it, Timestamp::now(), &mut self.out));
            self.ended = written.unwrap_or_else(|error| {
                self.out.extend(format!("{}\n", error.to_json()).bytes());
                true
            });
        }
    }
}

/// A body that holds the lease until the source ends, or the client hangs up or stalls.
pub fn body(
    source: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    admitted: Admitted,
) -> Body {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let _admitted = admitted;
        tokio::select! {
            () = sender.closed() => {}
            () = forward(source, &sender) => {}
        }
    });
    Body::from_stream(stream::unfold(receiver, |mut receiver| async {
        // Without the end's mark the connection is broken, so that half is not taken for the whole.
        let stalled = || Some(Err(io::ErrorKind::TimedOut.into()));
        let item = receiver.recv().await.unwrap_or_else(stalled)?;
        Some((item, receiver))
    }))
}

/// Sends each item, and then `None` to mark the end.
async fn forward<T>(source: impl Stream<Item = T>, sender: &mpsc::Sender<Option<T>>) {
    let mut items = pin!(source.map(Some).chain(stream::once(async { None })));
    while let Some(item) = items.next().await {
        if sender.send_timeout(item, STALL_LIMIT).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_takes_nothing_is_given_up() {
        let (sender, mut receiver) = mpsc::channel(1);
        forward(stream::repeat(1), &sender).await;
        drop(sender);
        assert_eq!(receiver.recv().await, Some(Some(1)));
        assert_eq!(receiver.recv().await, None);
    }
}
