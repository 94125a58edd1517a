//! A model on its server, as one caller's settings name it. Asking it anything takes a lease.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    cache::{Cached, Habits},
    failure::Failure,
    manner::Manner,
    probe::{Load, Probe},
    server::Server,
    template::Template,
};
use crate::{
    config::Settings,
    core::{
        context::Budget,
        error::{Error, Result},
        event::ToolStyle,
    },
    store::{Memo, Store},
};

const DAY_MS: i64 = 24 * 3600 * 1000;

#[derive(Clone)]
pub struct Model {
    server: Server,
    name: String,
    settings: Arc<Settings>,
    store: Arc<Store>,
    probe: Arc<Probe>,
    window: Option<u32>,
}

/// A window that an overflow error named. It holds while the probe and the setting say what they
/// said then, so a server that was given more room is not held to the old figure. Where the probe
/// says nothing, that cannot be seen, and it holds for a day.
#[derive(Serialize, Deserialize)]
struct Learnt {
    window: u32,
    time_ms: i64,
    beside: (Option<u32>, Option<u32>),
}

impl Memo for Learnt {
    const KIND: &'static str = "window";
}

impl Model {
    pub(super) fn new(
        server: Server,
        name: &str,
        settings: &Arc<Settings>,
        store: &Arc<Store>,
    ) -> Self {
        Self {
            server,
            name: name.into(),
            settings: settings.clone(),
            store: store.clone(),
            probe: Arc::default(),
            window: None,
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Empty until the first `refresh` or lease, like the window.
    pub fn probe(&self) -> &Arc<Probe> {
        &self.probe
    }

    /// The smallest of the setting, the probe and what an error taught.
    pub fn window(&self) -> Option<u32> {
        self.window
    }

    pub fn window_source(&self) -> &str {
        match self.window {
            window if window == self.probe.window => "the server",
            window if window == self.settings.context_window => {
                self.settings.source("context_window")
            }
            _ => "an overflow error",
        }
    }

    pub fn budget(&self) -> Option<Budget> {
        self.window.map(|window| Budget { window })
    }

    pub fn tool_style(&self) -> ToolStyle {
        let rendered = self.template().map(|template| template.carries_tools);
        match rendered.or(self.probe.tools) {
            Some(false) => ToolStyle::Text,
            Some(true) | None => ToolStyle::Native,
        }
    }

    pub fn explain(&self, failure: &Failure) -> String {
        self.server.endpoint.explain(&self.name, failure)
    }

    /// Probes the model, unless a recent probe holds. It loads nothing.
    pub async fn refresh(&mut self) -> Result<()> {
        self.look(Load::Never).await
    }

    /// Makes the next probe ask the server.
    pub fn expire_probe(&self) {
        self.server.expire_probe(&self.name);
    }

    /// Loads the model for a session that is about to need it, unless that would swap another out.
    pub async fn load_for(&mut self, owner: &str) -> Result<()> {
        self.look(Load::IfNoOther).await?;
        let mut cache = self.server.cache();
        // Another session may have been quicker to use it.
        if self.probe.loaded && !cache.is_in_use(&self.name) {
            cache.occupy(owner, &self.name);
            cache.set(owner, Cached::Lost);
        }
        Ok(())
    }

    pub(super) async fn look(&mut self, load: Load) -> Result<()> {
        self.probe = match &self.server.state.engine {
            Some(engine) => Arc::new(engine.probe(&self.name, &self.settings, load).await?),
            None => self.server.probe(&self.name, load).await,
        };
        self.learn_template().await;
        let learnt: Option<Learnt> = self.store.recall(&self.subject())?;
        let learnt = learnt.filter(|learnt| {
            learnt.beside == (self.probe.window, self.settings.context_window)
                && (self.probe.window.is_some()
                    || Timestamp::now().as_millisecond() - learnt.time_ms < DAY_MS)
        });
        let known = [
            self.probe.window,
            self.settings.context_window,
            learnt.map(|learnt| learnt.window),
        ];
        self.window = known
            .into_iter()
            .flatten()
            .filter(|&window| window > 0)
            .min();
        Ok(())
    }

    /// Once for each template. Rendering would wake a server that sleeps.
    async fn learn_template(&self) {
        let known = self.server.cache().templates.get(&self.name).map(|it| it.0);
        if self.probe.exact
            && self.probe.loaded
            && known != Some(self.probe.template)
            && let Ok(template) = self.server.endpoint.learn_template(&self.name).await
        {
            let learnt = (self.probe.template, template);
            self.server
                .cache()
                .templates
                .insert(self.name.clone(), learnt);
        }
    }

    /// Known once the model has been loaded on a server that renders prompts.
    pub fn template(&self) -> Option<Template> {
        self.server.cache().templates.get(&self.name)?.1
    }

    pub fn manner(&self) -> Manner {
        let rendered = self.template().map(|template| template.manner);
        self.habits().manner.or(rendered).unwrap_or_default()
    }

    pub fn learn_window(&self, window: u32) -> Result<()> {
        let learnt = Learnt {
            window,
            time_ms: Timestamp::now().as_millisecond(),
            beside: (self.probe.window, self.settings.context_window),
        };
        self.store.remember(&self.subject(), &learnt)
    }

    /// Forgets a window that only an earlier error vouches for. Returns whether there was one.
    pub async fn doubt_window(&mut self) -> Result<bool> {
        let forgot = self.probe.window.is_none() && self.store.forget::<Learnt>(&self.subject())?;
        if forgot {
            self.refresh().await?;
        }
        Ok(forgot)
    }

    /// Holds until the next probe.
    pub fn cap_window(&mut self, most: u32) {
        self.window = Some(self.window.unwrap_or(most).min(most));
    }

    /// `answered_by` is the start of the server that last answered the session, which tells of a
    /// restart that this daemon did not see.
    pub fn cached(&self, owner: &str, answered_by: Option<&str>) -> Cached {
        let restarted = answered_by.is_some() && answered_by != self.probe.instance.as_deref();
        match self.server.cache().of(owner, &self.name) {
            Cached::Displaced | Cached::Unknown if restarted => Cached::Lost,
            known => known,
        }
    }

    pub fn habits(&self) -> Habits {
        *self.server.cache().habits(&self.name)
    }

    pub fn learn_habit(&self, learn: impl FnOnce(&mut Habits)) {
        learn(self.server.cache().habits(&self.name));
    }

    /// A person has turned to this session, so idle work on its server is for it alone.
    pub fn set_focus(&self, owner: &str) {
        self.server.state.queue.set_focus(owner);
    }

    /// Makes a copy of the model with another window, and returns its name. The weights are shared.
    pub async fn derive(&self, window: u32) -> Result<String> {
        let endpoint = &self.server.endpoint;
        let cannot = || {
            Error::Blocked(format!(
                "this {} server cannot copy a model",
                endpoint.provider.name
            ))
        };
        let url = endpoint.route(endpoint.provider.create.ok_or_else(cannot)?, &self.name);
        let name = format!("{}-ctx{window}", self.name.trim_end_matches(":latest"));
        let parameters = json!({"num_ctx": window});
        let body =
            json!({"model": name, "from": self.name, "parameters": parameters, "stream": false});
        let made = endpoint.post_json(&url, &body).await;
        made.map_err(|failure| Error::Blocked(self.explain(&failure)))?;
        Ok(name)
    }

    fn subject(&self) -> String {
        format!("{} {}", self.server.url(), self.name)
    }
}
