//! Summaries: when they are made, what they keep, and which ones are thrown away.

use mm_proto::v1::{self, ActivityKind, CompactionMethod};
use mm_tests::{
    Dialect::{self, LlamaCpp, Ollama},
    Fixture, Gate, Reply, Server, Session, assert_contains, assert_lacks, call, eventually, json,
    reasoning, status, text,
};

use crate::scenario::{
    SUMMARY, bash, full_mode, is_compaction, prose, read, summarise_on_request, summary_or,
    summary_requests, windowed, with_overrides,
};

const WINDOW: usize = 8192;
pub const IN_BACKGROUND: &str = "compaction: {background: true, idle: 20ms, threshold: 0.4}";

/// Three turns that fill about half of the window, and a short one.
pub async fn half_full(dialect: Dialect) -> (Fixture, Session) {
    let fx = full_mode(windowed(dialect, WINDOW));
    fx.server.set(|options| options.strict_roles = true);
    fx.server.otherwise(text("Noted."));
    fx.write("AGENTS.md", "Use tabs.");
    let session = fx.session("s").await;
    for seed in 0..3 {
        let question = format!("Topic {seed}\n{}", prose(seed, 1200));
        session.turn(&question).await.completed();
    }
    session.turn("The last question").await.completed();
    (fx, session)
}

#[tokio::test]
async fn a_summary_is_asked_for_on_the_live_prompt() {
    for (dialect, switch) in [
        (LlamaCpp, "chat_template_kwargs"),
        (Ollama, "reasoning_effort"),
    ] {
        let (fx, session) = half_full(dialect).await;
        fx.server.script([text(SUMMARY)]);

        let compacted = session.compact("the rake").await.unwrap();

        let request = fx.server.last_request();
        assert_contains!(request.last_text(), "the rake");
        assert!(request.read_tokens() < 100, "{}", request.read_tokens());
        assert!(request.json.get(switch).is_some());
        assert_eq!(compacted.summary, SUMMARY);
        assert!(
            compacted.tokens_after < compacted.tokens_before / 2,
            "{compacted:?}"
        );
    }
}

#[tokio::test]
async fn the_new_prompt_has_the_facts_the_summary_and_the_last_exchange() {
    let (fx, session) = half_full(LlamaCpp).await;
    let before = session.log().await;
    fx.server.script([text(SUMMARY)]);
    session.compact("").await.unwrap();
    fx.server.expect_new_prefix();

    session.turn("Next").await.completed();

    let questions = fx.server.last_request().texts("user");
    for part in [SUMMARY, "Use tabs.", fx.project.to_str().unwrap()] {
        assert_contains!(questions[0], part);
    }
    assert_eq!(questions[1..], ["The last question", "Next"]);
    assert!(session.log().await.starts_with(&before));
    fx.restart().await;
    session.turn("After a restart").await.completed();
}

#[tokio::test]
async fn standing_instructions_and_touched_files_outlast_forgetful_summaries() {
    let fx = full_mode(windowed(LlamaCpp, WINDOW));
    summarise_on_request(&fx);
    fx.write("seen.txt", "x");
    let write = call("write", json!({"path": "made.txt", "content": "y"}));
    fx.server.script([read("seen.txt"), read("."), write]);
    let session = fx.session("s").await;
    session
        .turn("Never touch the mower. Make a file.")
        .await
        .completed();

    for seed in 0..18 {
        session.turn(&prose(seed, 1200)).await.completed();
    }

    assert!(session.log().await.compactions().len() >= 3);
    let opening = &fx.server.last_request().texts("user")[0];
    for part in [
        "Never touch the mower.",
        "Files read: seen.txt\n",
        "made.txt",
    ] {
        assert_contains!(opening, part);
    }
}

#[tokio::test]
async fn a_bad_summary_leaves_the_history_as_it_was() {
    let bad = [
        Reply::new(),
        reasoning("I should summarise."),
        text("The user is").finish("length"),
        text("The user is").cut(),
        text(prose(9, 3800)),
        bash("touch ran"),
        status(500, "no memory"),
    ];
    let (fx, session) = half_full(LlamaCpp).await;
    fx.server.expect_compactions();
    let before = fx.server.last_request();
    for (index, summary) in bad.into_iter().enumerate() {
        fx.server.otherwise(summary_or(summary, text("Noted.")));
        assert!(session.compact("").await.is_err(), "summary {index}");
    }

    session.turn("Next").await.completed();

    assert!(fx.server.last_request().extends(&before));
    assert!(session.log().await.compactions().is_empty());
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn an_idle_session_is_summarised_with_no_client_and_read_ahead() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure(IN_BACKGROUND).configure("preread: true");
    summarise_on_request(&fx);

    fx.mm(["ask", "-s", "s", "Goodbye"]).await.success();

    let read_ahead = async || fx.server.has_read("Goodbye") && !fx.server.has_read(&prose(0, 1200));
    eventually("the new prompt to be read", read_ahead).await;
    assert!(session.log().await.compactions()[0].background);
    session
        .follow()
        .await
        .state(|state| state.activity.is_none())
        .await;
    session.turn("Hello again").await.completed();
    assert!(fx.server.last_request().read_tokens() <= 30);
}

#[tokio::test]
async fn detail_is_not_given_up_early() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure("compaction: {background: true, idle: 1ms}");

    session.turn("There is room").await.completed();
    session.settled().await;

    assert!(summary_requests(&fx).is_empty());
}

