//! Reads the body of a reply without the server's key, which some servers quote.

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

pub(super) type Body = BoxStream<'static, io::Result<Bytes>>;

pub(super) const MAX_BODY: usize = 64 << 20;
/// A shorter key would also match parts of ordinary words.
const SHORTEST_KEY: usize = 6;
/// A shorter key may be a word such as "ollama", which an answer can hold for other reasons.
const SHORTEST_UNMISTAKABLE_KEY: usize = 10;
const ERROR_KEY: &str = "\"error\"";

/// Which part of a successful reply loses the key. An error reply loses it everywhere.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scrub {
    /// A model's own words stay as they are, since a call may write them to a file.
    Errors,
    /// For a reply that another program gets.
    Everything,
}

/// The body goes line by line, so that no key is split.
pub(super) fn body(reply: Response, key: Option<&str>, part: Scrub) -> Body {
    let failed = !reply.status().is_success();
    let bytes = reply.bytes_stream().map_err(io::Error::other).boxed();
    let spellings = key_spellings(key);
    let Some(key) = spellings.first() else {
        return bytes;
    };
    let mut scrubs =
        failed || (part == Scrub::Everything && key.len() >= SHORTEST_UNMISTAKABLE_KEY);
    let lines = stream::try_unfold(StreamReader::new(bytes), async |mut reader| {
        let mut line = Vec::new();
        let mut limited = (&mut reader).take(MAX_BODY as u64);
        let read = limited.read_until(b'\n', &mut line).await?;
        Ok((read > 0).then_some((line, reader)))
    });
    let scrubbed = move |line: Vec<u8>| {
        scrubs |= begins_error(&line);
        Bytes::from(if scrubs {
            scrub(&line, &spellings)
        } else {
            line
        })
    };
    lines.map_ok(scrubbed).boxed()
}

/// The key as it is, and as JSON may escape it.
fn key_spellings(key: Option<&str>) -> Vec<String> {
    let Some(key) = key.filter(|key| key.len() >= SHORTEST_KEY) else {
        return Vec::new();
    };
    let escaped = key.replace('\\', "\\\\").replace('"', "\\\"");
    let as_in_go = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    let go = ['<', '>', '&'].into_iter().fold(escaped.clone(), as_in_go);
    let mut spellings = vec![key.into(), escaped.replace('/', "\\/"), escaped, go];
    spellings.dedup();
    spellings
}

/// Inside a JSON string the quotes would be escaped, so a model's text never matches.
fn begins_error(line: &[u8]) -> bool {
    let is_set = |at: usize| {
        let value = line[at + ERROR_KEY.len()..].trim_ascii_start();
        value
            .strip_prefix(b":")
            .is_some_and(|value| !value.trim_ascii_start().starts_with(b"null"))
    };
    line.starts_with(b"error:") || line.find_iter(ERROR_KEY).any(is_set)
}

fn scrub(text: &[u8], spellings: &[String]) -> Vec<u8> {
    let without = |text: Vec<u8>, key| text.replace(key, "[key]");
    spellings.iter().fold(text.to_vec(), without)
}
