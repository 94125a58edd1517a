//! What real llama-server reads after Enter, once the daemon has had its pause.

use mm_proto::v1::CompactionMethod;
use mm_tests::{Session, eventually, json};

use crate::servers::{LlamaServer, SHORT_READ, babble, tokens_read};

const DROPS_REASONING: &str = "reasoning.jinja";

/// Does what the prompt does when a person sits down, and waits until the server has read ahead.
async fn pause(server: &LlamaServer, session: &Session) {
    session.preread("").await;
    // In this order, since the activity is also unset before the reading begins.
    eventually("a pre-read", async || latest_task_is_a_preread(server)).await;
    let idle = async || session.describe().await.activity.is_none();
    eventually("the reading to end", idle).await;
}

fn latest_task_is_a_preread(server: &LlamaServer) -> bool {
    let slots = server.call("slots", None);
    let slots = slots.as_array().unwrap().iter();
    let latest = slots.max_by_key(|slot| slot["id_task"].as_i64()).unwrap();
    matches!(latest["params"]["n_predict"].as_i64(), Some(0..=2))
}

async fn check(model: &'static str, template: &'static str) {
    let server = LlamaServer::with(model, template);
    let fx = server.fixture();
    fx.configure(&json!({"preread": true, "sampling": babble(10)}).to_string());
    let session = fx.session("ahead").await;
    let ask = async |question| tokens_read(&session.turn(question).await);

    pause(&server, &session).await;
    let first = ask("What is this?").await;

    if template == DROPS_REASONING {
        pause(&server, &session).await;
    }
    let next = ask("Tell me more.").await;
    ask("And more.").await;
    ask("And the rest.").await;

    fx.terminate().await;
    let server = server.restart();
    fx.start().await;
    pause(&server, &session).await;
    let resumed = ask("Where were we?").await;

    let compacted = session.compact("").await.unwrap();
    assert_eq!(compacted.method(), CompactionMethod::Summary);
    pause(&server, &session).await;
    let after_compaction = ask("What comes next?").await;

    let read = [first, next, resumed, after_compaction];
    println!("first, next, resumed, after a compaction: {read:?}");
    // b9222 makes no checkpoint within 64 tokens of the last, so a short last slice is read again.
    let most = SHORT_READ + if model == "mamba" { 64 } else { 0 };
    assert!(read.iter().all(|&it| it <= most), "{read:?}");
}

#[tokio::test]
async fn an_ordinary_model() {
    check("smol135", "tools.jinja").await;
}

#[tokio::test]
async fn a_recurrent_model() {
    check("mamba", "tools.jinja").await;
}

#[tokio::test]
async fn an_ordinary_model_whose_template_drops_reasoning() {
    check("smol135", DROPS_REASONING).await;
}

#[tokio::test]
async fn a_recurrent_model_whose_template_drops_reasoning() {
    check("mamba", DROPS_REASONING).await;
}

/// llama-server b9222 aborts if a recurrent model is sent exactly the prompt that it holds.
#[tokio::test]
async fn opening_one_new_session_after_another_leaves_a_recurrent_server_alive() {
    let server = LlamaServer::with("mamba", "tools.jinja");
    let fx = server.fixture();
    // Short enough for one slice, so that both sessions would send the same text.
    fx.configure("{tools: [read], system_prompt: Be brief.}");
    fx.configure(&json!({"preread": true, "sampling": babble(10)}).to_string());
    pause(&server, &fx.session("unused").await).await;

    let session = fx.session("used").await;
    pause(&server, &session).await;

    assert!(tokens_read(&session.turn("Still there?").await) <= SHORT_READ);
}
