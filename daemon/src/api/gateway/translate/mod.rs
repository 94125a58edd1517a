//! Between Ollama's JSON and OpenAI's. No I/O and no clock.

pub mod answer;
pub mod capabilities;
pub mod catalogue;
pub mod embed;
mod messages;
pub mod names;
pub mod request;
#[cfg(test)]
mod tests;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::error::{Error, Result};

/// An object as Ollama reads one: letter case does not matter in keys, and null means absent.
#[derive(Default, Deserialize)]
#[serde(from = "Map<String, Value>")]
pub struct Fields(Map<String, Value>);

impl From<Map<String, Value>> for Fields {
    fn from(map: Map<String, Value>) -> Self {
        let present = map.into_iter().filter(|(_, value)| !value.is_null());
        Self(
            present
                .map(|(key, value)| (key.to_lowercase(), value))
                .collect(),
        )
    }
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        if body.trim_ascii().is_empty() {
            return Err(Error::invalid("missing request body"));
        }
        serde_json::from_slice(body)
            .map_err(|error| Error::invalid(format!("unreadable body: {error}")))
    }

    /// Older clients say `name`, and the `ollama` command leaves `model` empty.
    pub fn model(&mut self) -> Result<String> {
        let model = match self.text("model")? {
            Some(model) => Some(model),
            None => self.text("name")?,
        };
        model.ok_or_else(|| Error::invalid("model is required"))
    }

    pub fn into_map(self) -> Map<String, Value> {
        self.0
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.0.shift_remove(key).map(serde_json::from_value);
        value
            .transpose()
            .map_err(|error| Error::invalid(format!("{key}: {error}")))
    }

    fn or_default<T: DeserializeOwned + Default>(&mut self, key: &str) -> Result<T> {
        Ok(self.take(key)?.unwrap_or_default())
    }

    /// An empty string means absent too.
    fn text(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.take::<String>(key)?.filter(|text| !text.is_empty()))
    }
}
