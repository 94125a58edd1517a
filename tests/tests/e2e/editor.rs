//! `mm acp` across a restart and a cancel. `real/editor.py` drives the rest with the official SDK.

use mm_tests::{Fixture, Gate, Process, Reply, eventually, json, text};
use serde_json::Value;

use crate::scenario::prose;

struct Editor {
    bridge: Process,
    session: Value,
}

impl Editor {
    async fn open(fx: &Fixture, servers: Value) -> Self {
        let mut editor = Self {
            bridge: fx.spawn(["acp"]),
            session: Value::Null,
        };
        editor
            .call("initialize", json!({"protocolVersion": 1}))
            .await;
        let opened = editor
            .call(
                "session/new",
                json!({"cwd": fx.project, "mcpServers": servers}),
            )
            .await;
        editor.session = opened["sessionId"].clone();
        editor
    }

    async fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.bridge.send(format!("{message}\n")).await;
    }

    async fn result(&mut self) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.bridge.line().await).unwrap();
            if message.get("method").is_none() {
                return message
                    .get("result")
                    .unwrap_or_else(|| panic!("{message}"))
                    .clone();
            }
        }
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(json!({"id": 1, "method": method, "params": params}))
            .await;
        self.result().await
    }

    async fn prompt(&mut self, text: &str) {
        let params = json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]});
        self.send(json!({"id": 1, "method": "session/prompt", "params": params}))
            .await;
    }
}

#[tokio::test]
async fn an_editors_mcp_servers_outlast_the_daemon() {
    let fx = Fixture::new();
    fx.server.otherwise(text("Hi."));
    let mock = env!("CARGO_BIN_EXE_mock-mcp");
    let started = fx.project.join("started");
    let command = format!("touch {}; exec {mock}", started.display());
    let server = json!({"name": "own", "command": "sh", "args": ["-c", command], "env": []});
    let mut editor = Editor::open(&fx, json!([server])).await;
    fx.restart().await;

    editor.prompt("Hello").await;

    assert_eq!(editor.result().await["stopReason"], "end_turn");
    eventually("the server to start", async || started.exists()).await;
}

#[tokio::test]
async fn a_cancelled_compaction_ends_as_cancelled() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.expect_compactions();
    fx.server
        .script([text("One."), text("Two."), Reply::new().hold(&gate)]);
    let mut editor = Editor::open(&fx, json!([])).await;
    for seed in 0..2 {
        editor.prompt(&prose(seed, 5000)).await;
        editor.result().await;
    }
    editor.prompt("/compact").await;
    gate.reached().await;

    let params = json!({"sessionId": editor.session});
    editor
        .send(json!({"method": "session/cancel", "params": params}))
        .await;

    assert_eq!(editor.result().await["stopReason"], "cancelled");
}
