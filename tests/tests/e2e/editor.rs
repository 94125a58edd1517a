//! `mm acp` against the scripted server. `real/editor.py` drives it with the official SDK.

use mm_tests::{
    Dialect, Fixture, Gate, MODEL, Options, Process, Reply, assert_contains, assert_lacks, call,
    eventually, json, text,
};
use serde_json::Value;

use crate::{scenario::prose, screen::held_write};

struct Editor {
    bridge: Process,
    session: Value,
    /// The session updates so far, one on each line.
    updates: String,
}

impl Editor {
    async fn open(fx: &Fixture, servers: Value) -> Self {
        let mut editor = Self {
            bridge: fx.spawn(["acp"]),
            session: Value::Null,
            updates: String::new(),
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

    /// The next reply, or the next request to the editor.
    async fn next(&mut self) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.bridge.line().await).unwrap();
            if message.get("id").is_some() {
                return message;
            }
            self.updates += &format!("{}\n", message["params"]["update"]);
        }
    }

    async fn result(&mut self) -> Value {
        let message = self.next().await;
        let result = message.get("result");
        result.unwrap_or_else(|| panic!("{message}")).clone()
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

#[tokio::test]
async fn an_editor_approves_a_change_and_takes_it_back_with_the_prompts_commands() {
    let fx = Fixture::new();
    let touch = call("bash", json!({"command": "touch made"}));
    fx.server.script([touch, text("Done.")]);
    let mut editor = Editor::open(&fx, json!([])).await;

    editor.prompt("Make it").await;
    let asked = editor.next().await;
    let always = &asked["params"]["options"][1]["name"];
    assert_contains!(always.to_string(), "Always allow bash(touch");
    let outcome = json!({"outcome": {"outcome": "selected", "optionId": "once"}});
    editor
        .send(json!({"id": asked["id"], "result": outcome}))
        .await;
    assert_eq!(editor.result().await["stopReason"], "end_turn");
    assert!(fx.exists("made"));
    assert_contains!(editor.updates, r#""name":"undo""#);
    assert_lacks!(editor.updates, r#""name":"quit""#);

    for (command, shown) in [("/diff", "```diff"), ("/undo", "Deleted made.")] {
        editor.prompt(command).await;
        assert_eq!(editor.result().await["stopReason"], "end_turn");
        assert_contains!(editor.updates, shown);
    }
    assert!(!fx.exists("made"));
}

#[tokio::test]
async fn an_editors_change_of_mode_acts_on_the_call_that_waits() {
    let fx = Fixture::new();
    fx.configure("allow: ['read(/usr/**)']");
    let write = call("write", json!({"path": "made", "content": ""}));
    fx.server.script([write, text("A plan.")]);
    let mut editor = Editor::open(&fx, json!([])).await;
    editor.prompt("Make it").await;
    let asked = editor.next().await;
    assert_contains!(asked.to_string(), "Allow edit(**) for this session");

    let params = json!({"sessionId": editor.session, "modeId": "plan"});
    editor.call("session/set_mode", params).await;

    assert_eq!(editor.result().await["stopReason"], "end_turn");
    assert!(!fx.exists("made"));
    editor.prompt("/permissions").await;
    editor.result().await;
    assert_contains!(editor.updates, "settings  read(/usr/**)");
}

#[tokio::test]
async fn a_cancel_ends_the_editors_turn_and_a_load_replays_it() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("Endless").hold(&gate)]);
    let mut editor = Editor::open(&fx, json!([])).await;
    let session = json!({"sessionId": editor.session});
    editor.prompt("Start").await;
    gate.reached().await;

    editor
        .send(json!({"method": "session/cancel", "params": session}))
        .await;
    assert_eq!(editor.result().await["stopReason"], "cancelled");
    assert_lacks!(editor.updates, "user_message_chunk");

    editor.call("session/close", session.clone()).await;
    let load = json!({"sessionId": editor.session, "cwd": fx.project, "mcpServers": []});
    let loaded = editor.call("session/load", load).await;
    assert_eq!(loaded["modes"]["currentModeId"], "ask");
    assert_contains!(editor.updates, "user_message_chunk");
    let mode = json!({"sessionId": editor.session, "modeId": "auto"});
    editor.call("session/set_mode", mode).await;

    editor.call("session/delete", session).await;
    assert_eq!(
        editor.call("session/list", json!({})).await["sessions"],
        json!([])
    );
    for method in ["session/unheard_of", "_extension"] {
        editor
            .send(json!({"id": 1, "method": method, "params": {}}))
            .await;
        assert_eq!(editor.next().await["error"]["code"], -32601, "{method}");
    }
}

