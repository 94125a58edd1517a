//! What a server says about one model, and how long that is believed. A probe only advises.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Map, Value, json};
use tokio::time::{Instant, timeout};

use super::{Failure, Server, failure::count, listing::Entry, lock};
use crate::core::provider::{LoadEffect, Loader};

const LOAD_LIMIT: Duration = Duration::from_secs(600);

/// Whether a probe may load the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Never,
    /// Only if no other model is loaded.
    IfNoOther,
    /// Where that is how the window is learnt. It may swap another model out, so hold a permit.
    Always,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    pub reachable: bool,
    /// The server lists the model.
    pub listed: bool,
    /// A request now would load, pull or swap nothing.
    pub loaded: bool,
    /// The served window. For a model that has been unloaded, the one that it had.
    pub window: Option<u32>,
    pub trained_window: Option<u32>,
    pub tools: Option<bool>,
    pub vision: Option<bool>,
    pub thinking: Option<bool>,
    pub embedding: Option<bool>,
    pub slots: Option<u32>,
    /// Whether `render` and `read_text` work.
    pub exact: bool,
    /// Whether the server swaps and unloads models.
    pub unloads: bool,
    /// Whether `derive_model` works.
    pub can_derive: bool,
    /// The model's own settings, which the server would override if they were not sent.
    pub sampling: Map<String, Value>,
    pub warnings: Vec<String>,
    /// Rises whenever the server may have lost its cache.
    pub epoch: u64,
    /// Differs from one start of the model's process to the next, where that can be told.
    pub instance: Option<String>,
}

#[derive(Default)]
pub(super) struct Cache(Mutex<HashMap<String, Known>>);

#[derive(Default)]
struct Known {
    probe: Arc<Probe>,
    /// `None` once it is not to be believed.
    taken: Option<Instant>,
    outages: u64,
    /// How often the model was seen to have been unloaded or restarted.
    reloads: u64,
    was_loaded: bool,
    /// The window that it had after we loaded it ourselves.
    own_window: Option<u32>,
}

/// One look at the server.
#[derive(Default)]
struct Sight {
    probe: Probe,
    known_unloaded: bool,
    other_loaded: bool,
}

impl Cache {
    /// A request has loaded the model, so finding it unloaded means that its cache is gone.
    pub fn note_use(&self, model: &str) {
        if let Some(known) = lock(&self.0).get_mut(model) {
            known.was_loaded = true;
        }
    }
}

impl Server {
    pub async fn probe(&self, model: &str, load: Load) -> Arc<Probe> {
        if let Some(probe) = self.cached(model, load) {
            return probe;
        }
        let sight = self.look(model).await;
        let other_loaded = sight.other_loaded;
        let probe = self.remember(model, sight, false);
        // Loading a model that is not listed could download it.
        let Some(loader) = self.provider().loader.as_ref().filter(|_| probe.listed) else {
            return probe;
        };
        let wanted = match load {
            Load::Never => false,
            Load::IfNoOther => !probe.loaded && !other_loaded,
            Load::Always if probe.loaded => self.cached_window_is_foreign(model),
            Load::Always => loader.effect != LoadEffect::WarmsUp,
        };
        if !wanted {
            return probe;
        }
        let loaded = timeout(LOAD_LIMIT, self.load(loader, model)).await;
        self.remember(model, self.look(model).await, matches!(loaded, Ok(Ok(()))))
    }

    /// Makes the next probe ask the server.
    pub fn forget(&self, model: &str) {
        if let Some(known) = lock(&self.backend.probes.0).get_mut(model) {
            known.taken = None;
        }
    }

    fn cached(&self, model: &str, load: Load) -> Option<Arc<Probe>> {
        if load == Load::Always && self.cached_window_is_foreign(model) {
            return None;
        }
        let cache = lock(&self.backend.probes.0);
        let known = cache.get(model)?;
        let holds = known.taken?.elapsed() < self.backend.reach.freshness()
            && known.outages == self.backend.outages()
            && known.probe.loaded
            && known.probe.window.is_some();
        holds.then(|| Arc::clone(&known.probe))
    }

    /// Whether another program may have loaded the model with a window that we would not get.
    fn cached_window_is_foreign(&self, model: &str) -> bool {
        let loader = self.provider().loader.as_ref();
        let cache = lock(&self.backend.probes.0);
        loader.is_some_and(|loader| loader.effect == LoadEffect::ResetsWindow)
            && cache
                .get(model)
                .is_some_and(|it| it.own_window != it.probe.window)
    }

    fn remember(&self, model: &str, sight: Sight, own_load: bool) -> Arc<Probe> {
        let mut probe = sight.probe;
        let mut cache = lock(&self.backend.probes.0);
        let known = cache.entry(model.to_owned()).or_default();
        let restarted = differ(known.probe.instance.as_ref(), probe.instance.as_ref())
            || (probe.loaded && differ(known.probe.window, probe.window));
        if known.was_loaded && (sight.known_unloaded || restarted) {
            known.reloads += 1;
        }
        // Also after a look that failed: without a window, any prompt would be sent.
        if !probe.loaded && known.outages == self.backend.outages() {
            probe.window = probe.window.or(known.probe.window);
            probe.tools = probe.tools.or(known.probe.tools);
            probe.vision = probe.vision.or(known.probe.vision);
        }
        if own_load {
            known.own_window = probe.window;
        }
        known.was_loaded = probe.loaded;
        known.outages = self.backend.outages();
        known.taken = Some(Instant::now());
        probe.epoch = known.outages + known.reloads;
        known.probe = Arc::new(probe);
        Arc::clone(&known.probe)
    }

