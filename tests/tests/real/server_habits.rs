//! What a real llama-server refuses, and what wakes it.

use mm_tests::{eventually, json};

use crate::servers::LlamaServer;

#[tokio::test]
async fn schemas_that_it_refuses_as_written_are_taken_once_mended() {
    let server = LlamaServer::start();
    let fx = server.fixture();
    let properties = json!({
        "loose": {"type": "string", "pattern": "[a-z]+"},
        "any": true,
        "long": {"type": ["string", "null"], "minLength": 3000},
        "size": {"type": "integer", "minimum": 0, "exclusiveMinimum": true},
        "list": {"type": "array"},
        "again": {"oneOf": [{"$ref": "#"}, {"type": "text"}]},
    });
    let tools = json!({"odd": {"type": "object", "properties": properties}});
    let mock = json!({
        "command": env!("CARGO_BIN_EXE_mock-mcp"),
        "args": ["--tools", tools.to_string()],
        "tools": ["odd"],
    });
    let settings = json!({"mcp": {"mock": mock}, "tools": [], "system_prompt": "Hi.", "sampling": {"max_tokens": 2}});
    fx.configure(&settings.to_string());

    let is_answered_with_it = async || {
        let session = fx.session("").await;
        let turn = session.turn("Hello").await;
        assert!(!turn.answers().is_empty(), "{turn:#?}");
        !turn.notice_text().contains("MCP server")
    };
    eventually("the tool to be offered", is_answered_with_it).await;
}

#[tokio::test]
async fn one_that_sleeps_is_woken_when_the_user_begins_to_type() {
    let server = LlamaServer::with_flags("smol135", "tools.jinja", &["--sleep-idle-seconds", "2"]);
    let fx = server.fixture();
    fx.configure("{preread: true, tools: [], system_prompt: Hi.}");
    let sleeps = || server.call("props", None)["is_sleeping"] == true;
    let session = fx.session("s").await;
    eventually("the server to sleep", async || sleeps()).await;

    session.preread("").await;

    eventually("the server to wake", async || !sleeps()).await;
}
