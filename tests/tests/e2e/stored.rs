//! What each release stored opens whole, and gives the prompt that it gave then.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use mm_proto::v1::ToolStatus;
use mm_tests::{Fixture, assert_contains, call, json, text};
use serde_json::Value;
use uuid::Uuid;

fn stored(name: &str) -> PathBuf {
    let databases = Path::new(env!("CARGO_MANIFEST_DIR")).join("databases");
    databases.join(name)
}

async fn assert_same_request(fx: &Fixture, then: &Path) {
    let request: Value =
        serde_json::from_str(&fx.mm(["request", "kept"]).await.success().stdout).unwrap();
    let then: Value = serde_json::from_str(&fx.read(then)).unwrap();
    for key in ["model", "messages", "tools"] {
        assert_eq!(request[key].to_string(), then[key].to_string());
    }
}

/// Unpacks the data directory and the project of 0.1.0.
fn unpack_data_directory(fx: &Fixture) {
    let mut tar = fx.command("tar");
    tar.arg("-xpzf").arg(stored("format-1-data.tar.gz"));
    assert!(tar.current_dir(&fx.root).status().unwrap().success());
    fs::rename(fx.root.join("data"), &fx.paths.data).unwrap();

    // The project was somewhere else then.
    let database = rusqlite::Connection::open(fx.paths.data.join("sessions.db")).unwrap();
    let then: String = database
        .query_row("SELECT directory FROM sessions", [], |row| row.get(0))
        .unwrap();
    for update in [
        "UPDATE sessions SET directory = replace(directory, ?1, ?2)",
        "UPDATE memos SET subject = replace(subject, ?1, ?2)",
    ] {
        let paths = [&then, fx.project.to_str().unwrap()];
        database.execute(update, paths).unwrap();
    }
    let checkpoints = |project: &Path| {
        let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, project.as_os_str().as_bytes());
        fx.paths.data.join(format!("checkpoints/{id}"))
    };
    fs::rename(checkpoints(then.as_ref()), checkpoints(&fx.project)).unwrap();
}

#[tokio::test]
async fn format_1() {
    let fx = Fixture::new();
    fx.write(
        fx.paths.data.join("sessions.db"),
        fs::read(stored("format-1.db")).unwrap(),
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
    assert_same_request(&fx, &stored("format-1.json")).await;
}

#[tokio::test]
async fn a_data_directory_of_format_1_keeps_its_rules_trust_and_undo() {
    let fx = Fixture::new();
    unpack_data_directory(&fx);

    let transcript = fx.mm(["show", "kept"]).await.success().stdout.clone();
    for part in ["Edit a.txt", "Edited.", "echo undone > gone", "Ran."] {
        assert_contains!(transcript, part);
    }
    assert_same_request(&fx, &fx.root.join("request.json")).await;
    assert_contains!(fx.mm(["diff", "kept"]).await.success().stdout, "+three");

    let session = fx.session("kept").await;
    let write = call("write", json!({"path": "b.txt", "content": "new"}));
    fx.server.script([write, text("Written.")]);
    let turn = session.turn("Write b.txt").await;
    // Only the stored rule allows this call, and only the trusted `mm.yaml` sets this limit.
    assert_eq!(turn.results()[0].status(), ToolStatus::Ok);
    let log = fx.mm(["export", "kept", "--json"]).await;
    let log: Value = serde_json::from_str(&log.success().stdout).unwrap();
    let events = log["events"].as_array().unwrap();
    let started = events.iter().rfind(|it| it["type"] == "tool_started");
    assert_eq!(started.unwrap()["limit"], 7);

    assert_eq!(session.undo().await.unwrap().deleted, ["b.txt"]);
    let undone = session.undo().await.unwrap();
    assert_eq!(undone.restored, ["a.txt", "dir/private"]);
    assert_eq!(undone.deleted, ["new/deep/file"]);
    assert!(!fx.exists("new"));
    assert_eq!(fx.read("dir/private"), "secret words\n");
    let private = fx.project.join("dir/private").metadata().unwrap();
    assert_eq!(private.permissions().mode() & 0o777, 0o600);
    session.undo().await.unwrap();
    assert_eq!(fx.read("a.txt"), "one\n");
    for content in ["two\n", "three\n"] {
        fx.mm(["redo", "kept"]).await.success();
        assert_eq!(fx.read("a.txt"), content);
    }
}
