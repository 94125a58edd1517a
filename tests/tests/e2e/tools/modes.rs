//! Plan mode, changes of mode within a turn, and revoking rules.

use mm_proto::v1::{Decision, Mode, ToolStatus};
use mm_tests::{Fixture, Gate, Reply, Terminal, assert_contains, assert_lacks, call, json, text};
use serde_json::Value;

use super::{Agent, Used};
use crate::scenario::prose;

const SHIFT_TAB: &str = "\x1b[Z";

fn write(path: &str) -> Reply {
    call("write", json!({"path": path, "content": "new"}))
}

#[tokio::test]
async fn plan_mode_changes_nothing_whatever_the_rules_say() {
    let fx = Fixture::new();
    let mock = env!("CARGO_BIN_EXE_mock-mcp");
    fx.configure(&format!("mcp: {{mock: {{command: {mock}}}}}"));
    fx.configure("allow: [bash, edit, 'mock__*']");
    fx.write("file", "old");
    let agent = Agent::with(fx, "plan").await;

    assert_eq!(agent.read("file").await.ok(), "old");
    let planning = agent.fx.server.last_request();
    assert_contains!(planning.texts("user")[0], "Mode: plan");
    agent.edit("file", "old", "new").await.denied();
    assert_contains!(agent.fx.server.last_request().last_text(), "plan mode");
    agent.write("made", "").await.denied();
    agent.bash("touch made; rm file").await;
    agent
        .call("mock__echo", json!({"text": "x"}))
        .await
        .denied();
    assert!(!agent.fx.exists("made"));
    assert_eq!(agent.fx.read("file"), "old");

    agent.fx.configure("mode: ask");
    agent.write("made", "").await.ok();
    let working = agent.fx.server.last_request();
    assert!(working.extends(&planning));
    assert_eq!(working.tool_names(), planning.tool_names());
    assert_contains!(working.texts("user").pop().unwrap(), "Follow your plan");
}

#[tokio::test]
async fn the_plan_outlives_a_summary() {
    let fx = Fixture::new();
    fx.server.expect_compactions();
    let plan = "1. Rename `total` to `sum`.\n2. Run the tests.";
    fx.server.script([
        text(plan),
        mm_tests::status(400, "no"),
        text("A summary."),
        text("Done."),
    ]);
    fx.mm(["ask", "-s", "s", "--mode", "plan", &prose(0, 5000)])
        .await
        .success();
    fx.mm(["ask", "-s", "s", &prose(1, 5000)]).await.exits(1);
    fx.mm(["compact", "s"]).await.success();
    fx.mm(["ask", "-s", "s", "Go on."]).await.success();

    let opening = &fx.server.last_request().texts("user")[0];
    assert_contains!(opening, "A summary.");
    assert_contains!(opening, plan);
}

#[tokio::test]
async fn a_change_of_mode_acts_on_the_running_turn_and_the_clients_queue() {
    let Agent { fx, session } = Agent::new("full").await;
    assert!(!session.set_mode(Mode::Plan).await);
    let gate = Gate::new();
    fx.server.script([
        write("a").hold(&gate),
        text("A plan."),
        write("b"),
        text("Another."),
    ]);
    let turns = [session.ask("First.").await, session.ask("Second.").await];
    gate.reached().await;

    assert!(session.set_mode(Mode::Plan).await);
    assert_eq!(session.describe().await.turn_mode(), Mode::Plan);
    gate.release();

    for turn in turns {
        Used(session.finish(turn).await).denied();
    }
    assert!(!fx.exists("a") && !fx.exists("b"));
    assert_contains!(fx.server.request(1).await.last_text(), "Mode: plan");
    assert_eq!(fx.server.request(2).await.last_text(), "Second.");
}

#[tokio::test]
async fn a_waiting_call_is_judged_anew_in_the_new_mode() {
    let Agent { fx, session } = Agent::new("ask").await;
    fx.server.script([write("../outside"), text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("Write.").await;
    let (first, _) = follower.approval().await;

    fx.mm(["mode", "auto", "work"]).await.success();
    follower.approval().await;
    assert!(session.approve(first, Decision::Once).await.is_err());
    fx.mm(["mode", "plan", "work"]).await.success();

    Used(follower.turn(turn).await).result(ToolStatus::Denied);
    assert!(!fx.exists("../outside"));
    assert_contains!(fx.mm(["mode", "auto", "work"]).await.stderr, "no turn");
}

#[tokio::test]
async fn shift_tab_at_an_approval_lets_the_turn_go_on_unless_it_passes_on_to_plan() {
    let fx = Fixture::new();
    fx.server.script([
        write("a"),
        text("The plan."),
        write("a"),
        write("b"),
        text("Finished."),
    ]);
    let mut tty = Terminal::prompt(&fx, ["-s", "work"]).await;
    tty.enter("Write");
    tty.shows("allow once").await;

    tty.press(&SHIFT_TAB.repeat(2));
    assert_contains!(tty.shows("/go carries out").await, "The mode is now plan");
    assert!(!fx.exists("a"));

    tty.enter("/go");
    tty.shows("allow once").await;
    tty.press(SHIFT_TAB);
    assert_contains!(tty.settles_on("Finished.").await, "The mode is now auto");
    assert!(fx.exists("a") && fx.exists("b"));
}

#[tokio::test]
async fn rules_are_listed_and_revoked() {
    let agent = Agent::new("ask").await;
    let Agent { fx, session } = &agent;
    fx.configure("allow: ['bash(true)']");
    let touch = call("bash", json!({"command": "touch made"}));
    fx.server.script([write("a"), touch, text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("Work.").await;
    for decision in [Decision::Always, Decision::Session] {
        let (approval, _) = follower.approval().await;
        session.approve(approval, decision).await.unwrap();
    }
    follower.turn(turn).await;

    let listed = fx.mm(["permissions", "-s", "work", "--json"]).await.stdout;
    let expected = json!([
        {"rule": "edit(**)", "origin": "project"},
        {"rule": "bash(touch made)", "origin": "session"},
        {"rule": "bash(true)", "origin": "settings"},
    ]);
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap(), expected);
    assert_lacks!(fx.mm(["permissions"]).await.stdout, "touch");
    for (wrong, why) in [
        ("bash(true)", "`allow` setting"),
        ("7", "no rule 7"),
        ("read", "no approval"),
    ] {
        let refused = fx.mm(["permissions", "revoke", "1", wrong]).await;
        assert_contains!(refused.stderr, why);
    }
    agent.write("b", "").await.ok();
    fx.mm(["permissions", "revoke", "edit(**)"]).await.success();
    agent.write("c", "").await.denied();

    agent.bash("touch made").await.ok();
    let mut tty = Terminal::prompt(fx, ["-s", "work"]).await;
    tty.enter("/permissions");
    assert_contains!(
        tty.shows("takes a number").await,
        "session   bash(touch made)"
    );
    tty.enter("/permissions revoke 1");
    tty.shows("Revoked bash(touch made).").await;
    agent.bash("touch made").await.denied();
}
