//! LM Studio's list of the models on its disk, with the loaded instances of each.

use serde_json::Value;

use super::{description::Description, failure::count, http::Endpoint};

pub(super) struct Library(Vec<Value>);

/// What the library says of one name in `/models`.
pub(super) struct Card {
    /// The model's own name. Each of its instances may have another.
    pub key: String,
    pub loaded: bool,
    pub window: Option<u32>,
    pub slots: Option<u32>,
    pub description: Description,
}

impl Endpoint {
    pub async fn library(&self) -> Option<Library> {
        let url = self.route(self.provider.library?, "");
        // A release without the route answers 200 too, with an `error`.
        match self
            .look_up(&url, None)
            .await
            .ok()?
            .get_mut("models")?
            .take()
        {
            Value::Array(models) => Some(Library(models)),
            _ => None,
        }
    }
}

impl Library {
    pub fn card(&self, name: &str) -> Option<Card> {
        let by_instance = self.0.iter().find_map(|model| {
            let instance = instances(model).iter().find(|it| it["id"] == name)?;
            Some((model, Some(instance)))
        });
        let (model, instance) = by_instance.or_else(|| {
            let model = self.0.iter().find(|model| model["key"] == name)?;
            Some((model, instances(model).first()))
        })?;
        let setting = |key| count(&instance?["config"][key]);
        let (can, embeds) = (&model["capabilities"], model["type"] == "embedding");
        Some(Card {
            key: model["key"].as_str()?.into(),
            loaded: instance.is_some(),
            window: setting("context_length"),
            slots: setting("parallel"),
            description: Description {
                chats: Some(!embeds),
                // It describes tools in its own way to a model that was not trained for them.
                tools: Some(!embeds),
                vision: can["vision"].as_bool(),
                thinking: can["reasoning"].is_object().then_some(true),
                embedding: Some(embeds),
                trained_window: count(&model["max_context_length"]),
                ..Description::default()
            },
        })
    }
}

fn instances(model: &Value) -> &[Value] {
    model["loaded_instances"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}
