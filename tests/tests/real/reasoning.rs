//! Ending a real model's reasoning: by llama-server's budget, and from mm's side.

use mm_proto::v1::AnswerNowRequest;
use mm_tests::{assert_contains, eventually, json};

use crate::servers::{LlamaServer, SHORT_READ, babble, tokens_read};

#[tokio::test]
async fn the_budget_and_answer_now_end_the_reasoning_and_keep_the_cache() {
    let server = LlamaServer::with("smol135", "reasoning.jinja");
    let fx = server.fixture();
    let mut sampling = babble(0);
    sampling
        .as_object_mut()
        .unwrap()
        .remove("thinking_budget_tokens");
    fx.configure(&json!({"sampling": sampling, "think_budget": 12, "tools": []}).to_string());
    let session = fx.session("s").await;

    let turn = session.turn("Why is the sky blue?").await;
    assert_contains!(turn.completed().notice_text(), "budget of 12 tokens");
    assert_ne!(turn.answer().text, "");

    fx.configure("think_budget: 0");
    let turn = session.ask("And the sea?").await;
    let request = AnswerNowRequest {
        session: session.id.clone(),
    };
    let answer_now = async || session.rpc().answer_now(request.clone()).await.unwrap();
    eventually("the reasoning", async || {
        answer_now().await.get_ref().was_reasoning
    })
    .await;
    let turn = session.finish(turn).await;
    assert_contains!(turn.completed().notice_text(), "to answer now");
    assert!(
        turn.answer().text.len() > turn.answer().reasoning.len(),
        "{turn:#?}"
    );
    assert!(tokens_read(&turn) < SHORT_READ, "{turn:#?}");
}
