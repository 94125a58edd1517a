//! Several clients on one session.

use mm_proto::v1::{self, Decision, Outcome, SessionState, ToolStatus};
use mm_tests::{
    Dialect, Fixture, Gate, Reply, Session, Signal, assert_contains, assert_lacks, eventually,
    reasoning, text,
};
use tonic::Code;

use crate::scenario::{bash, full_mode, prose, windowed};

async fn join(fx: &Fixture, name: &str) -> Session {
    let mut client = fx.start().await;
    client.caller.name = name.into();
    client.session("s").await
}

async fn steer(session: &Session, text: &str) -> u64 {
    let mut question = session.question(text);
    question.steer = true;
    session.send(question).await
}

#[tokio::test]
async fn every_client_sees_the_same_transcript_and_who_asked() {
    let fx = Fixture::new();
    fx.server.otherwise(text("Hi."));
    let (left, right) = (join(&fx, "left").await, join(&fx, "right").await);
    let (mut one, mut two) = (left.follow().await, right.follow().await);
    let state = one.state(|state| state.clients.len() == 2).await;
    assert!(state.clients.contains(&"right".into()));

    left.ask("First").await;
    let last = right.ask("Second").await;
    tokio::join!(one.turn(last), two.turn(last));

    assert_eq!(one.events, two.events);
    let asked = one.events.asked().into_iter();
    let askers = asked.map(|asked| asked.question.clone().unwrap().asker);
    assert_eq!(askers.collect::<Vec<_>>(), ["left", "right"]);
    drop(two);
    one.state(|state| state.clients == ["left"]).await;
}

#[tokio::test]
async fn joining_or_rejoining_mid_answer_has_no_gap_or_repeat() {
    let fx = Fixture::new();
    let (first, second) = (Gate::new(), Gate::new());
    let reply = reasoning("Hm.")
        .text("Grüße, ")
        .hold(&first)
        .text("world")
        .hold(&second);
    fx.server.script([reply]);
    let session = fx.session("s").await;
    session.ask("Hi").await;
    let mut early = session.follow().await;
    early.streamed("Grüße, ").await;

    let mut late = session.follow().await;
    late.streamed("Grüße, ").await;
    let cursor = v1::FollowRequest {
        after: early.events.last().unwrap().number,
        text_offset: early.text.len() as u64,
        reasoning_offset: early.reasoning.len() as u64,
        ..session.following()
    };
    let mut resumed = session.follow_with(cursor).await;
    first.release();
    tokio::join!(late.streamed("world"), resumed.streamed("world"));

    assert_eq!((&*late.reasoning, &*late.text), ("Hm.", "Grüße, world"));
    assert_eq!((&*resumed.reasoning, &*resumed.text), ("", "world"));
}

#[tokio::test]
async fn questions_wait_in_a_visible_queue_and_can_be_withdrawn() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("One.").hold(&gate), text("Three.")]);
    let session = fx.session("s").await;
    session.ask("First").await;
    gate.reached().await;
    let (second, third) = (session.ask("Second").await, session.ask("Third").await);
    let state = session
        .follow()
        .await
        .state(|state| state.queue.len() == 2)
        .await;
    assert_eq!(state.state(), SessionState::Running);
    assert_eq!(state.queue[0].question.as_ref().unwrap().text, "Second");

    assert!(session.cancel(second).await);
    gate.release();

    session.finish(second).await.ended(Outcome::Withdrawn);
    assert_eq!(session.finish(third).await.answer().text, "Three.");
    assert_lacks!(fx.server.last_request().body, "Second");
}

#[tokio::test]
async fn each_ask_prints_only_its_own_answer() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("One.").hold(&gate), text("Two.")]);
    let session = fx.session("s").await;
    let first = fx.spawn(["ask", "--no-stdin", "-s", "s", "First"]);
    gate.reached().await;
    let second = fx.spawn(["ask", "--no-stdin", "-s", "s", "Second"]);
    session
        .follow()
        .await
        .state(|state| state.queue.len() == 1)
        .await;

    gate.release();

    assert_eq!(first.finish().await.success().stdout.trim(), "One.");
    assert_eq!(second.finish().await.success().stdout.trim(), "Two.");
}

#[tokio::test]
async fn steering_enters_the_running_turn_and_keeps_its_bytes() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.set(|options| options.strict_roles = true);
    let gate = Gate::new();
    fx.server
        .script([bash("true").hold(&gate), text("Steered."), text("Yes.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Go").await;
    gate.reached().await;

    let queued = steer(&session, "Use the rake").await;
    gate.release();

    let events = session.finish(turn).await;
    assert_eq!(events.asked()[1].queued, queued);
    assert_eq!(events.completed().answer().text, "Steered.");
    assert_contains!(fx.server.last_request().last_text(), "Use the rake");
    fx.restart().await;
    session.turn("Sure?").await.completed();
}

#[tokio::test]
async fn steering_with_no_step_left_is_an_ordinary_question() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("Done.").hold(&gate), text("Late."), text("Idle.")]);
    let session = fx.session("s").await;
    session.ask("Go").await;
    gate.reached().await;

    let late = steer(&session, "Use the rake").await;
    gate.release();

    assert_eq!(session.finish(late).await.answer().text, "Late.");
    let idle = steer(&session, "Use the hose").await;
    assert_eq!(session.finish(idle).await.answer().text, "Idle.");
}

