//! The built-in engine, with a real llama-server.

mod caches;
mod life;
mod tuning;

use mm_tests::{Fixture, json};
use serde_json::Value;

use crate::servers::{babble, checkout, installed};

/// A private mm whose engine runs a model of `packaging/model`, with a template in `packaging`.
fn fixture(model: &str, template: &str) -> Fixture {
    let template = checkout("packaging").join(template);
    let settings = json!({
        "provider": "builtin",
        "model": installed(&format!("models/{model}.gguf")),
        "engine": {
            "command": installed("llama/bin/llama-server"),
            "args": ["--chat-template-file", template, "--ctx-size", "8192", "--threads", "1", "--flash-attn", "off"],
        },
        "sampling": babble(10),
        "tools": ["read"],
        "preread": false,
    });
    let fx = Fixture::new();
    fx.write(&fx.config, settings.to_string());
    fx
}

async fn status(fx: &Fixture) -> Value {
    fx.mm(["engine", "status", "--json"]).await.success().json()
}

async fn pid(fx: &Fixture) -> Option<u32> {
    status(fx).await["pid"].as_u64().map(|pid| pid as u32)
}
