//! A project's `.mcp.json`, in which other agents keep its MCP servers.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Environment, McpServer, ProjectFile};
use crate::core::error::{Error, Result};

pub struct McpFile(pub ProjectFile);

/// Other keys are settings of other agents.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    #[serde(rename = "type")]
    transport: Option<String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    disabled: bool,
}

impl McpFile {
    /// The nearest one between this directory and the root of its repository.
    pub fn find(directory: &Path) -> Result<Option<Self>> {
        Ok(ProjectFile::named(".mcp.json", directory)?.map(Self))
    }

    /// Its servers, as the keys that `mm.yaml` would have for them.
    pub fn keys(&self) -> Result<Vec<String>> {
        let entries = self.entries()?;
        Ok(entries.keys().map(|name| format!("mcp.{name}")).collect())
    }

    /// Adds its servers to those of the settings. Returns a warning for each that it leaves out.
    pub(super) fn add_to(
        &self,
        servers: &mut BTreeMap<String, McpServer>,
        is_trusted: bool,
        environment: &Environment,
    ) -> Result<Vec<String>> {
        let (entries, file) = (self.entries()?, self.0.path.display());
        if !is_trusted && !entries.is_empty() {
            return Ok(vec![format!(
                "{file} is not trusted, so its MCP servers are not started. Read it, then run `mm trust`"
            )]);
        }
        let directory = self.0.path.parent().unwrap_or(Path::new("."));
        let mut warnings = Vec::new();
        for (name, entry) in entries {
            let server = match Entry::deserialize(entry) {
                _ if servers.contains_key(&name) => {
                    Err("your settings have one of that name".into())
                }
                Ok(entry) => entry.into_server(directory, environment),
                // The parser's own words would quote the value, which may be a key.
                Err(_) => {
                    Err("`args` must be a list of strings, and its other values strings".into())
                }
            };
            match server {
                Ok(server) => _ = servers.insert(name, server),
                Err(why) => warnings.push(format!("{file}: the server {name} was left out: {why}")),
            }
        }
        Ok(warnings)
    }

    fn entries(&self) -> Result<Map<String, Value>> {
        let fault =
            |problem: String| Error::Blocked(format!("{}: {problem}", self.0.path.display()));
        if self.0.text.trim().is_empty() {
            return Ok(Map::new());
        }
        let document = serde_json::from_str::<Value>(&self.0.text);
        let document = document.map_err(|error| fault(format!("not valid JSON: {error}")))?;
        let servers = document.get("mcpServers").or(document.get("servers"));
        match servers.unwrap_or(&document) {
            Value::Object(servers) => Ok(servers.clone()),
            _ => Err(fault(
                "`mcpServers` must be an object of servers by name".into(),
            )),
        }
    }
}

impl Entry {
    fn into_server(self, directory: &Path, environment: &Environment) -> Result<McpServer, String> {
        let transport = self.transport.unwrap_or_default().trim().to_lowercase();
        if self.disabled {
            return Err("it is disabled".into());
        }
        if !(transport.is_empty() || transport == "stdio" || transport.ends_with("http")) {
            return Err(format!(
                "mm speaks stdio and streamable HTTP, not {transport}"
            ));
        }
        if self.command.is_some() == self.url.is_some() {
            return Err("it needs either a `command` or a `url`".into());
        }
        let text = |text: String| expand(&text, environment);
        let values = |pairs: BTreeMap<String, String>| {
            let pairs = pairs
                .into_iter()
                .map(|(name, value)| Ok((name, text(value)?)));
            pairs.collect::<Result<_, String>>()
        };
        let cwd = self.cwd.map(text).transpose()?.unwrap_or_default();
        Ok(McpServer {
            command: self.command.map(text).transpose()?,
            args: self.args.into_iter().map(text).collect::<Result<_, _>>()?,
            env: values(self.env)?,
            cwd: Some(environment.absolute(cwd, directory)),
            url: self.url.map(text).transpose()?,
            headers: values(self.headers)?,
            ..McpServer::default()
        })
    }
}

/// Fills in `${NAME}` and `${NAME:-default}`. A `$` without braces is for the server's own shell.
fn expand(mut text: &str, environment: &Environment) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${")
        && let Some((inside, after)) = rest.split_once('}')
    {
        let parts = inside.split_once(":-");
        let (name, default) = parts.map_or((inside, None), |(name, it)| (name, Some(it)));
        let value = environment.get(name).or(default);
        let value =
            value.ok_or_else(|| format!("{name} is not set, or holds another server's key"))?;
        expanded.extend([before, value]);
        text = after;
    }
    Ok(expanded + text)
}
