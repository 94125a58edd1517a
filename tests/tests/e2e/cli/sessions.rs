//! The commands that list, print and change sessions.

use mm_proto::v1::{Outcome, event::Kind};
use mm_tests::{Fixture, Gate, Reply, Signal, assert_contains, assert_lacks, call, json, text};

async fn names(fx: &Fixture) -> Vec<String> {
    let list = fx.mm(["sessions", "--json"]).await.success().json();
    let names = list
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().to_owned());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}

#[tokio::test]
async fn sessions_are_listed_found_forked_renamed_and_removed() {
    let fx = Fixture::new();
    fx.server.script([text("Quinces."), text("Medlars.")]);
    assert_contains!(
        fx.mm(["ask", "-c", "Hi"]).await.exits(1).stderr,
        "no session"
    );
    fx.mm(["ask", "-s", "fruit", "Name a fruit"])
        .await
        .success();
    fx.mm(["ask", "-c", "Another"]).await.success();

    let list = fx.mm(["sessions"]).await;
    for part in ["fruit", "idle", "Name a fruit"] {
        assert_contains!(list.success().stdout, part);
    }
    assert_contains!(fx.mm(["search", "MEDLAR"]).await.success().stdout, "fruit");
    fx.mm(["search", "turnip"]).await.exits(1);

    fx.mm(["fork", "fruit", "early", "--turns", "1"])
        .await
        .success();
    fx.mm(["rename", "early", "short"]).await.success();
    fx.mm(["rename", "short", "fruit"]).await.exits(1);
    let shown = fx.mm(["show", "short"]).await;
    assert_contains!(shown.success().stdout, "Quinces.");
    assert_lacks!(shown.stdout, "Medlars.");
    assert_eq!(names(&fx).await, ["fruit", "short"]);

    assert_contains!(
        fx.mm(["rm", "absent", "short"]).await.exits(1).stderr,
        "absent"
    );
    fx.mm(["show", "absent"]).await.exits(1);
    fx.mm(["show"]).await.exits(2);
    assert_eq!(names(&fx).await, ["fruit"]);
}

#[tokio::test]
async fn show_export_and_request_hold_everything_and_no_escape() {
    let fx = Fixture::new();
    fx.server.script([
        call("bash", json!({"command": "seq 101 130; echo '```'"})),
        text("Counted\x1b[?1049h\u{9b}."),
    ]);
    fx.mm(["ask", "-s", "s", "--mode", "full", "Count \x1b[2J up"])
        .await
        .success();

    for args in [
        &["show", "s"][..],
        &["export", "s"],
        &["export", "--json", "-c"],
        &["request", "s"],
    ] {
        let output = fx.mm(args).await;
        for part in ["Count ", "115", "Counted"] {
            assert_contains!(output.success().stdout, part);
        }
        assert!(!output.stdout.contains(['\x1b', '\u{9b}']), "{args:?}");
    }
    assert_contains!(fx.mm(["export", "s"]).await.stdout, "130\n```\n````\n");
    let request = fx.mm(["request", "s"]).await.json();
    let messages = request["messages"].as_array().unwrap();
    assert!(messages.starts_with(fx.server.last_request().messages()));
}

#[tokio::test]
async fn diff_is_a_patch_and_undo_takes_it_back() {
    let fx = Fixture::new();
    fx.write("a.txt", "old\r\n");
    let edit = call("bash", json!({"command": r"printf 'new\r\n' > a.txt"}));
    fx.server.script([edit, text("Done.")]);
    fx.mm(["ask", "-s", "s", "--mode", "full", "Edit"])
        .await
        .success();

    assert_contains!(
        fx.mm(["diff", "s"]).await.success().stdout,
        "-old\r\n+new\r\n"
    );
    assert_contains!(fx.mm(["redo", "-c"]).await.exits(1).stderr, "redo");
    assert_contains!(
        fx.mm(["undo", "-c"]).await.success().stdout,
        "Restored a.txt"
    );
    assert_eq!(fx.read("a.txt"), "old\r\n");
}

