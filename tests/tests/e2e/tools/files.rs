//! `read`, `write` and `edit`.

use std::fs;

use mm_proto::v1::Decision;
use mm_tests::{Fixture, Options, assert_contains, assert_lacks, call, json, text};

use super::{Agent, Used};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

#[tokio::test]
async fn pages_add_up_to_the_file() {
    let agent = Agent::new("ask").await;
    agent.fx.server.expect_conversations();
    let content: String = (1..=7000).map(|n| format!("line é{n}\n")).collect();
    agent.fx.write("long.txt", &content);

    let (mut pages, mut offset) = (Vec::new(), Some(1));
    while let Some(line) = offset {
        // A session for each page, so that the window never fills.
        let session = agent.fx.session(&format!("from-{line}")).await;
        let read = call("read", json!({"path": "long.txt", "offset": line}));
        agent.fx.server.script([read, text("Done.")]);
        let used = Used(session.turn("Read.").await);
        let parts = used.ok().split_once("[More follows: read with offset ");
        offset = parts.map(|(_, next)| next.trim_end_matches(']').parse().unwrap());
        pages.push(parts.map_or(used.ok(), |(page, _)| page).to_owned());
    }
    assert!(pages.len() > 1);
    assert_eq!(pages.concat(), content);
}

#[tokio::test]
async fn read_says_what_it_cannot_show() {
    let agent = Agent::new("ask").await;
    agent.fx.write("dir/data", b"a\0b");
    agent.fx.write("dir/sub/wide", b"\xff\xfea\0");
    agent.fx.write("picture", PNG);
    agent.fx.write("empty", "");
    agent.fx.write("minified", "x".repeat(100_000));
    agent.shell("mkfifo pipe");

    for (path, reason) in [
        ("dir/data", "a binary file, 3 bytes"),
        ("dir/sub/wide", "UTF-16"),
        ("picture", "cannot see images"),
        ("pipe", "not a regular file"),
        ("missing", "No such file"),
    ] {
        assert_contains!(agent.read(path).await.failed(), reason);
    }
    assert_eq!(agent.read("dir").await.ok(), "data\nsub/\n");
    assert_eq!(agent.read("empty").await.ok(), "[Empty]");
    let past = agent
        .call("read", json!({"path": "minified", "offset": 9}))
        .await;
    assert_contains!(past.failed(), "ends at line 1");
    assert_contains!(agent.read("minified").await.ok(), "Line 1 is cut");
    let nameless = agent.call("read", json!({})).await;
    assert_contains!(nameless.failed(), "missing field `path`");
}

#[tokio::test]
async fn a_model_that_sees_gets_the_image() {
    let options = Options {
        vision: true,
        ..Options::default()
    };
    let agent = Agent::with(Fixture::with(options), "ask").await;
    agent.fx.write("picture", PNG);
    agent.read("picture").await.ok();
    let body = agent.fx.server.last_request().body;
    assert_contains!(body, "data:image/png;base64,iVBORw0KGgo");
}

#[tokio::test]
async fn a_windows_file_reads_like_any_other_and_stays_one() {
    let agent = Agent::new("full").await;
    agent
        .fx
        .write("a.txt", "\u{feff}one\r\ntwo\r\nx\r\ny\r\nx\r\ny");
    assert_eq!(agent.read("a.txt").await.ok(), "one\ntwo\nx\ny\nx\ny");

    agent.edit("a.txt", "one\ntwo", "1\n2").await.ok();
    assert_contains!(agent.edit("a.txt", "x\ny", "z").await.failed(), "[3, 5]");
    let all = json!({"path": "a.txt", "old": "x\ny", "new": "z\nz", "all": true});
    assert_eq!(
        agent.call("edit", all).await.ok(),
        "Edited a.txt in 2 places"
    );
    assert_eq!(agent.fx.read("a.txt"), "\u{feff}1\r\n2\r\nz\r\nz\r\nz\r\nz");

    agent.write("a.txt", "new\n").await.ok();
    assert_eq!(agent.fx.read("a.txt"), "\u{feff}new\r\n");
}

