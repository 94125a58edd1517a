//! The main job on real llama-server and real Ollama.

use mm_proto::v1::ToolStatus;
use mm_tests::{Fixture, assert_contains, json};

use crate::servers::{LlamaServer, Ollama, SHORT_READ, babble, tokens_read};

const BRIEF: &str = "sampling: {temperature: 0, max_tokens: 24}";

async fn check_conversation(fx: &Fixture) {
    fx.configure(BRIEF).configure("tools: [read]");
    let ask = async |question| fx.mm(["ask", "-s", "chat", "--json", question]).await;

    let first = ask("My dog is called Biscuit. Say hello to it.").await;
    let second = ask("What is my dog called?").await;

    // What so small a model says is not ours to test; that the server took the history is.
    let [first, second] = [first, second].map(|output| {
        // mm exits with 3 when `max_tokens` ends the answer.
        assert!(matches!(output.code, Some(0 | 3)), "{}", output.stderr);
        let lines = output.json_lines();
        assert_ne!(lines.last().unwrap()["text"], json!(""));
        let usage = lines.iter().find(|line| line["type"] == "usage").unwrap();
        let count = |key: &str| usage[key].as_u64().unwrap();
        (count("prompt_tokens"), count("completion_tokens"))
    });
    assert!(second.0 > first.0 + first.1, "{first:?}, then {second:?}");
}

async fn check_tool_round(fx: &Fixture) {
    fx.configure(include_str!("tool-round.yaml"));
    fx.write("notes", "banana\n");
    let session = fx.session("tools").await;

    let turn = session.turn(include_str!("tool-round.txt").trim()).await;

    let result = turn.completed().results()[0];
    assert_eq!(result.status(), ToolStatus::Ok, "{turn:#?}");
    assert_contains!(turn.answer().text, "banana");
}

#[tokio::test]
async fn llama_server_holds_a_conversation() {
    let server = LlamaServer::start();
    check_conversation(&server.fixture()).await;
}

#[tokio::test]
async fn ollama_holds_a_conversation() {
    let server = Ollama::start();
    check_conversation(&server.fixture()).await;
}

#[tokio::test]
async fn llama_server_runs_a_tool_round() {
    let server = LlamaServer::start();
    check_tool_round(&server.fixture()).await;
}

#[tokio::test]
async fn ollama_runs_a_tool_round() {
    let server = Ollama::start();
    check_tool_round(&server.fixture()).await;
}

#[tokio::test]
async fn later_questions_read_only_themselves_also_after_a_restart() {
    let server = LlamaServer::start();
    let fx = server.fixture();
    fx.configure(&json!({"sampling": babble(0)}).to_string());
    let session = fx.session("cache").await;
    let first = tokens_read(&session.turn("Name a colour.").await);

    let second = tokens_read(&session.turn("Name another one.").await);
    fx.restart().await;
    let third = tokens_read(&session.turn("And a third?").await);

    assert!(first > 10 * SHORT_READ, "{first}");
    assert!(second.max(third) <= SHORT_READ, "{second} and {third}");
}

#[tokio::test]
async fn the_system_prompt_and_tools_stay_under_900_tokens() {
    let server = LlamaServer::start();
    let fx = server.fixture();
    fx.configure("sampling: {max_tokens: 1}");
    fx.session("size").await;
    let mut request = fx.mm(["request", "size"]).await.success().json();
    assert_eq!(request["tools"].as_array().unwrap().len(), 5);

    // Without the project's notes, but with all that the template adds.
    request["messages"] = json!([request["messages"][0], {"role": "user", "content": ""}]);
    let prompt = server.call("apply-template", Some(&request));
    let text = json!({"content": prompt["prompt"]});
    let tokens = server.call("tokenize", Some(&text));

    let count = tokens["tokens"].as_array().unwrap().len();
    println!("{count} tokens");
    assert!(count < 900, "{count} tokens");
}

#[tokio::test]
async fn llama_server_keeps_its_cache_under_a_schema_and_through_a_rewind() {
    let server = LlamaServer::start();
    let fx = server.fixture();
    fx.configure("tools: [read]\nsampling: {temperature: 0, max_tokens: 200}");
    fx.write("schema.json", json!({"enum": ["yes", "no"]}).to_string());
    let session = fx.session("s").await;

    let ask = ["ask", "-s", "s", "--schema", "schema.json", "Say hello."];
    let answer = fx.mm(ask).await.success().json();

    assert!(answer == "yes" || answer == "no", "{answer}");
    let log = session.log().await;
    let usages = Vec::from_iter(log.answers().iter().map(|it| it.usage.unwrap()));
    let (free, constrained) = (usages[0], usages[usages.len() - 1]);
    assert!(
        constrained.cached_tokens >= free.prompt_tokens,
        "{usages:?}"
    );

    fx.configure(BRIEF);
    session.turn("Name a colour.").await;
    fx.mm(["rewind", "s"]).await.success();
    let usage = session.turn("Name a fruit.").await.answers()[0]
        .usage
        .unwrap();
    assert!(usage.prompt_tokens.unwrap() - usage.cached_tokens.unwrap() <= SHORT_READ);
}
