//! Which models a server has, and which of them are loaded.

use std::{collections::HashMap, sync::Arc};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{
    failure::{Failure, count},
    http::Endpoint,
};
use crate::core::provider::Names;

/// How many models are asked about at once.
const LOOKUPS: usize = 4;
/// The states in which a model takes no memory, in the words of any server.
const ABSENT: [&str; 5] = ["failed", "not-loaded", "shutdown", "stopped", "unloaded"];

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: String,
    pub loaded: bool,
    pub window: Option<u32>,
}

pub(super) struct Entry {
    pub id: String,
    /// `None` if the server does not say.
    pub loaded: Option<bool>,
    /// Also while it starts or stops.
    pub may_hold_memory: bool,
    /// The window that it is loaded with.
    pub running_window: Option<u32>,
    pub listed_window: Option<u32>,
    /// As `/models` has it.
    pub json: Value,
}

/// A model that the server says it has started.
struct Process {
    name: String,
    ready: bool,
    window: Option<u32>,
}

/// What Ollama says of a model.
#[derive(Default)]
pub(super) struct Description {
    pub capabilities: Option<Vec<String>>,
    pub trained_window: Option<u32>,
    pub parameters: Map<String, Value>,
}

/// By model and its date. Ollama reads the model's file for each, which is too slow to repeat.
#[derive(Default)]
pub(super) struct Descriptions(Mutex<HashMap<String, (Value, Arc<Description>)>>);

impl Description {
    pub fn can(&self, capability: &str) -> Option<bool> {
        Some(
            self.capabilities
                .as_ref()?
                .iter()
                .any(|it| it == capability),
        )
    }

    fn from_reply(reply: &Value) -> Self {
        let info = &reply["model_info"];
        let architecture = info["general.architecture"].as_str().unwrap_or_default();
        let lines = reply["parameters"].as_str().unwrap_or_default().lines();
        let parameters = lines.filter_map(|line| {
            let (name, value) = line.trim().split_once(char::is_whitespace)?;
            Some((name.to_owned(), serde_json::from_str(value).ok()?))
        });
        Self {
            capabilities: serde_json::from_value(reply["capabilities"].clone()).ok(),
            trained_window: count(&info[format!("{architecture}.context_length")]),
            parameters: parameters.collect(),
        }
    }
}

impl Descriptions {
    pub async fn of(&self, endpoint: &Endpoint, entry: &Entry) -> Arc<Description> {
        let Some(route) = endpoint.provider.show else {
            return Arc::default();
        };
        let date = &entry.json["created"];
        if let Some((_, known)) = self
            .0
            .lock()
            .get(&entry.id)
            .filter(|(then, _)| then == date)
        {
            return Arc::clone(known);
        }
        let (url, body) = (endpoint.route(route, &entry.id), json!({"model": entry.id}));
        let Ok(reply) = endpoint.look_up(&url, Some(&body)).await else {
            return Arc::default();
        };
        let description = Arc::new(Description::from_reply(&reply));
        self.0
            .lock()
            .insert(entry.id.clone(), (date.clone(), Arc::clone(&description)));
        description
    }
}

impl Endpoint {
    /// The models that can chat, as far as that can be told.
    pub async fn chat_models(&self, descriptions: &Descriptions) -> Result<Vec<Listed>, Failure> {
        let entries = stream::iter(self.entries(false).await?).map(async |entry| {
            let chats = descriptions.of(self, &entry).await.can("completion");
            let name = entry.id.to_lowercase();
            let chats = chats.unwrap_or(!name.contains("embed") && !name.contains("rerank"));
            chats.then(|| Listed {
                loaded: entry.loaded.unwrap_or(!self.provider.unloads),
                window: entry.running_window.or(entry.listed_window),
                id: entry.id,
            })
        });
        let listed: Vec<_> = entries.buffered(LOOKUPS).collect().await;
        Ok(listed.into_iter().flatten().collect())
    }

    pub async fn entries(&self, with_unlisted: bool) -> Result<Vec<Entry>, Failure> {
        let row = self.provider;
        let (listed, running) = tokio::join!(self.list(), self.running());
        let entry = |json: Value| {
            let id = json["id"].as_str()?.to_owned();
            let process = running
                .iter()
                .flatten()
                .find(|it| row.same_model(&id, &it.name));
            // llama-swap's status says "loaded" of a model that is starting or stopping too.
            let status = json["status"]["value"].as_str();
            let (loaded, may_hold_memory) = match (&running, status) {
                (Some(_), _) => (Some(process.is_some_and(|it| it.ready)), process.is_some()),
                (None, Some(status)) => (Some(status == "loaded"), !ABSENT.contains(&status)),
                (None, None) => (None, true),
            };
            let mut windows = row.listed_window.iter();
            Some(Entry {
                loaded,
                may_hold_memory,
                running_window: process.filter(|it| it.ready).and_then(|it| it.window),
                listed_window: windows.find_map(|at| count(json.pointer(at)?)),
                id,
                json,
            })
        };
        let mut entries: Vec<_> = listed?.into_iter().filter_map(entry).collect();
        // llama-swap leaves the models that are marked `unlisted` out of its list.
        for Process { name, .. } in running.iter().flatten().filter(|_| with_unlisted) {
            if !entries.iter().any(|it| row.same_model(&it.id, name)) {
                entries.extend(entry(json!({"id": name})));
            }
        }
        Ok(entries)
    }

    /// The entries of `/models`.
    pub async fn list(&self) -> Result<Vec<Value>, Failure> {
        let mut reply = self.look_up(&self.api_route("models"), None).await?;
        match reply.get_mut("data").map(Value::take).unwrap_or(reply) {
            Value::Array(entries) => Ok(entries),
            // Ollama's way to say that it has none.
            Value::Null => Ok(Vec::new()),
            _ => Err(Failure::refused(
                502,
                "the server's reply is not a list of models",
            )),
        }
    }

    /// `None` if the server does not tell.
    async fn running(&self) -> Option<Vec<Process>> {
        let source = self.provider.running.as_ref()?;
        let reply = self
            .look_up(&self.route(source.route, ""), None)
            .await
            .ok()?;
        let entries = reply.pointer(source.list)?.as_array().into_iter().flatten();
        let started = entries.filter(|it| !ABSENT.iter().any(|absent| it["state"] == *absent));
        let process = |entry: &Value| {
            Some(Process {
                name: entry[source.name].as_str()?.to_owned(),
                ready: source.state.is_none_or(|state| entry["state"] == state),
                window: source.window.and_then(|key| count(&entry[key])),
            })
        };
        Some(started.filter_map(process).collect())
    }

    /// The entry that a request for `model` would get.
    pub fn find<'a>(&self, entries: &'a [Entry], model: &str) -> Option<&'a Entry> {
        let row = self.provider;
        if let ([only], Names::AnyIfAlone) = (entries, &row.names)
            && only.loaded.is_none()
        {
            return Some(only);
        }
        let has_alias = |entry: &Entry| {
            let aliases = entry
                .json
                .pointer(row.listed_aliases)
                .and_then(Value::as_array);
            aliases.is_some_and(|aliases| aliases.iter().any(|alias| alias == model))
        };
        let exact = entries.iter().find(|entry| entry.id == model);
        exact.or_else(|| {
            entries
                .iter()
                .find(|it| row.same_model(&it.id, model) || has_alias(it))
        })
    }
}