#[tokio::test]
async fn a_refused_edit_changes_nothing() {
    let agent = Agent::new("full").await;
    let content = "def a():\n  x = 1\n  return x\ndef b():\n    x = 1\n    return x\n";
    agent.fx.write("a.py", content);

    let twice = agent.edit("a.py", "x = 1\nreturn x", "return 1").await;
    assert_contains!(twice.failed(), "more than once");
    let missed = agent.edit("a.py", "def b(self):", "def c():").await;
    assert_contains!(missed.failed(), "line 4:\ndef b():");
    agent.set_mode("a.py", 0o444);
    assert_contains!(agent.edit("a.py", "def a", "x").await.failed(), "read-only");
    assert_eq!(agent.fx.read("a.py"), content);
}

#[tokio::test]
async fn changes_keep_the_mode_the_symlink_and_other_encodings() {
    let agent = Agent::new("auto").await;
    let script = agent.fx.write("script", b"caf\xe9 old\n");
    agent.set_mode("script", 0o750);
    agent.shell("ln -s script link");

    let used = agent.edit("link", "old", "new").await;

    let action = used.0.started()[0].action.clone().unwrap();
    assert_contains!(action.diff, "-caf\u{fffd} old\n+caf\u{fffd} new\n");
    assert_eq!(fs::read(script).unwrap(), b"caf\xe9 new\n");
    assert_eq!(agent.mode("script"), 0o750);
    assert!(agent.fx.project.join("link").is_symlink());
    assert_eq!(agent.shell("ls -A"), "link\nscript\n");
}

#[tokio::test]
async fn a_new_file_gets_its_directories_and_the_usual_mode() {
    let agent = Agent::new("full").await;
    assert_eq!(agent.write("a/b/c", "text").await.ok(), "Created a/b/c");
    agent.bash("touch by-command").await.ok();
    agent.shell("touch by-user");
    assert_eq!(agent.fx.read("a/b/c"), "text");
    assert_eq!(agent.mode("a/b/c"), agent.mode("by-user"));
    assert_eq!(agent.mode("by-command"), agent.mode("by-user"));
}

#[tokio::test]
async fn a_file_that_changed_since_the_model_saw_it_is_safe_even_after_a_restart() {
    let agent = Agent::new("full").await;
    agent.fx.write("a.txt", "one");
    agent.read("a.txt").await.ok();
    agent.fx.write("a.txt", "one, and the user's");
    agent.fx.restart().await;

    assert_contains!(agent.write("a.txt", "two").await.failed(), "has changed");
    agent.edit("a.txt", "one", "two").await.ok();
    assert_contains!(agent.write("a.txt", "two").await.failed(), "has changed");
    agent.edit("a.txt", "two", "three").await.ok();
    assert_eq!(agent.fx.read("a.txt"), "three, and the user's");
}

#[tokio::test]
async fn a_file_that_changes_during_the_approval_is_safe() {
    let Agent { fx, session } = &Agent::new("ask").await;
    let write = call("write", json!({"path": "a.txt", "content": "the model's"}));
    fx.server.script([write, text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("Write.").await;
    let (approval, _) = follower.approval().await;

    fx.write("a.txt", "the user's");
    session.approve(approval, Decision::Once).await.unwrap();

    assert_contains!(Used(follower.turn(turn).await).failed(), "changed while");
    assert_eq!(fx.read("a.txt"), "the user's");
}

#[tokio::test]
async fn an_edit_tells_nothing_of_a_file_that_the_model_may_not_read() {
    let agent = Agent::new("auto").await;
    let secret = agent.fx.write("../secret", "password = hunter2\n");
    for guess in ["password = hunter", "password = hunter3", "s"] {
        agent.edit(&secret, guess, "x").await.denied();
    }
    assert_lacks!(agent.fx.server.last_request().body, "hunter2");
}
