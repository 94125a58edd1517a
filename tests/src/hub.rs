//! A model hub and a mirror of llama.cpp's releases, and small files for them to serve.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::{sync::Notify, task::JoinHandle};

use crate::fixture::Fixture;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const ARCHIVE: &str = "archive";

/// What happens to one download.
#[derive(Clone)]
pub enum Mishap {
    /// The connection breaks after this many bytes.
    Cut(usize),
    /// It waits after this many bytes, until it is notified.
    Hold(usize, Arc<Notify>),
    /// The whole file comes, whatever part was asked for.
    NoRanges,
    /// One byte is wrong.
    Corrupt,
    Status(u16),
}

/// One request for a file's content.
#[derive(Clone, Debug, PartialEq)]
pub struct Fetch {
    pub file: String,
    pub from: usize,
    pub had_token: bool,
}

#[derive(Default)]
struct Content {
    /// By `owner/repo/file`.
    files: BTreeMap<String, Bytes>,
    mishaps: VecDeque<Mishap>,
    token: Option<String>,
    fetches: Vec<Fetch>,
    requests: usize,
    storage_url: String,
}

/// Like Hugging Face, it redirects downloads to a second server.
pub struct Hub {
    url: String,
    content: Arc<Mutex<Content>>,
    servers: [JoinHandle<()>; 2],
}

impl Hub {
    /// Becomes the fixture's hub and mirror.
    pub fn start(fx: &mut Fixture) -> Self {
        let content = Arc::new(Mutex::new(Content::default()));
        let (url, hub) = serve(Router::new().fallback(answer).with_state(content.clone()));
        let (storage_url, storage) =
            serve(Router::new().fallback(download).with_state(content.clone()));
        fx.set_env("HF_ENDPOINT", &url);
        fx.configure(&format!("engine: {{mirror: '{url}/releases'}}"));
        let servers = [hub, storage];
        let hub = Self {
            url,
            content,
            servers,
        };
        hub.content().storage_url = storage_url;
        hub
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Takes `owner/repo/file`.
    pub fn add(&self, file: &str, bytes: impl Into<Bytes>) {
        self.content().files.insert(file.into(), bytes.into());
    }

    /// Serves this for any release and platform, and makes the fixture expect its sum.
    pub fn release(&self, fx: &Fixture, archive: Vec<u8>) {
        fx.configure(&format!("engine: {{sha256: '{}'}}", sha256(&archive)));
        self.add(ARCHIVE, archive);
    }

    /// One for each of the next downloads.
    pub fn script(&self, mishaps: impl IntoIterator<Item = Mishap>) {
        self.content().mishaps.extend(mishaps);
    }

    pub fn require_token(&self, token: &str) {
        self.content().token = Some(format!("Bearer {token}"));
    }

    pub fn fetches(&self) -> Vec<Fetch> {
        self.content().fetches.clone()
    }

    /// Of any kind.
    pub fn requests(&self) -> usize {
        self.content().requests
    }

    fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().expect("no handler panicked")
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.servers.iter().for_each(JoinHandle::abort);
    }
}

fn serve(router: Router) -> (String, JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
    listener.set_nonblocking(true).expect("a socket");
    let url = format!("http://{}", listener.local_addr().expect("it is bound"));
    let listener = tokio::net::TcpListener::from_std(listener).expect("a runtime");
    let serving = async { axum::serve(listener, router).await.expect("it serves") };
    (url, tokio::spawn(serving))
}