    async fn load(&self, loader: &Loader, model: &str) -> Result<(), Failure> {
        let body = loader.post.then(|| json!({"model": model}));
        let mut request = self.request(&self.route(loader.route, model), body.as_ref())?;
        if let Some((name, value)) = loader.header {
            request = request.header(name, value);
        }
        // The headers may come before the load has ended.
        let mut reply = self.send(request).await?;
        while let Ok(Some(_)) = reply.chunk().await {}
        Ok(())
    }

    async fn look(&self, model: &str) -> Sight {
        let row = self.provider();
        let mut sight = Sight::default();
        let probe = &mut sight.probe;
        probe.unloads = row.unloads;
        probe.can_derive = row.create.is_some();
        probe.sampling = row
            .sampling
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        let entries = match self.entries(true).await {
            Ok(entries) => entries,
            Err(failure) => {
                probe.reachable = !matches!(failure, Failure::Unreachable(_) | Failure::Silent(_));
                sight.known_unloaded = matches!(failure, Failure::Loading(_));
                return sight;
            }
        };
        probe.reachable = true;
        let Some(entry) = self.find(&entries, model) else {
            let advice = row.missing_advice.replace("{model}", model);
            probe
                .warnings
                .push(format!("{} does not list {model}: {advice}", self.url()));
            // Docker Model Runner lists only the first tag of a model, but knows the others.
            let settings = self.ask(row.configured, model).await;
            probe.window = settings.as_ref().and_then(configured_window);
            return sight;
        };
        probe.loaded = entry.loaded.unwrap_or(!row.unloads);
        probe.unloads |= entry.loaded.is_some();
        probe.window = entry.running_window.or(entry.listed_window);
        probe.trained_window = count(&entry.json["meta"]["n_ctx_train"]);
        probe.listed = true;
        sight.known_unloaded = entry.loaded == Some(false);
        sight.other_loaded = entries
            .iter()
            .any(|it| it.id != entry.id && it.may_hold_memory);

        self.add_description(entry, &mut sight.probe).await;
        if let Some(settings) = self.ask(row.configured, model).await {
            sight.probe.window = configured_window(&settings).or(sight.probe.window);
        }
        let props = self
            .ask(row.props.filter(|_| sight.probe.loaded), &entry.id)
            .await;
        // A router's properties describe no model.
        if let Some(props) = props.filter(|props| props["role"] != "router") {
            sight.add_props(&props, row.engine.is_some());
        }
        if sight.probe.tools == Some(false) {
            let warning = format!("the chat template of {model} cannot carry tools");
            sight.probe.warnings.push(warning);
        }
        sight
    }

    async fn ask(&self, route: Option<&str>, model: &str) -> Option<Value> {
        self.look_up(&self.route(route?, model), None).await.ok()
    }

    async fn add_description(&self, entry: &Entry, probe: &mut Probe) {
        let description = self.describe(entry).await;
        probe.tools = description.can("tools");
        probe.vision = description.can("vision");
        probe.thinking = description.can("thinking");
        probe.embedding = description.can("embedding");
        probe.trained_window = probe.trained_window.or(description.trained_window);
        for (key, value) in &mut probe.sampling {
            if let Some(own) = description.parameters.get(key) {
                value.clone_from(own);
            }
        }
    }
}

impl Sight {
    fn add_props(&mut self, props: &Value, has_engine: bool) {
        let probe = &mut self.probe;
        let window = count(&props["default_generation_settings"]["n_ctx"]);
        let template = props["chat_template"].as_str().unwrap_or_default();
        probe.window = window.or(probe.window);
        probe.exact = has_engine && window.is_some();
        probe.slots = count(&props["total_slots"]);
        probe.tools = props["chat_template_caps"]["supports_tools"].as_bool();
        probe.vision = props["modalities"]["vision"].as_bool();
        probe.thinking = ["enable_thinking", "<think>"]
            .iter()
            .any(|it| template.contains(it))
            .then_some(true);
        if props["is_sleeping"] == true {
            (probe.loaded, probe.unloads, self.known_unloaded) = (false, true, true);
        }
        // The marker is drawn at random when the process starts.
        probe.instance = Some(json!([props["media_marker"], props["model_path"]]).to_string());
    }
}

/// From Docker Model Runner's settings. Flags come later on the command line, so they win.
fn configured_window(settings: &Value) -> Option<u32> {
    settings.as_array()?.iter().find_map(|entry| {
        let config = &entry["Config"];
        let flags = config["runtime-flags"].as_array().into_iter().flatten();
        let flags = flags.filter_map(Value::as_str);
        let words: Vec<_> = flags.flat_map(|flag| flag.split('=')).collect();
        let flag = words
            .windows(2)
            .rfind(|pair| matches!(pair[0], "--ctx-size" | "-c"));
        match flag {
            Some(pair) => pair[1].parse().ok().filter(|&size| size > 0),
            None => count(&config["context-size"]),
        }
    })
}

fn differ<T: PartialEq>(before: Option<T>, now: Option<T>) -> bool {
    before.zip(now).is_some_and(|(before, now)| before != now)
}
