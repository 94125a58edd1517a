//! A server's stream gives the same answer or the same failure, wherever the network cuts it.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mmd::parsers::{Failure, Piece, Stream};
use tokio::runtime::{Builder, Runtime};

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
}

pub fn check(input: &[u8]) {
    let whole = read(input, usize::MAX);
    assert_eq!(read(input, input.len() % 7 + 1), whole);
}

fn read(input: &[u8], chunk_bytes: usize) -> (Vec<Piece>, Option<Failure>) {
    let chunks: Vec<_> = input
        .chunks(chunk_bytes)
        .map(Bytes::copy_from_slice)
        .collect();
    let read = async {
        let mut stream = Stream::detached(stream::iter(chunks).map(Ok).boxed());
        let mut pieces = Vec::new();
        while !matches!(pieces.last(), Some(Piece::Done { .. })) {
            match stream.next().await {
                Ok(piece) => pieces.push(piece),
                Err(failure) => return (pieces, Some(failure)),
            }
        }
        (pieces, None)
    };
    RUNTIME.with(|runtime| runtime.block_on(read))
}
