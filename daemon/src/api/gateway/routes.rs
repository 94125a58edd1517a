//! The HTTP handlers. Each fetches what `translate` needs, and sends what it returns.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::{Body, HttpBody, to_bytes},
    extract::{FromRequest, Request},
    http::{HeaderMap, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    access,
    error::{Error, Result},
    policy::{Binding, plain_url},
    streaming,
    translate::{
        Fields, Relayed,
        answer::{self, Answer},
        catalogue,
        embed::Embed,
        request::{Completion, Face, Kind, Plan},
    },
    upstream::{Context, Shared, Target},
};
use crate::models::Api;

const MAX_BODY: usize = 64 << 20;
/// A client that dies in the middle of its upload must not keep its connection.
const UPLOAD_LIMIT: Duration = Duration::from_secs(120);
/// How many models are probed at once for the manifest.
const PROBES: usize = 4;

type Cx = Extension<Arc<Context>>;

pub fn router(shared: Arc<Shared>, binding: Binding) -> Router {
    let unsupported =
        || any(async || Error::new(501, "the gateway cannot change the server's models"));
    let relayed = |route| post(async move |cx, request| openai(relay(cx, route, request).await));
    Router::new()
        .route("/", get("Ollama is running"))
        .route("/api/version", get(version))
        .route("/api/tags", get(tags))
        .route("/api/ps", get(Json(json!({"models": []}))))
        .route("/api/show", post(show))
        .route("/api/pull", post(pull))
        .route("/api/chat", post(|cx, body| complete(cx, body, Face::Chat)))
        .route(
            "/api/generate",
            post(|cx, body| complete(cx, body, Face::Generate)),
        )
        .route("/api/embed", post(|cx, body| embed(cx, body, Embed::many)))
        .route(
            "/api/embeddings",
            post(|cx, body| embed(cx, body, Embed::one)),
        )
        .route("/api/create", unsupported())
        .route("/api/copy", unsupported())
        .route("/api/delete", unsupported())
        .route("/api/push", unsupported())
        .route("/api/blobs/{digest}", unsupported())
        .route("/v1/models", get(async |cx| openai(models(cx).await)))
        .route("/v1/chat/completions", relayed("chat/completions"))
        .route("/v1/completions", relayed("completions"))
        .route("/v1/embeddings", relayed("embeddings"))
        .route("/v1/messages", relayed("messages"))
        .route(
            "/v1/messages/count_tokens",
            relayed("messages/count_tokens"),
        )
        .route("/v1/responses", relayed("responses"))
        .route("/.well-known/langertha.json", get(manifest))
        .method_not_allowed_fallback(async || Error::new(405, "method not allowed"))
        .fallback(async || Error::new(404, "the gateway has no such route"))
        .layer(middleware::from_fn_with_state(
            (shared, binding),
            access::guard,
        ))
}

/// A JSON object, whatever its content type says.
struct Posted {
    fields: Fields,
    bytes: usize,
}

impl<S: Sync> FromRequest<S> for Posted {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let body = upload(request).await?;
        let (fields, bytes) = (Fields::parse(&body)?, body.len());
        Ok(Self { fields, bytes })
    }
}

async fn upload(request: Request) -> Result<Bytes> {
    let too_large = || Error::new(413, format!("the body is over {} MiB", MAX_BODY >> 20));
    let body = request.into_body();
    if body.size_hint().lower() > MAX_BODY as u64 {
        return Err(too_large());
    }
    let body = timeout(UPLOAD_LIMIT, to_bytes(body, MAX_BODY)).await;
    let body = body.map_err(|_| Error::new(408, "the body took over two minutes to arrive"))?;
    body.map_err(|_| too_large())
}

async fn version(cx: Cx) -> Json<Value> {
    Json(json!({"version": cx.policy.version()}))
}

async fn tags(cx: Cx) -> Result<Json<Value>> {
    let (_, names) = cx.catalogue().await?;
    Ok(Json(catalogue::tags(&names, Timestamp::now())))
}

async fn models(cx: Cx) -> Result<Json<Value>> {
    let (_, names) = cx.catalogue().await?;
    Ok(Json(catalogue::openai_models(&names, Timestamp::now())))
}

async fn show(cx: Cx, mut body: Posted) -> Result<Json<Value>> {
    let Target { listed, mut model } = cx.target(&body.fields.model()?).await?;
    // A probe only advises.
    let _ = model.refresh().await;
    let capabilities = cx.capabilities(&listed, &model);
    Ok(Json(catalogue::show(
        &listed,
        &capabilities,
        model.window(),
        Timestamp::now(),
    )))
}

