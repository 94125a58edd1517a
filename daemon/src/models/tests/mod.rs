//! The models layer against small servers that each test starts.

mod kinds;
mod probes;
mod queue;
mod streams;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::Request as HttpRequest,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{
    http::{Key, Reach},
    in_flight::Requests,
    listing::Listed,
    probe::Load,
    queue::{Permit, Queue, Ticket},
    servers::{Address, Servers},
    *,
};
use crate::core::provider::named;

/// A reply that a real server gave: its status and its body.
fn capture(name: &str) -> (u16, String) {
    let path = format!("{}/../tests/captures/{name}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap().replace("\r\n", "\n");
    match text.strip_prefix("HTTP/1.1 ") {
        Some(rest) => (
            rest[..3].parse().unwrap(),
            rest.split_once("\n\n").unwrap().1.into(),
        ),
        None => (200, text),
    }
}

fn ok(body: impl Into<Value>) -> (u16, String) {
    (200, body.into().to_string())
}

/// Answers each path with a set reply, and any other with 404.
#[derive(Clone)]
struct Mock {
    url: String,
    state: Arc<Mutex<MockState>>,
}

#[derive(Default)]
struct MockState {
    /// The last reply of a path is repeated.
    replies: HashMap<String, Vec<(u16, String)>>,
    seen: Vec<Seen>,
}

#[derive(Clone)]
struct Seen {
    path: String,
    authorization: String,
    body: Value,
}

impl Mock {
    async fn start(replies: &[(&str, (u16, String))]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self {
            url,
            state: Arc::default(),
        };
        for (path, reply) in replies {
            mock.state
                .lock()
                .replies
                .entry((*path).into())
                .or_default()
                .push(reply.clone());
        }
        let handler = mock.clone();
        let router = Router::new().fallback(move |request| handler.clone().answer(request));
        tokio::spawn(axum::serve(listener, router).into_future());
        mock
    }

    async fn answer(self, request: HttpRequest) -> Response {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let mut state = self.state.lock();
        state.seen.push(Seen {
            path: head.uri.path().into(),
            authorization: head.headers["authorization"].to_str().unwrap().into(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        });
        let (status, body) = match state.replies.get_mut(head.uri.path()) {
            Some(replies) if replies.len() > 1 => replies.remove(0),
            Some(replies) => replies[0].clone(),
            None => (404, String::new()),
        };
        (StatusCode::from_u16(status).unwrap(), body).into_response()
    }

    fn set(&self, path: &str, reply: (u16, String)) {
        self.state.lock().replies.insert(path.into(), vec![reply]);
    }

    fn seen(&self, path: &str) -> Vec<Seen> {
        let state = self.state.lock();
        state
            .seen
            .iter()
            .filter(|it| it.path == path)
            .cloned()
            .collect()
    }

    async fn server(&self, row: &str) -> Server {
        connect(row, &self.url).await
    }
}

fn address(row: &str, url: &str) -> Address {
    let provider = named(row).unwrap();
    let url = provider.url(url).unwrap();
    Address {
        provider,
        url,
        fallback: None,
        key: None,
    }
}

async fn connect(row: &str, url: &str) -> Server {
    Servers::default().connect(&address(row, url)).await
}

fn key(value: Option<&str>) -> Option<Key> {
    let (variable, value) = ("MY_KEY".into(), value.map(String::from));
    Some(Key { variable, value })
}

/// A port that refuses connections for as long as the socket is held.
fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

#[tokio::test]
async fn the_fallback_is_used_only_if_it_alone_answers() {
    let live = Mock::start(&[("/v1/models", capture("ollama/models.json"))]).await;
    let (_socket, dead) = closed_port();
    let servers = Servers::default();
    let check = async |url: &str, fallback: &str, expected: &str| {
        let fallback = Some(address("ollama", fallback).url);
        let server = servers
            .connect(&Address {
                fallback,
                ..address("ollama", url)
            })
            .await;
        assert_eq!(server.url().as_str(), format!("{expected}/v1"));
    };
    check(&dead, &live.url, &live.url).await;
    check(&dead, &live.url, &live.url).await;
    assert_eq!(live.seen("/v1/models").len(), 1, "the decision is kept");
    check(&live.url, &dead, &live.url).await;
    check(&dead, &format!("{dead}/other"), &dead).await;
}

#[tokio::test]
async fn discovery_tells_servers_apart() {
    let version = ("/api/version", ok(json!({"version": "1"})));
    let models = ("/v1/models", capture("ollama/models.json"));
    let stub = ("/props", capture("llamacpp/props-router.json"));
    let engines = ("/engines/v1/models", models.1.clone());
    let mocks = [
        (
            "llamacpp",
            Mock::start(&[("/v1/models", capture("llamacpp/models.json"))]).await,
        ),
        (
            "ollama",
            Mock::start(&[models.clone(), version.clone()]).await,
        ),
        (
            "llmman",
            Mock::start(&[models.clone(), version.clone(), stub]).await,
        ),
        (
            "dmr",
            Mock::start(&[models.clone(), version, engines]).await,
        ),
        ("openai", Mock::start(&[models]).await),
    ];
    let (no_models, (_socket, dead)) = (Mock::start(&[]).await, closed_port());
    let urls = mocks.iter().map(|(_, mock)| &*mock.url);
    let urls = urls.chain([&*no_models.url, &dead]).collect::<Vec<_>>();
    let servers = Servers::default();
    let found = servers.discover(Some(&urls.join(", "))).await;
    let found: Vec<_> = found.iter().map(|(it, _)| it.provider().name).collect();
    assert_eq!(found, mocks.map(|(name, _)| name));
    assert!(servers.discover(Some("none")).await.is_empty());
}

#[tokio::test]
async fn keys_are_sent_and_never_quoted() {
    let mock = Mock::start(&[("/v1/models", capture("llamacpp/error-401.txt"))]).await;
    for (key, sent, advice) in [
        (
            key(Some("secret\r\n")),
            "Bearer secret",
            "refused the key in MY_KEY",
        ),
        (key(None), "Bearer not-needed", "MY_KEY is not set"),
        (None, "Bearer not-needed", "api_key_env"),
    ] {
        let address = Address {
            key,
            ..address("llamacpp", &mock.url)
        };
        let server = Servers::default().connect(&address).await;
        let line = server
            .endpoint
            .explain("m", &server.found_models().await.unwrap_err());
        assert_eq!(mock.seen("/v1/models").pop().unwrap().authorization, sent);
        assert!(line.contains(advice) && line.contains(&mock.url), "{line}");
        assert!(!line.contains("secret"));
    }
}

#[tokio::test]
async fn idle_work_is_free_only_nearby() {
    for (row, url, model, free, loopback) in [
        ("ollama", "localhost:1", "m", true, true),
        ("ollama", "[::1]:1", "m:cloud", false, true),
        ("llamacpp", "192.168.1.2", "m", true, false),
        ("dmr", "host.docker.internal", "m", true, false),
        ("llamacpp", "https://models.example", "m", false, false),
        ("llmman", "localhost:1", "llmman.hybrid/m", false, true),
        ("openai", "localhost:1", "m", false, true),
        ("lmstudio", "localhost:1", "m", true, true),
        ("vllm", "192.168.1.2", "m", true, false),
        ("vllm", "https://models.example", "m", false, false),
    ] {
        let server = connect(row, url).await;
        let found = (server.costs_money(model).is_none(), server.is_loopback());
        assert_eq!(found, (free, loopback), "{row} {url} {model}");
    }
}
