//! Each dialect's routes, and what its probes say.

use std::sync::Arc;

use axum::{body::to_bytes, extract, response::Response};
use serde_json::{Value, json};

use super::{
    Dialect::{self, Dmr, LlamaCpp, LlamaSwap, Llmman, LmStudio, Ollama, OpenAi, Vllm},
    Reply, Request, Shared, State, capture,
    chat::{Exchange, error},
    reply::read_capture,
    request::string,
    status, stream, template,
};

/// Larger than any served window, so that a client that takes it for one is found out.
const TRAINED_WINDOW: usize = 1 << 20;

enum Routed {
    Answer(Box<Exchange>),
    Plain(Reply),
}

pub async fn handle(state: extract::State<Shared>, request: extract::Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return stream::send(status(400, "the body broke off")).await;
    };
    let request = Request {
        method: head.method.to_string(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        headers: head.headers,
        json: Arc::new(serde_json::from_slice(&body).unwrap_or_default()),
        body: String::from_utf8_lossy(&body).into(),
        prompt_tokens: 0,
        cached_tokens: 0,
    };
    let routed = state.lock().route(request);
    match routed {
        Routed::Answer(exchange) => stream::answer(*exchange, state.0).await,
        Routed::Plain(reply) => stream::send(reply).await,
    }
}

impl State {
    fn route(&mut self, request: Request) -> Routed {
        let dialect = self.options.dialect;
        let full_path = request.path.clone();
        // llama-swap relays the rest of such a path to that model's llama-server, and starts it.
        let upstream = full_path.strip_prefix("/upstream/");
        let upstream = upstream.and_then(|rest| Some(rest.split_at(rest.find('/')?)));
        let upstream = upstream.filter(|_| dialect == LlamaSwap);
        let refusal = self.intercept(&request);
        let refusal = refusal.or_else(|| self.load(upstream?.0));
        let (dialect, path) = upstream.map_or((dialect, &*full_path), |(_, path)| (LlamaCpp, path));
        let reply = match (refusal, dialect, path) {
            (Some(refusal), ..) => refusal,
            (_, Dmr, _) if request.header("x-preload-only").is_some() => self
                .load(request.model())
                .unwrap_or_else(|| status(200, "")),
            (_, _, "/v1/chat/completions") | (_, Dmr, "/engines/v1/chat/completions") => {
                return Routed::Answer(Box::new(self.chat(request)));
            }
            (_, LlamaCpp, "/completion") => return Routed::Plain(self.completion(request)),
            _ => self.probe(dialect, path, &request),
        };
        self.others.push(request);
        Routed::Plain(reply)
    }

    fn intercept(&self, request: &Request) -> Option<Reply> {
        if let Some(reply) = self.routes.get(&request.path) {
            return Some(reply.clone().resolve(request));
        }
        if self.options.loading {
            return Some(capture("llamacpp/error-503-loading.txt"));
        }
        let key = format!("Bearer {}", self.options.key.as_ref()?);
        let is_public =
            self.options.dialect == LlamaCpp && matches!(&*request.path, "/health" | "/v1/models");
        let refused = !is_public && request.header("authorization") != Some(&key);
        refused.then(|| capture("llamacpp/error-401.txt"))
    }

    fn probe(&mut self, dialect: Dialect, path: &str, request: &Request) -> Reply {
        let options = self.options.clone();
        let window = options.publishes_window.then_some(options.window);
        let loaded = options.loaded.iter();
        let body = match (dialect, path) {
            (_, "/v1/models") | (Dmr, "/engines/v1/models") => {
                let models = options.models.iter().map(|model| self.entry(model));
                json!({"object": "list", "data": models.collect::<Value>()})
            }
            (LlamaCpp, "/health") => json!({"status": "ok"}),
            (LlamaSwap, "/health") => return status(200, "OK"),
            (LlamaCpp | Llmman, "/props") => return self.props(request),
            (LlamaCpp, "/slots") => (0..options.slots)
                .map(|id| json!({"id": id, "n_ctx": window, "is_processing": false}))
                .collect(),
            (LlamaCpp, "/apply-template") => match template::try_render(&request.json, &options) {
                Ok(prompt) => json!({"prompt": prompt}),
                Err(refusal) => return error(400, "invalid_request_error", &refusal),
            },
            (LlamaCpp, "/tokenize") => {
                if let Some(missing) = options.router.then(|| self.load(request.model())).flatten() {
                    return missing;
                }
                json!({"tokens": vec![0; template::tokens(string(&request.json["content"]))]})
            }
            (Vllm, "/tokenize") if options.vision => json!({"count": 20}),
            (Vllm, "/tokenize") => return error(400, "BadRequestError", "it is not a multimodal model"),
            (LmStudio, "/api/v1/models") => {
                let card = |model: &String| {
                    let config = json!({"context_length": window, "parallel": options.slots});
                    let instance = json!({"id": model, "config": config});
                    json!({
                        "type": "llm", "key": model, "max_context_length": TRAINED_WINDOW,
                        "loaded_instances": Vec::from_iter(options.is_loaded(model).then_some(instance)),
                        "capabilities": {"vision": options.vision, "trained_for_tool_use": options.tools},
                    })
                };
                json!({"models": options.models.iter().map(card).collect::<Value>()})
            }
            (LlamaSwap, "/running") => {
                let running = loaded.map(|model| json!({"model": model, "state": "ready"}));
                json!({"running": running.collect::<Value>()})
            }
            (Ollama, "/") => return status(200, "Ollama is running"),
            (Ollama | Llmman, "/api/version") => json!({"version": "0.24.0"}),
            (Ollama | Llmman, "/api/tags") => {
                let names = options.models.iter().map(|model| dialect.listed(model));
                let models = names.map(|name| json!({"name": name, "model": name}));
                json!({"models": models.collect::<Value>()})
            }
            (Ollama | Llmman, "/api/ps") => {
                let names = loaded.map(|model| dialect.listed(model));
                let models =
                    names.map(|name| json!({"name": name, "model": name, "context_length": window}));
                json!({"models": models.collect::<Value>()})
            }
            (Ollama | Llmman, "/api/generate") => match self.load(request.model()) {
                None => json!({"model": request.model(), "response": "", "done": true}),
                Some(_) => return status(404, json!({"error": "model not found"})),
            },
            (Ollama, "/api/show") => return self.show(request),
            (Ollama, "/api/create") => {
                self.options.models.push(request.model().into());
                json!({"status": "success"})
            }
            (Dmr, "/engines/_configure") => {
                let model = parameter(request, "model");
                let config = json!({"context-size": window});
                let entry = json!({"Backend": "llama.cpp", "Model": model, "Mode": "completion", "Config": config});
                window.map(|_| entry).into_iter().collect()
            }
            (Dmr, "/engines/ps") => loaded
                .map(|model| json!({"backend_name": "llama.cpp", "model_name": dialect.listed(model), "mode": "completion"}))
                .collect(),
            (Dmr, _) if let Some(name) = path.strip_prefix("/engines/v1/models/") => {
                match options.find(&decode(name)) {
                    Some(model) => self.entry(&model),
                    None => return status(404, "model not found\n"),
                }
            }
            (LmStudio, _) => json!({"error": "Unexpected endpoint or method."}),
            (LlamaCpp, _) => return capture("llamacpp/error-404.txt"),
            _ => return status(404, "404 page not found"),
        };
        status(200, body)
    }

