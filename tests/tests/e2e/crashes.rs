//! `kill -9` at chosen moments. `chaos` does the same at random ones.

use mm_proto::v1::{Decision, Outcome, SessionState, ToolStatus};
use mm_tests::{
    Dialect, Fixture, Gate, Options, Reply, assert_contains, assert_lacks, eventually, is_running,
    json, text,
};

use crate::scenario::{bash, command_pid, endless_command, full_mode};

fn strict() -> Options {
    Options {
        strict_roles: true,
        ..Dialect::LlamaCpp.into()
    }
}

#[tokio::test]
async fn what_clients_have_seen_survives() {
    let fx = Fixture::with(strict());
    let stalled = text("Half").hold(&Gate::new());
    fx.server.script([text("One."), stalled, text("Three.")]);
    let session = fx.session("s").await;
    session.turn("First").await.completed();
    let turn = session.ask("Second").await;
    let mut follower = session.follow().await;
    follower.streamed("Half").await;

    fx.kill().await;
    fx.start().await;

    let log = session.log().await;
    assert!(log.starts_with(&follower.events), "{log:#?}");
    log.of_turn(turn).ended(Outcome::Interrupted);
    session.turn("continue").await.completed();
    assert_contains!(fx.server.last_request().body, "Second");
}

#[tokio::test]
async fn an_interrupted_tool_is_marked_ended_and_never_run_again() {
    let fx = full_mode(strict());
    let two_calls = endless_command().call("bash", json!({"command": "touch second"}));
    fx.server.script([two_calls, text("I see.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Go").await;
    let pid = command_pid(&fx).await;

    fx.kill().await;
    fx.start().await;

    eventually("the orphan to end", async || !is_running(pid)).await;
    let events = session.finish(turn).await;
    let statuses: Vec<_> = events.results().iter().map(|r| r.status()).collect();
    assert_eq!(statuses, [ToolStatus::Interrupted; 2]);
    session.turn("continue").await.completed();
    assert_contains!(fx.server.last_request().texts("tool")[0], "Interrupted");
    assert_eq!(fx.read("pids").lines().count(), 1);
    assert!(!fx.exists("second"));
}

#[tokio::test]
async fn a_pending_approval_dies_with_the_daemon() {
    let fx = Fixture::with(strict());
    fx.server.script([bash("touch marker"), text("Fine.")]);
    let session = fx.session("s").await;
    session.ask("Go").await;
    let (approval, _) = session.follow().await.approval().await;

    fx.kill().await;
    let listed = fx.start().await.sessions().await;

    assert_eq!(listed[0].state(), SessionState::Idle);
    assert!(session.approve(approval, Decision::Once).await.is_err());
    session.turn("continue").await.completed();
    assert!(!fx.exists("marker"));
}

#[tokio::test]
async fn queued_questions_wait_for_confirmation() {
    let fx = Fixture::with(strict());
    let gate = Gate::new();
    fx.server.script([Reply::new().hold(&gate), text("Kept.")]);
    let session = fx.session("s").await;
    session.ask("Running").await;
    gate.reached().await;
    let (unwanted, wanted) = (session.ask("Unwanted").await, session.ask("Wanted").await);

    fx.kill().await;
    fx.start().await;

    let state = session.follow().await.state(|_| true).await;
    assert_eq!(state.state(), SessionState::NeedsConfirmation);
    let queue: Vec<_> = state.queue.iter().map(|q| (q.turn, q.held)).collect();
    assert_eq!(queue, [(unwanted, true), (wanted, true)]);
    assert_eq!(fx.server.requests().len(), 1);

    assert!(session.cancel(unwanted).await);
    session.confirm().await.unwrap();
    session.finish(unwanted).await.ended(Outcome::Withdrawn);
    assert_eq!(session.finish(wanted).await.answer().text, "Kept.");
    assert_lacks!(fx.server.last_request().body, "Unwanted");
}

#[tokio::test]
async fn an_answer_that_was_never_saved_costs_the_next_one_nothing() {
    let fx = Fixture::with(strict());
    let gate = Gate::new();
    fx.server.script([
        text("0123456789").hold(&Gate::new()),
        text("ABCDEFGHIJKLMNOP\n").hold(&gate),
    ]);
    let session = fx.session("s").await;
    let mut watcher = fx.spawn(["watch", "s"]);
    session.ask("First").await;
    watcher.wait_for("0123456789").await;

    fx.kill().await;
    // As if the crash had come before the first batch was saved.
    let database = rusqlite::Connection::open(fx.paths.data.join("sessions.db")).unwrap();
    database.execute("DELETE FROM partials", []).unwrap();
    fx.start().await;
    session.ask("Second").await;

    watcher.wait_for("ABCDEFGHIJKLMNOP").await;
}
