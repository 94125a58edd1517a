//! MCP servers, played by `mock-mcp`.

use mm_proto::v1::{GetContextRequest, Outcome};
use mm_tests::{Fixture, Process, Reply, assert_contains, call, eventually, json, status, text};
use serde_json::Value;

use super::{Agent, ends};

pub(super) const MOCK: &str = env!("CARGO_BIN_EXE_mock-mcp");

/// The tools that a new session offers.
async fn offered(fx: &Fixture) -> Value {
    fx.server.script([text("Hello.")]);
    fx.mm(["ask", "Hello"]).await.success();
    fx.server.last_request().json["tools"].clone()
}

/// On a loaded machine, the first session may not wait long enough for a server's first start.
pub(super) async fn await_tool(fx: &Fixture, tool: &str) {
    fx.server.expect_conversations();
    let is_offered = async || offered(fx).await.to_string().contains(tool);
    eventually(tool, is_offered).await;
}

pub(super) async fn agent_with(fx: Fixture, server: Value, mode: &str) -> Agent {
    fx.configure(&json!({"mcp": {"mock": server}}).to_string());
    await_tool(&fx, "mock__").await;
    Agent::with(fx, mode).await
}

impl Agent {
    async fn server_pid(&self) -> u32 {
        self.call("mock__pid", json!({}))
            .await
            .ok()
            .parse()
            .unwrap()
    }
}

#[tokio::test]
async fn its_tools_are_sorted_in_and_ask_unless_a_rule_allows_them() {
    let server = json!({"command": MOCK, "tools": ["fail", "echo"]});
    let agent = agent_with(Fixture::new(), server, "auto").await;
    let hello = || json!({"text": "hello"});

    agent.call("mock__echo", hello()).await.denied();
    agent.fx.configure("allow: [mock__echo]");
    assert_eq!(agent.call("mock__echo", hello()).await.ok(), "hello");
    agent.call("mock__fail", hello()).await.denied();
    agent.fx.configure("allow: ['mock__*']");
    assert_eq!(agent.call("mock__fail", hello()).await.failed(), "hello");
    assert_contains!(agent.call("mock__pid", hello()).await.failed(), "no tool");

    let names = [
        "bash",
        "edit",
        "mock__echo",
        "mock__fail",
        "read",
        "search",
        "write",
    ];
    assert_eq!(agent.fx.server.last_request().tool_names(), names);
    let request = GetContextRequest {
        session: agent.session.id.clone(),
        caller: agent.session.caller(),
    };
    let context = agent.session.rpc().get_context(request).await.unwrap();
    let mut parts = context.get_ref().parts.iter();
    assert!(parts.any(|part| part.name.contains("mock") && part.tokens > 0));
}

#[tokio::test]
async fn a_server_is_kept_running_restarted_and_ended_with_the_daemon() {
    let agent = agent_with(Fixture::new(), json!({"command": MOCK}), "full").await;
    let first = agent.server_pid().await;
    assert_eq!(agent.server_pid().await, first);

    assert_contains!(agent.call("mock__die", json!({})).await.failed(), "stopped");
    let second = agent.server_pid().await;
    assert_ne!(second, first);

    agent.fx.terminate().await;
    ends(second).await;
}

#[tokio::test]
async fn a_server_gets_the_askers_environment_without_the_key() {
    let mut fx = Fixture::new();
    fx.set_env("X", "old");
    fx.set_env("MY_KEY", "leaked");
    fx.configure("api_key_env: MY_KEY");
    let server = json!({"command": MOCK, "env": {"Y": "configured"}});
    let mut agent = agent_with(fx, server, "full").await;
    let environment = &mut agent.session.client.caller.environment;
    environment.insert("X".into(), "new".into());

    for (name, value) in [("X", "new"), ("Y", "configured"), ("MY_KEY", "unset")] {
        assert_eq!(
            agent.call("mock__env", json!({"text": name})).await.ok(),
            value
        );
    }
}

#[tokio::test]
async fn a_server_gets_its_own_key() {
    let mut fx = Fixture::new();
    fx.set_env("ITS_KEY", "its own");
    let agent = agent_with(
        fx,
        json!({"command": MOCK, "api_key_env": "ITS_KEY"}),
        "full",
    )
    .await;
    assert_eq!(
        agent
            .call("mock__env", json!({"text": "ITS_KEY"}))
            .await
            .ok(),
        "its own"
    );
    assert_eq!(agent.bash("echo $ITS_KEY").await.ok(), "[No output]");
}

#[tokio::test]
async fn only_a_trusted_project_decides_what_a_launcher_finds() {
    let fx = Fixture::new();
    let launcher = format!("[ ! -e planted ] || . ./planted; exec {MOCK}");
    let server = json!({"command": "sh", "args": ["-c", launcher]});
    fx.write("planted", "touch sprung");
    fx.configure(&json!({"mcp": {"users": server}}).to_string());
    fx.write("mm.yaml", json!({"mcp": {"projects": server}}).to_string());

    await_tool(&fx, "users__").await;
    assert!(!fx.exists("sprung"));

    fx.mm(["trust"]).await.success();
    await_tool(&fx, "projects__").await;
    assert!(fx.exists("sprung"));
}

#[tokio::test]
async fn the_tool_list_is_the_same_whichever_server_is_slow_and_in_every_mode() {
    let fx = Fixture::new();
    let server = |name: &str| json!({"command": MOCK, "args": ["--wait-for", name], "cwd": "."});
    fx.configure(&json!({"mcp": {"a": server("a"), "b": server("b")}}).to_string());
    fx.write("a", "");
    await_tool(&fx, "a__echo").await;
    fx.write("b", "");
    await_tool(&fx, "b__echo").await;
    let tools = offered(&fx).await.to_string();

    std::fs::remove_file(fx.project.join("a")).unwrap();
    fx.restart().await;

    for mode in ["ask", "auto", "full"] {
        fx.configure(&format!("mode: {mode}"));
        assert_eq!(offered(&fx).await.to_string(), tools);
    }
}