    /// A model as `/models` lists it.
    fn entry(&self, model: &str) -> Value {
        let options = &self.options;
        let owner = match options.dialect {
            Dmr => "docker",
            LlamaSwap => "llama-swap",
            LmStudio => "organization_owner",
            Ollama => "library",
            other => other.provider(),
        };
        let id = options.dialect.listed(model);
        let mut entry = json!({"id": id, "object": "model", "created": 1, "owned_by": owner});
        if options.router || options.dialect == Llmman {
            let state = if options.is_loaded(model) {
                "loaded"
            } else {
                "unloaded"
            };
            entry["status"] = json!({"value": state});
        } else if options.publishes_window && options.dialect == LlamaCpp {
            entry["meta"] = json!({"n_ctx": options.window, "n_ctx_train": TRAINED_WINDOW});
        } else if options.publishes_window && matches!(options.dialect, OpenAi | Vllm) {
            entry["max_model_len"] = options.window.into();
        }
        entry
    }

    fn props(&mut self, request: &Request) -> Reply {
        let is_llmman = self.options.dialect == Llmman;
        if self.options.router || is_llmman {
            let Some(model) = parameter(request, "model") else {
                let mut stub = parse_capture("llamacpp/props-router.json");
                if is_llmman {
                    stub["default_generation_settings"]["n_ctx"] = 4096.into();
                }
                return status(200, stub);
            };
            let may_load =
                !is_llmman && parameter(request, "autoload").is_none_or(|v| v != "false");
            if !may_load && !self.options.is_loaded(&model) {
                let code = if is_llmman { 404 } else { 400 };
                return error(code, "invalid_request_error", "model is not loaded");
            }
            if let Some(missing) = self.load(&model) {
                return missing;
            }
        }
        let options = &self.options;
        let mut props = parse_capture("llamacpp/props.json");
        let window = options.publishes_window.then_some(options.window);
        props["default_generation_settings"]["n_ctx"] = json!(window);
        props["media_marker"] = format!("<__media_{}__>", self.starts).into();
        props["total_slots"] = options.slots.into();
        props["model_alias"] = json!(options.loaded);
        props["modalities"]["vision"] = options.vision.into();
        props["chat_template_caps"]["supports_tools"] = options.tools.into();
        props["chat_template_caps"]["supports_tool_calls"] =
            (options.tools && options.shows_calls).into();
        status(200, props)
    }

    fn show(&self, request: &Request) -> Reply {
        let options = &self.options;
        if options.find(request.model()).is_none() {
            let error = format!("model '{}' not found", request.model());
            return status(404, json!({"error": error}));
        }
        let tools = options.tools.then_some("tools");
        let vision = options.vision.then_some("vision");
        let capabilities = [Some("completion"), tools, vision].into_iter().flatten();
        let body = json!({
            "capabilities": capabilities.collect::<Value>(),
            "parameters": "temperature                    0.6\ntop_p                          0.95",
            "model_info": {"general.architecture": "llama", "llama.context_length": TRAINED_WINDOW},
        });
        status(200, body)
    }
}

fn parse_capture(name: &str) -> Value {
    serde_json::from_str(&read_capture(name)).expect("a JSON capture")
}

fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = request.query.split('&').filter_map(|p| p.split_once('='));
    pairs.find_map(|(key, value)| (key == name).then(|| decode(value)))
}

/// Undoes the only escapes that a model's name needs.
fn decode(name: &str) -> String {
    name.replace("%2F", "/").replace("%3A", ":")
}
