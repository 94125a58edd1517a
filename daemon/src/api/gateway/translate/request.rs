//! A request to `/api/chat` or `/api/generate` becomes one request to the server.

use std::sync::Arc;

use serde_json::{Map, Number, Value, json};

use super::{Error, Fields, Result, messages};
use crate::core::{chat::ToolSpec, provider::Provider};

const SAMPLERS: [&str; 5] = [
    "temperature",
    "top_p",
    "seed",
    "presence_penalty",
    "frequency_penalty",
];
const MORE_SAMPLERS: [&str; 3] = ["top_k", "min_p", "repeat_penalty"];
const EFFORTS: [&str; 4] = ["low", "medium", "high", "max"];

/// Which of Ollama's two routes the client called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Face {
    Chat,
    Generate,
}

pub enum Plan {
    /// It only asks to load or unload the model.
    Load {
        reason: &'static str,
    },
    Run(Completion),
}

/// Which of the server's routes gets the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Chat,
    Raw,
    Infill,
}

/// The request to the server, and how its answer is to be read.
pub struct Completion {
    pub face: Face,
    pub kind: Kind,
    pub body: Map<String, Value>,
    /// Keys of the body that a strict server may refuse, and that it can do without.
    pub optional: Vec<String>,
    pub stream: bool,
    /// The tools that the model may call.
    pub tools: Arc<[ToolSpec]>,
    pub wants_thinking: bool,
}

impl Plan {
    pub fn new(face: Face, mut request: Fields, row: &Provider) -> Result<Self> {
        let mut completion = Completion {
            face,
            kind: Kind::Chat,
            body: Map::new(),
            optional: Vec::new(),
            stream: request.take("stream")?.unwrap_or(true),
            tools: Arc::default(),
            wants_thinking: false,
        };
        let has_work = match face {
            Face::Chat => completion.chat(&mut request, row)?,
            Face::Generate => completion.generate(&mut request, row)?,
        };
        if !has_work {
            let unloads = request.take("keep_alive")?.is_some_and(|it| is_zero(&it));
            let reason = if unloads { "unload" } else { "load" };
            return Ok(Self::Load { reason });
        }
        completion.options(request.or_default("options")?, row)?;
        completion.format(request.or_default("format")?);
        completion.think(request.or_default("think")?, row)?;
        completion.set("stream", completion.stream);
        if completion.stream {
            completion.set("stream_options", json!({"include_usage": true}));
        }
        Ok(Self::Run(completion))
    }
}

impl Completion {
    /// Names the model, and adds those of its own settings that the client did not replace.
    pub fn address(&mut self, model: &str, sampling: &Map<String, Value>) {
        self.body.shift_insert(0, "model".into(), model.into());
        for (key, value) in sampling {
            self.body.entry(key).or_insert_with(|| value.clone());
        }
    }

    fn chat(&mut self, request: &mut Fields, row: &Provider) -> Result<bool> {
        let history = messages::translate(request.or_default("messages")?, row.reasoning_keys)?;
        let has_work = !history.is_empty();
        self.set("messages", history);
        let tools: Vec<Value> = request.or_default("tools")?;
        let choice: Option<Value> = request.take("tool_choice")?;
        if choice.as_ref().is_none_or(|choice| choice != "none") {
            self.tools = tools.iter().filter_map(tool).collect();
        }
        if !tools.is_empty() {
            self.set("tools", tools);
        }
        if let Some(choice) = choice {
            self.set("tool_choice", choice);
        }
        Ok(has_work)
    }

    fn generate(&mut self, request: &mut Fields, row: &Provider) -> Result<bool> {
        let Some(prompt) = request.text("prompt")? else {
            return Ok(false);
        };
        let system = request.text("system")?;
        let content = messages::content(prompt, request.or_default("images")?);
        let raw = request.or_default("raw")?;
        let context: Vec<Value> = request.or_default("context")?;
        if raw && (system.is_some() || request.text("template")?.is_some() || !context.is_empty()) {
            return Err(Error::invalid(
                "raw mode does not support template, system, or context",
            ));
        }
        let suffix = request.text("suffix")?;
        if (raw || suffix.is_some()) && !content.is_string() {
            return Err(Error::invalid("images cannot go with raw or suffix"));
        }
        if let Some(suffix) = suffix {
            self.kind = Kind::Infill;
            self.set("input_prefix", content);
            self.set("input_suffix", suffix);
        } else if raw && row.raw_prompts {
            self.kind = Kind::Raw;
            self.set("prompt", content);
            // Without the key, vLLM writes 16 tokens.
            self.set("max_tokens", Value::Null);
        } else if raw {
            return Err(Error::invalid(
                "the server behind this gateway does not support raw prompts",
            ));
        } else {
            let system = system.map(|text| json!({"role": "system", "content": text}));
            let user = json!({"role": "user", "content": content});
            self.set(
                "messages",
                system.into_iter().chain([user]).collect::<Value>(),
            );
        }
        Ok(true)
    }

    fn options(&mut self, mut options: Fields, row: &Provider) -> Result<()> {
        for key in SAMPLERS {
            if let Some(number) = options.take::<Number>(key)? {
                self.set(key, number);
            }
        }
        for key in MORE_SAMPLERS.into_iter().filter(|_| row.more_samplers) {
            if let Some(number) = options.take::<Number>(key)? {
                let alias = row.penalty_alias.filter(|_| key == "repeat_penalty");
                for key in [key].into_iter().chain(alias) {
                    self.set(key, number.clone());
                    self.optional.push(key.into());
                }
            }
        }
        // To Ollama, zero and below mean no limit. llama-server would stop after one token.
        if let Some(limit) = options.take::<f64>("num_predict")?.filter(|&it| it >= 1.0) {
            self.set("max_tokens", limit as i32);
        }
        match options.or_default("stop")? {
            Value::Null => {}
            Value::Array(words) if words.is_empty() => {}
            stop => self.set("stop", stop),
        }
        Ok(())
    }

    fn format(&mut self, format: Value) {
        let format = match format {
            Value::String(word) if word == "json" => json!({"type": "json_object"}),
            Value::Object(schema) => {
                json!({"type": "json_schema", "json_schema": {"name": "ollama_format", "schema": schema}})
            }
            _ => return,
        };
        self.set("response_format", format);
    }

    fn think(&mut self, think: Value, row: &Provider) -> Result<()> {
        self.wants_thinking = !matches!(think, Value::Null | Value::Bool(false));
        match think {
            Value::Null => {}
            Value::Bool(on) => {
                let switch = row.reasoning_switch(on);
                self.optional.extend(switch.keys().cloned());
                self.body.extend(switch);
            }
            Value::String(effort) if EFFORTS.contains(&&*effort) => {
                self.set("reasoning_effort", effort);
            }
            _ => {
                return Err(Error::invalid(
                    "think must be true, false, low, medium, high or max",
                ));
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.body.insert(key.into(), value.into());
    }
}

fn tool(tool: &Value) -> Option<ToolSpec> {
    let function = &tool["function"];
    let name = function["name"].as_str()?;
    Some(ToolSpec {
        name: name.into(),
        other_names: crate::tools::other_names(name),
        description: String::new(),
        parameters: function["parameters"].clone(),
    })
}

/// A number of seconds, or a duration such as `0s`.
fn is_zero(duration: &Value) -> bool {
    let number = |text: &str| text.trim_end_matches(char::is_alphabetic).parse().ok();
    duration.as_f64().or_else(|| number(duration.as_str()?)) == Some(0.0)
}