#[tokio::test]
async fn a_question_cancels_the_summary_and_loses_nothing() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure(IN_BACKGROUND);
    let gate = Gate::new();
    fx.server
        .script([text("Noted."), text("The user").hold(&gate)]);
    session.turn("Pause").await.completed();
    gate.reached().await;
    fx.configure("compaction: {background: false}");
    fx.server.expect_new_prefix();

    session.turn("Back already").await.completed();

    gate.hung_up().await;
    let [.., pause, _summary, back] = &fx.server.requests()[..] else {
        panic!("too few requests");
    };
    assert!(back.extends(pause));
    assert!(back.read_tokens() <= 30);
    assert!(session.log().await.compactions().is_empty());
}

#[tokio::test]
async fn a_failed_background_summary_is_not_tried_in_a_loop() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.configure(IN_BACKGROUND);
    fx.server.expect_compactions();
    fx.server
        .otherwise(summary_or(Reply::new(), text("Noted.")));

    session.turn("Pause").await.completed();
    session.settled().await;

    assert_eq!(summary_requests(&fx).len(), 1);
}

#[tokio::test]
async fn with_no_pause_the_turn_compacts_and_shows_it() {
    let (fx, session) = half_full(LlamaCpp).await;
    let gate = Gate::new();
    fx.server.script([text(SUMMARY).hold(&gate)]);
    fx.server.expect_new_prefix();
    let mut follower = session.follow().await;
    let question = prose(7, 3000);

    let turn = session.ask(&question).await;

    let compacting = |state: &v1::Session| {
        let activity = state.activity.as_ref();
        activity.is_some_and(|it| it.kind() == ActivityKind::Compacting && !it.background)
    };
    follower.state(compacting).await;
    gate.release();
    assert_eq!(follower.event(is_compaction).await.turn, turn);
    follower.turn(turn).await.completed();
    assert_contains!(fx.server.last_request().last_text(), question);
}

#[tokio::test]
async fn one_long_turn_keeps_its_question_and_newest_result() {
    let fx = full_mode(windowed(Ollama, WINDOW));
    fx.server.set(|options| options.strict_roles = true);
    fx.server.expect_compactions();
    for step in 0..=30 {
        fx.write(
            format!("f{step}"),
            format!("next: f{}\n{}", step + 1, prose(step, 500)),
        );
    }
    // It can only go on if the result that it has just asked for is there.
    let follow_the_trail = Reply::with(|request| {
        let result = request.last_text();
        match result
            .split("next: ")
            .nth(1)
            .and_then(|rest| rest.lines().next())
        {
            Some("f31") => text("The end."),
            Some(next) => read(next),
            None => text("Lost."),
        }
    });
    fx.server.script([read("f0")]);
    fx.server
        .otherwise(summary_or(text(SUMMARY), follow_the_trail));

    let turn = fx.session("s").await.turn("Follow the trail").await;

    assert_eq!(turn.completed().answer().text, "The end.");
    assert!(
        (2..=6).contains(&turn.compactions().len()),
        "{:?}",
        turn.compactions()
    );
    assert_contains!(fx.server.last_request().body, "Follow the trail");
}

#[tokio::test]
async fn with_no_summary_to_be_had_the_oldest_turns_are_dropped() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.server.expect_compactions();
    fx.server
        .otherwise(summary_or(Reply::new(), text("Noted.")));

    let turn = session.turn(&prose(7, 3000)).await;

    assert_eq!(
        turn.completed().compactions()[0].method(),
        CompactionMethod::Dropped
    );
    assert_lacks!(
        fx.server.last_request().texts("user").concat(),
        prose(0, 1200)
    );
    assert_contains!(fx.server.last_request().body, "Use tabs.");
}

#[tokio::test]
async fn a_server_that_refuses_everything_costs_no_history() {
    let (fx, session) = half_full(LlamaCpp).await;
    fx.server.expect_compactions();
    fx.server.otherwise(status(429, "Slow down"));

    let turn = session.turn(&prose(7, 3000)).await;

    assert_contains!(turn.ended(v1::Outcome::Failed).message, "Slow down");
    assert!(turn.compactions().is_empty());
}

#[tokio::test]
async fn a_compaction_can_be_cancelled() {
    let (fx, session) = half_full(LlamaCpp).await;
    let gate = Gate::new();
    fx.server.script([text("The user").hold(&gate)]);

    let cancel = async {
        gate.reached().await;
        session.cancel(0).await
    };
    let (compacted, cancelled) = tokio::join!(session.compact(""), cancel);

    assert!(cancelled && compacted.is_err());
    gate.hung_up().await;
}

#[tokio::test]
async fn a_switch_to_a_smaller_window_compacts_first() {
    let (fx, session) = half_full(LlamaCpp).await;
    summarise_on_request(&fx);
    let small = Server::start(windowed(LlamaCpp, 4096));
    small.expect_compactions();
    small.otherwise(summary_or(text(SUMMARY), text("Small.")));
    let overrides = v1::Overrides {
        base_url: small.url(),
        ..Default::default()
    };
    let request = v1::SwitchModelRequest {
        session: session.id.clone(),
        caller: Some(with_overrides(fx.client(), overrides).caller),
        dry_run: false,
    };

    let switched = session
        .rpc()
        .switch_model(request)
        .await
        .unwrap()
        .into_inner();

    assert_eq!((switched.compacts, switched.window), (true, 4096));
    assert_eq!(
        session.turn("Hello").await.completed().answer().text,
        "Small."
    );
    assert_contains!(small.last_request().body, SUMMARY);
}