#[tokio::test]
async fn compact_passes_its_focus_and_prints_the_summary() {
    let fx = Fixture::new();
    let session = fx.session("s").await;
    for turn in 0..3 {
        let words: Vec<_> = (0..600).map(|word| format!("w{turn}x{word}")).collect();
        fx.server.script([text("Noted.")]);
        session.turn(&words.join(" ")).await.completed();
    }
    fx.server.script([text(
        "The user listed many numbered words, and each list was noted.",
    )]);

    let output = fx.mm(["compact", "s", "the", "quinces"]).await;

    assert_contains!(output.success().stdout, "many numbered words");
    assert_contains!(fx.server.last_request().last_text(), "the quinces");
}

#[tokio::test]
async fn watch_joins_midway_and_outlasts_a_stop_without_undoing_it() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server
        .script([text("One, ").hold(&gate).text("two."), text("Three.")]);
    fx.mm(["ask", "-s", "s", "--detach", "Count"])
        .await
        .success();
    gate.reached().await;
    let mut watch = fx.spawn(["watch", "s"]);
    watch.wait_for("One,").await;
    gate.release();
    watch.wait_for("cached").await;

    fx.mm(["rename", "s", "t"]).await.success();
    fx.mm(["daemon", "stop"]).await.success();
    watch.wait_for("mmd went away").await;
    fx.mm(["daemon", "status"]).await.exits(1);
    fx.mm(["ask", "-s", "t", "More"]).await.success();

    watch.wait_for("Three.").await;
    watch.signal(Signal::INT);
    let output = watch.finish().await;
    assert_eq!(
        output.success().stdout.matches("One, two.").count(),
        1,
        "{output:?}"
    );
}

#[tokio::test]
async fn a_detached_turn_waits_for_deny_or_approve() {
    let fx = Fixture::new();
    let touch = |name: &str| call("bash", json!({"command": format!("touch {name}")}));
    fx.server.script([touch("a"), touch("b"), text("Done.")]);
    let mut follower = fx.session("s").await.follow().await;
    fx.mm(["approve", "s"]).await.exits(1);
    fx.mm(["ask", "-s", "s", "--detach", "Go"]).await.success();

    let first = follower.approval().await.0.to_string();
    assert_contains!(fx.mm(["sessions"]).await.stdout, "needs approval");
    assert_contains!(fx.mm(["show", "s"]).await.stderr, "mm approve s");
    fx.mm(["deny", "s", "try", "b"]).await.success();
    follower.approval().await;
    assert_contains!(fx.server.last_request().last_text(), "try b");
    fx.mm(["approve", "s", "--approval", &first]).await.exits(1);
    fx.mm(["approve", "s"]).await.success();

    follower.event(|it| matches!(it, Kind::TurnEnded(_))).await;
    assert!(fx.exists("b") && !fx.exists("a"));
}

#[tokio::test]
async fn held_questions_are_confirmed_or_withdrawn() {
    let (fx, gate, later) = (Fixture::new(), Gate::new(), Gate::new());
    fx.server
        .script([Reply::new().hold(&gate), Reply::new().hold(&later)]);
    let session = fx.session("s").await;
    session.ask("One").await;
    gate.reached().await;
    let (second, third) = (session.ask("Two").await, session.ask("Three").await);
    fx.restart().await;

    let advice = fx.mm(["show", "s"]).await.stderr;
    assert_contains!(advice, format!("Turn {third} is held: Three"));
    fx.mm(["confirm", "s", "--turn", &second.to_string()])
        .await
        .success();
    later.reached().await;
    let withdrawn = fx.mm(["cancel", "s", "--queued"]).await;
    assert_eq!(withdrawn.success().stdout, "Withdrew 1 question.\n");
    assert!(!later.is_hung_up());
    fx.mm(["cancel", "s"]).await.success();

    session.finish(second).await.ended(Outcome::Cancelled);
    session.finish(third).await.ended(Outcome::Withdrawn);
}
