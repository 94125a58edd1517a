//! Removes a server's key from its replies, since some servers quote it.

use std::io;

use bstr::ByteSlice;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use reqwest::Response;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::StreamReader;

use super::{Server, http::MAX_BODY};

/// A shorter key would also match parts of ordinary words.
const SHORTEST_KEY: usize = 6;
/// A shorter key may be a word such as "ollama", which an answer can hold for other reasons.
const SHORTEST_UNMISTAKABLE_KEY: usize = 10;

impl Server {
    pub fn without_key(&self, text: &str) -> String {
        String::from_utf8_lossy(&scrub(text.as_bytes(), &self.key_spellings())).into()
    }

    /// The body of a reply that is passed on unread. It goes line by line, so that no key is split.
    pub(super) fn body_without_key(
        &self,
        reply: Response,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        let bytes = reply.bytes_stream().map_err(io::Error::other).boxed();
        let spellings = self.key_spellings();
        let Some(key) = spellings.first() else {
            return bytes;
        };
        let is_unmistakable = key.len() >= SHORTEST_UNMISTAKABLE_KEY;
        let lines = stream::try_unfold(StreamReader::new(bytes), async |mut reader| {
            let mut line = Vec::new();
            let mut limited = (&mut reader).take(MAX_BODY as u64);
            let read = limited.read_until(b'\n', &mut line).await?;
            Ok((read > 0).then_some((line, reader)))
        });
        let scrubbed = move |line: Vec<u8>| match is_unmistakable || line.contains_str("error") {
            true => scrub(&line, &spellings).into(),
            false => Bytes::from(line),
        };
        lines.map_ok(scrubbed).boxed()
    }

    /// The key as it is, and as JSON may escape it.
    fn key_spellings(&self) -> Vec<String> {
        let Some(key) = self.key_value().filter(|key| key.len() >= SHORTEST_KEY) else {
            return Vec::new();
        };
        let escaped = key.replace('\\', "\\\\").replace('"', "\\\"");
        let mut spellings = vec![key.into(), escaped.clone(), escaped.replace('/', "\\/")];
        spellings.dedup();
        spellings
    }
}

fn scrub(text: &[u8], spellings: &[String]) -> Vec<u8> {
    let without = |text: Vec<u8>, key| text.replace(key, "[key]");
    spellings.iter().fold(text.to_vec(), without)
}
