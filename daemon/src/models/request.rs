//! The body of a chat request.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{manner::Manner, model::Model, result_images, template::EarlierReasoning};
use crate::core::{
    chat::{Message, Prompt, ToolSpec},
    think::Effort,
};

/// What `sampling` cannot replace.
const RESERVED: [&str; 4] = ["model", "messages", "tools", "stream"];
/// Other names for `max_tokens`, which some servers prefer to it.
const OTHER_LIMITS: [&str; 2] = ["max_completion_tokens", "n_predict"];

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub prompt: &'a Prompt,
    /// If false, the provider's switch turns reasoning off.
    pub reasoning: bool,
    pub effort: Option<Effort>,
    /// Beats the limit in `sampling`.
    pub max_tokens: Option<u32>,
    /// The tools stay in the prompt, so the cache survives.
    pub forbid_calls: bool,
    pub demand: Option<&'a Demand>,
}

/// What a reply is held to. It acts on sampling and leaves the prompt as it is.
#[derive(Clone)]
pub enum Demand {
    Call,
    /// Text that is JSON of this schema.
    Json(Arc<Value>),
}

impl Model {
    /// A request as the settings have it.
    pub fn request<'a>(&self, prompt: &'a Prompt) -> Request<'a> {
        Request {
            prompt,
            reasoning: self.settings().think,
            effort: self.settings().effort,
            max_tokens: None,
            forbid_calls: false,
            demand: None,
        }
    }

    /// The most tokens of reasoning in one step. A limit of the server's own in `sampling` replaces it.
    pub fn think_budget(&self) -> Option<u32> {
        let (settings, key) = (self.settings(), self.server().provider().budget_key);
        let is_replaced = key.is_some_and(|key| settings.sampling.contains_key(key));
        Some(settings.think_budget).filter(|&tokens| tokens > 0 && !is_replaced)
    }

    /// The keys of a request that turn reasoning off, or set its level and budget.
    pub(super) fn reasoning_keys(&self, request: &Request) -> Map<String, Value> {
        let provider = self.server().provider();
        if !request.reasoning {
            return provider.reasoning_switch(false);
        }
        // Ollama refuses a level for a model that does not reason.
        let effort = request
            .effort
            .filter(|_| self.probe().thinking != Some(false));
        let mut keys = effort
            .map(|it| provider.reasoning_at(it))
            .unwrap_or_default();
        if let (Some(key), Some(tokens)) = (provider.budget_key, self.think_budget()) {
            keys.insert(key.into(), tokens.into());
        }
        keys
    }

    pub fn body(&self, request: &Request) -> Value {
        self.body_in(self.manner(), request)
    }

    pub(super) fn body_in(&self, manner: Manner, request: &Request) -> Value {
        let Prompt { messages, tools } = request.prompt;
        let mut body = json!({"model": self.name()});
        let messages = manner.spell(messages.iter().map(|it| self.visible(it)).collect());
        body["messages"] = messages.iter().map(|it| it.to_wire()).collect();
        if !self.server().provider().images_in_results
            && let Some(messages) = body["messages"].as_array_mut()
        {
            result_images::move_to_user(messages);
        }
        if !tools.is_empty() {
            body["tools"] = tools.iter().map(ToolSpec::to_wire).collect();
        }
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
        if self.server().provider().progress {
            body["return_progress"] = true.into();
        }
        for (key, value) in self
            .probe()
            .sampling
            .iter()
            .chain(&self.settings().sampling)
        {
            let replaced = request.max_tokens.is_some() && OTHER_LIMITS.contains(&&**key);
            if !replaced && !RESERVED.contains(&&**key) {
                body[key] = value.clone();
            }
        }
        merge(&mut body, self.reasoning_keys(request));
        if let Some(EarlierReasoning::KeptBy(name, value)) = self.template().map(|it| it.reasoning)
            && let Value::Null | Value::Object(_) = body["chat_template_kwargs"]
            && body["chat_template_kwargs"][name].is_null()
        {
            body["chat_template_kwargs"][name] = value.into();
        }
        if let Some(limit) = request.max_tokens {
            body["max_tokens"] = limit.into();
        }
        if request.forbid_calls && !tools.is_empty() {
            body["tool_choice"] = "none".into();
        }
        match request.demand {
            Some(Demand::Call) => body["tool_choice"] = "required".into(),
            Some(Demand::Json(schema)) => {
                let schema = json!({"name": "reply", "schema": schema});
                body["response_format"] = json!({"type": "json_schema", "json_schema": schema});
            }
            None => {}
        }
        body
    }

    /// Images from before a switch to a model that cannot see would fail every request.
    fn visible(&self, message: &Arc<Message>) -> Arc<Message> {
        match self.probe().vision == Some(false) && message.has_images() {
            true => Arc::new(message.without_images()),
            false => message.clone(),
        }
    }
}

/// One level deep, so that the user's other `chat_template_kwargs` stay.
fn merge(body: &mut Value, more: Map<String, Value>) {
    for (key, value) in more {
        match (&mut body[key], value) {
            (Value::Object(present), Value::Object(more)) => present.extend(more),
            (place, value) => *place = value,
        }
    }
}
