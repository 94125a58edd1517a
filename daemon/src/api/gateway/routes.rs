//! The HTTP handlers. Each fetches what `translate` needs, and sends what it returns.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::{Body, HttpBody, to_bytes},
    extract::{FromRequest, Request},
    http::{HeaderMap, Uri, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::{
    Place, access,
    error::{Error, Result},
    policy::plain_url,
    streaming,
    translate::{
        Fields,
        answer::{self, Answer},
        catalogue,
        embed::Embed,
        request::{Face, Job, Kind, Plan},
    },
    upstream::{Context, Shared, Target, quick_probe},
};
use crate::models::Load;

const MAX_BODY: usize = 64 << 20;
/// A client that dies in the middle of its upload must not keep its connection.
const UPLOAD_LIMIT: Duration = Duration::from_secs(120);
/// How many models are probed at once for the manifest.
const PROBES: usize = 4;

type Cx = Extension<Arc<Context>>;

pub fn router(shared: Arc<Shared>, place: Place) -> Router {
    let unsupported =
        || any(async || Error::new(501, "the gateway cannot change the server's models"));
    let relayed = || post(async |cx, uri, request| openai(relay(cx, uri, request).await));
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
        .route("/v1/chat/completions", relayed())
        .route("/v1/embeddings", relayed())
        .route("/.well-known/langertha.json", get(manifest))
        .method_not_allowed_fallback(async || Error::new(405, "method not allowed"))
        .fallback(async || Error::new(404, "the gateway has no such route"))
        .layer(middleware::from_fn_with_state(
            (shared, place),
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
        let too_large = || Error::new(413, format!("the body is over {} MiB", MAX_BODY >> 20));
        let body = request.into_body();
        if body.size_hint().lower() > MAX_BODY as u64 {
            return Err(too_large());
        }
        let body = timeout(UPLOAD_LIMIT, to_bytes(body, MAX_BODY)).await;
        let body = body.map_err(|_| Error::new(408, "the body took over two minutes to arrive"))?;
        let body = body.map_err(|_| too_large())?;
        let (fields, bytes) = (Fields::parse(&body)?, body.len());
        Ok(Self { fields, bytes })
    }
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
    let Target { server, id, model } = cx.target(&body.fields.model()?).await?;
    let probe = server.probe(&id, Load::Never).await;
    let windows = probe
        .window
        .into_iter()
        .chain(cx.policy.settings.context_window);
    let capabilities = cx.capabilities(&model, &probe);
    Ok(Json(catalogue::show(
        &model,
        &capabilities,
        windows.min(),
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
            let probe = quick_probe(server, model.id.as_deref()?).await;
            let capabilities = cx.capabilities(&model, &probe);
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
    let target = cx.target(&asked).await?;
    let Target { server, id, .. } = &target;
    let mut job = match Plan::new(face, body.fields, server.provider())? {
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
    let probe = target.probe().await;
    if !job.tools.is_empty() && probe.tools == Some(false) {
        return Err(Error::invalid(format!("{asked} does not support tools")));
    }
    let url = match job.kind {
        Kind::Chat => server.api_route("chat/completions"),
        Kind::Raw => server.api_route("completions"),
        Kind::Infill => server
            .engine_route("infill", id)
            .ok_or_else(|| Error::invalid(format!("{asked} does not support insert")))?,
    };
    job.address(id, &probe.sampling);
    let settings = &cx.policy.settings;
    let id_prefix = format!("call_{:08x}", Uuid::new_v4().as_fields().0);
    let turn = cx.wait_for_turn(&target, probe, body.bytes).await?;
    let mut answer = Answer::new(
        asked,
        &job,
        settings.recover_calls,
        id_prefix,
        Timestamp::now(),
    );
    let Job {
        body,
        optional,
        stream,
        ..
    } = job;
    // An answer that is not streamed is silent for as long as it takes.
    let watchdog = settings.watchdog.filter(|_| stream);
    let mut pieces = server
        .complete(&url, body.into(), optional, watchdog)
        .await?;
    if stream {
        return Ok(lines(streaming::body(
            streaming::lines(target.server, pieces, answer),
            turn,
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
    let target = cx.target(&asked).await?;
    let embed = parse(body.fields)?;
    let mut reply = Value::Null;
    if let Some(request) = embed.request(&target.id) {
        let _turn = cx
            .wait_for_turn(&target, target.probe().await, body.bytes)
            .await?;
        let url = target.server.api_route("embeddings");
        reply = target.server.post_json(&url, &request).await?;
    }
    Ok(Json(embed.answer(&asked, reply)?))
}

/// Passes an OpenAI request on as it is, but for the model's name.
async fn relay(cx: Cx, uri: Uri, body: Result<Posted>) -> Result<Response> {
    let Posted { mut fields, bytes } = body?;
    let target = cx.target(&fields.model()?).await?;
    let turn = cx
        .wait_for_turn(&target, target.probe().await, bytes)
        .await?;
    let mut request = Value::from(fields.into_map());
    request["model"] = target.id.into();
    let url = target
        .server
        .api_route(uri.path().trim_start_matches("/v1/"));
    let watchdog = cx
        .policy
        .settings
        .watchdog
        .filter(|_| request["stream"] == true);
    let (content_type, reply) = target.server.relay(&url, &request, watchdog).await?;
    let headers = content_type.map(|value| [(header::CONTENT_TYPE, value)]);
    Ok((headers, streaming::body(reply, turn)).into_response())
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
