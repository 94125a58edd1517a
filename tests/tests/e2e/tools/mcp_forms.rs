//! MCP as others write it: odd schemas, instructions, the newest revision and `.mcp.json`.

use std::process::Command;

use mm_tests::{Fixture, Process, assert_contains, assert_lacks, json, text};

use super::{
    Agent,
    mcp::{MOCK, agent_with, await_tool},
};

/// What the user is told in a new session.
async fn told(fx: &Fixture) -> String {
    fx.server.expect_conversations().script([text("Hello.")]);
    fx.mm(["ask", "Hello"]).await.success().stderr.clone()
}

/// A mock that serves HTTP to those who bear the key `secret`, and its URL.
async fn listening(more: &[&str]) -> (Process, String) {
    let mut command = Command::new(MOCK);
    command.args(["--http", "secret"]).args(more);
    let mut process = Process::spawn(command);
    let url = process.line().await.trim().to_owned();
    (process, url)
}

#[tokio::test]
async fn a_schema_is_mended_or_its_tool_is_named_and_left_out() {
    let properties = json!({"id": {"$ref": "#/$defs/id"}, "any": true});
    let tools = json!({
        "odd": {"properties": properties, "$defs": {"id": {"type": "string", "pattern": "[a-z]+"}}},
        "far": {"$ref": "https://schemas.example/far"},
        "a.b": {},
        "a_b": {},
    });
    let server = json!({"command": MOCK, "args": ["--tools", tools.to_string()]});
    let agent = agent_with(Fixture::new(), server, "full").await;

    let told = told(&agent.fx).await;

    assert_contains!(
        told,
        "`far` was left out: its schema refers to another document"
    );
    assert_contains!(told, "`a_b` was left out");
    let sent = agent.fx.server.last_request().body;
    assert_contains!(
        sent,
        r#""id":{"description":"(pattern: [a-z]+)","type":"string"}"#
    );
    assert_contains!(sent, r#""any":{"description":"Any value"}"#);
    assert_lacks!(sent, "mock__far");
}

#[tokio::test]
async fn a_servers_instructions_come_with_its_tools() {
    let said = format!("Echo first. {} The end.", "More. ".repeat(1000));
    let server = json!({"command": MOCK, "args": ["--instructions", said]});
    let agent = agent_with(Fixture::new(), server, "full").await;

    assert_contains!(told(&agent.fx).await, "only the first 4 KiB");

    let system = agent.fx.server.last_request().texts("system").concat();
    assert_contains!(system, "mock__ tools says:\nEcho first.");
    assert_lacks!(system, "The end.");
}

#[tokio::test]
async fn a_server_without_initialize_is_spoken_to_in_its_own_revision() {
    let arguments = ["--stateless", "--instructions", "Be brief."];
    let (_process, url) = listening(&arguments).await;
    for server in [
        json!({"command": MOCK, "args": arguments}),
        json!({"url": url, "api_key_env": "KEY"}),
    ] {
        let mut fx = Fixture::new();
        fx.set_env("KEY", "secret");
        let agent = agent_with(fx, server, "full").await;

        assert_eq!(
            agent
                .call("mock__echo", json!({"text": "hello"}))
                .await
                .ok(),
            "hello"
        );

        assert_contains!(agent.fx.server.last_request().body, "Be brief.");
    }
}

#[tokio::test]
async fn mcp_json_starts_nothing_until_it_is_trusted_as_it_reads() {
    let (_process, url) = listening(&[]).await;
    let mut fx = Fixture::new();
    fx.set_env("TOKEN", "secret");
    let launcher = format!("touch started; exec {MOCK}");
    let file = json!({"mcpServers": {
        "near": {"command": "sh", "args": ["-c", launcher], "env": {"X": "${TOKEN}/${UNSET:-usual}"}},
        "far": {"type": "http", "url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}},
    }});
    fx.write(
        ".mcp.json",
        format!("\u{feff}{file:#}").replace('\n', "\r\n"),
    );
    fx.write("mm.yaml", "think: true");
    assert_contains!(told(&fx).await, ".mcp.json is not trusted");
    assert!(!fx.exists("started"));

    assert_contains!(
        fx.mm(["trust"]).await.success().stdout,
        "think, mcp.near, mcp.far"
    );

    await_tool(&fx, "near__").await;
    await_tool(&fx, "far__").await;
    let agent = Agent::with(fx, "full").await;
    assert_eq!(
        agent.call("near__env", json!({"text": "X"})).await.ok(),
        "secret/usual"
    );
    assert!(agent.fx.exists("started"));
    agent.fx.write(".mcp.json", file.to_string());
    assert_contains!(told(&agent.fx).await, ".mcp.json is not trusted");
    assert_lacks!(agent.fx.server.last_request().body, "near__");
}

#[tokio::test]
async fn what_mcp_json_cannot_give_is_named_and_fails_nothing() {
    let mut fx = Fixture::new();
    fx.set_env("MODEL_KEY", "hunter2");
    fx.configure(
        &json!({"api_key_env": "MODEL_KEY", "mcp": {"mine": {"command": MOCK}}}).to_string(),
    );
    fx.write(".mcp.json", "{\n// A comment\n}");
    assert_contains!(told(&fx).await, "not valid JSON");
    assert_contains!(fx.mm(["trust"]).await.stderr, "line 2");

    let file = json!({"mcpServers": {
        "old": {"type": "sse", "url": "http://localhost/sse"},
        "greedy": {"command": MOCK, "env": {"X": "${MODEL_KEY}"}},
        "mine": {"command": "false"},
        "odd": {"command": MOCK, "args": "hunter2"},
    }});
    fx.write(".mcp.json", file.to_string());
    fx.mm(["trust"]).await.success();

    let told = told(&fx).await;
    for cause in [
        "not sse",
        "MODEL_KEY is not set",
        "one of that name",
        "list of strings",
    ] {
        assert_contains!(told, cause);
    }
    assert_lacks!(told, "hunter2");
}
