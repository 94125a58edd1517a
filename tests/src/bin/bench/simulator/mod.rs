//! A llama-server that plays a script, and accounts for its time from token counts.

mod chat;
mod clock;
mod job;
mod model;

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;
use axum::{
    Json, Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use mm_tests::{
    Cache, MODEL, Options,
    template::{render, tokens},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};

use self::{clock::Clock, job::Job, model::Model};
pub use self::{
    job::Record,
    model::{Purpose, Step},
};
use crate::agents::Name;

/// Tokens a second.
const READ_SPEED: f64 = 500.0;
const WRITE_SPEED: f64 = 30.0;
/// The default of mm's `compaction.idle`, in seconds.
const MM_IDLE: f64 = 0.3;

pub struct Simulator {
    pub url: String,
    pub clock: Clock,
    options: Options,
    /// An agent's own timer runs in real time. It is set short, and this stands in for it.
    idle_before_summary: f64,
    model: Mutex<Model>,
    /// Held by the request that is being served.
    cache: tokio::sync::Mutex<Cache>,
    records: Mutex<Vec<Record>>,
}

impl Simulator {
    pub async fn start(agent: Name, window: usize) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let server = Arc::new(Self {
            url: format!("http://{}/v1", listener.local_addr()?),
            clock: Clock::default(),
            // The slots stand for the copies that llama-server keeps in host memory.
            options: Options {
                window,
                slots: 8,
                drops_reasoning: true,
                continues_answers: true,
                ..Options::default()
            },
            idle_before_summary: if agent == Name::Mm { MM_IDLE } else { 0.0 },
            model: Mutex::new(Model::new(agent)),
            cache: tokio::sync::Mutex::default(),
            records: Mutex::default(),
        });
        let fixed = |body: Value| get(async move || Json(body));
        let routes = Router::new()
            .route("/health", fixed(json!({"status": "ok"})))
            .route("/v1/models", fixed(json!({"data": [{"id": MODEL, "owned_by": "llamacpp", "meta": {"n_ctx": window}}]})))
            .route("/props", fixed(json!({
                "default_generation_settings": {"n_ctx": window},
                "chat_template_caps": {"supports_tools": true},
                "total_slots": 1,
            })))
            .route("/slots", fixed(json!([{"id": 0, "n_ctx": window, "is_processing": false}])))
            .route("/apply-template", post(apply_template))
            .route("/completion", post(generate))
            .route("/v1/chat/completions", post(generate))
            .with_state(server.clone());
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(server)
    }

    /// Sets what the model answers once a prompt holds this question.
    pub fn expect(&self, question: &str, steps: &[Step]) {
        self.model().expect(question, steps);
    }

    /// The requests served so far.
    pub fn records(&self) -> MutexGuard<'_, Vec<Record>> {
        self.records.lock().expect("no job panics")
    }

    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().expect("no job panics")
    }
}

async fn apply_template(
    State(server): State<Arc<Simulator>>,
    Json(body): Json<Value>,
) -> Json<Value> {
    server.clock.stir();
    Json(json!({"prompt": render(&body, &server.options)}))
}

async fn generate(State(server): State<Arc<Simulator>>, Json(body): Json<Value>) -> Response {
    let prompt = body["prompt"]
        .as_str()
        .map_or_else(|| render(&body, &server.options), String::from);
    let (size, window) = (tokens(&prompt), server.options.window);
    if size >= window {
        let error = json!({
            "code": 400,
            "message": format!("request ({size} tokens) exceeds the available context size ({window} tokens), try increasing it"),
            "type": "exceed_context_size_error",
            "n_prompt_tokens": size,
            "n_ctx": window,
        });
        return (StatusCode::BAD_REQUEST, Json(json!({"error": error}))).into_response();
    }
    let kind = if body["stream"] == true {
        "text/event-stream"
    } else {
        "application/json"
    };
    let (client, pieces) = mpsc::unbounded_channel();
    server.clock.request_came();
    let job = Job {
        body,
        prompt,
        client,
    };
    tokio::spawn(async move { job.run(&server).await });
    let pieces = UnboundedReceiverStream::new(pieces).map(Ok::<_, Infallible>);
    ([(CONTENT_TYPE, kind)], Body::from_stream(pieces)).into_response()
}
