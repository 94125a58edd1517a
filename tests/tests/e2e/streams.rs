//! Streams that break, stall or go away, and what the turn does about it.

use std::time::Duration;

use mm_proto::v1::{ActivityKind, AnswerEnd, Outcome, Session};
use mm_tests::{
    Dialect, Fixture, Gate, Reply, assert_contains, assert_lacks, capture, json, reasoning, text,
};

use crate::scenario::{bash, full_mode};

fn is_doing(kind: ActivityKind) -> impl Fn(&Session) -> bool {
    move |session| {
        session
            .activity
            .as_ref()
            .is_some_and(|it| it.kind() == kind)
    }
}

/// Each way to break, and the words that a second break must show.
fn breaks() -> [(Reply, &'static str); 6] {
    let half = || text("wheelbarrow");
    let error = json!({"message": "the GPU fell off"});
    [
        (
            half().raw(format!("error: {error}\n\n")),
            "the GPU fell off",
        ),
        (
            half().raw(format!("data: {}\n\n", json!({"error": error}))),
            "the GPU fell off",
        ),
        (half().finish("abort").rewritten(), "with an error"),
        (half().cut(), "connection broke"),
        (half().reset(), "connection broke"),
        (half().raw("data: [DONE]\n\n").cut(), "connection broke"),
    ]
}

#[tokio::test]
async fn text_and_reasoning_arrive_before_the_answer_ends() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([reasoning("Hm.").text("Hel").hold(&gate).text("lo")]);
    let session = fx.session("s").await;
    let mut follower = session.follow().await;
    let turn = session.ask("Hi").await;

    follower.streamed("Hel").await;
    assert_eq!(follower.reasoning, "Hm.");
    gate.release();

    assert_eq!(follower.turn(turn).await.answer().text, "Hello");
}

#[tokio::test]
async fn reading_progress_is_passed_on() {
    let fx = Fixture::new();
    let progress = json!({"total": 900, "cache": 100, "processed": 500, "time_ms": 800});
    let chunk = json!({"choices": [], "prompt_progress": progress});
    let reply = Reply::new().raw(format!("data: {chunk}\n\n"));
    fx.server.script([reply.hold(&Gate::new())]);
    let session = fx.session("s").await;
    session.ask("Hi").await;

    let at_half = |session: &Session| {
        let progress = session
            .activity
            .as_ref()
            .map(|it| (it.kind(), it.done, it.total));
        progress == Some((ActivityKind::Reading, 400, 800))
    };
    let state = session.follow().await.state(at_half).await;

    assert_eq!(state.activity.unwrap().tokens_per_second, 500.0);
}

#[tokio::test]
async fn a_broken_stream_is_retried_once_that_call_only() {
    for (broken, _) in breaks() {
        let fx = full_mode(Dialect::LlamaCpp);
        fx.server.script([
            bash("echo once >> ran"),
            broken,
            text("Whole."),
            text("Yes."),
        ]);
        let session = fx.session("s").await;

        let turn = session.turn("Go").await;

        let discarded = turn.completed().answers()[1];
        assert_eq!(
            (&*discarded.text, discarded.end()),
            ("wheelbarrow", AnswerEnd::Discarded)
        );
        assert_eq!(fx.read("ran"), "once\n");
        let requests = fx.server.requests();
        assert_eq!(requests[1].body, requests[2].body);
        session.turn("Sure?").await.completed();
        assert_lacks!(fx.server.last_request().body, "wheelbarrow");
    }
}

#[tokio::test]
async fn a_second_break_fails_the_turn_and_keeps_the_history() {
    let captured = (capture("ollama/stream-broken.txt"), "connection broke");
    for (broken, words) in breaks().into_iter().chain([captured]) {
        let fx = Fixture::new();
        fx.server.set(|options| options.strict_roles = true);
        fx.server.otherwise(broken);
        let session = fx.session("s").await;

        let turn = session.turn("First").await;

        assert_contains!(turn.ended(Outcome::Failed).message, words);
        assert_eq!(fx.server.requests().len(), 2, "{words}");
        fx.server.script([text("Whole.")]);
        session.turn("continue").await.completed();
    }
}

#[tokio::test]
async fn a_full_pool_is_tried_again_and_then_told_in_the_servers_words() {
    let fx = Fixture::new();
    let full = || capture("llamacpp/stream-error-midway.txt");
    fx.server.script([full(), full()]);

    let turn = fx.session("s").await.turn("Hi").await;

    assert_contains!(turn.endings()[0].message, "Context size has been exceeded");
    assert_eq!(fx.server.requests().len(), 2);
}

