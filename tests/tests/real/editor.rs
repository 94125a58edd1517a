//! `mm acp` with the protocol's official Python SDK as the editor. Its side is in editor.py.

use mm_tests::{
    Fixture, Gate, Process, assert_contains, binary, call, json, reasoning, status, text,
};

use crate::servers::{checkout, installed};

#[tokio::test]
async fn an_editor_works_in_a_session_that_it_shares_with_a_terminal() {
    let fx = Fixture::new();
    fx.server.set(|options| options.vision = true);
    fx.write("my list.txt", "milk\n");
    fx.write(
        fx.config.with_file_name("commands/review.md"),
        "Review $ARGUMENTS",
    );
    let touch = |name: &str| call("bash", json!({"command": format!("touch {name}")}));
    let edit = json!({"path": "my list.txt", "old": "milk", "new": "tea"});
    fx.server.script([
        reasoning("Tea is better.").call("read", json!({"path": "my list.txt"})),
        call("edit", edit),
        text("Edited."),
        touch("a"),
        touch("b"),
        text("Touched."),
        touch("c"),
        text("Touched again."),
        text("To the terminal."),
        text("For ever").hold(&Gate::new()),
        status(409, "no such luck"),
        text("Back again."),
    ]);

    let mut python = fx.command(installed("python/bin/python").to_str().unwrap());
    python.arg(checkout("tests/tests/real/editor.py"));
    python.args([binary("mm"), binary("mock-mcp")]);
    Process::spawn(python).finish().await.success();

    let first = &fx.server.requests()[0];
    let question = first.messages().last().unwrap().to_string();
    for part in ["milk", "b.rs#L3:4", "selected lines", "data:image/png"] {
        assert_contains!(question, part);
    }
    assert!(fx.exists("../mcp-started"));
}