#[tokio::test]
async fn a_linked_text_file_is_attached_and_a_binary_one_stays_a_mention() {
    let fx = Fixture::new();
    fx.server.script([text("Seen.")]);
    let files = [fx.write("a.txt", "quinces"), fx.write("b.bin", "medlars\0")];
    let links = files.map(|path| {
        json!({"type": "resource_link", "name": "file", "uri": format!("file://{}", path.display())})
    });
    let mut editor = Editor::open(&fx, json!([])).await;

    let prompt = json!({"sessionId": editor.session, "prompt": links});
    editor.call("session/prompt", prompt).await;

    let sent = fx.server.last_request().last_text();
    assert_contains!(sent, "quinces");
    assert_contains!(sent, "b.bin");
    assert_lacks!(sent, "medlars");
}

#[tokio::test]
async fn an_editors_question_that_a_restart_held_runs_unasked() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("Cut short").hold(&gate), text("Later answer.")]);
    let session = fx.session("s").await;
    let mut editor = Editor::open(&fx, json!([])).await;
    editor.session = "s".into();
    let load = json!({"sessionId": "s", "cwd": fx.project, "mcpServers": []});
    editor.call("session/load", load).await;
    session.send(session.question("Start")).await;
    gate.reached().await;
    editor.prompt("Later").await;
    eventually("the queue", async || {
        fx.mm(["show", "s"]).await.stderr.contains("is queued")
    })
    .await;

    fx.restart().await;

    assert_eq!(editor.result().await["stopReason"], "end_turn");
    assert_contains!(editor.updates, "Later answer.");
}

#[tokio::test]
async fn an_editor_sees_a_call_being_written_and_what_the_turn_changed() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.configure("mode: full");
    let sed = call("bash", json!({"command": "sed -i s/one/1/ a.py"}));
    fx.server.script([held_write(&gate), sed, text("Done.")]);
    let mut editor = Editor::open(&fx, json!([])).await;

    editor.prompt("Go").await;
    let written = loop {
        let line = editor.bridge.line().await;
        if line.contains(r"thr\n```") {
            break serde_json::from_str::<Value>(&line).unwrap()["params"]["update"].take();
        }
    };
    gate.release();
    editor.result().await;

    assert_eq!(written["title"], "write a.py");
    let id = written["toolCallId"].to_string();
    let mut own = editor.updates.lines().filter(|line| line.contains(&id));
    assert_contains!(own.next_back().unwrap(), "completed");
    assert_contains!(editor.updates, r#""newText":"1\n"#);
    assert_contains!(editor.updates, "Changed a.py +3 new");
}

#[tokio::test]
async fn an_editor_selects_the_mode_and_the_model() {
    let fx = Fixture::with(Options {
        models: vec![MODEL.into(), "other:8b".into()],
        ..Dialect::Ollama.into()
    });
    let write = call("write", json!({"path": "a", "content": "b"}));
    fx.server.script([write, text("Done.")]);
    let mut editor = Editor::open(&fx, json!([])).await;
    let session = editor.session.clone();
    let select = |id, value| json!({"sessionId": session, "configId": id, "value": value});
    let method = "session/set_config_option";
    let mut selected = Value::Null;
    // On a loaded machine, the list of models comes after the session has opened.
    while !selected.to_string().contains("other") {
        selected = editor.call(method, select("mode", "auto")).await;
    }
    let models = &selected["configOptions"][1];
    assert_eq!(models["currentValue"], format!("{MODEL}:latest"));
    assert_eq!(models["options"].as_array().unwrap().len(), 2);

    let selected = editor.call(method, select("model", "other:8b")).await;
    editor.prompt("Go").await;

    assert_eq!(editor.result().await["stopReason"], "end_turn");
    assert_eq!(selected["configOptions"][0]["currentValue"], "auto");
    assert_eq!(selected["configOptions"][1]["currentValue"], "other:8b");
    assert_contains!(editor.updates, r#""currentModeId":"auto""#);
    assert_eq!(fx.server.last_request().model(), "other:8b");
    assert!(fx.exists("a"));

    let wrong = json!({"id": 1, "method": method, "params": select("model", "none")});
    editor.send(wrong).await;
    assert_eq!(editor.next().await["error"]["code"], -32602);
    let load = json!({"sessionId": session, "cwd": fx.project, "mcpServers": []});
    let loaded = editor.call("session/load", load).await;
    assert_eq!(loaded["configOptions"][1]["currentValue"], "other:8b");
}

#[tokio::test]
async fn an_editor_can_retry_rewind_and_work_until_a_command_passes() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.script(["First.", "Second.", "Third."].map(text));
    let mut editor = Editor::open(&fx, json!([])).await;

    for line in [
        "Old question",
        "/retry",
        "/rewind",
        "/until true",
        "New question",
    ] {
        editor.prompt(line).await;
        assert_eq!(editor.result().await["stopReason"], "end_turn", "{line}");
    }

    for part in ["Second.", "Went back 1 turn", "`true` passes in attempt 1"] {
        assert_contains!(editor.updates, part);
    }
    let requests = fx.server.requests();
    assert_eq!(requests[1].body, requests[0].body);
    assert_lacks!(requests[2].body, "Old question");
}
