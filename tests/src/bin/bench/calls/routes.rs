//! The gateway's routes, each to the last byte of its reply.

use anyhow::{Result, ensure};
use mm_tests::{MODEL, Reply, json, status};
use reqwest::Method;

use super::{World, timed};
use crate::filler::Filler;

pub async fn measure(world: &World) -> Result<()> {
    let World {
        fx, size, question, ..
    } = world;
    let mut filler = Filler::new(0);
    fx.server.set(|options| {
        options
            .models
            .extend((1..size / 5).map(|number| format!("model{number}")));
    });
    fx.server
        .otherwise(Reply::new().text_in_pieces(&filler.prose(size * 10..size * 10), 4));
    let vectors = |count| {
        let vector = |index| json!({"index": index, "embedding": vec![0.123_456_789; 768]});
        status(200, json!({"data": Vec::from_iter((0..count).map(vector))}))
    };
    let roles = ["user", "assistant"]
        .into_iter()
        .cycle()
        .take(*size as usize * 2 - 1);
    let messages: Vec<_> = roles
        .map(|role| json!({"role": role, "content": filler.prose(200..200)}))
        .collect();
    let inputs: Vec<_> = (0..*size).map(|_| filler.prose(200..200)).collect();
    let gateway = fx.gateway().await;
    // The history is made up.
    fx.server.expect_new_prefix();

    let get = |path| (path, "", None, 0);
    let post = |path, body| (path, "", Some(body), 0);
    for (path, variant, body, embeddings) in [
        get("/"),
        get("/api/version"),
        get("/api/ps"),
        get("/api/tags"),
        get("/v1/models"),
        get("/.well-known/langertha.json"),
        post("/api/show", json!({"model": MODEL})),
        post("/api/pull", json!({"model": MODEL})),
        post("/api/chat", json!({"model": MODEL, "messages": messages})),
        (
            "/api/chat",
            ", not streamed",
            Some(json!({"model": MODEL, "messages": messages, "stream": false})),
            0,
        ),
        post("/api/generate", json!({"model": MODEL, "prompt": question})),
        post(
            "/v1/chat/completions",
            json!({"model": MODEL, "messages": messages, "stream": true}),
        ),
        (
            "/api/embed",
            "",
            Some(json!({"model": MODEL, "input": inputs})),
            *size,
        ),
        (
            "/api/embeddings",
            "",
            Some(json!({"model": MODEL, "prompt": question})),
            1,
        ),
        (
            "/v1/embeddings",
            "",
            Some(json!({"model": MODEL, "input": inputs})),
            *size,
        ),
    ] {
        fx.server.route("/v1/embeddings", vectors(embeddings));
        world
            .time(&format!("`{path}`{variant}"), async || {
                let request = match &body {
                    Some(body) => gateway.posting(path, body),
                    None => gateway.request(Method::GET, path),
                };
                timed(async {
                    let reply = request.send().await?;
                    ensure!(reply.status().is_success(), "{}", reply.text().await?);
                    Ok(reply.bytes().await?)
                })
                .await
            })
            .await?;
    }
    Ok(())
}