async fn answer(State(content): State<Arc<Mutex<Content>>>, request: Request) -> Response {
    let mut content = content.lock().expect("no handler panicked");
    content.requests += 1;
    let path = request.uri().path().trim_start_matches('/');
    let token = header(request.headers(), "authorization");
    let file = match path.starts_with("releases/") {
        true if token.is_some() => return StatusCode::BAD_REQUEST.into_response(),
        true => ARCHIVE.into(),
        false if content.token.is_some() && token != content.token.as_deref() => {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        false => path.replace(&format!("/resolve/{COMMIT}"), ""),
    };
    if let Some(rest) = path.strip_prefix("api/models/") {
        let id = rest.trim_end_matches("/revision/main");
        let files = content.files.keys();
        let files = files.filter_map(|file| file.strip_prefix(&format!("{id}/")));
        let siblings = Vec::from_iter(files.map(|file| json!({"rfilename": file})));
        if !siblings.is_empty() {
            return Json(json!({"id": id, "sha": COMMIT, "siblings": siblings})).into_response();
        }
    }
    let Some(bytes) = content.files.get(&file) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let location = [("location", format!("{}/{file}", content.storage_url))];
    if request.method() != Method::HEAD {
        return (StatusCode::FOUND, location).into_response();
    }
    let facts = [
        ("x-linked-etag", format!("\"{}\"", sha256(bytes))),
        ("x-linked-size", bytes.len().to_string()),
    ];
    (StatusCode::FOUND, location, facts).into_response()
}

async fn download(State(content): State<Arc<Mutex<Content>>>, request: Request) -> Response {
    let mut content = content.lock().expect("no handler panicked");
    let file = request.uri().path()[1..].to_owned();
    let range = header(request.headers(), "range");
    let from = range.and_then(|it| it.strip_prefix("bytes=")?.split_once('-')?.0.parse().ok());
    let (whole, from) = (content.files[&file].clone(), from.unwrap_or(0));
    if request.method() == Method::HEAD {
        return whole.into_response();
    }
    let had_token = request.headers().contains_key("authorization");
    content.fetches.push(Fetch {
        file,
        from,
        had_token,
    });
    if from >= whole.len() {
        return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
    }
    let mut rest = whole.slice(from..);
    let length = [("content-length", rest.len().to_string())];
    let body = match content.mishaps.pop_front() {
        None => rest.into(),
        Some(Mishap::NoRanges) => return whole.into_response(),
        Some(Mishap::Status(code)) => {
            return StatusCode::from_u16(code)
                .expect("a status")
                .into_response();
        }
        Some(Mishap::Corrupt) => [&[!rest[0]], &rest[1..]].concat().into(),
        Some(Mishap::Cut(count)) => in_two(rest.split_to(count), async {
            // Yielding lets the first half leave before the connection breaks.
            tokio::task::yield_now().await;
            Err(io::Error::other("cut"))
        }),
        Some(Mishap::Hold(count, go)) => in_two(rest.split_to(count), async move {
            go.notified().await;
            Ok(rest)
        }),
    };
    (StatusCode::PARTIAL_CONTENT, length, body).into_response()
}

fn in_two(first: Bytes, second: impl Future<Output = io::Result<Bytes>> + Send + 'static) -> Body {
    Body::from_stream(stream::iter([Ok(first)]).chain(stream::once(second)))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

/// A `.tar.gz` of whatever `fill` appends.
pub fn archive(fill: impl FnOnce(&mut tar::Builder<Vec<u8>>)) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    fill(&mut tar);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    io::copy(&mut &*tar.into_inner().expect("memory"), &mut packed).expect("memory");
    packed.finish().expect("memory")
}

/// The header of a chat model in `parts` files, padded to `size` with bytes that vary.
pub fn gguf(size: usize, parts: u32) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let string = |value| [8_u32.to_le_bytes().to_vec(), text(value)].concat();
    let number = |value: u32| [4, value].map(u32::to_le_bytes).concat();
    let keys = [
        ("general.architecture", string("llama")),
        ("tokenizer.chat_template", string("{{ messages }}")),
        ("llama.block_count", number(2)),
        ("llama.context_length", number(8192)),
        ("llama.embedding_length", number(64)),
        ("llama.attention.head_count", number(2)),
        ("split.count", number(parts)),
    ];
    let mut bytes = b"GGUF\x03\0\0\0".to_vec();
    bytes.extend([0, keys.len() as u64].map(u64::to_le_bytes).concat());
    for (key, value) in keys {
        bytes.extend([text(key), value].concat());
    }
    bytes.extend((bytes.len()..size).map(|at| (at % 251) as u8));
    bytes
}
