//! `mm doctor`: what the settings come to, what the server says, and whether its cache works.

use std::{sync::Arc, time::Instant};

use serde_json::Map;
use tokio::sync::mpsc;

use crate::{
    backend::{Failure, Load, Probe, Request, Ticket},
    chat::{Message, Prompt, Reply, Usage},
    config::Settings,
    error::{Error, Result},
    event::Severity,
    idle::manners,
    route::Route,
    tools::sandbox,
    work::Services,
};

/// Below this, an agent compacts every few steps.
const SMALL_WINDOW: u32 = 16_384;
const SUGGESTED_WINDOW: u32 = 32_768;
/// In seconds. Below this, the time of a request is not that of reading its prompt.
const TOO_QUICK_TO_TELL: f64 = 0.05;

pub struct Finding {
    pub topic: &'static str,
    pub severity: Severity,
    pub text: String,
    pub source: String,
    pub suggested_window: Option<u32>,
}

pub struct Doctor {
    pub services: Arc<Services>,
    pub findings: mpsc::UnboundedSender<Finding>,
}

impl Doctor {
    pub async fn examine(&self, settings: Result<Settings>) {
        let settings = match settings {
            Ok(settings) => settings,
            Err(error) => return self.say("settings", Severity::Error, error.to_string()),
        };
        self.settings(&settings);
        if let Err(error) = self.server(&settings).await {
            self.say("server", Severity::Error, error.to_string());
        }
    }

    fn settings(&self, settings: &Settings) {
        let file = settings.user_file.display();
        let missing = if settings.user_file.exists() {
            ""
        } else {
            " (does not exist)"
        };
        self.say("settings", Severity::Info, format!("{file}{missing}"));
        for warning in &settings.warnings {
            self.say("settings", Severity::Warning, warning);
        }
        if let Some(profile) = &settings.profile {
            self.say("profile", Severity::Info, profile);
        }
        self.setting("mode", settings.mode.name(), settings.source("mode"));
        match sandbox::check().and_then(|()| sandbox::check_mounts()) {
            Ok(()) => self.say("sandbox", Severity::Info, "available for auto mode"),
            Err(reason) => self.say(
                "sandbox",
                Severity::Warning,
                format!("auto mode will ask: {reason}"),
            ),
        }
    }

    async fn server(&self, settings: &Settings) -> Result<()> {
        let Services {
            backends, store, ..
        } = &*self.services;
        let route = Route::find(backends, store, settings, None).await?;
        let server = &route.server;
        let source = |key| match settings.source(key) {
            "default" if key != "base_url" || !settings.server.names_a_server() => "found",
            source => source,
        };
        self.setting("provider", server.provider().name, source("provider"));
        self.setting("server", server.url().as_str(), source("base_url"));
        self.setting("model", &route.model, source("model"));
        self.key(settings);
        let explain = |failure: Failure| Error::Unavailable(route.explain(&failure));
        server.models().await.map_err(explain)?;

        server.forget(&route.model);
        let ticket = Ticket {
            owner: "doctor".into(),
            model: route.model.clone(),
            tokens: 0,
            alone: true,
            parallel: settings.parallel,
            probe: server.probe(&route.model, Load::Never).await,
        };
        let _permit = server.queue().enter(ticket, || {}).await;
        let probe = server.probe(&route.model, Load::Always).await;
        for warning in &probe.warnings {
            self.say("model", Severity::Warning, warning);
        }
        self.window(&route, settings, &probe)?;
        let tools = match probe.tools {
            Some(true) => "the template carries them",
            Some(false) => "described in the system prompt, since the template cannot carry them",
            None => "the server does not say whether the template carries them",
        };
        self.say("tools", Severity::Info, tools);
        self.idle_work(&route, settings, &probe);
        // A request for a model that is not listed could start a download.
        if probe.listed {
            self.cache(&route, settings, &probe)
                .await
                .map_err(explain)?;
        }
        Ok(())
    }

    fn key(&self, settings: &Settings) {
        let server = &settings.server;
        match (&server.api_key_env, &server.withheld_key) {
            (Some(variable), _) if settings.environment.get(variable).is_some() => {
                self.setting(
                    "key",
                    &format!("from {variable}"),
                    settings.source("api_key_env"),
                );
            }
            (Some(variable), _) => {
                self.say("key", Severity::Warning, format!("{variable} is not set"));
            }
            (None, Some(variable)) => {
                let text = format!("{variable} is not sent: it was configured for another server");
                self.say("key", Severity::Info, text);
            }
            (None, None) => {}
        }
    }

