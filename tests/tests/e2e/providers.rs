//! What each kind of server is sent, what its probe learns, and how its failures are explained.

use mm_proto::v1::Outcome;
use mm_tests::{
    Dialect::{self, Dmr, LlamaCpp, LlamaSwap, Llmman, LmStudio, Ollama, Vllm},
    Fixture, MODEL, Options, Reply, assert_contains, assert_lacks, capture, json, reasoning,
    status, text,
};

use crate::scenario::{full_mode, read, windowed};

async fn failure(fx: &Fixture) -> String {
    let turn = fx.session("s").await.turn("Hello").await;
    let message = turn.ended(Outcome::Failed).message.clone();
    assert_lacks!(message, "\n");
    message
}

#[tokio::test]
async fn every_server_holds_a_conversation_with_tools_and_reasoning() {
    for dialect in Dialect::ALL {
        let fx = full_mode(dialect);
        fx.write("notes", "milk");
        let look = reasoning("Look first.").call("read", r#"{ "path":"notes"}"#);
        fx.server.script([look, text("Milk."), text("Yes.")]);
        let session = fx.session("s").await;

        let first = session.turn("What do I need?").await;
        let second = session.turn("Sure?").await;

        assert_eq!(first.completed().answers()[0].reasoning, "Look first.");
        assert_contains!(first.results()[0].output, "milk");
        assert_eq!(first.notice_text(), "", "{dialect:?}");
        let request = fx.server.last_request();
        let usage = second.completed().answer().usage.unwrap();
        assert_eq!(usage.prompt_tokens, Some(request.prompt_tokens as u32));
        let cached = (dialect != Ollama).then_some(request.cached_tokens as u32);
        assert_eq!(usage.cached_tokens, cached, "{dialect:?}");
        assert!(request.read_tokens() <= 30, "{dialect:?}");
        let progress = request.json["return_progress"] == true;
        assert_eq!(progress, dialect.is_llama(), "{dialect:?}");
    }
}

#[tokio::test]
async fn the_served_window_is_learnt_also_of_a_model_that_has_to_load() {
    for dialect in Dialect::ALL {
        let fx = Fixture::with(windowed(dialect, 12_000));
        fx.server.set(|options| {
            options.publishes_window = true;
            options.router = dialect == LlamaCpp;
        });
        fx.server.unload();
        fx.server.script([text("Hi.")]);

        let turn = fx.session("s").await.turn("Hello").await;

        let window = turn.completed().answer().usage.unwrap().window;
        assert_eq!(window, Some(12_000), "{dialect:?}");
    }
}

#[tokio::test]
async fn the_smaller_of_setting_and_probe_is_the_window() {
    for (setting, expected) in [(8000, 8000), (50_000, 12_000)] {
        let fx = Fixture::with(windowed(LlamaCpp, 12_000));
        fx.configure(&format!("context_window: {setting}"));
        fx.server.script([text("Hi.")]);
        let turn = fx.session("s").await.turn("Hello").await;
        assert_eq!(turn.answer().usage.unwrap().window, Some(expected));
    }
}

#[tokio::test]
async fn an_unknown_window_is_probed_before_each_call() {
    let fx = Fixture::with(windowed(Dmr, 12_000));
    fx.server.set(|options| options.publishes_window = false);
    fx.write("notes", "milk");
    let gate = mm_tests::Gate::new();
    fx.server.script([read("notes").hold(&gate), text("Milk.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Look").await;
    gate.reached().await;

    fx.server.set(|options| options.publishes_window = true);
    gate.release();

    let turn = session.finish(turn).await;
    let windows = turn.answers().into_iter().map(|a| a.usage.unwrap().window);
    assert_eq!(windows.collect::<Vec<_>>(), [None, Some(12_000)]);
}

#[tokio::test]
async fn a_session_opens_with_the_server_down_and_works_once_it_is_up() {
    let starts = [
        (LlamaCpp, "llama-server"),
        (Ollama, "ollama serve"),
        (Llmman, "llmman serve"),
        (Dmr, "Docker Model Runner"),
        (LlamaSwap, "llama-swap"),
        (LmStudio, "lms server start"),
        (Vllm, "vllm serve"),
    ];
    for (dialect, how_to_start) in starts {
        let fx = Fixture::with(dialect);
        fx.server.stop();

        let message = failure(&fx).await;
        assert_contains!(message, fx.server.url());
        assert_contains!(message, how_to_start);

        fx.server.resume();
        fx.server.script([text("Back.")]);
        let turn = fx.session("s").await.turn("Again").await;
        assert_eq!(turn.answer().usage.unwrap().window, Some(32_768));
    }
}

#[tokio::test]
async fn a_missing_model_comes_with_the_way_to_get_it() {
    let advice = [
        (Dmr, "docker model pull absent"),
        (Ollama, "ollama pull absent"),
    ];
    for (dialect, advice) in advice {
        let fx = Fixture::with(dialect);
        fx.configure("model: absent");
        assert_contains!(failure(&fx).await, advice);
    }

    let fx = Fixture::with(Llmman);
    fx.configure("model: absent");
    fx.server.script([text("Pulled.")]);
    let output = fx.mm(["ask", "Hello"]).await;
    assert_contains!(output.success().stderr, "will be pulled");
}

#[tokio::test]
async fn failures_name_their_fix_and_are_not_retried() {
    let error = |code, message: &str| status(code, json!({"error": {"message": message}}));
    let cases: [(Reply, &[&str]); 6] = [
        (capture("llamacpp/error-no-jinja.txt"), &["with --jinja"]),
        (
            capture("llamacpp/error-401.txt"),
            &["127.0.0.1", "api_key_env"],
        ),
        (capture("llamacpp/error-404.txt"), &["base_url", "--alias"]),
        (error(429, "slow down"), &["slow down", "too many requests"]),
        (error(500, "out of\nmemory"), &["out of memory", "500"]),
        (error(418, "I am a teapot"), &["I am a teapot"]),
    ];
    for (reply, parts) in cases {
        let fx = Fixture::new();
        fx.server.script([reply]);
        let message = failure(&fx).await;
        for part in parts {
            assert_contains!(message, part);
        }
    }
}

#[tokio::test]
async fn a_refused_key_is_named_by_its_variable() {
    let mut fx = Fixture::new();
    fx.server.set(|options| options.key = Some("right".into()));
    fx.configure("api_key_env: SHED_KEY");
    assert_contains!(failure(&fx).await, "SHED_KEY is not set");

    fx.set_env("SHED_KEY", "mistyped");
    let message = failure(&fx).await;
    assert_contains!(message, "SHED_KEY");
    assert_lacks!(message, "mistyped");

    fx.set_env("SHED_KEY", "right");
    fx.server.script([text("In.")]);
    fx.session("s").await.turn("Hello").await.completed();
}

#[tokio::test]
async fn without_a_key_a_placeholder_is_sent() {
    let fx = Fixture::new();
    fx.server.script([text("Hi.")]);
    fx.session("s").await.turn("Hello").await.completed();
    let request = fx.server.last_request();
    assert!(
        request
            .header("authorization")
            .unwrap()
            .starts_with("Bearer ")
    );
}

#[tokio::test]
async fn sampling_is_forwarded_but_cannot_replace_the_request() {
    let fx = Fixture::new();
    fx.configure(
        "sampling: {temperature: 0.2, novel: [1], model: x, messages: [], tools: [], stream: false}",
    );
    fx.server.script([text("Hi.")]);

    fx.session("s").await.turn("Hello").await.completed();

    let request = fx.server.last_request();
    assert_eq!(request.json["temperature"], 0.2);
    assert_eq!(request.json["novel"], json!([1]));
    assert_eq!(request.json["stream"], true);
    assert_eq!(request.model(), MODEL);
    assert_eq!(request.roles(), ["system", "user"]);
    assert_eq!(request.tool_names().len(), 5);
}

#[tokio::test]
async fn ollama_gets_the_models_own_sampling_unless_the_user_set_it() {
    let fx = Fixture::with(Ollama);
    fx.configure("sampling: {top_p: 0.5}");
    fx.server.script([text("Hi.")]);

    fx.session("s").await.turn("Hello").await.completed();

    let request = fx.server.last_request();
    assert_eq!(request.json["temperature"], 0.6);
    assert_eq!(request.json["top_p"], 0.5);
}

#[tokio::test]
async fn reasoning_is_turned_off_in_the_servers_own_way_and_only_on_request() {
    let switches = [
        (
            LlamaCpp,
            "/chat_template_kwargs/enable_thinking",
            json!(false),
        ),
        (Ollama, "/reasoning_effort", json!("none")),
    ];
    for (dialect, pointer, off) in switches {
        let fx = Fixture::with(dialect);
        fx.server.otherwise(text("Hi."));
        let session = fx.session("s").await;
        let mut question = session.question("Quick");
        question.no_reasoning = Some(true);

        session
            .finish(session.send(question).await)
            .await
            .completed();
        assert_eq!(fx.server.last_request().json.pointer(pointer), Some(&off));
        session.turn("Slow").await.completed();
        assert_eq!(fx.server.last_request().json.pointer(pointer), None);
    }
}

#[tokio::test]
async fn the_flag_turns_reasoning_on_against_the_setting() {
    let fx = Fixture::new();
    fx.configure("think: false");
    fx.server.script([text("Hi.")]);
    fx.mm(["ask", "--think", "on", "Hello"]).await.success();
    assert_eq!(
        fx.server.last_request().json.get("chat_template_kwargs"),
        None
    );
}

#[tokio::test]
async fn the_openai_provider_still_serves_lm_studio_and_vllm() {
    for dialect in [LmStudio, Vllm] {
        let fx = Fixture::with(dialect);
        fx.configure("provider: openai");
        fx.server.script([text("Hi.")]);
        let session = fx.session("s").await;
        session.turn("Hello").await.completed();
        assert_eq!(session.log().await.configurations()[0].provider, "openai");
    }
}

#[tokio::test]
async fn a_tools_image_reaches_a_model_that_sees_in_a_message_that_its_server_takes() {
    for (dialect, role) in [(LmStudio, "user"), (Vllm, "tool")] {
        let fx = full_mode(Options {
            vision: true,
            ..dialect.into()
        });
        fx.write("a.png", b"\x89PNG\r\n\x1a\n\0\0\0\0");
        fx.write("notes", "milk");
        let look = read("a.png").call("read", json!({"path": "notes"}));
        fx.server.script([look, text("A shed."), text("Yes.")]);
        let session = fx.session("s").await;

        assert_eq!(session.turn("Look").await.completed().notice_text(), "");
        session.turn("Sure?").await.completed();

        let request = fx.server.last_request();
        let messages = request.messages().iter();
        let showing = messages.filter(|it| it.to_string().contains("data:image/png"));
        assert_eq!(Vec::from_iter(showing.map(|it| &it["role"])), [role]);
    }
}

#[tokio::test]
async fn the_loading_banner_of_llama_swap_is_not_the_models_reasoning() {
    let fx = Fixture::with(LlamaSwap);
    let banner = [
        "━━━━━",
        "\n",
        "llama",
        "-swap loading",
        ".",
        "Done!",
        "━━━━━",
        "\n",
        " ",
        "\n",
    ];
    let event = |text| json!({"choices": [{"delta": {"reasoning_content": text}}]});
    let banner = banner
        .map(|text| format!("data: {}\n\n", event(text)))
        .concat();
    let answer = json!({"reasoning_content": "Hm.", "content": "Hi."});
    let answer = json!({"choices": [{"index": 0, "delta": answer, "finish_reason": "stop"}]});
    let events = format!("{banner}data: {answer}\n\ndata: [DONE]\n\n");
    fx.server
        .script([Reply::verbatim(200, "text/event-stream").raw(events)]);

    let turn = fx.session("s").await.turn("Hello").await;

    assert_eq!(turn.completed().answer().reasoning, "Hm.");
}
