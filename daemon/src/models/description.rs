//! What a model can do, from the servers that have to be asked about each one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{
    failure::{Failure, count},
    http::Endpoint,
};

/// A black PNG of 64 by 64 pixels. Some models refuse a smaller one.
const TEST_IMAGE: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";
/// How vLLM refuses an image for a model that takes none.
const BLIND: [&str; 2] = ["not a multimodal model", "At most 0 image"];

/// `None` wherever the server does not say.
#[derive(Default)]
pub(super) struct Description {
    pub chats: Option<bool>,
    pub tools: Option<bool>,
    pub vision: Option<bool>,
    pub thinking: Option<bool>,
    pub embedding: Option<bool>,
    pub trained_window: Option<u32>,
    pub parameters: Map<String, Value>,
}

/// By model, beside what tells its versions apart. Asking is too slow to repeat.
#[derive(Default)]
pub(super) struct Descriptions(Mutex<HashMap<String, (Value, Arc<Description>)>>);

impl Descriptions {
    /// `entry` is the model as `/models` has it.
    pub async fn of(&self, endpoint: &Endpoint, model: &str, entry: &Value) -> Arc<Description> {
        // vLLM dates each entry anew in every list, and names the weights as `root`.
        let version = entry.get("root").unwrap_or(&entry["created"]);
        if let Some((_, known)) = self.0.lock().get(model).filter(|(then, _)| then == version) {
            return Arc::clone(known);
        }
        let described = match (endpoint.provider.show, endpoint.provider.counts_chats) {
            (Some(route), _) => endpoint.show(route, model).await,
            (_, Some(route)) => endpoint.try_image(route, model).await,
            _ => None,
        };
        let Some(description) = described.map(Arc::new) else {
            return Arc::default();
        };
        let known = (version.clone(), Arc::clone(&description));
        self.0.lock().insert(model.into(), known);
        description
    }
}

impl Endpoint {
    async fn show(&self, route: &str, model: &str) -> Option<Description> {
        let (url, body) = (self.route(route, model), json!({"model": model}));
        let reply = self.look_up(&url, Some(&body)).await.ok()?;
        let info = &reply["model_info"];
        let architecture = info["general.architecture"].as_str().unwrap_or_default();
        let lines = reply["parameters"].as_str().unwrap_or_default().lines();
        let parameters = lines.filter_map(|line| {
            let (name, value) = line.trim().split_once(char::is_whitespace)?;
            Some((name.to_owned(), serde_json::from_str(value).ok()?))
        });
        let can = |what: &str| Some(reply["capabilities"].as_array()?.contains(&what.into()));
        Some(Description {
            chats: can("completion"),
            tools: can("tools"),
            vision: can("vision"),
            thinking: can("thinking"),
            embedding: can("embedding"),
            trained_window: count(&info[format!("{architecture}.context_length")]),
            parameters: parameters.collect(),
        })
    }

    /// Has the tokens of a chat with an image counted, which does not run the model.
    async fn try_image(&self, route: &str, model: &str) -> Option<Description> {
        let image = json!({"type": "image_url", "image_url": {"url": TEST_IMAGE}});
        let body = json!({"model": model, "messages": [{"role": "user", "content": [image]}]});
        let vision = match self.look_up(&self.route(route, model), Some(&body)).await {
            Ok(reply) => count(&reply["count"]).map(|_| true),
            Err(Failure::Refused { message, .. }) => {
                BLIND.iter().any(|it| message.contains(it)).then_some(false)
            }
            Err(_) => return None,
        };
        Some(Description {
            vision,
            ..Description::default()
        })
    }
}
