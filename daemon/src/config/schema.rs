//! The keys of `config.yaml` and `mm.yaml`. Their comments become the JSON Schema's descriptions.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::{engine::Engine, scalar};
use crate::core::{choice::Mode, think::Think};

/// Settings of mm.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "mm settings")]
pub struct Layer {
    /// The kind of server: builtin, dmr, llamacpp, llamaswap, llmman, lmstudio, ollama, vllm, or openai for any other.
    pub provider: Option<String>,
    /// The model's name, as the server lists it.
    pub model: Option<String>,
    /// The server's OpenAI-compatible URL, such as http://localhost:8080/v1.
    pub base_url: Option<String>,
    /// Tried if base_url is silent for 2 s. An empty string turns it off.
    pub fallback: Option<String>,
    /// The name of the variable that holds the key, never the key.
    pub api_key_env: Option<String>,
    /// A cap on the window. The smaller of this and what the server reports is used.
    #[serde(deserialize_with = "scalar::tokens")]
    pub context_window: Option<u32>,
    /// Sent with every request as written, unknown keys too.
    pub sampling: Map<String, Value>,
    /// What runs without asking.
    pub mode: Option<Mode>,
    /// Whether the model may reason before it answers, or how hard: low, medium or high.
    #[serde(deserialize_with = "scalar::think")]
    #[schemars(with = "Option<Value>", extend("enum" = [true, false, "on", "off", "low", "medium", "high", null]))]
    pub think: Option<Think>,
    /// The most tokens of reasoning in one step, or 0 for no limit.
    #[serde(deserialize_with = "scalar::tokens")]
    pub think_budget: Option<u32>,
    /// The longest silence of the server, such as 5m.
    #[serde(deserialize_with = "scalar::duration")]
    #[schemars(with = "Option<String>")]
    pub watchdog: Option<Duration>,
    /// How long to wait for a server that goes away during a turn, or is loading.
    #[serde(deserialize_with = "scalar::duration")]
    #[schemars(with = "Option<String>")]
    pub server_wait: Option<Duration>,
    /// The most tool calls in one turn.
    pub max_commands: Option<u32>,
    /// How many model calls may run side by side on this server.
    pub parallel: Option<u32>,
    /// Whether the server reads history and drafts ahead while the user is idle.
    #[serde(deserialize_with = "scalar::switch")]
    pub preread: Option<bool>,
    /// When the history is summarised.
    pub compaction: Compaction,
    /// How long an approval waits for an answer before the call is denied.
    #[serde(deserialize_with = "scalar::duration")]
    #[schemars(with = "Option<String>")]
    pub approval_timeout: Option<Duration>,
    /// A shell command to run when a long turn ends, fails or needs approval.
    pub notify: Option<String>,
    /// A shell command that runs after a step's edits. A failure goes into their result.
    pub check: Option<String>,
    /// Replaces the built-in system prompt.
    pub system_prompt: Option<String>,
    /// The built-in tools to offer.
    pub tools: Option<Vec<String>>,
    /// Whether calls that the model writes as text, or as faulty JSON, are recovered.
    #[serde(deserialize_with = "scalar::switch")]
    pub recover_calls: Option<bool>,
    /// Whether the project is saved before a turn changes it, for undo.
    #[serde(deserialize_with = "scalar::switch")]
    pub checkpoints: Option<bool>,
    /// Rules for calls that need no approval.
    pub allow: Vec<String>,
    /// What commands may do in auto mode.
    pub sandbox: Sandbox,
    /// MCP servers, by name.
    pub mcp: BTreeMap<String, McpServer>,
    /// The profile to use when no flag names one.
    pub profile: Option<String>,
    /// Named sets of the keys above.
    pub profiles: BTreeMap<String, Layer>,
    /// Serves Ollama's API. Read from the user's file only.
    #[serde(deserialize_with = "Gateway::leniently")]
    pub gateway: Option<Gateway>,
    /// The llama-server that mmd runs for `provider: builtin`. Read from the user's file only.
    pub engine: Option<Engine>,
}

