//! The scripted server's own checks. If they were blind, every other test would prove less.

use mm_tests::{Gate, Options, Reply, Server, assert_contains, call, capture, json, text};
use serde_json::Value;

const USER: &str = r#"{"role":"user","content":"Hi"}"#;
const ANSWER: &str = r#"{"role":"assistant","content":"Hello"}"#;

async fn post(server: &Server, messages: &[&str]) -> reqwest::Result<reqwest::Response> {
    #[expect(deprecated, reason = "ring builds with a C compiler alone")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().ok();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let body = format!(r#"{{"model":"m","messages":[{}]}}"#, messages.join(","));
    let url = format!("{}/chat/completions", server.url());
    client.build()?.post(url).body(body).send().await
}

async fn chat(server: &Server, messages: &[&str]) -> Value {
    post(server, messages).await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn a_request_that_does_not_extend_the_last_is_a_violation() {
    let reordered = r#"{"content":"Hi","role":"user"}"#;
    let edited = r#"{"role":"assistant","content":"Hello!"}"#;
    let orphan = r#"{"role":"tool","tool_call_id":"x","content":""}"#;
    let cases: [(&[&str], Option<&str>); 5] = [
        (&[USER, ANSWER, USER], None),
        (&[reordered, ANSWER, USER], Some("message 0 changed")),
        (&[USER, edited, USER], Some("the answer changed")),
        (&[USER], Some("the answer changed")),
        (&[USER, ANSWER, orphan], Some("a result without a call")),
    ];
    for (second, expected) in cases {
        let server = Server::start(Options::default());
        server.otherwise(text("Hello"));
        chat(&server, &[USER]).await;
        chat(&server, second).await;
        let violations = server.take_violations().join("\n");
        match expected {
            Some(expected) => assert_contains!(violations, expected),
            None => assert_eq!(violations, ""),
        }
    }
}

#[tokio::test]
async fn each_of_several_conversations_must_grow() {
    let other = r#"{"role":"user","content":"Bye"}"#;
    let respelt = r#"{"content":"Hi","role":"user"}"#;
    let edited = r#"{"role":"assistant","content":"Hello!"}"#;
    let cases: [(&[&str], bool); 4] = [
        (&[USER, ANSWER, USER], true),
        (&[other, ANSWER, USER], true),
        (&[respelt, ANSWER, USER], false),
        (&[USER, edited, USER], false),
    ];
    for (third, is_allowed) in cases {
        let server = Server::start(Options::default());
        server.expect_conversations().otherwise(text("Hello"));
        for messages in [&[USER], &[other], third] {
            chat(&server, messages).await;
        }
        assert_eq!(server.take_violations().is_empty(), is_allowed, "{third:?}");
    }
}

#[tokio::test]
async fn requests_must_grow_between_compactions() {
    let system = r#"{"role":"system","content":"Be brief"}"#;
    let opening = r#"{"role":"user","content":"Summary of the conversation so far: a greeting"}"#;
    let other = r#"{"role":"user","content":"Bye"}"#;
    let server = Server::start(Options::default());
    server.expect_compactions().otherwise(text("Hello"));
    chat(&server, &[system, USER]).await;
    chat(&server, &[system, opening, ANSWER, USER]).await;
    assert!(server.take_violations().is_empty());

    chat(&server, &[system, opening, ANSWER, other]).await;

    assert_contains!(server.take_violations()[0], "message 3 changed");
}

#[tokio::test]
async fn a_call_needs_a_result() {
    let server = Server::start(Options::default());
    server.otherwise(call("bash", json!({"command": "ls"})));
    let answer = chat(&server, &[USER]).await["choices"][0]["message"].to_string();
    chat(&server, &[USER, &answer, USER]).await;
    assert_contains!(server.take_violations()[0], "a call without a result");
}

#[tokio::test]
async fn a_recurrent_cache_goes_back_only_to_a_checkpoint() {
    let long = |ending: &str| {
        let text = format!("{}{}", "a".repeat(4000), ending.repeat(400));
        json!({"role": "user", "content": text}).to_string()
    };
    for (recurrent, cached) in [(false, 1002), (true, 591)] {
        let server = Server::start(Options {
            recurrent,
            ..Options::default()
        });
        server.otherwise(text("Hello"));
        server.expect_new_prefix();
        chat(&server, &[&long("b")]).await;
        let usage = &chat(&server, &[&long("c")]).await["usage"];
        assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], cached);
    }
}

#[tokio::test]
async fn it_notices_a_hang_up_and_comes_back_on_its_port() {
    let server = Server::start(Options::default());
    let gate = Gate::new();
    server.script([Reply::new().hold(&gate), capture("llamacpp/error-401.txt")]);
    let response = post(&server, &[USER]).await.unwrap();
    gate.reached().await;
    drop(response);
    gate.hung_up().await;

    server.stop();
    assert!(post(&server, &[USER]).await.is_err());
    server.resume();
    assert_eq!(post(&server, &[USER]).await.unwrap().status(), 401);
}
