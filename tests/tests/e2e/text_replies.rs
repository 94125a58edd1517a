//! Calls and reasoning that a server left in the text, and replies that need a reminder.

use mm_proto::v1::Outcome;
use mm_tests::{
    Dialect::{LlamaCpp, Ollama},
    Fixture, Gate, Reply, assert_contains, assert_lacks, json, reasoning, status, text,
};

use crate::scenario::{bash, full_mode};

const UNREADABLE: &str = "<tool_call>\nbash touch ran\n</tool_call>";

#[tokio::test]
async fn other_families_calls_are_run() {
    for reply in [
        text(
            "<tool_call>bash<arg_key>command</arg_key><arg_value>touch ran</arg_value></tool_call>",
        ),
        text("<|tool_call>call:bash{command:<|\"|>touch ran<|\"|>}<tool_call|>"),
        text("<|tool_call_start|>[bash(command=\"touch ran\")]<|tool_call_end|>"),
        text("<|channel|>commentary to=functions.bash<|message|>{\"command\": \"touch ran\"}"),
        text("{'name': 'bash', 'arguments': {'command': 'touch ran'}}\n<tool_call>"),
        reasoning("I act.\n<function=bash><parameter=command>touch ran</parameter></function>"),
    ] {
        let fx = full_mode(LlamaCpp);
        fx.server.script([reply.rewritten(), text("Done.")]);

        let output = fx.mm(["ask", "Go"]).await;

        assert_eq!(output.success().stdout, "Done.\n");
        assert!(fx.exists("ran"));
    }
}

#[tokio::test]
async fn reasoning_with_only_a_closing_tag_is_split_off() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([
        text("A thought")
            .hold(&gate)
            .text("</think>The answer, at some length."),
        text("More thought</think>Yes."),
    ]);
    let session = fx.session("s").await;
    let turn = session.ask("Hi").await;
    gate.reached().await;
    gate.release();

    let turn = session.finish(turn).await;

    let answer = turn.completed().answer();
    assert_eq!(
        (&*answer.reasoning, &*answer.text),
        ("A thought", "The answer, at some length.")
    );
    assert_eq!(
        fx.mm(["ask", "-s", "s", "Sure?"]).await.success().stdout,
        "Yes.\n"
    );
}

#[tokio::test]
async fn an_announcement_gets_one_reminder() {
    let fx = full_mode(LlamaCpp);
    fx.server.set(|options| options.strict_roles = true);
    let announcement = || text("Let me create the file.");
    fx.server
        .script([announcement(), bash("touch ran"), announcement()]);

    let turn = fx.session("s").await.turn("Go").await;

    assert_contains!(turn.completed().notice_text(), "only announced");
    assert!(fx.exists("ran"));
    assert_eq!(
        fx.server
            .last_request()
            .body
            .matches("called no tool")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_plan_may_announce() {
    let fx = Fixture::new();
    fx.configure("mode: plan");
    fx.server.script([text("I'll edit the file.")]);
    fx.session("s").await.turn("Plan").await.completed();
    assert_eq!(fx.server.requests().len(), 1);
}

#[tokio::test]
async fn unreadable_markup_gets_a_reminder_and_never_succeeds() {
    let fx = full_mode(LlamaCpp);
    fx.server.script([
        text(UNREADABLE).rewritten(),
        bash("touch ran"),
        text("Done."),
    ]);
    fx.session("s").await.turn("Go").await.completed();
    assert_contains!(fx.server.last_request().body, "could not be read");
    assert!(fx.exists("ran"));

    let fx = full_mode(LlamaCpp);
    fx.server.otherwise(text(UNREADABLE).rewritten());
    let output = fx.mm(["ask", "Go"]).await;
    assert_contains!(
        output.exits(3).stderr,
        "cannot be read, also after a reminder"
    );
    assert_lacks!(output.stdout, "tool_call");
}

#[tokio::test]
async fn a_call_that_ollama_cannot_parse_is_asked_for_again() {
    let message =
        "error parsing tool call: raw='{\"command\": \"the prompt is too long', err=unexpected end";
    let refusal = || -> Reply { status(500, json!({"error": {"message": message}})) };
    for (second, outcome) in [
        (text("Done."), Outcome::Completed),
        (refusal(), Outcome::Failed),
    ] {
        let fx = full_mode(Ollama);
        fx.server.script([refusal(), second]);

        let turn = fx.session("s").await.turn("Go").await;

        turn.ended(outcome);
        assert_contains!(turn.notice_text(), "asking again");
    }
}
