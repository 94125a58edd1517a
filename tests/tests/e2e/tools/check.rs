//! The `check` setting.

use mm_proto::v1::Decision;
use mm_tests::{Fixture, Reply, assert_contains, assert_lacks, call, json, text};

use super::Agent;

const CHECK: &str = "check: 'echo >> runs; ! grep -H bad *.py'";

fn write(path: &str, content: &str) -> Reply {
    call("write", json!({"path": path, "content": content}))
}

#[tokio::test]
async fn it_runs_once_after_a_steps_edits_and_a_failure_goes_into_their_result() {
    let agent = Agent::new("full").await;
    agent.fx.configure(CHECK);
    let step = write("a.py", "bad")
        .call("write_file", json!({"path": "b.py", "content": "good"}))
        .call("read", json!({"path": "a.py"}));
    agent.fx.server.script([step, text("Done.")]);

    let turn = agent.session.turn("Go on.").await;

    let results = agent.fx.server.last_request().texts("tool");
    assert_eq!([&results[0], &results[2]], ["Created a.py", "bad"]);
    assert!(results[1].starts_with("Created b.py") && results[1].contains("a.py:bad"));
    assert_contains!(turn.completed().notice_text(), "fails");

    agent.edit("a.py", "missing", "x").await.failed();
    agent.bash("touch c.py").await.ok();
    assert_eq!(agent.fx.read("runs"), "\n");
    assert_contains!(agent.edit("a.py", "bad", "fine").await.ok(), "passes");
}

#[tokio::test]
async fn what_it_changes_is_undone_with_the_turn() {
    let agent = Agent::new("full").await;
    agent
        .fx
        .configure("{check: 'echo formatted >> a.py', tools: [edit]}");
    agent.fx.write("a.py", "one\n");

    agent.edit("a.py", "one", "two").await.ok();
    assert_eq!(agent.fx.read("a.py"), "two\nformatted\n");
    agent.session.undo().await.unwrap();

    assert_eq!(agent.fx.read("a.py"), "one\n");
}

#[tokio::test]
async fn it_asks_as_any_command_does_and_once_in_a_turn_if_denied() {
    let Agent { fx, session } = &Agent::new("ask").await;
    fx.configure("{check: touch ran, allow: [edit, write]}");
    let mut follower = session.follow().await;
    for (file, decision) in [("a", Decision::Deny), ("b", Decision::Always)] {
        let steps = [write(file, "1"), write(file, "2"), text("Done.")];
        fx.server.script(steps);
        let turn = session.ask("Go on.").await;

        let (approval, asked) = follower.approval().await;
        assert_eq!(asked.action.unwrap().subject, "touch ran");
        session.approve(approval, decision).await.unwrap();

        assert_eq!(follower.turn(turn).await.completed().results().len(), 2);
        assert_eq!(fx.exists("ran"), decision == Decision::Always);
    }
    let shown = fx.mm(["show", "work"]).await;
    assert_contains!(shown.success().stdout, "bash touch ran");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn in_auto_mode_it_stays_in_the_sandbox() {
    let agent = Agent::new("auto").await;
    agent.fx.configure("check: touch inside ~/outside");

    assert_contains!(agent.write("a", "x").await.ok(), "fails");

    assert!(agent.fx.exists("inside"));
    assert_lacks!(agent.shell("ls ~"), "outside");
}

#[tokio::test]
async fn a_project_sets_it_only_once_it_is_trusted() {
    let fx = Fixture::new();
    fx.write("mm.yaml", "check: touch ran");
    let agent = Agent::with(fx, "full").await;

    assert_eq!(agent.write("a", "x").await.ok(), "Created a");

    assert!(!agent.fx.exists("ran"));
}
