//! Asks a server about one model. A probe only advises.

use std::time::Duration;

use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{
    description::{Description, Descriptions},
    failure::{Failure, count},
    http::Endpoint,
};
use crate::core::provider::{Loader, Release};

pub(super) const LOAD_LIMIT: Duration = Duration::from_secs(600);

/// Whether a probe may load the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Load {
    Never,
    /// Only if no other model is loaded.
    IfNoOther,
    /// Where that is how the window is learnt. It may swap another model out, so it needs a lease.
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
    /// Differs for each chat template, and for each build of the server that renders it.
    pub template: Option<Uuid>,
    pub vision: Option<bool>,
    pub thinking: Option<bool>,
    pub embedding: Option<bool>,
    pub slots: Option<u32>,
    /// Whether `render` and `read_text` work.
    pub exact: bool,
    /// Whether the server swaps and unloads models.
    pub unloads: bool,
    /// Whether its cache holds more than the last prompt.
    pub keeps_prompts: bool,
    /// Whether `derive_model` works.
    pub can_derive: bool,
    /// The model's own settings, which the server would override if they were not sent.
    pub sampling: Map<String, Value>,
    pub warnings: Vec<String>,
    /// Differs from one start of the model's process to the next, where that can be told.
    pub instance: Option<String>,
}

/// A probe, and what else that look at the server showed.
#[derive(Default)]
pub(super) struct Sight {
    pub probe: Probe,
    pub known_unloaded: bool,
    pub other_loaded: bool,
}

impl Endpoint {
    pub async fn load(&self, loader: &Loader, model: &str) -> Result<(), Failure> {
        let body = loader.body.map(|more| {
            let mut body: Value = serde_json::from_str(more).unwrap_or_default();
            body["model"] = model.into();
            body
        });
        let mut request = self.request(&self.route(loader.route, model), body.as_ref())?;
        if let Some((name, value)) = loader.header {
            request = request.header(name, value);
        }
        // The headers may come before the load has ended.
        let mut reply = self.send(request).await?;
        while let Ok(Some(_)) = reply.chunk().await {}
        Ok(())
    }

    pub async fn look(&self, model: &str, descriptions: &Descriptions) -> Sight {
        let row = self.provider;
        let mut sight = Sight::default();
        let probe = &mut sight.probe;
        probe.unloads = row.unloads;
        probe.keeps_prompts = row.keeps_prompts;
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
                .push(format!("{} does not list {model}: {advice}", self.url));
            // Docker Model Runner lists only the first tag of a model, but knows the others.
            let settings = self.ask(row.configured, model).await;
            probe.window = settings.as_ref().and_then(configured_window);
            return sight;
        };
        probe.loaded = entry.loaded.unwrap_or(!row.unloads);
        probe.unloads |= entry.loaded.is_some();
        probe.window = entry.running_window.or(entry.listed_window);
        probe.trained_window = count(&entry.json["meta"]["n_ctx_train"]);
        probe.slots = entry.slots;
        probe.listed = true;
        sight.known_unloaded = entry.loaded == Some(false);
        sight.other_loaded = entries
            .iter()
            .any(|it| it.target != entry.target && it.may_hold_memory);

        probe.add_description(&*entry.describe(self, descriptions).await);
        if let Some(release) = row.keeps_prompts_since.as_ref().filter(|_| probe.loaded) {
            probe.keeps_prompts = self.has_reached(release).await == Some(true);
        }
        if let Some(settings) = self.ask(row.configured, model).await {
            sight.probe.window = configured_window(&settings).or(sight.probe.window);
        }
        let props = self
            .ask(row.props.filter(|_| sight.probe.loaded), &entry.target)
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

    async fn has_reached(&self, release: &Release) -> Option<bool> {
        let reply = self.ask(Some(release.route), "").await?;
        let mut numbers = reply["version"]
            .as_str()?
            .split('.')
            .map(|it| it.parse().ok());
        Some([numbers.next()??, numbers.next()??] >= release.version)
    }

    async fn ask(&self, route: Option<&str>, model: &str) -> Option<Value> {
        self.look_up(&self.route(route?, model), None).await.ok()
    }
}

impl Probe {
    fn add_description(&mut self, description: &Description) {
        self.tools = description.tools;
        self.vision = description.vision;
        self.thinking = description.thinking;
        self.embedding = description.embedding;
        self.trained_window = self.trained_window.or(description.trained_window);
        for (key, value) in &mut self.sampling {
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
        let rendering = json!([template, props["chat_template_caps"], props["build_info"]]);
        probe.template = Some(Uuid::new_v5(
            &Uuid::NAMESPACE_OID,
            rendering.to_string().as_bytes(),
        ));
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
