//! `mm ask --ephemeral`, and which session `--continue` means after a script's question.

use std::{fs, path::Path};

use mm_tests::{Fixture, Gate, Signal, Terminal, assert_lacks, eventually, text};

use crate::scenario::bash;

const SECRET: &str = "a-word-to-forget";

fn holds_secret(path: &Path) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds_secret(&entry.path())),
        Err(_) => {
            path.is_file()
                && String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(SECRET)
        }
    }
}

#[tokio::test]
async fn an_ephemeral_question_leaves_nothing_behind() {
    let fx = Fixture::new();
    fx.server.script([bash("touch made"), text(SECRET)]);

    let output = fx
        .mm(["ask", "--ephemeral", "--mode", "full", SECRET])
        .await;

    assert_eq!(output.success().stdout.trim(), SECRET);
    assert!(fx.exists("made"));
    assert!(!holds_secret(&fx.paths.data));
    fx.mm(["ask", "--ephemeral", "-s", "named", "Hi"])
        .await
        .exits(2);
    fx.mm(["-c", "ask", "--ephemeral", "Hi"]).await.exits(2);
}

#[tokio::test]
async fn it_is_never_listed_and_goes_whoever_is_killed() {
    for kills_daemon in [false, true] {
        let fx = Fixture::new();
        let gate = Gate::new();
        fx.server.script([text("Half").hold(&gate)]);
        let client = fx.start().await;
        let mut ask = fx.spawn(["ask", "--ephemeral", "--no-stdin", "--json", SECRET]);
        ask.wait_for("Half").await;
        assert!(holds_secret(&fx.paths.data));
        assert!(client.sessions().await.is_empty());
        fx.mm(["search", SECRET]).await.exits(1);

        if kills_daemon {
            ask.signal(Signal::STOP);
            fx.kill().await;
        }
        ask.signal(Signal::KILL);
        if kills_daemon {
            fx.start().await;
        }

        eventually("its removal", async || !holds_secret(&fx.paths.data)).await;
    }
}

#[tokio::test]
async fn the_prompt_continues_a_persons_session_and_undo_the_latest() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.script([
        text("At the prompt."),
        bash("touch made"),
        text("In the pipe."),
    ]);
    let mut tty = Terminal::prompt(&fx, ["--mode", "ask"]).await;
    tty.enter("Hello");
    tty.settles_on("At the prompt.").await;
    tty.enter("/quit");
    tty.exit_code().await;
    let mut ask = fx.spawn(["ask", "--mode", "full", "Explain"]);
    ask.send("a long log").await;
    ask.finish().await.success();
    let one_off = fx.client().sessions().await.remove(0).id;

    let tty = Terminal::prompt(&fx, ["-c"]).await;
    assert_lacks!(tty.shows("At the prompt.").await, "In the pipe.");
    fx.mm(["undo", "-c"]).await.success();
    assert!(!fx.exists("made"));

    Terminal::prompt(&fx, ["-s", &one_off]).await;
    Terminal::prompt(&fx, ["-c"])
        .await
        .shows("In the pipe.")
        .await;
}
