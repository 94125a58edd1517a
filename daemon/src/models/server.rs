//! One server, and what the daemon knows of it for as long as that holds.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, timeout};
use url::Url;

use super::{
    cache::Cache,
    description::Descriptions,
    engine::{Engine, ModelFile, find_model, installed_models},
    failure::Failure,
    http::{Endpoint, Key, Pool, Reach},
    in_flight::Requests,
    listing::Listed,
    probe::{LOAD_LIMIT, Load, Probe, Sight},
    queue::Queue,
};
use crate::{
    config::Settings,
    core::provider::{LoadEffect, Provider},
};

/// One server as one caller sees it.
#[derive(Clone)]
pub struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) state: Arc<State>,
}

/// The same for every name of a server, such as `localhost` and `127.0.0.1`, and across its restarts.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ServerId(&'static str, Url);

/// What all callers of one server share.
pub(super) struct State {
    pool: Arc<Pool>,
    pub queue: Queue,
    pub requests: Requests,
    pub cache: Arc<Mutex<Cache>>,
    /// Set if mmd runs the server.
    pub engine: Option<Arc<Engine>>,
    probes: Mutex<HashMap<String, Known>>,
    descriptions: Descriptions,
}

/// The latest probe of a model.
#[derive(Default)]
struct Known {
    probe: Arc<Probe>,
    /// `None` once the probe is not to be believed.
    taken: Option<Instant>,
    outages: u64,
    was_loaded: bool,
    /// The window that the model had after we loaded it ourselves.
    own_window: Option<u32>,
}

impl ServerId {
    pub fn new(provider: &'static Provider, url: &Url) -> Self {
        let mut url = url.clone();
        if Reach::of(&url) == Reach::Loopback {
            let _ = url.set_host(Some("localhost"));
        }
        Self(provider.name, url)
    }
}

impl State {
    pub fn new(provider: &Provider, pool: Arc<Pool>) -> Self {
        Self {
            pool,
            engine: None,
            queue: Queue::new(provider.scales),
            requests: Requests::default(),
            cache: Arc::default(),
            probes: Mutex::default(),
            descriptions: Descriptions::default(),
        }
    }
}

impl Server {
    pub(super) fn new(
        state: &Arc<State>,
        provider: &'static Provider,
        url: &Url,
        key: Option<&Key>,
    ) -> Self {
        let endpoint = Endpoint {
            provider,
            url: url.clone(),
            key: key.cloned(),
            pool: state.pool.clone(),
        };
        Self {
            endpoint,
            state: state.clone(),
        }
    }

    pub(super) fn of_engine(engine: Arc<Engine>) -> Self {
        let endpoint = engine.endpoint.clone();
        let state = Arc::new(State {
            queue: engine.queue.clone(),
            cache: engine.cache.clone(),
            engine: Some(engine),
            ..State::new(endpoint.provider, endpoint.pool.clone())
        });
        Self { endpoint, state }
    }

