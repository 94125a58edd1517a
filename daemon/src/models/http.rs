//! The pooled HTTP client of one server, and the requests that everything else is built on.

use std::{
    error::Error,
    path::Path,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use reqwest::{
    Client, Method, RequestBuilder, Response,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use serde::Serialize;
use serde_json::Value;
use tokio::{
    task::yield_now,
    time::{Instant, timeout},
};
use tower::util::MapRequestLayer;
use url::{Host, Url, form_urlencoded};
use uuid::Uuid;

use super::{
    failure::Failure,
    scrub::{self, Body, MAX_BODY, Scrub},
};
use crate::core::provider::Provider;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// For a question about the server, which no model has to answer.
const LOOKUP_LIMIT: Duration = Duration::from_secs(5);
/// A connection that the server had already closed fails sooner than this.
const STALE_WITHIN: Duration = Duration::from_secs(2);
const MAX_ERROR_BODY: usize = 1 << 20;
/// Some servers refuse a request that has no key at all.
const PLACEHOLDER_KEY: &str = "not-needed";

const SENDER: HeaderName = HeaderName::from_static("x-mm-sender");
static SENDER_ID: LazyLock<HeaderValue> = LazyLock::new(|| Uuid::new_v4().as_u64_pair().0.into());

/// Whether this very daemon sent a request, as happens if its gateway is taken for a model server.
pub fn is_own_request(headers: &HeaderMap) -> bool {
    headers.get(SENDER) == Some(&SENDER_ID)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    Loopback,
    /// A private network, or a container's host.
    Private,
    Public,
}

impl Reach {
    /// How long a server's word about itself is believed. Nearby, asking again takes about a
    /// millisecond, and notices a restart or an unload.
    pub fn freshness(self) -> Duration {
        match self {
            Self::Loopback | Self::Private => Duration::from_secs(2),
            Self::Public => Duration::from_secs(300),
        }
    }

    pub fn of(url: &Url) -> Self {
        let (loopback, private) = match url.host() {
            Some(Host::Ipv4(ip)) => {
                // 100.64.0.0/10 is where mesh VPNs put their machines.
                let shared = matches!(ip.octets(), [100, 64..128, ..]);
                (
                    ip.is_loopback(),
                    ip.is_private() || ip.is_link_local() || shared,
                )
            }
            Some(Host::Ipv6(ip)) => (
                ip.is_loopback(),
                ip.is_unique_local() || ip.is_unicast_link_local(),
            ),
            Some(Host::Domain(name)) => {
                let last = name.rsplit('.').next().unwrap_or(name);
                (
                    last == "localhost",
                    last == name || matches!(last, "internal" | "local" | "lan"),
                )
            }
            None => (false, false),
        };
        match (loopback, private) {
            (true, _) => Self::Loopback,
            (_, true) => Self::Private,
            _ => Self::Public,
        }
    }
}

/// A key, and the variable that it was looked for in.
#[derive(Clone)]
pub(super) struct Key {
    pub variable: String,
    pub value: Option<String>,
}

/// A server's HTTP API as one caller reaches it: by that caller's URL, with that caller's key.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub provider: &'static Provider,
    pub url: Url,
    pub key: Option<Key>,
    pub pool: Arc<Pool>,
}

/// The connections to one server.
pub(super) struct Pool {
    client: Result<Client, String>,
    /// How many connections it has opened, which tells whether a request used an old one.
    dialled: Arc<AtomicU64>,
    outages: AtomicU64,
}

impl Pool {
    pub fn new(url: &Url, socket: Option<&Path>) -> Self {
        install_crypto();
        let dialled = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&dialled);
        let mut builder = Client::builder()
            .user_agent(concat!("mm/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_LIMIT)
            .connector_layer(MapRequestLayer::new(move |target| {
                counter.fetch_add(1, Ordering::Relaxed);
                target
            }));
        if url.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        }
        if Reach::of(url) != Reach::Public {
            let mark = HeaderMap::from_iter([(SENDER, SENDER_ID.clone())]);
            builder = builder.no_proxy().default_headers(mark);
        }
        if let Some(socket) = socket {
            builder = builder.unix_socket(socket);
        }
        let client = builder.build().map_err(|error| cause(&error));
        Self {
            client,
            dialled,
            outages: AtomicU64::new(0),
        }
    }

    /// How often the server could not be reached. Whatever is remembered of it ends when this rises.
    pub fn outages(&self) -> u64 {
        self.outages.load(Ordering::Relaxed)
    }
}

impl Endpoint {
    pub fn name(&self) -> &str {
        match self.provider.supervised {
            true => "the built-in engine",
            false => self.url.as_str(),
        }
    }

    pub fn reach(&self) -> Reach {
        Reach::of(&self.url)
    }

    /// A route of the OpenAI API, such as `models`.
    pub fn api_route(&self, route: &str) -> String {
        format!("{}/{route}", self.url.as_str().trim_end_matches('/'))
    }

    /// A route as the provider's row writes it.
    pub fn route(&self, template: &str, model: &str) -> String {
        let model: String = form_urlencoded::byte_serialize(model.as_bytes()).collect();
        // These two forms mean the same in a path and in a query.
        let model = model.replace('+', "%20").replace("%2F", "/");
        format!(
            "{}{}",
            self.provider.root(&self.url),
            template.replace("{model}", &model)
        )
    }

    /// Waits for the headers of a successful reply, however long they take.
    pub async fn post(&self, url: &str, body: &impl Serialize) -> Result<Response, Failure> {
        self.send(self.authorised(Method::POST, url)?.json(body))
            .await
    }

    /// Waits for a whole JSON reply, however long it takes.
    pub async fn post_json(&self, url: &str, body: &Value) -> Result<Value, Failure> {
        self.json(self.post(url, body).await?).await
    }

    /// Asks something that a live server answers at once. With a body, it is a POST.
    pub async fn look_up(&self, url: &str, body: Option<&Value>) -> Result<Value, Failure> {
        let reply = async { self.json(self.send(self.request(url, body)?).await?).await };
        let reply = timeout(LOOKUP_LIMIT, reply).await;
        reply.unwrap_or(Err(Failure::Silent(LOOKUP_LIMIT)))
    }

    pub fn request(&self, url: &str, body: Option<&Value>) -> Result<RequestBuilder, Failure> {
        match body {
            Some(body) => Ok(self.authorised(Method::POST, url)?.json(body)),
            None => self.authorised(Method::GET, url),
        }
    }

    fn authorised(&self, method: Method, url: &str) -> Result<RequestBuilder, Failure> {
        let client = self.pool.client.as_ref();
        let client = client.map_err(|error| Failure::Unreachable(error.clone()))?;
        let key = self.key_value().unwrap_or(PLACEHOLDER_KEY);
        if key.contains(char::is_control) {
            return Err(Failure::refused(401, "the key holds a control character"));
        }
        Ok(client.request(method, url).bearer_auth(key))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let dialled = || self.pool.dialled.load(Ordering::Relaxed);
        let response = loop {
            let (began, dialled_before) = (Instant::now(), dialled());
            let attempt = request.try_clone();
            let attempt = attempt.ok_or_else(|| Failure::refused(400, "the URL is not valid"))?;
            match attempt.send().await {
                Ok(response) => break response,
                Err(error) if error.is_connect() => {
                    self.pool.outages.fetch_add(1, Ordering::Relaxed);
                    return Err(Failure::Unreachable(cause(&error)));
                }
                // Each round uses up one pooled connection, so this ends.
                Err(error)
                    if error.is_request()
                        && dialled() == dialled_before
                        && began.elapsed() < STALE_WITHIN =>
                {
                    yield_now().await;
                }
                Err(error) => return Err(broken(&error)),
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = timeout(LOOKUP_LIMIT, self.whole_body(response, MAX_ERROR_BODY)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        Err(Failure::from_reply(status, &String::from_utf8_lossy(&body)))
    }

    pub fn body_of(&self, reply: Response, part: Scrub) -> Body {
        scrub::body(reply, self.key_value(), part)
    }

    fn key_value(&self) -> Option<&str> {
        Some(self.key.as_ref()?.value.as_deref()?.trim())
    }

    pub async fn json(&self, response: Response) -> Result<Value, Failure> {
        serde_json::from_slice(&self.whole_body(response, MAX_BODY).await?)
            .map_err(|_| Failure::refused(502, "the server's reply is not JSON"))
    }

    async fn whole_body(&self, response: Response, limit: usize) -> Result<Bytes, Failure> {
        let mut chunks = self.body_of(response, Scrub::Errors);
        let mut body = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(|error| broken(&error))? {
            if body.len() + chunk.len() > limit {
                let message = format!("the server's reply is over {} MiB", limit >> 20);
                return Err(Failure::refused(502, message));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}

pub(super) fn broken(error: &dyn Error) -> Failure {
    Failure::Broken(format!("the connection broke: {}", cause(error)))
}

pub(super) fn install_crypto() {
    #[expect(deprecated, reason = "mmd runs this library for its checksums anyway")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The innermost error. Those around it only say that a request was being made.
pub(super) fn cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
