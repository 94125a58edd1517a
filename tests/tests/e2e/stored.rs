//! A database of each released format opens whole, and gives the prompt that it gave then.

use std::{fs, path::Path};

use mm_tests::{Fixture, assert_contains};
use serde_json::Value;

#[tokio::test]
async fn format_1() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("databases");
    let fx = Fixture::new();
    fx.write(
        fx.paths.data.join("sessions.db"),
        fs::read(stored.join("format-1.db")).unwrap(),
    );

    let transcript = fx.mm(["show", "kept"]).await.success().stdout.clone();
    for part in [
        "Topic 0",
        "The gist.",
        "notes.txt",
        "Not that one",
        "The end.",
    ] {
        assert_contains!(transcript, part);
    }
    let request: Value =
        serde_json::from_str(&fx.mm(["request", "kept"]).await.success().stdout).unwrap();
    let then: Value =
        serde_json::from_slice(&fs::read(stored.join("format-1.json")).unwrap()).unwrap();
    for key in ["model", "messages", "tools"] {
        assert_eq!(request[key].to_string(), then[key].to_string());
    }
}

#[tokio::test]
async fn make_fixture() {
    use crate::scenario::bash;
    use mm_proto::v1::Decision;
    use mm_tests::{call, json, text};
    let fx = Fixture::new();
    fx.write("mm.yaml", "max_commands: 7\n");
    fx.write("a.txt", "one\n");
    fx.write("dir/private", "secret words\n");
    fx.command("chmod")
        .args(["600", "dir/private"])
        .status()
        .unwrap();
    fx.mm(["trust"]).await.success();
    let session = fx.session("kept").await;
    fx.server.script([
        call("read", json!({"path": "a.txt"})),
        call("edit", json!({"path": "a.txt", "old": "one", "new": "two"})),
        text("Edited."),
    ]);
    let turn = session.ask("Edit a.txt").await;
    let approval = session.follow().await.approval().await.0;
    session.approve(approval, Decision::Always).await.unwrap();
    session.finish(turn).await.completed();
    for command in [
        "echo undone > gone",
        "rm -r dir; mkdir -p new/deep; echo made > new/deep/file; echo three > a.txt",
    ] {
        fx.server.script([bash(command), text("Ran.")]);
        fx.mm(["ask", "-s", "kept", "--mode", "full", "Run it"])
            .await
            .success();
        if command.contains("gone") {
            session.undo().await.unwrap();
        }
    }
    let request = fx.mm(["request", "kept"]).await.success().stdout.clone();
    fx.write("../request.json", request);
    fx.terminate().await;
    fx.command("sh").args(["-ec", "cd ..; cp -a home/.local/share/mm data; rm -f data/mmd.*; tar --owner 0 --group 0 --numeric-owner -czf /tmp/wt/lead/tests/databases/format-1-data.tar.gz data project request.json"]).status().unwrap();
}