#[tokio::test]
async fn cancel_closes_the_connection_before_and_after_the_headers() {
    for hold in [Reply::hold_headers, Reply::hold] {
        let fx = Fixture::new();
        let gate = Gate::new();
        fx.server.script([hold(Reply::new(), &gate)]);
        let session = fx.session("s").await;
        let turn = session.ask("Hi").await;
        gate.reached().await;
        let state = session
            .follow()
            .await
            .state(is_doing(ActivityKind::Reading))
            .await;
        assert_ne!(state.activity.unwrap().start_time_ms, 0);

        assert!(session.cancel(turn).await);

        gate.hung_up().await;
        session.finish(turn).await.ended(Outcome::Cancelled);
        assert_eq!(fx.server.requests().len(), 1);
    }
}

#[tokio::test]
async fn the_watchdog_ends_a_silence() {
    for hold in [Reply::hold_headers, Reply::hold] {
        let fx = Fixture::new();
        fx.configure("watchdog: 200ms");
        fx.server.otherwise(hold(Reply::new(), &Gate::new()));

        let turn = fx.session("s").await.turn("Hi").await;

        assert_contains!(turn.ended(Outcome::Failed).message, "watchdog");
    }
}

#[tokio::test]
async fn the_watchdog_ignores_total_time() {
    let fx = Fixture::new();
    fx.configure("watchdog: 4s");
    let gates: Vec<_> = (0..45).map(|_| Gate::new()).collect();
    let slow = gates
        .iter()
        .fold(Reply::new(), |reply, gate| reply.hold(gate).text("."));
    fx.server.script([slow]);
    let session = fx.session("s").await;
    let turn = session.ask("Hi").await;

    for gate in &gates {
        gate.reached().await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        gate.release();
    }

    assert_eq!(session.finish(turn).await.completed().answers().len(), 1);
}

#[tokio::test]
async fn a_server_that_goes_away_during_a_turn_is_waited_for() {
    let fx = Fixture::new();
    fx.server.script([bash("true"), text("Back.")]);
    let session = fx.session("s").await;
    let mut follower = session.follow().await;
    let turn = session.ask("Go").await;
    let (approval, _) = follower.approval().await;

    fx.server.stop();
    session
        .approve(approval, mm_proto::v1::Decision::Once)
        .await
        .unwrap();
    follower.state(is_doing(ActivityKind::Waiting)).await;
    fx.server.resume();

    assert_eq!(follower.turn(turn).await.completed().answer().text, "Back.");
}

#[tokio::test]
async fn a_loading_server_is_waited_for() {
    let fx = Fixture::new();
    fx.server.set(|options| options.loading = true);
    fx.server.otherwise(text("Loaded."));
    let session = fx.session("s").await;
    let mut follower = session.follow().await;
    let turn = session.ask("Hi").await;

    let waiting = follower.state(is_doing(ActivityKind::Waiting)).await;
    assert_ne!(waiting.activity.unwrap().detail, "");
    fx.server.set(|options| options.loading = false);

    assert_eq!(follower.turn(turn).await.answer().text, "Loaded.");
    // The first call may have come between the last probe and the end of the load.
    let next = session.turn("More").await;
    assert_eq!(next.answer().usage.unwrap().window, Some(32_768));
}

#[tokio::test]
async fn the_wait_for_a_server_has_an_end() {
    let fx = Fixture::new();
    fx.configure("server_wait: 100ms");
    fx.server.set(|options| options.loading = true);
    let turn = fx.session("s").await.turn("Hi").await;
    assert_contains!(turn.ended(Outcome::Failed).message, "Loading model");
}

#[tokio::test]
async fn a_key_that_a_relayed_reply_quotes_is_removed() {
    let mut fx = Fixture::new();
    fx.set_env("SERVER_KEY", "server-secret");
    fx.configure("api_key_env: SERVER_KEY");
    let reply = Reply::verbatim(200, "application/json");
    fx.server.script([reply
        .raw(r#"{"detail": "server-se"#)
        .raw(r#"cret expires soon"}"#)]);
    let request =
        json!({"model": mm_tests::MODEL, "messages": [{"role": "user", "content": "Hi"}]});

    let (_, lines) = fx
        .gateway()
        .await
        .post("/v1/chat/completions", request)
        .await;

    assert_eq!(lines[0]["detail"], "[key] expires soon");
}
