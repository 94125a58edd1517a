//! All the servers that the daemon has met, and how an address becomes one of them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use url::Url;

use super::{
    cache::Cached,
    failure::Failure,
    http::{Endpoint, Key, Pool, Reach},
    listing::Listed,
    server::{Server, ServerId, State},
};
use crate::core::provider::{self, GENERIC, Mark, Provider};

/// How long a server has to show that it is there.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Address {
    pub provider: &'static Provider,
    pub url: Url,
    /// Without one, `url` is used unchecked.
    pub fallback: Option<Url>,
    pub key: Option<Key>,
}

#[derive(Default)]
pub(super) struct Servers {
    states: Mutex<HashMap<ServerId, Arc<State>>>,
    /// Which of a URL and its fallback answered.
    chosen: Mutex<HashMap<(&'static str, Url, Url), Finding>>,
    /// What kind of server is at a URL.
    identified: Mutex<HashMap<Url, Finding>>,
}

/// A server that was found to be the right one. That holds until it cannot be reached.
struct Finding {
    endpoint: Endpoint,
    outages: u64,
    made: Instant,
}

impl Finding {
    fn new(server: &Server) -> Self {
        Self {
            endpoint: Endpoint {
                key: None,
                ..server.endpoint.clone()
            },
            outages: server.endpoint.pool.outages(),
            made: Instant::now(),
        }
    }

    fn current(&self) -> Option<&Endpoint> {
        (self.endpoint.pool.outages() == self.outages).then_some(&self.endpoint)
    }
}

impl Servers {
    /// Other programs may use a server while a session is closed, so what it had there is unknown.
    pub fn forget(&self, owner: &str) {
        for state in self.states.lock().values() {
            state.cache.lock().set(owner, Cached::Unknown);
        }
    }

    /// The server at the address, or its fallback if only that answers.
    pub async fn connect(&self, address: &Address) -> Server {
        let Address { provider, url, .. } = address;
        let first = self.server(provider, url, address.key.as_ref());
        let Some(second) = self.fallback(address) else {
            return first;
        };
        let pair = (provider.name, url.clone(), second.url().clone());
        let was_first = self
            .chosen
            .lock()
            .get(&pair)
            .and_then(|it| Some(it.current()?.url == *url));
        if let Some(was_first) = was_first {
            return if was_first { first } else { second };
        }
        for server in [&first, &second] {
            if server.endpoint.answers().await {
                self.chosen.lock().insert(pair, Finding::new(server));
                return server.clone();
            }
        }
        first
    }

    /// The running servers among a comma-separated list of URLs, or else at the usual ports.
    pub async fn discover(&self, candidates: Option<&str>) -> Vec<(Server, Vec<Listed>)> {
        let usual = provider::ALL
            .iter()
            .flat_map(|row| row.default_url.iter().chain(row.usual_urls));
        let written: Vec<&str> = match candidates {
            Some(list) => list.split(',').map(str::trim).collect(),
            None => usual.copied().collect(),
        };
        let mut urls = Vec::new();
        for written in written
            .into_iter()
            .filter(|it| !it.eq_ignore_ascii_case("none"))
        {
            urls.extend(GENERIC.url(written).ok().filter(|url| !urls.contains(url)));
        }
        let found = join_all(urls.iter().map(|url| self.offers(url))).await;
        found.into_iter().flatten().collect()
    }

    /// The kind of server at a URL, by the shape of its replies.
    pub async fn identify(
        &self,
        url: &Url,
        key: Option<&Key>,
    ) -> Result<&'static Provider, Failure> {
        let known = self.identified.lock().get(url).and_then(|finding| {
            let endpoint = finding.current()?;
            Some((
                endpoint.provider,
                finding.made.elapsed() < endpoint.reach().freshness(),
            ))
        });
        // Another server may take over the port between two requests.
        if let Some((provider, true)) = known {
            return Ok(provider);
        }
        let unknown = self.server(GENERIC, url, key).endpoint;
        let models = timeout(ANSWER_LIMIT, unknown.list()).await;
        let models = match (models.unwrap_or(Err(Failure::Silent(ANSWER_LIMIT))), known) {
            (Ok(models), _) => models,
            // Being busy or away does not make it another.
            (Err(_), Some((provider, _))) => return Ok(provider),
            // It may say more once it has been given its key.
            (Err(Failure::Refused { .. }), None) => return Ok(GENERIC),
            (Err(failure), None) => return Err(failure),
        };
        for row in provider::ALL.iter().filter(|row| !row.supervised) {
            let was_that = known.is_some_and(|(provider, _)| provider == row);
            if unknown.bears(row, &models).await.unwrap_or(was_that) {
                let finding = Finding::new(&self.server(row, url, None));
                self.identified.lock().insert(url.clone(), finding);
                return Ok(row);
            }
        }
        Ok(GENERIC)
    }

    async fn offers(&self, url: &Url) -> Option<(Server, Vec<Listed>)> {
        let server = self.server(self.identify(url, None).await.ok()?, url, None);
        let models = server.found_models().await.ok()?;
        Some((server, models))
    }

    fn fallback(&self, address: &Address) -> Option<Server> {
        let Address { provider, url, .. } = address;
        let fallback = address.fallback.as_ref()?;
        if provider.default_fallback != Some(fallback.as_str()) {
            return Some(self.server(provider, fallback, address.key.as_ref()));
        }
        // The user did not name this one. It stands in for the usual address only, without the key.
        let usual = Url::parse(provider.default_url?).ok()?;
        let is_usual = Reach::of(url) == Reach::Loopback && url.port() == usual.port();
        is_usual.then(|| self.server(provider, fallback, None))
    }

    fn server(&self, provider: &'static Provider, url: &Url, key: Option<&Key>) -> Server {
        let mut states = self.states.lock();
        let new = || Arc::new(State::new(provider, Arc::new(Pool::new(url, None))));
        let state = states
            .entry(ServerId::new(provider, url))
            .or_insert_with(new);
        Server::new(state, provider, url, key)
    }
}

impl Endpoint {
    async fn answers(&self) -> bool {
        match timeout(ANSWER_LIMIT, self.list()).await {
            Ok(Ok(_)) => true,
            Ok(Err(failure)) => matches!(failure.status(), 401 | 403 | 429 | 503),
            Err(_) => false,
        }
    }

    /// Whether it has all the marks of that row. `None` if a lookup failed without saying no.
    async fn bears(&self, row: &Provider, models: &[serde_json::Value]) -> Option<bool> {
        for mark in row.marks {
            let holds = match *mark {
                Mark::Owner(owner) => models.iter().any(|model| model["owned_by"] == owner),
                Mark::Route(route, pointer) => {
                    let url = format!("{}{route}", row.root(&self.url));
                    match self.look_up(&url, None).await {
                        Ok(reply) => reply.pointer(pointer).is_some(),
                        Err(failure) if matches!(failure.status(), 404 | 405) => false,
                        Err(_) => return None,
                    }
                }
            };
            if !holds {
                return Some(false);
            }
        }
        Some(true)
    }
}