async fn pull(cx: Cx, mut body: Posted) -> Result<Response> {
    let asked = body.fields.model()?;
    let (_, names) = cx.catalogue().await?;
    catalogue::check_served(&names, &asked)?;
    Ok(lines(format!("{}\n", json!({"status": "success"})).into()))
}

async fn manifest(cx: Cx, headers: HeaderMap) -> Result<impl IntoResponse> {
    let as_dialled = || {
        plain_url(&format!(
            "http://{}",
            headers.get(header::HOST)?.to_str().ok()?
        ))
    };
    let root = cx.policy.public_url.clone().or_else(as_dialled);
    let root = root.ok_or_else(|| Error::invalid("send a Host header"))?;
    // With the server down, the endpoints are still true.
    let mut models = Vec::new();
    if let Ok((server, names)) = cx.catalogue().await {
        let (cx, server) = (&cx, &server);
        let described = stream::iter(names.into_models()).map(|model| async move {
            let probed = cx.probed(server, model.id.as_deref()?).await;
            let capabilities = cx.capabilities(&model, &probed);
            Some((model.name, capabilities))
        });
        models.extend(
            described
                .buffered(PROBES)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten(),
        );
    }
    let headers = [
        (header::CACHE_CONTROL, "private, no-store"),
        (header::VARY, "Authorization"),
    ];
    Ok((
        headers,
        Json(catalogue::manifest(&root, cx.policy.key.is_some(), &models)),
    ))
}

async fn complete(cx: Cx, mut body: Posted, face: Face) -> Result<Response> {
    let asked = body.fields.model()?;
    let model = cx.target(&asked).await?.model;
    let (provider, probe) = (model.server().provider(), model.probe());
    let mut job = match Plan::new(face, body.fields, provider)? {
        Plan::Run(job) => job,
        Plan::Load { reason } => {
            return Ok(whole(answer::loaded(
                face,
                &asked,
                reason,
                Timestamp::now(),
            )));
        }
    };
    if !job.tools.is_empty() && probe.tools == Some(false) {
        return Err(Error::invalid(format!("{asked} does not support tools")));
    }
    let api = match job.kind {
        Kind::Chat => Api::OpenAi("chat/completions"),
        Kind::Raw => Api::OpenAi("completions"),
        Kind::Infill if provider.engine.is_some() => Api::Llama("infill"),
        Kind::Infill => return Err(Error::invalid(format!("{asked} does not support insert"))),
    };
    job.address(model.name(), &probe.sampling);
    let settings = &cx.policy.settings;
    let id_prefix = format!("call_{:08x}", Uuid::new_v4().as_fields().0);
    let admitted = cx.admit(&model, body.bytes).await?;
    let mut answer = Answer::new(
        asked,
        &job,
        settings.recover_calls,
        id_prefix,
        Timestamp::now(),
    );
    let Completion {
        body,
        optional,
        stream,
        ..
    } = job;
    let mut pieces = admitted.lease.complete(api, body.into(), optional).await?;
    if stream {
        return Ok(lines(streaming::body(
            streaming::lines(pieces, answer),
            admitted,
        )));
    }
    let mut out = Vec::new();
    while !answer.write(pieces.next().await?, Timestamp::now(), &mut out)? {}
    Ok(whole(out))
}

async fn embed(
    cx: Cx,
    mut body: Posted,
    parse: fn(Fields) -> Result<Embed>,
) -> Result<Json<Value>> {
    let asked = body.fields.model()?;
    let model = cx.target(&asked).await?.model;
    let embed = parse(body.fields)?;
    let mut reply = Value::Null;
    if let Some(request) = embed.request(model.name()) {
        reply = cx
            .admit(&model, body.bytes)
            .await?
            .lease
            .embed(&request)
            .await?;
    }
    Ok(Json(embed.answer(&asked, reply)?))
}

/// Passes a request on as it is, but for the model's name. A server that lacks the route says so.
async fn relay(cx: Cx, route: &'static str, request: Request) -> Result<Response> {
    let body = upload(request).await?;
    let (mut request, bytes) = (Relayed::parse(&body)?, body.len());
    drop(body);
    let model = cx.target(&request.model()?).await?.model;
    let admitted = cx.admit(&model, bytes).await?;
    let (streams, body) = (request.streams(), request.for_model(model.name()));
    let relayed = admitted.lease.relay(Api::OpenAi(route), &body, streams);
    let (content_type, reply) = relayed.await?;
    let headers = content_type.map(|value| [(header::CONTENT_TYPE, value)]);
    Ok((headers, streaming::body(reply, admitted)).into_response())
}

fn openai(result: Result<impl IntoResponse>) -> Response {
    result.map_or_else(Error::into_openai_response, IntoResponse::into_response)
}

fn lines(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}

fn whole(json: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
