//! Which models a server has, and which of them are loaded.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    description::{Description, Descriptions},
    failure::{Failure, count},
    http::Endpoint,
    library::Card,
};
use crate::core::provider::Names;

/// How many models are asked about at once.
const LOOKUPS: usize = 4;
/// The states in which a model takes no memory, in the words of any server.
const ABSENT: [&str; 8] = [
    "downloaded",
    "downloading",
    "failed",
    "not-loaded",
    "shutdown",
    "sleeping",
    "stopped",
    "unloaded",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub id: String,
    pub loaded: bool,
    pub window: Option<u32>,
    /// It is another name for a model of the same list.
    pub is_alias: bool,
}

pub(super) struct Entry {
    pub id: String,
    /// The model that answers to `id`, which may be an alias.
    pub target: String,
    /// `None` if the server does not say.
    pub loaded: Option<bool>,
    /// Also while it starts or stops.
    pub may_hold_memory: bool,
    /// The window that it is loaded with.
    pub running_window: Option<u32>,
    pub listed_window: Option<u32>,
    pub slots: Option<u32>,
    /// Set where it came with the list.
    description: Option<Arc<Description>>,
    /// As `/models` has it.
    pub json: Value,
}

/// A model that the server says it has started.
struct Process {
    name: String,
    ready: bool,
    window: Option<u32>,
}

impl Entry {
    fn from_card(id: String, card: Card, json: Value) -> Self {
        Self {
            id,
            target: card.key,
            loaded: Some(card.loaded),
            may_hold_memory: card.loaded,
            running_window: card.window,
            listed_window: None,
            slots: card.slots,
            description: Some(Arc::new(card.description)),
            json,
        }
    }

    pub async fn describe(&self, endpoint: &Endpoint, known: &Descriptions) -> Arc<Description> {
        match &self.description {
            Some(description) => Arc::clone(description),
            None => known.of(endpoint, &self.id, &self.json).await,
        }
    }
}

impl Endpoint {
    /// The models that can chat, as far as that can be told.
    pub async fn chat_models(&self, descriptions: &Descriptions) -> Result<Vec<Listed>, Failure> {
        let entries = self.entries(false).await?;
        let ids = Vec::from_iter(entries.iter().map(|entry| entry.id.clone()));
        let entries = stream::iter(entries).map(async |entry| {
            let chats = match self.provider.counts_chats {
                // That route tells only of images.
                Some(_) => None,
                None => entry.describe(self, descriptions).await.chats,
            };
            let name = entry.id.to_lowercase();
            let chats = chats.unwrap_or(!name.contains("embed") && !name.contains("rerank"));
            chats.then(|| Listed {
                loaded: entry.loaded.unwrap_or(!self.provider.unloads),
                window: entry.running_window.or(entry.listed_window),
                is_alias: entry.id != entry.target && ids.contains(&entry.target),
                id: entry.id,
            })
        });
        let listed: Vec<_> = entries.buffered(LOOKUPS).collect().await;
        Ok(listed.into_iter().flatten().collect())
    }

    pub async fn entries(&self, with_unlisted: bool) -> Result<Vec<Entry>, Failure> {
        let row = self.provider;
        let states = async {
            match self.library().await {
                Some(library) => (Some(library), None),
                None => (None, self.running().await),
            }
        };
        let (listed, (library, running)) = tokio::join!(self.list(), states);
        let entry = |json: Value| {
            let id = json["id"].as_str()?.to_owned();
            if let Some(card) = library.as_ref().and_then(|it| it.card(&id)) {
                return Some(Entry::from_card(id, card, json));
            }
            let target = row.listed_target.and_then(|at| json.pointer(at)?.as_str());
            let target = target.unwrap_or(&id).to_owned();
            let process = running
                .iter()
                .flatten()
                .find(|it| row.same_model(&target, &it.name));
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
                slots: None,
                description: None,
                id,
                target,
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
