//! Reading ahead: what it saves, when it holds back, and how a lost cache is explained.

use mm_proto::v1::{DeriveModelRequest, DiagnoseRequest};
use mm_tests::{
    Dialect::{self, Dmr, LlamaCpp, LlamaSwap, Llmman, LmStudio, Ollama, OpenAi, Vllm},
    Fixture, Gate, MODEL, Options, Reply, Session, assert_contains, assert_lacks, eventually,
    reasoning, status, text,
};

use crate::scenario::{prose, windowed};

const END: &str = "That was all.";

/// A history of about 3,000 tokens, with pre-reading on from here.
async fn with_history(options: impl Into<Options>) -> (Fixture, Session) {
    let fx = Fixture::with(options);
    let session = fx.session("s").await;
    fx.server
        .script((0..3).map(|seed| text(prose(seed, 400))).chain([text(END)]));
    for seed in 3..7 {
        session.turn(&prose(seed, 400)).await.completed();
    }
    fx.server.otherwise(text("Noted."));
    fx.configure("preread: true");
    (fx, session)
}

/// As after a reboot.
async fn start_cold(fx: &Fixture) {
    fx.restart().await;
    fx.server.stop();
    fx.server.resume();
    if fx.server.dialect() != LlamaCpp {
        fx.server.unload();
    }
}

/// Waits until the server has read `text` and the daemon has nothing more to send.
async fn until_read(fx: &Fixture, session: &Session, text: &str) {
    eventually("the pre-read", async || fx.server.has_read(text)).await;
    session
        .follow()
        .await
        .state(|state| state.activity.is_none())
        .await;
}

/// The tokens that the server reads after Enter.
async fn read_for(fx: &Fixture, session: &Session, question: &str) -> usize {
    session.turn(question).await.completed();
    fx.server.last_request().read_tokens()
}

#[tokio::test]
async fn a_restart_right_after_a_turn_is_noticed_when_typing_starts() {
    let (fx, session) = with_history(LlamaCpp).await;
    fx.server.stop();
    fx.server.resume();

    session.preread("").await;
    until_read(&fx, &session, END).await;

    assert!(read_for(&fx, &session, "Next").await <= 30);
}

#[tokio::test]
async fn the_first_question_finds_its_prefix_read() {
    for dialect in Dialect::ALL {
        let fx = Fixture::with(dialect);
        fx.configure("preread: true");
        fx.write("AGENTS.md", prose(1, 300) + END);
        fx.server.script([text("Hi.")]);
        let session = fx.session("s").await;

        session.preread("").await;
        until_read(&fx, &session, END).await;

        let read = read_for(&fx, &session, "Hello").await;
        assert!(read <= 30, "{dialect:?} read {read}");
    }
}