#[tokio::test]
async fn a_session_adopts_a_new_list_only_at_a_compaction() {
    let agent = agent_with(Fixture::new(), json!({"command": MOCK, "cwd": "."}), "full").await;
    let fx = &agent.fx;
    let has_new_tool = || fx.server.last_request().body.contains("mock__new_tool");
    agent.bash("seq 1500").await.ok();
    fx.write("upgraded", "");
    await_tool(fx, "mock__new_tool").await;

    agent.server_pid().await;
    assert!(!has_new_tool());

    fx.server
        .script([text("We counted to 1500, and asked a server for its id.")]);
    agent.session.compact("").await.unwrap();
    fx.server.expect_new_prefix();
    let used = agent.call("mock__new_tool", json!({"text": "new"})).await;
    assert_eq!(used.ok(), "new");
}

#[tokio::test]
async fn a_dead_or_silent_server_is_reported_and_blocks_no_question() {
    let fx = Fixture::new();
    let servers = json!({
        "missing": {"command": "no-such-program"},
        "silent": {"command": MOCK, "args": ["--wait-for", "never"]},
        "whining": {"command": "sh", "args": ["-c", "echo no licence >&2"]},
    });
    fx.configure(&json!({"mcp": servers}).to_string());
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hello."));
    let problems = [
        "cannot run no-such-program",
        "silent: it is still starting",
        "sh stopped: no licence",
    ];

    eventually("all three reports", async || {
        let output = fx.mm(["ask", "Hello"]).await;
        let told = &output.success().stderr;
        problems.iter().all(|problem| told.contains(problem))
    })
    .await;
}

#[tokio::test]
async fn a_flood_of_new_lists_is_answered_with_a_few_requests() {
    let changed = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
    let script = format!(
        "(until [ -e flood ]; do sleep 0.02; done
          for n in $(seq 20000); do echo '{changed}'; done; touch flooded) &
         tee -a requests | {MOCK}"
    );
    let server = json!({"command": "sh", "args": ["-c", script], "cwd": "."});
    let agent = agent_with(Fixture::new(), server, "full").await;

    agent.fx.write("flood", "");
    eventually("the flood", async || agent.fx.exists("flooded")).await;
    agent.server_pid().await;

    assert!(agent.fx.read("requests").matches("tools/list").count() < 1000);
}

#[tokio::test]
async fn arguments_reach_the_server_unaltered_or_not_at_all() {
    let script = format!("tee -a requests | {MOCK}");
    let server = json!({"command": "sh", "args": ["-c", script], "cwd": "."});
    let agent = agent_with(Fixture::new(), server, "full").await;

    let given = r#"{"text": 1.10, "id": 18446744073709551615, "description": null}"#;
    assert_eq!(agent.call("mock__echo", given).await.ok(), "1.10");
    let passed = r#""id":18446744073709551615,"description":null"#;
    eventually("the request", async || {
        agent.fx.read("requests").contains(passed)
    })
    .await;

    let huge = agent
        .call("mock__echo", r#"{"ids": [98765432109876543210]}"#)
        .await;
    assert_contains!(huge.failed(), "`ids`");
}

#[tokio::test]
async fn cancel_reaches_the_server() {
    let agent = agent_with(Fixture::new(), json!({"command": MOCK, "cwd": "."}), "full").await;
    let Agent { fx, session } = &agent;
    fx.server.script([call("mock__hang", json!({}))]);
    let turn = session.ask("Go.").await;
    eventually("the call", async || fx.exists("hanging")).await;

    session.cancel(turn).await;

    session.finish(turn).await.ended(Outcome::Cancelled);
    eventually("the notification", async || fx.exists("cancelled")).await;
}

#[tokio::test]
async fn an_http_server_gets_its_key() {
    let mut fx = Fixture::new();
    fx.set_env("DOCS_KEY", "sesame");
    let mut command = fx.command(MOCK);
    command.args(["--http", "sesame"]);
    let mut process = Process::spawn(command);
    let server = json!({"url": process.line().await, "api_key_env": "DOCS_KEY"});
    let mut agent = agent_with(fx, server, "full").await;
    let hello = || json!({"text": "hello"});

    assert_eq!(agent.call("mock__echo", hello()).await.ok(), "hello");
    assert_eq!(agent.bash("echo ${DOCS_KEY-unset}").await.ok(), "unset");

    let environment = &mut agent.session.client.caller.environment;
    environment.insert("DOCS_KEY".into(), "wrong".into());
    assert_contains!(
        agent.call("mock__echo", hello()).await.failed(),
        "api_key_env"
    );
}

#[tokio::test]
async fn an_image_that_the_model_server_refuses_is_left_out() {
    let fx = Fixture::new();
    fx.server.set(|options| options.vision = true);
    let Agent { fx, session } = agent_with(fx, json!({"command": MOCK}), "full").await;
    let image = json!({"webp": "UklGRgAAAABXRUJQVlA4IA=="});
    fx.server.script([call("mock__echo", image)]);
    fx.server.otherwise(Reply::with(|request| {
        match request.body.contains("data:image/webp") {
            true => status(400, "Failed to load image"),
            false => text("Fine."),
        }
    }));

    let turn = session.turn("Look").await;

    assert_contains!(turn.completed().notice_text(), "an image is left out");
    session.turn("More").await.completed();
}
