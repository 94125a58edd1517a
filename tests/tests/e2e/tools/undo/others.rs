//! Undo takes back what mm did, and nobody else's work.

use std::fs;

use mm_proto::v1::{Decision, ToolStatus};
use mm_tests::{Gate, Reply, assert_contains, call, json, text};

use super::{Agent, redo};
use crate::scenario::{bash, command_pid, endless_command};

fn edit(old: &str, new: &str) -> Reply {
    call("edit", json!({"path": "a.py", "old": old, "new": new}))
}

#[tokio::test]
async fn what_changes_while_an_approval_waits_is_not_the_turns() {
    for second_call in [edit("two", "three"), bash("echo three > a.py")] {
        let Agent { fx, session } = Agent::new("ask").await;
        fx.write("a.py", "one");
        fx.write("mine.md", "draft");
        fx.server
            .script([edit("one", "two"), second_call, text("Done.")]);
        let mut follower = session.follow().await;
        let turn = session.ask("Go").await;
        session
            .approve(follower.approval().await.0, Decision::Once)
            .await
            .unwrap();
        let (second, _) = follower.approval().await;
        fx.write("mine.md", "an hour's work");
        fx.write("new.md", "more");
        session.approve(second, Decision::Once).await.unwrap();
        session.finish(turn).await.completed();

        let undone = session.undo().await.unwrap();

        assert_eq!(undone.restored, ["a.py"]);
        assert_eq!(
            ["a.py", "mine.md", "new.md"].map(|it| fx.read(it)),
            ["one", "an hour's work", "more"]
        );
    }
}

#[tokio::test]
async fn undo_stops_at_the_users_edit_between_two_calls() {
    let Agent { fx, session } = Agent::new("full").await;
    fx.write("a.py", "one\n");
    let gate = Gate::new();
    fx.server.script([
        edit("one", "two"),
        bash("echo last >> a.py").hold(&gate),
        text("Done."),
    ]);
    let turn = session.ask("Go").await;
    gate.reached().await;
    fx.write("a.py", "two\nmine\n");
    gate.release();
    session.finish(turn).await.completed();

    let undone = session.undo().await.unwrap();

    assert_eq!(fx.read("a.py"), "two\nmine\n");
    assert_contains!(undone.notes.concat(), "later changes to a.py");
}

#[tokio::test]
async fn another_sessions_edit_during_a_command_is_not_that_commands() {
    let first = Agent::new("full").await;
    let fx = &first.fx;
    fx.server.expect_conversations();
    fx.server.script([endless_command()]);
    let turn = first.session.ask("Go").await;
    command_pid(fx).await;
    fx.server.script([
        call("write", json!({"path": "theirs", "content": "x"})),
        text("Done."),
    ]);
    // On a server with one slot, this also shows that a long command gives the server up.
    fx.session("second").await.turn("Go").await.completed();
    first.session.cancel(turn).await;

    let undone = first.session.undo().await.unwrap();

    assert_eq!(undone.deleted, ["pids"]);
    assert!(fx.exists("theirs"));
}

#[tokio::test]
async fn a_command_can_itself_ask_on_a_server_with_one_slot() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.server.set(|options| options.slots = 1);
    fx.server.expect_conversations();
    let command = format!("{} ask Inner", mm_tests::binary("mm").display());
    fx.server
        .script([bash(&command), text("From inside."), text("Done.")]);

    let turn = agent.session.turn("Go").await;

    assert_eq!(turn.results()[0].status(), ToolStatus::Ok);
    assert_contains!(turn.results()[0].output, "From inside.");
}

