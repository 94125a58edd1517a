//! Other people's programs as tools: test runners in the sandbox, and a public MCP server.

use std::env;

use mm_tests::{Fixture, assert_contains, call, eventually, json, text};
use serde_json::Value;

use crate::servers::installed;

/// The result of one call, as the model gets it.
async fn result_of(fx: &Fixture, tool: &str, arguments: Value) -> String {
    fx.server.script([call(tool, arguments), text("Done.")]);
    fx.mm(["ask", "Go."]).await.success();
    fx.server.last_request().last_text()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn test_runners_work_in_the_sandbox() {
    let mut fx = Fixture::new();
    let programs = ["python/bin", "programs/bin"].map(installed);
    let path = programs
        .into_iter()
        .chain(env::split_paths(&fx.env["PATH"]));
    fx.set_env("PATH", env::join_paths(path).unwrap());
    // Rustup finds its toolchains below the real home.
    let rustup = env::var("RUSTUP_HOME").unwrap_or(env::var("HOME").unwrap() + "/.rustup");
    fx.set_env("RUSTUP_HOME", rustup);
    fx.configure("mode: auto").server.expect_conversations();
    fx.write("../home/.npmrc", "fund=false");
    fx.write("../home/.cargo/credentials.toml", "");

    let manifest = "[package]\nname = 'sample'\nedition = '2024'";
    fx.write("Cargo.toml", manifest);
    fx.write("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 1, 2) }");
    fx.write(
        "test_a.py",
        "def test_writes(tmp_path): (tmp_path / 'a').touch()",
    );
    fx.write("package.json", r#"{"scripts": {"test": "node --test"}}"#);
    fx.write("a.test.js", "require('node:test')('runs', () => {})");

    for (command, verdict) in [
        ("cargo test", "1 passed"),
        ("pytest", "1 passed"),
        ("npm test", "pass 1"),
    ] {
        let output = result_of(&fx, "bash", json!({"command": command})).await;
        assert_contains!(output, verdict);
    }
    // One end of such a pair could send to any socket file.
    let datagrams = "python -c 'from socket import *; socketpair(AF_UNIX, SOCK_DGRAM)'; true";
    let output = result_of(&fx, "bash", json!({"command": datagrams})).await;
    assert_contains!(output, "PermissionError");
}

#[tokio::test]
async fn the_reference_time_server_answers() {
    let fx = Fixture::new();
    let server = json!({"command": installed("python/bin/mcp-server-time")});
    let settings = json!({"mcp": {"time": server}, "allow": ["time__*"]});
    fx.configure(&settings.to_string())
        .server
        .expect_conversations();
    eventually("its tools", async || {
        fx.server.script([text("Hello.")]);
        fx.mm(["ask", "Hello"]).await.success();
        fx.server.last_request().body.contains("time__convert_time")
    })
    .await;

    let noon = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    assert_contains!(
        result_of(&fx, "time__convert_time", noon).await,
        "21:00:00+09:00"
    );
}
