//! Several sessions on one server.

use mm_proto::v1::{self, ActivityKind};
use mm_tests::{
    Dialect::{LlamaCpp, Ollama, OpenAi},
    Fixture, Gate, Options, assert_contains, text,
};

use crate::scenario::{bash, full_mode, prose, windowed, with_overrides};

fn is_waiting(state: &v1::Session) -> bool {
    let activity = state.activity.as_ref();
    activity.is_some_and(|activity| activity.kind() == ActivityKind::Waiting)
}

/// Asks in a second session while the first one's answer is held.
async fn check(options: Options, yaml: &str, tokens: usize, side_by_side: bool) {
    let fx = Fixture::with(options);
    fx.configure(yaml);
    fx.server.expect_conversations();
    let gate = Gate::new();
    fx.server.script([text("One.").hold(&gate), text("Two.")]);
    let (first, second) = (fx.session("first").await, fx.session("second").await);
    first.ask(&prose(1, tokens)).await;
    gate.reached().await;

    let turn = second.ask(&prose(2, tokens)).await;

    if !side_by_side {
        let state = second.follow().await.state(is_waiting).await;
        assert_contains!(state.activity.unwrap().detail, "session");
        assert_eq!(fx.server.requests().len(), 1);
        gate.release();
    }
    assert_eq!(second.finish(turn).await.completed().answer().text, "Two.");
}

fn slots(slots: usize) -> Options {
    Options {
        slots,
        ..windowed(LlamaCpp, 8192)
    }
}

#[tokio::test]
async fn sessions_run_side_by_side_where_there_is_room() {
    check(slots(4), "{}", 10, true).await;
    check(OpenAi.into(), "{}", 10, true).await;
    check(Ollama.into(), "parallel: 2", 10, true).await;
}

#[tokio::test]
async fn otherwise_they_take_turns_and_the_waiting_one_says_so() {
    check(slots(1), "{}", 10, false).await;
    check(slots(4), "{}", 4000, false).await;
    check(slots(4), "parallel: 1", 10, false).await;
    check(Ollama.into(), "{}", 10, false).await;
}

#[tokio::test]
async fn a_whole_turn_goes_first_where_alternating_would_swap_models() {
    let fx = full_mode(Ollama);
    fx.configure("checkpoints: false");
    fx.server.set(|options| options.models.push("other".into()));
    fx.server.expect_conversations();
    let gate = Gate::new();
    fx.server
        .script([bash("true").hold(&gate), text("One."), text("Two.")]);
    fx.session("first").await.ask("Go").await;
    gate.reached().await;
    let other = v1::Overrides {
        model: "other".into(),
        ..Default::default()
    };
    let second = with_overrides(fx.client(), other).session("second").await;
    let turn = second.ask("Go").await;
    second.follow().await.state(is_waiting).await;

    gate.release();

    assert_eq!(second.finish(turn).await.answer().text, "Two.");
}

#[tokio::test]
async fn a_turn_that_waits_for_approval_holds_up_nobody() {
    let fx = Fixture::with(Ollama);
    fx.server.expect_conversations();
    fx.server.script([bash("true"), text("Two.")]);
    let first = fx.session("first").await;
    first.ask("Go").await;
    first.follow().await.approval().await;

    fx.session("second").await.turn("Go").await.completed();
}