#[tokio::test]
async fn undo_never_falls_through_to_an_earlier_turn() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write(".gitignore", "local.ini\nnode_modules/\n");
    fx.write("local.ini", "port=1");
    fx.write("node_modules/ms/index.js", "old");
    agent.write("new.py", "pass").await.ok();

    for path in ["local.ini", "node_modules/ms/index.js", "../outside"] {
        fx.write(path, "old");
        agent.edit(path, "old", "new").await.ok();
        agent.session.undo().await.unwrap();
        assert_eq!(fx.read(path), "old");
    }
    agent.bash("rm -r node_modules").await.ok();
    assert_contains!(
        agent.session.undo().await.unwrap().notes.concat(),
        "node_modules"
    );
    fx.configure("checkpoints: false");
    agent.bash("touch other").await.ok();
    assert_contains!(
        agent.session.undo().await.unwrap().notes.concat(),
        "`checkpoints` is false"
    );

    assert!(fx.exists("new.py"));
}

#[tokio::test]
async fn a_turn_that_left_a_command_running_is_not_skipped() {
    let agent = Agent::new("full").await;
    agent.write("first", "text").await.ok();
    let server = json!({"command": "exec sleep 600", "background": true});
    agent.call("bash", server).await.ok();
    agent.bash("true").await.ok();

    let undone = agent.session.undo().await.unwrap();

    assert_contains!(undone.notes.concat(), "left a command running");
    assert_eq!(agent.session.undo().await.unwrap().deleted, ["first"]);
}

#[tokio::test]
async fn a_commit_stays_and_undo_says_so() {
    let agent = Agent::new("full").await;
    agent.init_git();
    agent
        .bash("echo a > a && git add a && git commit -qm 'Add a'")
        .await
        .ok();

    let undone = agent.fx.mm(["undo", "work"]).await;

    let said = undone.success().stdout.clone() + &undone.stderr;
    assert_contains!(said, "Deleted a");
    assert_contains!(said, "commit stays");
    assert_contains!(agent.shell("git log --oneline"), "Add a");
}

#[tokio::test]
async fn a_fork_keeps_diff_undo_and_redo_also_once_the_original_is_removed() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write("a", "old\n");
    agent.bash("echo new > a").await.ok();
    agent.bash("echo more > b").await.ok();
    agent.session.undo().await.unwrap();
    let fork = agent.session.fork("fork", 0).await.unwrap();
    agent.session.delete().await;

    assert_contains!(fx.mm(["diff", "fork"]).await.success().stdout, "+new");
    assert_eq!(redo(&fork).await.unwrap().restored, ["b"]);
    assert_eq!(fork.undo().await.unwrap().deleted, ["b"]);
    fork.undo().await.unwrap();
    assert_eq!(fx.read("a"), "old\n");
}

#[tokio::test]
async fn after_a_crash_in_a_command_undo_brings_back_what_is_gone_and_leaves_the_rest() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    agent.bash("echo good > first").await.ok();
    fx.write("deleted", "precious");
    fx.server.script([bash(
        "rm deleted; echo bad > second; echo $$ > pids; exec sleep 600",
    )]);
    let turn = agent.session.ask("Go").await;
    command_pid(fx).await;
    fx.kill().await;
    fx.write("mine", "written since");
    fx.start().await;

    let undone = agent.session.undo().await.unwrap();

    assert_eq!(undone.restored, ["deleted"]);
    assert_eq!(undone.kept, ["mine", "pids", "second"]);
    assert!(fx.exists("first"));
    let diff = fx.mm(["diff", "work", "--turn", &turn.to_string()]).await;
    assert_contains!(diff.success().stdout, "+bad");
}

#[tokio::test]
async fn a_shutdown_or_a_cancel_lets_an_undo_finish() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    let count = || fs::read_dir(&fx.project).unwrap().count();
    agent.shell("touch $(seq 300)");
    agent.bash("rm *").await.ok();
    let session = agent.session.clone();
    let undoing = tokio::spawn(async move { session.undo().await });
    mm_tests::eventually("the undo to begin", async || count() > 0).await;

    assert!(!agent.session.cancel(0).await);
    fx.restart().await;

    _ = undoing.await;
    assert_eq!(count(), 300);
    assert_eq!(redo(&agent.session).await.unwrap().deleted.len(), 300);
}
