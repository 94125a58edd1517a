//! Every argument of a call is used, or refused by name.

use mm_tests::{assert_contains, json};

use super::Agent;

/// With and without the mending of calls.
async fn agents() -> [Agent; 2] {
    let agents = [Agent::new("full").await, Agent::new("full").await];
    agents[1].fx.configure("recover_calls: false");
    agents
}

#[tokio::test]
async fn a_command_runs_in_the_directory_that_it_names() {
    for agent in agents().await {
        agent.fx.write("out", "");
        for name in ["workdir", "cwd", "dir_path", "workingDirectory"] {
            agent.fx.write("build/out", "");
            let arguments = json!({"command": "rm out", name: "build", "description": "Clean"});
            agent.call("bash", arguments).await.ok();
            assert!(agent.fx.exists("out") && !agent.fx.exists("build/out"));
        }
    }
}

#[tokio::test]
async fn a_line_range_is_honoured() {
    for agent in agents().await {
        agent.fx.write("a", "1\n2\n3\n4\n");
        let middle = "2\n3\n[More follows: read with offset 4]";
        for (mut arguments, expected) in [
            (json!({"start_line": 3, "end_line": null}), "3\n4\n"),
            (json!({"startLine": "2", "endLine": "3"}), middle),
            (json!({"view_range": [2, 3]}), middle),
            (json!({"view_range": [3, -1]}), "3\n4\n"),
            (json!({"line_range": "2-3"}), middle),
            (json!({"offset": 2, "start_line": 2, "limit": "2"}), middle),
        ] {
            arguments["file_path"] = "a".into();
            assert_eq!(agent.call("read", arguments).await.ok(), expected);
        }
    }
}

#[tokio::test]
async fn a_filter_is_honoured() {
    for agent in agents().await {
        agent.fx.write("a.py", "needle");
        agent.fx.write("b/c.rs", "NEEDLE");
        for mut arguments in [
            json!({"include": "*.py", "-n": true}),
            json!({"file_pattern": "*.py", "output_mode": "content"}),
            json!({"exclude": "b"}),
            json!({"case_sensitive": true}),
        ] {
            arguments["pattern"] = "needle".into();
            assert_eq!(agent.call("search", arguments).await.ok(), "a.py:1:needle");
        }
    }
}

#[tokio::test]
async fn appending_keeps_the_file_and_needs_no_read() {
    for agent in agents().await {
        agent.fx.write("log", "0\r\n");
        for arguments in [
            json!({"path": "log", "content": "1\n", "append": true}),
            json!({"path": "log", "content": "2\n", "append": "True"}),
            json!({"path": "log", "content": "3\n", "mode": "append"}),
        ] {
            agent.call("write", arguments).await.ok();
        }
        agent.write("log", "").await.failed();
        assert_eq!(agent.fx.read("log"), "0\r\n1\r\n2\r\n3\r\n");
    }
}

#[tokio::test]
async fn a_number_keeps_its_spelling() {
    for agent in agents().await {
        for number in ["1.10", "1e3", "98765432109876543210"] {
            agent.fx.write(number, "v = old");
            let arguments = format!(r#"{{"path": {number}, "old": "old", "new": {number}}}"#);
            agent.call("edit", arguments).await.ok();
            assert_eq!(agent.fx.read(number), format!("v = {number}"));
        }
    }
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    for agent in agents().await {
        agent.fx.write("a", "x x");
        for (tool, arguments, name) in [
            (
                "bash",
                r#"{"command": "rm a", "dry_run": true}"#,
                "`dry_run`",
            ),
            (
                "bash",
                r#"{"command": "rm a", "cwd": ".", "workdir": "b"}"#,
                "`cwd`",
            ),
            (
                "bash",
                r#"{"command": "true", "command": "rm a"}"#,
                "`command`",
            ),
            ("read", r#"{"path": "a", "offset": -5}"#, "`offset`"),
            (
                "read",
                r#"{"path": "a", "limit": 1, "end_line": 5}"#,
                "`end_line`",
            ),
            ("search", r#"{"pattern": "x", "-C": 3}"#, "`-C`"),
            (
                "write",
                r#"{"path": "b", "content": "", "mode": "0600"}"#,
                "`mode`",
            ),
            (
                "write",
                r#"{"path": "b", "file": "a", "content": ""}"#,
                "`file`",
            ),
            (
                "edit",
                r#"{"path": "a", "old": "x", "new": "y", "line": 2}"#,
                "`line`",
            ),
            (
                "edit",
                r#"{"path": "a", "old": "x", "new": "y", "expected_replacements": 3}"#,
                "`expected_",
            ),
        ] {
            assert_contains!(agent.call(tool, arguments).await.failed(), name);
        }
        assert_eq!(agent.shell("ls; cat a"), "a\nx x");
    }
}

#[tokio::test]
async fn reading_the_project_names_no_file() {
    let agent = Agent::new("ask").await;
    let used = agent.read(".").await;
    assert_eq!(used.0.started()[0].action.as_ref().unwrap().path, "");
}

#[tokio::test]
async fn calls_against_a_saved_schema_work_after_the_tool_has_changed() {
    let agent = Agent::new("ask").await;
    let fx = &agent.fx;
    fx.write("a.txt", "one\ntwo\nthree\n");
    agent.read("a.txt").await.ok();
    fx.terminate().await;

    // As if an earlier release had called the tool and its parameters otherwise.
    let text = json!({"type": "string"});
    let properties =
        json!({"file_path": text, "start_line": text, "max_lines": {"type": "integer"}});
    let parameters = json!({"type": "object", "properties": properties});
    let saved = json!({"name": "read_file", "description": "Reads.", "parameters": parameters});
    let database = rusqlite::Connection::open(fx.paths.data.join("sessions.db")).unwrap();
    let update = "UPDATE events SET body = json_set(body, (SELECT fullkey FROM json_tree(body) \
                  WHERE key = 'tools'), json(?1)) WHERE body LIKE '%\"tools\":[%'";
    assert_eq!(
        database.execute(update, [json!([saved]).to_string()]),
        Ok(1)
    );
    drop(database);
    fx.server.expect_new_prefix();
    fx.start().await;

    let request = fx.mm(["request", "work"]).await;
    let request: serde_json::Value = serde_json::from_str(&request.success().stdout).unwrap();
    assert_eq!(
        request["tools"],
        json!([{"type": "function", "function": saved}])
    );
    let arguments = json!({"file_path": "a.txt", "start_line": "2", "max_lines": 1});
    let agent = Agent {
        session: fx.session("work").await,
        fx: agent.fx,
    };
    let used = agent.call("read_file", arguments).await;
    assert_eq!(used.ok(), "two\n[More follows: read with offset 3]");
}
