//! No character outside a change is altered.

use std::fs;

use mm_tests::{assert_contains, json};

use super::Agent;

#[tokio::test]
async fn a_file_in_another_encoding_takes_only_safe_changes() {
    let agent = Agent::new("full").await;
    let latin = agent.fx.write("latin", b"J\xfcrgen, Bonn\n");
    let read = agent.read("latin").await;
    let append = json!({"path": "latin", "content": "München", "append": true});

    assert_contains!(agent.write("latin", read.ok()).await.failed(), "not UTF-8");
    assert_contains!(
        agent.edit("latin", "Bonn", "München").await.failed(),
        "not UTF-8"
    );
    assert_contains!(agent.call("write", append).await.failed(), "not UTF-8");
    agent.edit("latin", "Bonn", "Kiel").await.ok();
    assert_eq!(fs::read(latin).unwrap(), b"J\xfcrgen, Kiel\n");

    let japanese = agent.fx.write("sjis", b"a\\b \x95\\\n");
    let all = json!({"path": "sjis", "old": "\\", "new": "/", "all": true});
    assert_contains!(agent.call("edit", all).await.failed(), "inside a character");
    assert_eq!(fs::read(japanese).unwrap(), b"a\\b \x95\\\n");
}

#[tokio::test]
async fn utf_16_is_never_recoded() {
    let agent = Agent::new("full").await;
    for content in [&b"\xff\xfea\0\n\0"[..], b"a\0\n\0", b"\0a\0\n"] {
        let file = agent.fx.write("wide", content);
        assert_contains!(agent.read("wide").await.failed(), "UTF-16");
        assert_contains!(agent.write("wide", "b\n").await.failed(), "UTF-16");
        assert_contains!(agent.edit("wide", "a", "b").await.failed(), "UTF-16");
        assert_eq!(fs::read(file).unwrap(), content);
    }
}

#[tokio::test]
async fn write_keeps_mixed_line_endings() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "a\r\nb\nc\r\nd\ne\r\n");
    agent.read("a").await.ok();
    agent.write("a", "a\nnew\nb\nC\nd\ne\nf").await.ok();
    assert_eq!(agent.fx.read("a"), "a\r\nnew\r\nb\nC\r\nd\ne\r\nf");
}