    /// What to call it in a message.
    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    pub fn provider(&self) -> &'static Provider {
        self.endpoint.provider
    }

    pub fn url(&self) -> &Url {
        &self.endpoint.url
    }

    pub fn is_loopback(&self) -> bool {
        self.endpoint.reach() == Reach::Loopback
    }

    /// Why a request for this model may be charged for, if it may.
    pub fn costs_money(&self, model: &str) -> Option<&'static str> {
        let (row, model) = (self.provider(), model.to_lowercase());
        let hosted = row.hosted_models.iter().any(|mark| model.contains(mark));
        let public = self.endpoint.reach() == Reach::Public;
        row.billing
            .or(hosted.then_some("the model may run on a hosted service"))
            .or(public.then_some("the server is on a public host"))
    }

    pub async fn chat_models(&self, settings: &Settings) -> Result<Vec<Listed>, Failure> {
        let Some(engine) = &self.state.engine else {
            return self.found_models().await;
        };
        let running = engine.process();
        let is_running = |name: &str| {
            running
                .as_ref()
                .is_some_and(|it| it.launch.model.name == name)
        };
        let mut files = installed_models(settings).await;
        if let Some(name) = &settings.model
            && let Ok(named) = find_model(name, settings).await
            && !files.iter().any(|file| file.name == named.name)
        {
            files.push(named);
        }
        let listed = |file: ModelFile| Listed {
            loaded: is_running(&file.name),
            window: None,
            is_alias: false,
            id: file.name,
        };
        Ok(files.into_iter().map(listed).collect())
    }

    /// The models that a server which mmd does not run says can chat.
    pub(super) async fn found_models(&self) -> Result<Vec<Listed>, Failure> {
        self.endpoint.chat_models(&self.state.descriptions).await
    }

    /// The names of its models of every kind.
    pub async fn model_names(&self, settings: &Settings) -> Result<Vec<String>, Failure> {
        Ok(match self.state.engine {
            Some(_) => Vec::from_iter(
                self.chat_models(settings)
                    .await?
                    .into_iter()
                    .map(|it| it.id),
            ),
            None => Vec::from_iter(
                self.endpoint
                    .entries(false)
                    .await?
                    .into_iter()
                    .map(|it| it.id),
            ),
        })
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.state.cache.lock()
    }

    /// A request has loaded the model, so finding it unloaded means that its cache is gone.
    pub(super) fn note_use(&self, model: &str) {
        if let Some(known) = self.state.probes.lock().get_mut(model) {
            known.was_loaded = true;
        }
    }

    pub(super) async fn probe(&self, model: &str, load: Load) -> Arc<Probe> {
        if let Some(probe) = self.fresh_probe(model, load) {
            return probe;
        }
        let look = || self.endpoint.look(model, &self.state.descriptions);
        let sight = look().await;
        let other_loaded = sight.other_loaded;
        let probe = self.remember(model, sight, false);
        // Loading a model that is not listed could download it.
        let Some(loader) = self.provider().loader.as_ref().filter(|_| probe.listed) else {
            return probe;
        };
        let wanted = match load {
            Load::Never => false,
            Load::IfNoOther => !probe.loaded && !other_loaded,
            Load::Always if probe.loaded => self.window_is_foreign(model),
            Load::Always => loader.effect != LoadEffect::WarmsUp,
        };
        if !wanted {
            return probe;
        }
        let loaded = timeout(LOAD_LIMIT, self.endpoint.load(loader, model)).await;
        self.remember(model, look().await, matches!(loaded, Ok(Ok(()))))
    }

    /// Makes the next probe ask the server.
    pub(super) fn expire_probe(&self, model: &str) {
        if let Some(known) = self.state.probes.lock().get_mut(model) {
            known.taken = None;
        }
    }

    fn fresh_probe(&self, model: &str, load: Load) -> Option<Arc<Probe>> {
        if load == Load::Always && self.window_is_foreign(model) {
            return None;
        }
        let probes = self.state.probes.lock();
        let known = probes.get(model)?;
        let holds = known.taken?.elapsed() < self.endpoint.reach().freshness()
            && known.outages == self.endpoint.pool.outages()
            && known.probe.loaded
            && known.probe.window.is_some();
        holds.then(|| Arc::clone(&known.probe))
    }

    /// Whether another program may have loaded the model with a window that we would not get.
    fn window_is_foreign(&self, model: &str) -> bool {
        let loader = self.provider().loader.as_ref();
        let probes = self.state.probes.lock();
        loader.is_some_and(|loader| loader.effect == LoadEffect::ResetsWindow)
            && probes
                .get(model)
                .is_some_and(|it| it.own_window != it.probe.window)
    }

    fn remember(&self, model: &str, sight: Sight, own_load: bool) -> Arc<Probe> {
        let mut probe = sight.probe;
        let mut probes = self.state.probes.lock();
        let known = probes.entry(model.to_owned()).or_default();
        let restarted = differ(known.probe.instance.as_ref(), probe.instance.as_ref())
            || (probe.loaded && differ(known.probe.window, probe.window));
        let was_away = known.outages != self.endpoint.pool.outages();
        if was_away || (known.was_loaded && (sight.known_unloaded || restarted)) {
            self.cache().lose(model);
        }
        // Also after a look that failed: without a window, any prompt would be sent.
        if !probe.loaded && !was_away {
            probe.window = probe.window.or(known.probe.window);
            probe.tools = probe.tools.or(known.probe.tools);
            probe.vision = probe.vision.or(known.probe.vision);
        }
        if own_load {
            known.own_window = probe.window;
        }
        known.was_loaded = probe.loaded;
        known.outages = self.endpoint.pool.outages();
        known.taken = Some(Instant::now());
        known.probe = Arc::new(probe);
        Arc::clone(&known.probe)
    }
}

fn differ<T: PartialEq>(before: Option<T>, now: Option<T>) -> bool {
    before.zip(now).is_some_and(|(before, now)| before != now)
}
