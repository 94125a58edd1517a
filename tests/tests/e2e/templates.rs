//! Templates that refuse or rewrite a history, on servers that render prompts and on others.

use mm_proto::v1::Outcome;
use mm_tests::{
    Dialect::{LlamaCpp, Ollama, OpenAi},
    Fixture, Options, Reply, assert_contains, json, reasoning,
    template::{Renderer, list, render},
    text,
};
use serde_json::Value;

use crate::scenario::{bash, full_mode};

type Fault = fn(&Value) -> bool;

/// What a template refuses in a message, and its words.
const REFUSALS: [(Fault, &str); 5] = [
    (
        |it| it["tool_call_id"].as_str().is_some_and(|id| id.len() != 9),
        "Tool call IDs should be alphanumeric strings with length 9!",
    ),
    (
        |it| list(&it["tool_calls"]).len() > 1,
        "This model only supports single tool-calls at once!",
    ),
    (|it| it["role"] == "system", "System role not supported"),
    (
        |it| it["role"] == "tool",
        "Jinja Exception: unknown speaker",
    ),
    (
        |it| it.get("reasoning_content").is_some(),
        "messages.2.reasoning_content: extra inputs are not permitted",
    ),
];

fn refuse(fx: &Fixture, (is_faulty, words): (Fault, &'static str)) {
    let renderer = Renderer::new(
        move |body| match list(&body["messages"]).iter().any(is_faulty) {
            true => Err(words.into()),
            false => Ok(render(body, &Options::default())),
        },
    );
    fx.server.set(|options| options.renderer = Some(renderer));
}

fn two_calls() -> Reply {
    let call =
        |reply: Reply, word| reply.call("bash", json!({"command": format!("echo {word}$((6*7))")}));
    ["a", "b"]
        .into_iter()
        .fold(reasoning("Hm."), call)
        .rewritten()
}

fn count(fx: &Fixture, route: &str) -> usize {
    let requests = fx.server.other_requests();
    requests
        .iter()
        .filter(|it| it.path.ends_with(route))
        .count()
}

#[tokio::test]
async fn a_rendered_template_is_learnt_once_and_refuses_nothing() {
    for refusal in &REFUSALS[..4] {
        let fx = full_mode(LlamaCpp);
        refuse(&fx, *refusal);
        fx.server.script([
            two_calls(),
            text("Done."),
            bash("true").rewritten(),
            text("Done."),
        ]);
        let session = fx.session("s").await;

        session.turn("Go").await.completed();
        let rendered = count(&fx, "apply-template");
        session.turn("Again").await.completed();

        assert_eq!(
            (count(&fx, "apply-template"), count(&fx, "completions")),
            (rendered, 0)
        );
        for word in ["echo a", "echo b", "a42", "b42", "You are mm"] {
            assert_contains!(fx.server.last_request().body, word);
        }
        assert_contains!(fx.mm(["doctor"]).await.stdout, "history");
    }
}

#[tokio::test]
async fn a_history_that_the_next_model_refuses_is_respelt() {
    for refusal in REFUSALS {
        let fx = full_mode(OpenAi);
        fx.server
            .script([two_calls(), text("Done."), text("Yes."), text("Yes.")]);
        let session = fx.session("s").await;
        session.turn("Go").await.completed();
        refuse(&fx, refusal);
        fx.server.expect_new_prefix();

        session.turn("Sure?").await.completed();
        session.turn("Quite?").await.completed();

        assert_eq!(count(&fx, "completions"), 1, "{}", refusal.1);
        assert_contains!(fx.server.last_request().body, "b42");
    }
}

#[tokio::test]
async fn a_refusal_that_no_manner_helps_changes_nothing() {
    let fx = full_mode(Ollama);
    fx.server.script([two_calls(), text("Done."), text("Yes.")]);
    let session = fx.session("s").await;
    session.turn("Go").await.completed();
    refuse(&fx, (|_| true, "the template is broken"));

    assert_contains!(
        session.turn("Sure?").await.ended(Outcome::Failed).message,
        "broken"
    );

    fx.server.set(|options| options.renderer = None);
    session.turn("Now?").await.completed();
    assert_eq!(fx.server.last_request().texts("tool").len(), 2);
}

#[tokio::test]
async fn tools_that_move_are_read_ahead_or_else_blamed() {
    for preread in [true, false] {
        let fx = full_mode(LlamaCpp);
        fx.configure(&format!("preread: {preread}"));
        let renderer = Renderer::new(|body| {
            let mut messages = list(&body["messages"]).to_vec();
            let question = messages
                .iter()
                .rposition(|it| it["role"] == "user")
                .unwrap();
            messages.insert(
                question,
                json!({"role": "tools", "content": body["tools"].to_string()}),
            );
            Ok(render(&json!({"messages": messages}), &Options::default()))
        });
        fx.server.set(|options| options.renderer = Some(renderer));
        fx.server.script([text("Done."), text("Yes.")]);
        let session = fx.session("s").await;
        session.turn("Go").await.completed();
        session.settled().await;

        let turn = session.turn("Sure?").await;

        let request = fx.server.last_request();
        assert_eq!(request.prompt_tokens - request.cached_tokens < 30, preread);
        assert_eq!(turn.notice_text().contains("moves the tools"), !preread);
    }
}

#[tokio::test]
async fn earlier_reasoning_is_kept_unless_the_user_says_otherwise() {
    for (yaml, cleared) in [
        ("{}", false),
        (
            "sampling: {chat_template_kwargs: {clear_thinking: true}}",
            true,
        ),
    ] {
        let fx = full_mode(LlamaCpp);
        fx.configure(yaml);
        let renderer = Renderer::new(|body| {
            let drops_reasoning = body["chat_template_kwargs"]["clear_thinking"] != false;
            Ok(render(
                body,
                &Options {
                    drops_reasoning,
                    ..Options::default()
                },
            ))
        });
        fx.server.set(|options| options.renderer = Some(renderer));
        fx.server.script([text("Done.")]);

        fx.session("s").await.turn("Go").await.completed();

        let request = fx.server.last_request();
        assert_eq!(
            request.json["chat_template_kwargs"],
            json!({"clear_thinking": cleared})
        );
    }
}
