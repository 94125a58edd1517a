//! Requests that make a model work: chat, and the extras that some servers have.

use std::{sync::Arc, task::Poll, time::Duration};

use futures_util::{StreamExt, stream};
use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{
    Failure, Probe, Server, Stream,
    scrub::{Body, Scrub},
    slots::Occupied,
};
use crate::core::chat::{Message, Prompt, ToolSpec, Usage};

/// What `sampling` cannot replace.
const RESERVED: [&str; 4] = ["model", "messages", "tools", "stream"];
/// Other names for `max_tokens`, which some servers prefer to it.
const OTHER_LIMITS: [&str; 2] = ["max_completion_tokens", "n_predict"];

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub model: &'a str,
    pub prompt: &'a Prompt,
    pub sampling: &'a Map<String, Value>,
    pub probe: &'a Probe,
    /// If false, the provider's switch turns reasoning off.
    pub reasoning: bool,
    /// Beats the limit in `sampling`.
    pub max_tokens: Option<u32>,
    /// The tools stay in the prompt, so the cache survives.
    pub forbid_calls: bool,
    /// The longest silence. If unset: no limit before the first output, and a generous one after.
    pub watchdog: Option<Duration>,
}

impl Server {
    /// What [`Server::chat`] sends.
    pub fn body(&self, request: &Request) -> Value {
        let Prompt { messages, tools } = request.prompt;
        let mut body = json!({"model": request.model});
        let to_wire = |message: &Arc<Message>| match request.probe.vision {
            // They are from before a switch of models, and would fail every request.
            Some(false) if message.has_images() => message.without_images().to_wire(),
            _ => message.to_wire(),
        };
        body["messages"] = messages.iter().map(to_wire).collect();
        if !tools.is_empty() {
            body["tools"] = tools.iter().map(ToolSpec::to_wire).collect();
        }
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
        if self.provider().progress {
            body["return_progress"] = true.into();
        }
        for (key, value) in request.probe.sampling.iter().chain(request.sampling) {
            let replaced = request.max_tokens.is_some() && OTHER_LIMITS.contains(&&**key);
            if !replaced && !RESERVED.contains(&&**key) {
                body[key] = value.clone();
            }
        }
        if !request.reasoning {
            merge(&mut body, self.provider().reasoning_switch(false));
        }
        if let Some(limit) = request.max_tokens {
            body["max_tokens"] = limit.into();
        }
        if request.forbid_calls && !tools.is_empty() {
            body["tool_choice"] = "none".into();
        }
        body
    }

    pub async fn chat(&self, request: &Request<'_>) -> Result<Stream, Failure> {
        let mut optional = Vec::new();
        if !request.reasoning {
            optional.extend(self.provider().reasoning_switch(false).keys().cloned());
        }
        let url = self.api_route("chat/completions");
        self.complete(&url, self.body(request), optional, request.watchdog)
            .await
    }

    /// Has the server read a prompt, and drops the one token that it has to write.
    pub async fn read_prompt(&self, request: &Request<'_>) -> Result<Usage, Failure> {
        let request = Request {
            max_tokens: Some(1),
            ..*request
        };
        self.chat(&request).await?.usage().await
    }

    /// Posts any request for a completion, streamed or not. If a strict server refuses one of the
    /// `optional` keys by name, the request is sent again without it.
    pub async fn complete(
        &self,
        url: &str,
        mut body: Value,
        mut optional: Vec<String>,
        watchdog: Option<Duration>,
    ) -> Result<Stream, Failure> {
        let (reply, mut slot) = loop {
            let opened = self.open(url, &body, watchdog).await;
            if let Err(Failure::Refused {
                status: 400 | 422,
                message,
            }) = &opened
                && let Some(at) = optional.iter().position(|key| message.contains(key))
                && let Some(fields) = body.as_object_mut()
            {
                fields.shift_remove(&optional.remove(at));
            } else {
                break opened?;
            }
        };
        if body["stream"] == true {
            return Ok(Stream::new(
                self.body_of(reply, Scrub::Errors),
                watchdog,
                slot,
            ));
        }
        let whole = self.json(reply).await?;
        slot.finish();
        Stream::whole(&whole, slot)
    }

    /// Posts a request whose reply is passed on but for the key. Returns its content type and its body.
    pub async fn relay(
        &self,
        url: &str,
        body: &Value,
        watchdog: Option<Duration>,
    ) -> Result<(Option<HeaderValue>, Body), Failure> {
        let (reply, mut slot) = self.open(url, body, watchdog).await?;
        let content_type = reply.headers().get(CONTENT_TYPE).cloned();
        let end = stream::poll_fn(move |_| {
            slot.finish();
            Poll::Ready(None)
        });
        let bytes = self.body_of(reply, Scrub::Everything);
        let bytes = match watchdog {
            Some(limit) => tokio_stream::StreamExt::timeout(bytes, limit)
                .map(|chunk| chunk?)
                .boxed(),
            None => bytes,
        };
        Ok((content_type, bytes.chain(end).boxed()))
    }

    async fn open(
        &self,
        url: &str,
        body: &Value,
        watchdog: Option<Duration>,
    ) -> Result<(Response, Occupied), Failure> {
        let model = body["model"].as_str().unwrap_or_default();
        let mut slot = self.occupy_slot(model).await;
        let reply = self.post(url, body);
        let reply = match watchdog {
            Some(limit) => timeout(limit, reply)
                .await
                .or(Err(Failure::Silent(limit)))?,
            None => reply.await,
        };
        let reply = reply.inspect_err(|_| {
            slot.finish();
            self.forget(model);
        })?;
        self.backend.probes.note_use(model);
        Ok((reply, slot))
    }

    /// The text that the model would read. Only where the probe says `exact`.
    pub async fn render(&self, request: &Request<'_>) -> Result<String, Failure> {
        let url = self.engine_route("apply-template", request.model);
        let url = url.ok_or_else(|| self.cannot("show a prompt"))?;
        let reply = self.look_up(&url, Some(&self.body(request))).await?;
        let prompt = reply["prompt"].as_str().map(String::from);
        prompt.ok_or_else(|| self.cannot("show a prompt"))
    }

    /// Has the server read the beginning of a rendered prompt into its cache.
    pub async fn read_text(&self, model: &str, text: &str) -> Result<Usage, Failure> {
        let url = self.engine_route("completion", model);
        let url = url.ok_or_else(|| self.cannot("read plain text"))?;
        // llama-server b9222 aborts if a recurrent model is sent exactly the text that it holds.
        // With two tokens to write, it is left holding the first of them too.
        let body = json!({
            "model": model, "prompt": text, "cache_prompt": true, "n_predict": 2, "ignore_eos": true,
        });
        self.complete(&url, body, Vec::new(), None)
            .await?
            .usage()
            .await
    }

    /// Makes a copy of the model with another window, and returns its name. The weights are shared.
    pub async fn derive_model(&self, model: &str, window: u32) -> Result<String, Failure> {
        let route = self.provider().create;
        let route = route.ok_or_else(|| self.cannot("copy a model"))?;
        let name = format!("{}-ctx{window}", model.trim_end_matches(":latest"));
        let parameters = json!({"num_ctx": window});
        let body = json!({"model": name, "from": model, "parameters": parameters, "stream": false});
        self.post_json(&self.route(route, model), &body).await?;
        Ok(name)
    }

    fn cannot(&self, what: &str) -> Failure {
        Failure::refused(
            501,
            format!("this {} server cannot {what}", self.provider().name),
        )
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
