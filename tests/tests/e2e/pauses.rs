//! Summaries that take several pauses, and the pause that an approval makes.

use mm_proto::v1::{CompactionMethod, Decision};
use mm_tests::{
    Dialect::{LlamaCpp, Ollama},
    Fixture, Gate, Reply, Session, assert_contains, assert_lacks, eventually, text,
};

use crate::{
    compaction::{IN_BACKGROUND, half_full},
    scenario::{
        SUMMARY, bash, full_mode, is_compaction, prose, read, summary_or, summary_requests,
        windowed,
    },
};

const START: &str = "The user is tidying";
const REST: &str = " a garden shed.";

/// Ends a turn, and returns once the daemon has had the start of the summary that follows it.
async fn begin_summary(fx: &Fixture, session: &Session) -> Gate {
    fx.configure(IN_BACKGROUND);
    fx.server.expect_compactions();
    let gate = Gate::new();
    let start = Reply::new().text_in_pieces(START, START.len());
    fx.server.script([text("Noted."), start.hold(&gate)]);
    session.turn("Pause").await.completed();
    gate.reached().await;
    let has_arrived = async || {
        let activity = session.describe().await.activity;
        activity.is_some_and(|it| it.detail == "writing the summary")
    };
    eventually("the summary's start", has_arrived).await;
    gate
}

#[tokio::test]
async fn an_interrupted_summary_goes_on_in_the_next_pause() {
    for (dialect, continues, rest) in [
        (LlamaCpp, true, REST),
        (LlamaCpp, false, REST.trim()),
        (Ollama, false, SUMMARY),
    ] {
        let (fx, session) = half_full(dialect).await;
        fx.server.set(|it| it.continues_answers = continues);
        let gate = begin_summary(&fx, &session).await;
        fx.server.script([text("Welcome back."), text(rest)]);

        session.turn("Back already").await.completed();
        gate.hung_up().await;
        session.settled().await;

        let asking = fx.server.last_request();
        assert!(asking.asks_for_summary());
        assert_contains!(asking.last_text(), START);
        assert_eq!(asking.last_text() == START, continues);
        assert!(asking.read_tokens() < 150, "{}", asking.read_tokens());
        assert_eq!(session.log().await.compactions()[0].summary, SUMMARY);
        session.turn("Next").await.completed();
        assert_contains!(fx.server.last_request().body, "Welcome back.");
    }
}

#[tokio::test]
async fn a_turn_that_needs_the_room_finishes_the_summary() {
    let (fx, session) = half_full(LlamaCpp).await;
    let _gate = begin_summary(&fx, &session).await;
    fx.configure("compaction: {background: false}");
    fx.server.script([text(REST)]);

    let turn = session.turn(&prose(7, 3000)).await;

    assert_eq!(turn.completed().compactions()[0].summary, SUMMARY);
}

#[tokio::test]
async fn a_summary_that_the_user_asks_for_starts_afresh() {
    let (fx, session) = half_full(LlamaCpp).await;
    let _gate = begin_summary(&fx, &session).await;
    fx.server.script([text("About the rake.")]);

    let compacted = session.compact("the rake").await.unwrap();

    assert_eq!(compacted.summary, "About the rake.");
    assert_lacks!(summary_requests(&fx)[1].body, START);
}

#[tokio::test]
async fn with_short_pauses_the_summary_is_written_early_and_waits() {
    let fx = full_mode(windowed(LlamaCpp, 8192));
    fx.configure("compaction: {background: true, idle: 1ms}");
    fx.server.expect_compactions();
    let answer = Reply::with(|request| text(prose(request.messages().len(), 500)));
    fx.server.otherwise(summary_or(text(SUMMARY), answer));
    let session = fx.session("s").await;

    let mut turns_waited = 0;
    while session.log().await.compactions().is_empty() {
        turns_waited += summary_requests(&fx).len();
        session.turn("Tell me more").await.completed();
        session.settled().await;
    }

    assert!(turns_waited > 0);
    assert_eq!(summary_requests(&fx).len(), 1);
    let log = session.log().await;
    let compacted = log.compactions()[0];
    assert!(compacted.background && compacted.method() == CompactionMethod::Summary);
    fx.restart().await;
    session.turn("After a restart").await.completed();
    assert_contains!(fx.server.last_request().body, SUMMARY);
}

#[tokio::test]
async fn a_waiting_approval_is_a_pause() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure(IN_BACKGROUND);
    fx.configure("{mode: ask, preread: true}");
    fx.server.expect_compactions();
    fx.write("notes", "from the file");
    let calls = read("notes").call("bash", r#"{"command": "echo from the command"}"#);
    fx.server.script([calls, text(SUMMARY), text("Done.")]);
    let mut follower = session.follow().await;

    let turn = session.ask("Look around").await;
    let (approval, _) = follower.approval().await;
    follower.event(is_compaction).await;
    let has_read_ahead = async || fx.server.has_read("Summary of the conversation so far");
    eventually("the new prompt to be read", has_read_ahead).await;
    fx.configure("compaction: {background: false}");
    session.approve(approval, Decision::Once).await.unwrap();

    assert_eq!(
        session.finish(turn).await.completed().answer().text,
        "Done."
    );
    let request = fx.server.last_request();
    assert_contains!(request.texts("user")[0], SUMMARY);
    assert_eq!(request.texts("tool"), ["from the file", "from the command"]);
}

#[tokio::test]
async fn an_answer_to_the_approval_does_not_wait_for_the_summary() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure(IN_BACKGROUND).configure("mode: ask");
    fx.server.expect_compactions();
    let gate = Gate::new();
    fx.server
        .script([bash("touch ran"), text(START).hold(&gate)]);
    let mut follower = session.follow().await;
    let turn = session.ask("Touch it").await;
    let (approval, _) = follower.approval().await;
    gate.reached().await;

    session.approve(approval, Decision::Once).await.unwrap();

    gate.hung_up().await;
    assert!(
        session
            .finish(turn)
            .await
            .completed()
            .compactions()
            .is_empty()
    );
    assert!(fx.exists("ran"));
}
