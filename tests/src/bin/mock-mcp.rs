//! An MCP server for tests, written against the wire format and not the daemon's library.

use std::{
    env, fs,
    io::{self, BufRead},
    path::PathBuf,
    process,
    sync::LazyLock,
    thread,
    time::Duration,
};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::post,
};
use clap::Parser;
use serde_json::{Map, Value, json};

#[derive(Parser)]
struct Arguments {
    /// Stays silent until this file exists.
    #[arg(long)]
    wait_for: Option<PathBuf>,
    /// Serves HTTP to those who bear this key, and prints its URL.
    #[arg(long)]
    http: Option<String>,
    /// Speaks only the revision of 2026-07-28, which has no `initialize`.
    #[arg(long)]
    stateless: bool,
    /// What it says about using its tools.
    #[arg(long)]
    instructions: Option<String>,
    /// A JSON object of more tools: their names and schemas.
    #[arg(long, default_value = "{}")]
    tools: String,
}

static ARGUMENTS: LazyLock<Arguments> = LazyLock::new(Arguments::parse);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments = &*ARGUMENTS;
    while (arguments.wait_for.as_ref()).is_some_and(|file| !file.exists()) {
        thread::sleep(Duration::from_millis(5));
    }
    if let Some(key) = &arguments.http {
        return serve(format!("Bearer {key}")).await;
    }
    for line in io::stdin().lock().lines() {
        if let Some(response) = respond(&serde_json::from_str(&line?)?) {
            println!("{response}");
        }
    }
    Ok(())
}

async fn serve(authorization: String) -> anyhow::Result<()> {
    let handle = move |headers: HeaderMap, Json(message): Json<Value>| async move {
        if (headers.get("authorization")).is_none_or(|given| *given != authorization) {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response();
        }
        match respond(&message) {
            Some(response) if response["error"].is_object() => {
                (StatusCode::BAD_REQUEST, Json(response)).into_response()
            }
            Some(response) => Json(response).into_response(),
            None => StatusCode::ACCEPTED.into_response(),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/mcp", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/mcp", post(handle))).await?)
}

/// Tests talk to it through files in its working directory.
fn respond(message: &Value) -> Option<Value> {
    let parameters = &message["params"];
    let version = &parameters["_meta"]["io.modelcontextprotocol/protocolVersion"];
    if ARGUMENTS.stateless && message.get("id").is_some() && version != "2026-07-28" {
        let error = json!({"code": -32602, "message": "the request names no protocol version"});
        return Some(json!({"jsonrpc": "2.0", "id": message["id"], "error": error}));
    }
    let result = match message["method"].as_str()? {
        "server/discover" if ARGUMENTS.stateless => json!({
            "resultType": "complete", "supportedVersions": [version], "capabilities": {"tools": {}},
            "instructions": ARGUMENTS.instructions, "ttlMs": 0, "cacheScope": "private",
        }),
        "initialize" => json!({
            "protocolVersion": parameters["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "mock", "version": "1"},
            "instructions": ARGUMENTS.instructions,
        }),
        "tools/list" => json!({"tools": tools()}),
        "tools/call" => call(parameters["name"].as_str()?, &parameters["arguments"])?,
        "notifications/cancelled" => return fs::write("cancelled", "").ok().and(None),
        _ => return None,
    };
    Some(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
}

fn tools() -> Vec<Value> {
    let mut names = vec!["pid", "echo", "env", "fail", "hang", "die"];
    names.extend(
        fs::exists("upgraded")
            .unwrap_or(false)
            .then_some("new.tool"),
    );
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
    let tool = |name| json!({"name": name, "description": "A mock.", "inputSchema": schema});
    let more: Map<String, Value> = serde_json::from_str(&ARGUMENTS.tools).expect("an object");
    let more = more
        .iter()
        .map(|(name, schema)| json!({"name": name, "inputSchema": schema}));
    names.into_iter().map(tool).chain(more).collect()
}

fn call(tool: &str, arguments: &Value) -> Option<Value> {
    let given = arguments["text"].as_str().unwrap_or_default();
    if let Some(data) = arguments["webp"].as_str() {
        return Some(
            json!({"content": [{"type": "image", "data": data, "mimeType": "image/webp"}]}),
        );
    }
    let text = match tool {
        "pid" => process::id().to_string(),
        "env" => env::var(given).unwrap_or_else(|_| "unset".into()),
        "hang" => return fs::write("hanging", "").ok().and(None),
        "die" => process::exit(1),
        _ => given.into(),
    };
    Some(json!({"content": [{"type": "text", "text": text}], "isError": tool == "fail"}))
}
