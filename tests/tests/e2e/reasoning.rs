//! The budget for reasoning, "answer now", and levels of reasoning.

use mm_proto::v1::{AnswerNowRequest, Outcome};
use mm_tests::{
    Dialect, Fixture, Gate, Reply, Session, assert_contains, assert_lacks, eventually, json, text,
};

/// So many pieces of reasoning, of four bytes each.
fn thoughts(count: usize) -> Reply {
    (0..count).fold(Reply::new(), |reply, number| {
        reply.reasoning(format!("{number:03} "))
    })
}

async fn answer_now(session: &Session) -> bool {
    let request = AnswerNowRequest {
        session: session.id.clone(),
    };
    let reply = session.rpc().answer_now(request).await;
    reply.unwrap().into_inner().was_reasoning
}

#[tokio::test]
async fn llama_server_is_told_the_budget_and_the_user_hears_when_it_acts() {
    let fx = Fixture::with(Dialect::LlamaCpp);
    let session = fx.session("s").await;
    fx.server.script([
        thoughts(20).text("One."),
        thoughts(20).text("Two."),
        thoughts(200).text("Three."),
    ]);
    let sent = || fx.server.last_request().json["thinking_budget_tokens"].clone();

    assert_lacks!(session.turn("A").await.completed().notice_text(), "budget");
    assert_eq!(sent(), 4096);

    fx.configure("think_budget: 20");
    assert_contains!(
        session.turn("B").await.completed().notice_text(),
        "budget of 20 tokens"
    );
    assert_eq!(sent(), 20);

    fx.configure("think_budget: 0");
    assert_lacks!(session.turn("C").await.completed().notice_text(), "budget");
    assert_eq!(sent(), json!(null));
}

#[tokio::test]
async fn elsewhere_mm_ends_the_reasoning_and_asks_again_with_the_same_prefix() {
    let inline = Reply::new()
        .text("<think>")
        .text("000 001 002 003 004 005 006 007 008 009 ");
    for first in [thoughts(10), inline] {
        let fx = Fixture::with(Dialect::Ollama);
        fx.configure("think_budget: 10");
        let gate = Gate::new();
        fx.server
            .script([first.hold(&gate).rewritten(), text("Done.").rewritten()]);
        fx.server.expect_new_prefix();

        let turn = fx.session("s").await.turn("Ponder").await;

        gate.hung_up().await;
        assert_contains!(turn.completed().notice_text(), "budget of 10 tokens");
        assert_eq!(turn.answer().text, "Done.");
        assert_contains!(turn.answer().reasoning, "008 009");
        let [first, second] = &fx.server.requests()[..] else {
            panic!("there are two requests");
        };
        assert!(second.last_text().starts_with(&first.last_text()));
        assert_contains!(second.last_text(), "008 009");
        assert_eq!(second.json["reasoning_effort"], "none");
    }
}

#[tokio::test]
async fn a_model_that_will_not_stop_reasoning_ends_the_turn() {
    let fx = Fixture::with(Dialect::Ollama);
    fx.configure("think_budget: 10");
    fx.server.otherwise(thoughts(50).text("Late.").rewritten());
    (0..3).for_each(|_| fx.server.expect_new_prefix());

    let turn = fx.session("s").await.turn("Ponder").await;

    assert_contains!(turn.ended(Outcome::Limit).message, "went on reasoning");
    assert_eq!(fx.server.requests().len(), 4);
}

#[tokio::test]
async fn answer_now_has_llama_server_write_on_after_the_reasoning() {
    let fx = Fixture::with(Dialect::LlamaCpp);
    let gate = Gate::new();
    fx.server.script([
        thoughts(2).hold(&gate).rewritten(),
        text("Now.").rewritten(),
    ]);
    let session = fx.session("s").await;
    assert!(!answer_now(&session).await);
    let turn = session.ask("Ponder").await;
    gate.reached().await;

    eventually("the reasoning", async || answer_now(&session).await).await;

    let turn = session.finish(turn).await;
    assert_contains!(turn.completed().notice_text(), "to answer now");
    assert_eq!(turn.answer().text, "Now.");
    let request = fx.server.last_request();
    assert_eq!(request.json["continue_final_message"], "content");
    let begun = request.messages().last().unwrap();
    assert_eq!(begun["reasoning_content"], turn.answer().reasoning);
}

#[tokio::test]
async fn a_key_at_the_prompt_means_answer_now() {
    let fx = Fixture::with(Dialect::LlamaCpp);
    let gate = Gate::new();
    let pondering = Reply::new().reasoning("Where to begin?\n").hold(&gate);
    fx.server
        .script([pondering.rewritten(), text("Here.").rewritten()]);
    let mut tty = mm_tests::Terminal::run(&fx.command("mm"), 100, 30);
    tty.shows(mm_tests::READY).await;
    tty.enter("Ponder");
    tty.shows("Where to begin?").await;

    tty.press("\x14");

    tty.shows("Here.").await;
}

#[tokio::test]
async fn a_level_goes_to_each_server_in_its_own_words_and_a_change_is_remarked_on() {
    for (dialect, pointer, remark) in [
        (
            Dialect::LlamaCpp,
            "/chat_template_kwargs/reasoning_effort",
            "changes nothing",
        ),
        (Dialect::OpenAi, "/reasoning_effort", "may rewrite"),
    ] {
        let fx = Fixture::with(dialect);
        fx.configure("think: Low");
        fx.server.otherwise(text("Hi."));
        let sent = || fx.server.last_request().json.pointer(pointer).cloned();

        let first = fx.mm(["ask", "-s", "s", "A"]).await;
        assert_lacks!(first.success().stderr, "rewrite");
        assert_eq!(sent(), Some(json!("low")));
        let changed = fx.mm(["ask", "-s", "s", "--think", "high", "B"]).await;
        assert_contains!(first.stderr + &changed.success().stderr, remark);
        assert_eq!(sent(), Some(json!("high")));
    }
}
