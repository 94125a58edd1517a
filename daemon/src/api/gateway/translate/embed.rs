//! Both of Ollama's embedding routes, over OpenAI's one.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, Fields, Result};

pub struct Embed {
    inputs: Vec<String>,
    dimensions: Option<usize>,
    /// The older route, with one text and one vector.
    single: bool,
}

#[derive(Deserialize)]
struct Vector {
    #[serde(default)]
    index: usize,
    embedding: Vec<f64>,
}

impl Embed {
    /// `/api/embed`.
    pub fn many(mut request: Fields) -> Result<Self> {
        let inputs = match request.or_default("input")? {
            Value::Null => Vec::new(),
            Value::String(text) if text.is_empty() => Vec::new(),
            Value::String(text) => vec![text],
            list => serde_json::from_value(list)
                .map_err(|_| Error::invalid("input must be a string or an array of strings"))?,
        };
        let dimensions = request.take("dimensions")?.filter(|&it| it > 0);
        Ok(Self {
            inputs,
            dimensions,
            single: false,
        })
    }

    /// `/api/embeddings`.
    pub fn one(mut request: Fields) -> Result<Self> {
        let inputs = request.text("prompt")?.into_iter().collect();
        Ok(Self {
            inputs,
            dimensions: None,
            single: true,
        })
    }

    /// `None` if there is nothing to ask the server.
    pub fn request(&self, model: &str) -> Option<Value> {
        let mut request = json!({"model": model, "input": self.inputs});
        if let Some(dimensions) = self.dimensions {
            request["dimensions"] = dimensions.into();
        }
        (!self.inputs.is_empty()).then_some(request)
    }

    pub fn answer(&self, model: &str, mut reply: Value) -> Result<Value> {
        let data = reply.get_mut("data").map(Value::take).unwrap_or_default();
        let mut vectors: Vec<Vector> = serde_json::from_value(data).unwrap_or_default();
        if vectors.len() != self.inputs.len() {
            return Err(Error::new(
                502,
                "the server did not return one embedding for each input",
            ));
        }
        vectors.sort_by_key(|vector| vector.index);
        let mut vectors = vectors.into_iter().map(|it| self.shortened(it.embedding));
        if self.single {
            return Ok(json!({"embedding": vectors.next().unwrap_or_default()}));
        }
        let tokens = reply["usage"]["prompt_tokens"].as_u64().unwrap_or(0);
        Ok(
            json!({"model": model, "embeddings": vectors.collect::<Value>(), "prompt_eval_count": tokens}),
        )
    }

    /// llama-server ignores `dimensions`. Ollama cuts the vector and scales it to length 1.
    fn shortened(&self, mut vector: Vec<f64>) -> Vec<f64> {
        if let Some(dimensions) = self.dimensions.filter(|&it| it < vector.len()) {
            vector.truncate(dimensions);
            let length = vector.iter().map(|x| x * x).sum::<f64>().sqrt();
            vector
                .iter_mut()
                .for_each(|x| *x /= length.max(f64::MIN_POSITIVE));
        }
        vector
    }
}