#[tokio::test]
async fn an_approval_waits_for_a_client_and_the_first_answer_wins() {
    let fx = Fixture::new();
    fx.server
        .script([bash("echo once >> ran"), text("Done.").hold(&Gate::new())]);
    join(&fx, "gone").await.ask("Go").await;
    let waits = async || fx.client().sessions().await[0].state() == SessionState::NeedsApproval;
    eventually("the list to show the approval", waits).await;
    let (left, right) = (join(&fx, "left").await, join(&fx, "right").await);
    let mut watcher = right.follow().await;
    let approval = watcher.state(|_| true).await.approval;

    left.approve(approval, Decision::Once).await.unwrap();
    let late = right.approve(approval, Decision::Deny).await;

    assert_eq!(late.unwrap_err().code(), Code::FailedPrecondition);
    watcher.state(|state| state.approval == 0).await;
    assert_eq!(watcher.events.decisions()[0].client_name, "left");
    fx.server.request(1).await;
    assert_eq!(fx.read("ran"), "once\n");
}

#[tokio::test]
async fn the_reason_for_a_denial_reaches_the_model() {
    let fx = Fixture::new();
    fx.server.script([bash("touch ran"), text("I see.")]);
    let session = fx.session("s").await;
    session.ask("Go").await;
    let request = v1::ApproveRequest {
        session: session.id.clone(),
        approval: session.follow().await.approval().await.0,
        decision: Decision::Deny.into(),
        reason: "Use the rake".into(),
        client_name: "test".into(),
    };

    session.rpc().approve(request).await.unwrap();

    assert_contains!(fx.server.request(1).await.last_text(), "Use the rake");
}

#[tokio::test]
async fn an_unanswered_approval_times_out() {
    let fx = Fixture::new();
    fx.configure("approval_timeout: 50ms");
    fx.server.script([bash("touch ran"), text("Nobody came.")]);
    let session = fx.session("s").await;

    let turn = session.finish(session.ask("Go").await).await;

    assert_eq!(turn.decisions()[0].client_name, "");
    assert_eq!(turn.results()[0].status(), ToolStatus::Denied);
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn notify_runs_when_an_approval_waits() {
    let fx = Fixture::new();
    fx.configure("notify: touch notified");
    fx.server.script([bash("true")]);
    fx.session("s").await.ask("Go").await;
    eventually("the notification", async || {
        fx.home.join("notified").exists()
    })
    .await;
}

#[tokio::test]
async fn a_watcher_that_leaves_stops_nothing_but_a_killed_ask_cancels() {
    let fx = Fixture::new();
    let (kept, dropped) = (Gate::new(), Gate::new());
    fx.server
        .script([text("One").hold(&kept), text("Two").hold(&dropped)]);
    let session = fx.session("s").await;
    let turn = session.ask("First").await;
    session.follow().await.streamed("One").await;
    eventually("the watcher to be gone", async || {
        session.describe().await.clients.is_empty()
    })
    .await;
    kept.release();
    session.finish(turn).await.completed();

    let ask = fx.spawn(["ask", "--no-stdin", "-s", "s", "Second"]);
    dropped.reached().await;
    let turn = session.describe().await.turn;
    eventually("mm to follow", async || {
        !session.describe().await.clients.is_empty()
    })
    .await;
    ask.signal(Signal::KILL);

    dropped.hung_up().await;
    session.finish(turn).await.ended(Outcome::Cancelled);
}

#[tokio::test]
async fn a_frozen_client_stalls_nobody_and_catches_up() {
    let fx = Fixture::with(windowed(Dialect::LlamaCpp, 1 << 22));
    // More in all than the socket and the flow control of HTTP/2 will hold.
    let answers = (0..12).map(|seed| Reply::new().text_in_pieces(&prose(seed, 40_000), 2000));
    fx.server.script(answers);
    let session = fx.session("s").await;
    let mut frozen = session.follow().await;

    let mut last = 0;
    for _ in 0..12 {
        last = session.turn("More").await.completed()[0].turn;
    }

    frozen.turn(last).await;
    assert!(frozen.events == session.log().await);
}

#[tokio::test]
async fn removing_a_session_stops_its_turn_and_ends_its_streams() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("Half").hold(&gate)]);
    let session = fx.session("s").await;
    let follower = session.follow().await;
    session.ask("Go").await;
    gate.reached().await;

    session.delete().await;

    gate.hung_up().await;
    follower.rest().await;
    assert!(fx.client().sessions().await.is_empty());
    assert!(fx.session("s").await.log().await.asked().is_empty());
}
