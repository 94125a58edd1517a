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

use std::collections::HashMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::error::{Error, Result};
use crate::core::chat::arguments::{Arguments, quoted};

/// An object as Ollama reads one: letter case does not matter in keys, and null means absent.
/// Values stay JSON text until they are taken, since parsing would round a long integer.
#[derive(Default, Deserialize)]
#[serde(from = "Arguments")]
pub struct Fields(HashMap<String, Box<RawValue>>);

impl From<Arguments> for Fields {
    fn from(Arguments(members): Arguments) -> Self {
        let present = members.into_iter().filter(|(_, it)| it.get() != "null");
        Self(present.map(|(key, it)| (key.to_lowercase(), it)).collect())
    }
}

/// A request that goes on to the server as it was written, but for the model's name.
pub struct Relayed(Arguments);

impl Relayed {
    pub fn parse(body: &[u8]) -> Result<Self> {
        parse(body).map(Self)
    }

    pub fn streams(&self) -> bool {
        let mut members = self.0.0.iter();
        members.any(|(key, value)| key == "stream" && value.get() == "true")
    }

    /// Takes the model's name out, in any letter case of its key.
    pub fn model(&mut self) -> Result<String> {
        let names = (self.0.0).extract_if(.., |(key, _)| key.eq_ignore_ascii_case("model"));
        Fields::from(Arguments(names.collect())).model()
    }

    pub fn for_model(mut self, model: &str) -> Box<RawValue> {
        self.0.0.insert(0, ("model".into(), quoted(model)));
        RawValue::from_string(self.0.to_json()).expect("it was written as JSON")
    }
}

fn parse(body: &[u8]) -> Result<Arguments> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if body.trim_ascii().is_empty() {
        return Err(Error::invalid("missing request body"));
    }
    // Text that is kept raw escapes the parser's limit on nesting, which also guards the server.
    let checked = serde_json::from_slice::<Value>(body).map(drop);
    checked
        .and_then(|()| serde_json::from_slice(body))
        .map_err(|error| Error::invalid(format!("unreadable body: {error}")))
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self> {
        parse(body).map(Self::from)
    }

    /// Older clients say `name`, and the `ollama` command leaves `model` empty.
    pub fn model(&mut self) -> Result<String> {
        let model = match self.text("model")? {
            Some(model) => Some(model),
            None => self.text("name")?,
        };
        model.ok_or_else(|| Error::invalid("model is required"))
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.0.remove(key).map(|it| serde_json::from_str(it.get()));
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