impl Layer {
    /// What the types alone do not rule out.
    pub(super) fn check(&self) -> Result<(), String> {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !self.api_key_env.as_deref().is_none_or(is_name) {
            return Err("api_key_env takes the name of a variable, never the key".into());
        }
        if !self.sandbox.env.iter().all(|name| is_name(name)) {
            return Err("sandbox.env takes the names of variables, never their values".into());
        }
        if self.context_window.is_some_and(|window| window < 512) {
            return Err("context_window is in tokens, and must be at least 512".into());
        }
        if self.parallel == Some(0) {
            return Err("parallel must be at least 1".into());
        }
        let is_share = |share: f64| share > 0.0 && share <= 1.0;
        if !self.compaction.threshold.is_none_or(is_share) {
            return Err("compaction.threshold is a share of the window, between 0 and 1".into());
        }
        if self.compaction.idle > Some(Duration::from_secs(86_400)) {
            return Err("compaction.idle is limited to a day".into());
        }
        for (name, server) in &self.mcp {
            if server.command.is_some() == server.url.is_some() {
                return Err(format!("mcp.{name} needs either a command or a url"));
            }
        }
        for (name, profile) in &self.profiles {
            if profile.profile.is_some() || !profile.profiles.is_empty() {
                return Err(format!("profiles.{name}: profiles do not nest"));
            }
            if profile.gateway.is_some() {
                return Err(format!("profiles.{name}: gateway belongs at the top level"));
            }
            if profile.engine.is_some() {
                return Err(format!("profiles.{name}: engine belongs at the top level"));
            }
            let checked = profile.check();
            checked.map_err(|problem| format!("profiles.{name}: {problem}"))?;
        }
        self.engine.as_ref().map_or(Ok(()), Engine::check)
    }

    /// The variables that hold this layer's keys.
    pub(super) fn key_variables(&self) -> impl Iterator<Item = &str> {
        let gateway = self.gateway.as_ref();
        let gateway = gateway.and_then(|gateway| gateway.api_key_env.as_deref());
        let mcp = self
            .mcp
            .values()
            .map(|server| server.api_key_env.as_deref());
        mcp.chain([self.api_key_env.as_deref(), gateway]).flatten()
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Compaction {
    /// If false, a prompt that does not fit is an error.
    #[serde(deserialize_with = "scalar::switch")]
    pub enabled: Option<bool>,
    /// Whether to summarise while the user is idle.
    #[serde(deserialize_with = "scalar::switch")]
    pub background: Option<bool>,
    /// The quiet time before a background summary, such as 3s.
    #[serde(deserialize_with = "scalar::duration")]
    #[schemars(with = "Option<String>")]
    pub idle: Option<Duration>,
    /// The share of the window, between 0 and 1, from which an idle session is summarised.
    pub threshold: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// Whether commands may use the network without asking.
    #[serde(deserialize_with = "scalar::switch")]
    pub network: Option<bool>,
    /// The ports of this machine's own services that commands may reach, such as a database's.
    pub ports: Vec<u16>,
    /// More directories that commands may write to.
    pub writable: Vec<PathBuf>,
    /// The names of variables that commands get although they look like secrets.
    pub env: Vec<String>,
}

/// Has a `command` or a `url`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    /// A program that speaks MCP on stdio.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// Variables added to the client's environment for the program.
    pub env: BTreeMap<String, String>,
    /// Where the program starts, from the project. By default an empty directory, or the project for its own servers.
    pub cwd: Option<PathBuf>,
    /// A server that speaks streamable HTTP.
    pub url: Option<String>,
    /// The name of the variable that holds its key: a bearer token for a url.
    pub api_key_env: Option<String>,
    /// That variable's value.
    #[serde(skip)]
    pub key: Option<String>,
    /// Editors and `.mcp.json` may bring headers. Settings may not, since headers hold keys.
    #[serde(skip)]
    pub headers: BTreeMap<String, String>,
    /// The tools to offer. All of them if unset.
    pub tools: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    /// The address to serve on, such as 127.0.0.1:11435. The gateway is off without it.
    pub listen: Option<String>,
    /// The variable, in the daemon's environment, that holds the key that clients must send.
    pub api_key_env: Option<String>,
    /// More names for models.
    pub aliases: BTreeMap<String, String>,
    /// By model or alias, what it can or cannot do where the server does not say: {tools: true}.
    pub capabilities: BTreeMap<String, BTreeMap<String, bool>>,
    /// More web origins that may call it, such as chrome-extension://*.
    pub origins: Vec<String>,
    /// The URL that the manifest gives for it.
    pub public_url: Option<String>,
    /// The version of Ollama that it reports.
    pub version: Option<String>,
    /// What is wrong with the section as written.
    #[serde(skip)]
    pub fault: Option<String>,
}

impl Gateway {
    /// A mistake in this section turns off the gateway alone, so it must not fail the file.
    fn leniently<'de, D: Deserializer<'de>>(section: D) -> Result<Option<Self>, D::Error> {
        let mut keys = match Value::deserialize(section)? {
            Value::Null => return Ok(None),
            Value::Object(keys) => keys,
            _ => {
                let fault = Some("gateway takes keys such as `listen`".into());
                return Ok(Some(Self {
                    fault,
                    ..Self::default()
                }));
            }
        };
        let mut fault = None;
        keys.retain(|key, value| {
            if value.is_null() {
                return false;
            }
            let alone = Self::deserialize(serde_json::json!({key: value}));
            alone
                .map_err(|error| fault = Some(format!("gateway.{key}: {error}")))
                .is_ok()
        });
        let sound = Self::deserialize(Value::Object(keys)).unwrap_or_default();
        Ok(Some(Self { fault, ..sound }))
    }
}