#[tokio::test]
async fn a_resumed_session_is_read_in_slices_each_token_about_once() {
    for (dialect, recurrent) in [
        (LlamaCpp, false),
        (LlamaCpp, true),
        (Ollama, false),
        (Dmr, false),
    ] {
        let (fx, session) = with_history(Options {
            recurrent,
            strict_roles: true,
            ..dialect.into()
        })
        .await;
        start_cold(&fx).await;

        session.preread("").await;
        until_read(&fx, &session, END).await;

        let read = read_for(&fx, &session, "Hello").await;
        assert!(read <= 30, "{dialect:?} read {read}");
        let slices: Vec<_> = fx
            .server
            .prereads()
            .iter()
            .map(|r| r.read_tokens())
            .collect();
        let whole = fx.server.last_request().prompt_tokens;
        assert!(
            slices.iter().sum::<usize>() < whole * 5 / 4,
            "{dialect:?}: {slices:?}"
        );
        // Without counts from the server, slices are sized by the clock.
        if dialect != Ollama {
            assert!(
                slices.iter().all(|&slice| slice < 700),
                "{dialect:?}: {slices:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_cache_that_outlived_the_daemon_is_not_thrown_away() {
    for dialect in [LlamaCpp, Ollama] {
        let (fx, session) = with_history(dialect).await;
        fx.restart().await;

        session.preread("").await;
        until_read(&fx, &session, &format!("{END}<|end|>")).await;

        let read: usize = fx.server.prereads().iter().map(|r| r.read_tokens()).sum();
        assert!(read <= 30, "{dialect:?} read {read}");
    }
}

#[tokio::test]
async fn slices_that_are_read_again_give_way_to_one_request() {
    let (fx, session) = with_history(Options {
        recurrent: true,
        ..Dmr.into()
    })
    .await;
    start_cold(&fx).await;

    session.preread("").await;
    until_read(&fx, &session, END).await;

    let slices: Vec<_> = fx
        .server
        .prereads()
        .iter()
        .map(|r| r.read_tokens())
        .collect();
    let whole = fx.server.last_request().prompt_tokens;
    assert!(slices.iter().sum::<usize>() < whole * 2, "{slices:?}");
}

#[tokio::test]
async fn a_draft_is_read_but_never_stored() {
    for dialect in [LlamaCpp, Ollama] {
        let (fx, session) = with_history(dialect).await;
        let before = session.log().await;
        let draft = prose(9, 400) + " wheelbarrow and so on";

        session.preread(&draft).await;
        until_read(&fx, &session, "wheelbarrow").await;

        assert_eq!(session.log().await, before);
        assert!(read_for(&fx, &session, &draft).await <= 30);
    }
}

#[tokio::test]
async fn a_turn_whose_reasoning_the_template_drops_is_read_again_at_once() {
    for dialect in [LlamaCpp, Dmr] {
        let fx = Fixture::with(dialect);
        fx.server.set(|options| options.drops_reasoning = true);
        fx.configure("preread: true");
        fx.server
            .script([reasoning("Hm.").text(prose(1, 400) + END), text("Yes.")]);
        let session = fx.session("s").await;

        session.turn("Think").await.completed();
        until_read(&fx, &session, &format!("{END}<|end|>")).await;

        assert!(read_for(&fx, &session, "Sure?").await <= 30);
    }
}

#[tokio::test]
async fn typing_restores_a_cache_that_another_session_took() {
    let (fx, session) = with_history(LlamaCpp).await;
    fx.server.expect_conversations();
    fx.session("other").await.turn("Hello").await.completed();

    session.preread("").await;
    until_read(&fx, &session, END).await;

    assert!(read_for(&fx, &session, "Hello").await <= 30);
}

#[tokio::test]
async fn typing_reloads_a_model_that_was_unloaded() {
    let (fx, session) = with_history(Ollama).await;
    fx.server.unload();

    // The daemon believes its last probe for a moment, and a person keeps typing.
    let typing = async || {
        session.preread("").await;
        fx.server.has_read(END)
    };
    eventually("the pre-read", typing).await;

    until_read(&fx, &session, END).await;
    assert!(read_for(&fx, &session, "Hello").await <= 30);
}

#[tokio::test]
async fn work_that_is_done_is_not_done_again() {
    let (fx, session) = with_history(LlamaCpp).await;
    session.preread("").await;
    session.settled().await;
    let read: usize = fx.server.prereads().iter().map(|r| r.read_tokens()).sum();
    assert!(read <= 30, "{read}");
    assert!(fx.server.has_read(END));
}

#[tokio::test]
async fn a_question_waits_for_one_slice_at_most() {
    let (fx, session) = with_history(LlamaCpp).await;
    start_cold(&fx).await;
    let gate = Gate::new();
    fx.server
        .script_prereads([Reply::new().hold_headers(&gate)]);
    session.preread("").await;
    gate.reached().await;

    let turn = session.ask("Hello").await;
    gate.release();

    session.finish(turn).await.completed();
    let [slice] = fx.server.prereads().try_into().unwrap();
    assert!(slice.read_tokens() < 400, "{}", slice.read_tokens());
    assert!(!gate.is_hung_up(), "hanging up would free nothing");
}

#[tokio::test]
async fn a_failed_pre_read_is_silent() {
    let fx = Fixture::new();
    fx.configure("preread: true");
    fx.server
        .script_prereads((0..10).map(|_| status(500, "no memory")));
    fx.server.script([text("Hi.")]);
    let session = fx.session("s").await;

    session.preread("").await;
    session.settled().await;

    assert!((1..=2).contains(&fx.server.prereads().len()));
    session.turn("Hello").await.completed();
    assert_eq!(session.log().await.notice_text(), "");
}

#[tokio::test]
async fn by_default_it_runs_for_local_servers_and_not_where_it_could_cost_money() {
    let cases = [
        (LlamaCpp, MODEL, true),
        (LmStudio, MODEL, true),
        (Vllm, MODEL, true),
        (OpenAi, MODEL, false),
        (Llmman, "llmman.provider/big", false),
    ];
    for (dialect, model, reads) in cases {
        let fx = Fixture::with(Options {
            models: vec![model.into()],
            loaded: Some(model.into()),
            ..dialect.into()
        });
        fx.configure(&format!("{{preread: null, model: {model}}}"));

        let session = fx.session("s").await;

        session.preread("").await;

        session.settled().await;
        assert_eq!(!fx.server.prereads().is_empty(), reads, "{dialect:?}");
    }
}

#[tokio::test]
async fn it_never_swaps_out_or_downloads_a_model() {
    let cases =
        [Ollama, Llmman, Dmr, LlamaSwap, LlamaCpp, LmStudio].map(|dialect| (dialect, MODEL));
    for (dialect, model) in cases.into_iter().chain([(Llmman, "absent")]) {
        let loaded = (model == MODEL).then(|| "other".to_owned());
        let fx = Fixture::with(Options {
            models: vec![MODEL.into(), "other".into()],
            loaded: loaded.clone(),
            router: dialect == LlamaCpp,
            ..dialect.into()
        });
        fx.configure(&format!("{{preread: true, model: {model}}}"));

        let session = fx.session("s").await;
        session.preread("A draft").await;
        session.settled().await;

        assert_eq!(fx.server.options().loaded, loaded, "{dialect:?}");
    }
}

#[tokio::test]
async fn a_lost_cache_is_explained() {
    let (fx, session) = with_history(LlamaCpp).await;
    fx.configure("preread: false");
    fx.server.expect_conversations();
    let explanation = async || session.turn("Hello").await.completed().notice_text();
    assert_eq!(explanation().await, "");

    fx.session("other").await.turn("Hello").await.completed();
    assert_contains!(explanation().await, "nother session");

    fx.server.set(|options| options.drops_reasoning = true);
    // A daemon examines a template only once.
    fx.restart().await;
    fx.server.script([reasoning("Hm.").text(prose(1, 1500))]);
    assert_eq!(explanation().await, "");
    assert_contains!(explanation().await, "template");

    fx.server.stop();
    fx.server.resume();
    assert_contains!(explanation().await, "restart");
}

#[tokio::test]
async fn the_doctor_checks_the_cache_and_offers_ollama_a_larger_window() {
    let fx = Fixture::with(windowed(Ollama, 4096));
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hi."));
    let client = fx.start().await;
    let caller = Some(client.caller.clone());
    let request = DiagnoseRequest {
        caller: caller.clone(),
    };
    let mut stream = client.rpc().diagnose(request).await.unwrap().into_inner();
    let mut findings = Vec::new();
    while let Some(finding) = stream.message().await.unwrap() {
        findings.push(finding);
    }
    assert!(findings.iter().any(|finding| finding.topic == "cache"));
    assert_lacks!(fx.server.options().models.join(" "), "ctx");

    let window = findings.iter().map(|it| it.suggested_window).max().unwrap();
    let derived = client
        .rpc()
        .derive_model(DeriveModelRequest { caller, window })
        .await;

    assert!(window > 4096);
    assert!(
        fx.server
            .options()
            .models
            .contains(&derived.unwrap().into_inner().model)
    );
}
