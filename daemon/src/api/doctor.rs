//! `mm doctor`: what the settings come to, what the server says, and whether its cache works.

use std::{sync::Arc, time::Instant};

use bytesize::ByteSize;
use serde_json::Map;
use tokio::{sync::mpsc, task::block_in_place};

use crate::{
    agent::{Services, idle::policy},
    config::Settings,
    core::{
        chat::{Message, Prompt, Reply, Usage},
        error::{Error, Result},
        event::Severity,
    },
    models::{Failure, Lease, Model, Priority, Read, engine::tuning::worth_trying},
    project,
    tools::sandbox,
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
        if let Err(error) = self.server(settings).await {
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
        if let Some(directory) = &settings.project {
            let user = project::User::new(&settings.user_directory, &settings.environment);
            for warning in block_in_place(|| project::instructions(directory, &user)).warnings {
                self.say("project", Severity::Warning, warning);
            }
        }
        if let Some(profile) = &settings.profile {
            self.say("profile", Severity::Info, profile);
        }
        self.setting("mode", settings.mode.name(), settings.source("mode"));
        match sandbox::check().and_then(|()| sandbox::check_mounts()) {
            Ok(()) => match block_in_place(|| sandbox::limitation(&self.services.paths.data)) {
                None => self.say("sandbox", Severity::Info, "available for auto mode"),
                Some(limitation) => self.say("sandbox", Severity::Warning, limitation),
            },
            Err(reason) => self.say(
                "sandbox",
                Severity::Warning,
                format!("auto mode will ask: {reason}"),
            ),
        }
    }

    async fn server(&self, mut settings: Settings) -> Result<()> {
        // The user's own could make the test of the cache fail or run long.
        (settings.sampling, settings.think) = (Map::new(), true);
        let settings = &Arc::new(settings);
        let mut model = self.services.models.resolve(settings, None).await?;
        let server = model.server();
        let source = |key| match settings.source(key) {
            "default" if key != "base_url" || !settings.server.names_a_server() => "found",
            source => source,
        };
        self.setting("provider", server.provider().name, source("provider"));
        self.setting("server", server.name(), source("base_url"));
        self.setting("model", model.name(), source("model"));
        self.key(settings);
        let listed = server.model_names(settings).await;
        listed.map_err(|failure| Error::Unavailable(model.explain(&failure)))?;

        model.expire_probe();
        model.refresh().await?;
        let lease = model.acquire("doctor", 0, Priority::Alone, |_| {}).await?;
        let probe = lease.probe();
        if lease.server().provider().supervised {
            self.engine();
        } else if probe.exact {
            self.say("speed", Severity::Info, worth_trying());
        }
        for warning in &probe.warnings {
            self.say("model", Severity::Warning, warning);
        }
        self.window(&lease);
        self.template(&lease);
        self.idle_work(&lease);
        // A request for a model that is not listed could start a download.
        if probe.listed {
            let tested = self.cache(&lease).await;
            tested.map_err(|failure| Error::Unavailable(model.explain(&failure)))?;
        }
        Ok(())
    }

    fn engine(&self) {
        let status = self.services.models.engine().status();
        if let Some(process) = &status.process {
            let build = &process.launch.build;
            let gpus = Vec::from_iter(build.report.gpus.iter().map(|gpu| &*gpu.name));
            let device = if gpus.is_empty() {
                "the CPU".into()
            } else {
                gpus.join(", ")
            };
            let text = format!(
                "{}, version {}, on {device}",
                build.program.display(),
                build.report.version
            );
            self.say("engine", Severity::Info, text);
            self.say("tuning", Severity::Info, &status.tuning);
        }
        if let Some(why) = status.last_failure {
            self.say("engine", Severity::Warning, format!("it has failed: {why}"));
        }
        let (count, bytes) = status.saved;
        self.say(
            "saved caches",
            Severity::Info,
            format!("{count}, of {}", ByteSize(bytes)),
        );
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

    fn window(&self, model: &Model) {
        let (Some(window), probe) = (model.window(), model.probe()) else {
            let text = "unknown until the server reports an overflow; `context_window` sets it";
            return self.say("window", Severity::Warning, text);
        };
        let mut finding = Finding::new("window", Severity::Info, format!("{window} tokens"));
        finding.source = model.window_source().into();
        if window < SMALL_WINDOW && probe.window == Some(window) {
            let advice = model.server().provider().window_advice;
            let larger = probe
                .trained_window
                .unwrap_or(u32::MAX)
                .min(SUGGESTED_WINDOW);
            finding.severity = Severity::Warning;
            finding.text += &format!(", which is small for an agent: {advice}");
            finding.suggested_window = (probe.can_derive && larger > window).then_some(larger);
        }
        let _ = self.findings.send(finding);
    }

    fn template(&self, model: &Model) {
        let template = model.template();
        let tools = match template.map(|it| it.carries_tools).or(model.probe().tools) {
            Some(true) => "the template carries them",
            Some(false) => "described in the system prompt, since the template cannot carry them",
            None => "the server does not say whether the template carries them",
        };
        self.say("tools", Severity::Info, tools);
        let habits = match template {
            Some(template) => template.describe().join("; "),
            None => "not examined, since the server does not render prompts".into(),
        };
        self.say("template", Severity::Info, habits);
        let changes = model.manner().describe();
        if !changes.is_empty() {
            self.say("history", Severity::Info, changes.join("; "));
        }
    }

    fn idle_work(&self, model: &Model) {
        let way = if model.probe().exact {
            "on, the exact way"
        } else {
            "on, the portable way"
        };
        let kinds = [
            ("pre-reading", way, policy::against_preread(model)),
            ("drafts", "read ahead", policy::against_drafts(model)),
            (
                "compaction",
                "in the background",
                policy::against_summaries(model),
            ),
        ];
        for (topic, on, against) in kinds {
            let text =
                against.map_or_else(|| on.into(), |reason| format!("off while idle: {reason}"));
            self.say(topic, Severity::Info, text);
        }
    }

    /// Sends a prompt that no server has seen, then the same with one more exchange.
    async fn cache(&self, lease: &Lease) -> Result<(), Failure> {
        let filler = "The quick brown fox jumps over the lazy dog. ".repeat(25);
        let user = |text: String| Arc::new(Message::User(text.into()));
        let mut prompt = Prompt::default();
        prompt
            .messages
            .push(user(format!("{} {filler}", uuid::Uuid::new_v4())));
        let read = async |prompt: &Prompt| -> Result<(Usage, f64), Failure> {
            let sent = Instant::now();
            let usage = lease.read(Read::Messages(prompt.clone())).await?;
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