    fn window(&self, route: &Route, settings: &Settings, probe: &Probe) -> Result<()> {
        let Some((window, source)) = route.window(&self.services.store, settings, probe)? else {
            let text = "unknown until the server reports an overflow; `context_window` sets it";
            self.say("window", Severity::Warning, text);
            return Ok(());
        };
        let mut finding = Finding::new("window", Severity::Info, format!("{window} tokens"));
        finding.source = source.into();
        if window < SMALL_WINDOW && probe.window == Some(window) {
            let advice = route.server.provider().window_advice;
            let larger = probe
                .trained_window
                .unwrap_or(u32::MAX)
                .min(SUGGESTED_WINDOW);
            finding.severity = Severity::Warning;
            finding.text += &format!(", which is small for an agent: {advice}");
            finding.suggested_window = (probe.can_derive && larger > window).then_some(larger);
        }
        let _ = self.findings.send(finding);
        Ok(())
    }

    fn idle_work(&self, route: &Route, settings: &Settings, probe: &Probe) {
        let way = if probe.exact {
            "on, the exact way"
        } else {
            "on, the portable way"
        };
        let kinds = [
            (
                "pre-reading",
                way,
                manners::against_preread(settings, route),
            ),
            (
                "drafts",
                "read ahead",
                manners::against_drafts(settings, route),
            ),
            (
                "compaction",
                "in the background",
                manners::against_summaries(settings, route),
            ),
        ];
        for (topic, on, against) in kinds {
            let text =
                against.map_or_else(|| on.into(), |reason| format!("off while idle: {reason}"));
            self.say(topic, Severity::Info, text);
        }
    }

    /// Sends a prompt that no server has seen, then the same with one more exchange.
    async fn cache(
        &self,
        route: &Route,
        settings: &Settings,
        probe: &Probe,
    ) -> Result<(), Failure> {
        let filler = "The quick brown fox jumps over the lazy dog. ".repeat(25);
        let user = |text: String| Arc::new(Message::User(text.into()));
        let mut prompt = Prompt::default();
        prompt
            .messages
            .push(user(format!("{} {filler}", uuid::Uuid::new_v4())));
        let read = async |prompt: &Prompt| -> Result<(Usage, f64), Failure> {
            let request = Request {
                model: &route.model,
                prompt,
                sampling: &Map::new(),
                probe,
                reasoning: true,
                max_tokens: None,
                forbid_calls: false,
                watchdog: settings.watchdog,
            };
            let sent = Instant::now();
            let usage = route.server.read_prompt(&request).await?;
            Ok((usage, sent.elapsed().as_secs_f64()))
        };
        let (first, cold) = read(&prompt).await?;
        let answer = Reply {
            text: "Yes.".into(),
            ..Reply::default()
        };
        prompt
            .messages
            .extend([Arc::new(Message::Assistant(answer)), user("Again.".into())]);
        let (second, warm) = read(&prompt).await?;

        let times = format!("{cold:.2} s at first, {warm:.2} s with one more exchange");
        let (works, measured) = match (first.prompt_tokens, second.cached_tokens) {
            (Some(sent), Some(cached)) => (
                cached >= sent / 2,
                format!("{cached} of {sent} tokens reused; {times}"),
            ),
            _ if cold < TOO_QUICK_TO_TELL => {
                let text = format!("cannot tell without a count from the server ({times})");
                self.say("cache", Severity::Info, text);
                return Ok(());
            }
            _ => (
                warm < cold / 2.0,
                format!("no count from the server; {times}"),
            ),
        };
        match works {
            true => self.say("cache", Severity::Info, format!("works ({measured})")),
            false => self.say(
                "cache",
                Severity::Warning,
                format!("not seen to work ({measured})"),
            ),
        }
        Ok(())
    }

    fn setting(&self, topic: &'static str, value: &str, source: &str) {
        let _ = self.findings.send(Finding {
            source: source.into(),
            ..Finding::new(topic, Severity::Info, value.into())
        });
    }

    fn say(&self, topic: &'static str, severity: Severity, text: impl Into<String>) {
        let _ = self
            .findings
            .send(Finding::new(topic, severity, text.into()));
    }
}

impl Finding {
    fn new(topic: &'static str, severity: Severity, text: String) -> Self {
        Self {
            topic,
            severity,
            text,
            source: String::new(),
            suggested_window: None,
        }
    }
}
