//! Model servers: finding them, learning about their models, and talking to them in turn.
//!
//! What differs between servers comes from their row in `provider`.

mod chunk;
mod failure;
mod http;
mod listing;
mod pool;
mod probe;
mod queue;
mod request;
pub mod resolve;
mod scrub;
mod slots;
mod stream;
#[cfg(test)]
mod tests;

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use url::Url;

use self::http::{Http, Reach};
pub use self::{
    failure::Failure,
    http::is_own_request,
    listing::Listed,
    pool::{Address, Backends},
    probe::{Load, Probe},
    queue::{Permit, Queue, Rest, Ticket},
    request::Request,
    stream::{Piece, Stream},
};
use crate::core::provider::Provider;

/// A key, and the variable that it was looked for in.
#[derive(Clone, PartialEq, Eq)]
pub struct Key {
    pub variable: String,
    pub value: Option<String>,
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.variable)
    }
}

/// One server, as one caller sees it: with that caller's key.
#[derive(Clone)]
pub struct Server {
    backend: Arc<Backend>,
    key: Option<Key>,
}

/// What all callers of one server share.
struct Backend {
    provider: &'static Provider,
    url: Url,
    root: Url,
    reach: Reach,
    http: Http,
    queue: Arc<Queue>,
    probes: probe::Cache,
    descriptions: listing::Descriptions,
    slots: Arc<slots::Slots>,
    /// How often it could not be reached. Whatever is remembered of it ends when this rises.
    outages: AtomicU64,
}

impl Backend {
    fn new(provider: &'static Provider, url: Url, queue: Arc<Queue>) -> Self {
        let reach = Reach::of(&url);
        Self {
            provider,
            root: provider.root(&url),
            http: Http::new(&url, reach),
            url,
            reach,
            queue,
            probes: probe::Cache::default(),
            descriptions: listing::Descriptions::default(),
            slots: Arc::default(),
            outages: AtomicU64::new(0),
        }
    }

    fn is_at(&self, url: &Url) -> bool {
        let both_loopback = self.reach == Reach::Loopback && Reach::of(url) == Reach::Loopback;
        let same_rest = self.url.port() == url.port() && self.url.path() == url.path();
        self.url == *url || (both_loopback && same_rest)
    }

    fn outages(&self) -> u64 {
        self.outages.load(Ordering::Relaxed)
    }
}

impl Server {
    pub fn provider(&self) -> &'static Provider {
        self.backend.provider
    }

    pub fn url(&self) -> &Url {
        &self.backend.url
    }

    pub fn queue(&self) -> &Queue {
        &self.backend.queue
    }

    pub fn is_loopback(&self) -> bool {
        self.backend.reach == Reach::Loopback
    }

    /// Whether the two are one server under two names, such as `localhost` and `127.0.0.1`.
    pub fn is_same_as(&self, other: &Self) -> bool {
        other.backend.is_at(self.url())
    }

    /// Why a request for this model may be charged for, if it may.
    pub fn costs_money(&self, model: &str) -> Option<&'static str> {
        let (row, model) = (self.provider(), model.to_lowercase());
        let hosted = row.hosted_models.iter().any(|mark| model.contains(mark));
        let public = self.backend.reach == Reach::Public;
        row.billing
            .or(hosted.then_some("the model may run on a hosted service"))
            .or(public.then_some("the server is on a public host"))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.provider().name, self.url())
    }
}

/// These locks guard caches, which a panic elsewhere cannot leave half written.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
