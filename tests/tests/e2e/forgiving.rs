//! A small model's slips, through a whole turn.

use mm_proto::v1::{AnswerEnd, Outcome, ToolStatus};
use mm_tests::{
    Dialect::{LlamaCpp, Ollama},
    Fixture, Gate, Reply, assert_contains, assert_lacks, call, json, reasoning, text,
};

use crate::scenario::{bash, full_mode};

const CALL: &str = r#"{"name": "bash", "arguments": {"command": "echo once >> ran"}}"#;

fn written(text: &str) -> Reply {
    Reply::new().text_in_pieces(text, 3).rewritten()
}

#[tokio::test]
async fn calls_written_as_text_are_run() {
    let forms = [
        format!("<tool_call>\n{CALL}\n</tool_call>"),
        format!("[TOOL_CALLS][{CALL}]"),
        CALL.into(),
        "Let me try.\n<function=bash>\n<parameter=command>\necho once >> ran\n</parameter>\n\
         </function>\n</tool_call>"
            .into(),
    ];
    for form in forms {
        let fx = full_mode(LlamaCpp);
        fx.server.script([written(&form), text("Done.")]);
        let session = fx.session("s").await;
        let mut follower = session.follow().await;

        follower.turn(session.ask("Go").await).await.completed();

        assert_eq!(fx.read("ran"), "once\n", "{form}");
        assert_lacks!(follower.text, "echo");
    }
}

#[tokio::test]
async fn a_recovered_call_needs_the_usual_approval() {
    let fx = Fixture::new();
    fx.server.script([written(CALL), text("Denied.")]);
    let turn = fx.session("s").await.turn("Go").await;
    assert_eq!(turn.results()[0].status(), ToolStatus::Denied);
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn examples_and_unknown_tools_stay_text() {
    let cases = [
        (format!("You could send {CALL} to do that."), "{}"),
        (
            format!("Like this:\n```\n<tool_call>{CALL}</tool_call>\n```\nSee?"),
            "{}",
        ),
        (CALL.replace("bash", "launch"), "{}"),
        (CALL.into(), "recover_calls: false"),
    ];
    for (answer, yaml) in cases {
        let fx = full_mode(LlamaCpp);
        fx.configure(yaml);
        fx.server.script([written(&answer)]);

        let turn = fx.session("s").await.turn("How?").await;

        assert_eq!(turn.completed().answer().text, answer);
        assert!(!fx.exists("ran"));
    }
}

#[tokio::test]
async fn inline_thinking_is_shown_as_reasoning_and_goes_back_as_written() {
    let fx = Fixture::new();
    let thoughtful = Reply::new().text_in_pieces("<think>Hm.</think>\n\nHello.", 3);
    fx.server.script([thoughtful, text("Yes.")]);
    let session = fx.session("s").await;

    let turn = session.turn("Hi").await;

    assert_eq!(
        (turn.answer().reasoning.trim(), turn.answer().text.trim()),
        ("Hm.", "Hello.")
    );
    session.turn("Sure?").await.completed();
}

#[tokio::test]
async fn a_template_without_tools_gets_them_in_the_system_prompt() {
    for dialect in [LlamaCpp, Ollama] {
        let fx = full_mode(dialect);
        fx.server
            .set(|options| (options.tools, options.strict_roles) = (false, true));
        fx.server.script([
            text(format!("<tool_call>{CALL}</tool_call>")),
            text("Done."),
        ]);

        fx.session("s").await.turn("Go").await.completed();

        let request = fx.server.last_request();
        assert!(request.tool_names().is_empty());
        assert_contains!(request.texts("system")[0], "bash");
        assert_eq!(request.roles(), ["system", "user", "assistant", "user"]);
        assert_eq!(fx.read("ran"), "once\n");
    }
}

#[tokio::test]
async fn a_template_that_leaves_calls_out_gets_them_in_the_answers_text() {
    let fx = full_mode(LlamaCpp);
    fx.server.set(|options| options.shows_calls = false);
    fx.server
        .script([call("bash", json!({"command": "true"})), text("Done.")]);
    // The answer comes back with more text than the server wrote.
    fx.server.expect_new_prefix();

    fx.session("s").await.turn("Go").await.completed();

    let request = fx.server.last_request();
    assert!(request.tool_names().contains(&"bash"));
    assert_contains!(
        request.texts("assistant")[0],
        "<tool_call>\n{\"name\": \"bash\""
    );
}

#[tokio::test]
async fn unambiguous_slips_are_repaired() {
    let slips = [
        ("bash", r#"{"command": "echo once >> ran",}"#),
        ("bash", "{\"command\": \"true\necho once >> ran\"}"),
        ("bash", r#""{\"command\": \"echo once >> ran\"}""#),
        (
            "bash",
            r#"{"command": "echo once >> ran", "timeout": "30"}"#,
        ),
        ("shell", r#"{"cmd": "echo once >> ran"}"#),
        ("write_file", r#"{"file_path": "ran", "content": "once\n"}"#),
    ];
    for (name, arguments) in slips {
        let fx = full_mode(LlamaCpp);
        fx.server
            .script([call(name, arguments).rewritten(), text("Done.")]);

        let turn = fx.session("s").await.turn("Go").await;

        assert_eq!(
            turn.results()[0].status(),
            ToolStatus::Ok,
            "{:?}",
            turn.results()
        );
        assert_eq!(fx.read("ran"), "once\n");
    }
}

#[tokio::test]
async fn other_slips_get_a_short_error_that_helps() {
    let slips = [
        ("launch", "{}", "search"),
        ("write", r#"{"path": "x"}"#, "content"),
        ("bash", "[1, 2]", "JSON"),
    ];
    for (name, arguments, help) in slips {
        let fx = full_mode(LlamaCpp);
        fx.server.script([call(name, arguments), text("Sorry.")]);

        fx.session("s").await.turn("Go").await.completed();

        let error = fx.server.last_request().last_text();
        assert_contains!(error, help);
        assert!(error.len() < 400, "{error}");
    }
}

#[tokio::test]
async fn an_empty_reply_is_nudged_once_inside_the_tool_result() {
    for (second, is_answer) in [(text("Done."), true), (reasoning("Hm."), false)] {
        let fx = full_mode(LlamaCpp);
        fx.server.script([bash("true"), Reply::new(), second]);
        // The nudge lengthens the last message.
        fx.server.expect_new_prefix();

        let turn = fx.session("s").await.turn("Go").await;

        let request = fx.server.last_request();
        assert_eq!(request.roles(), ["system", "user", "assistant", "tool"]);
        assert_contains!(request.last_text(), "empty");
        let ending = turn.endings()[0];
        assert_eq!(ending.outcome() == Outcome::Completed, is_answer);
        assert_eq!(ending.message.contains("empty"), !is_answer, "{ending:?}");
    }
}

#[tokio::test]
async fn a_loop_of_identical_calls_is_nudged_and_then_stopped() {
    let fx = full_mode(LlamaCpp);
    fx.server.otherwise(bash("echo same"));

    let turn = fx.session("s").await.turn("Go").await;

    assert_contains!(turn.ended(Outcome::Limit).message, "same");
    let request = fx.server.last_request();
    assert_eq!(request.body.matches("You keep repeating").count(), 1);
    assert_eq!(request.texts("user").len(), 1);
    assert!(turn.results().len() < 12);
}

#[tokio::test]
async fn the_same_call_with_new_results_is_no_loop() {
    let fx = full_mode(LlamaCpp);
    let polls = (0..12).map(|_| bash("echo x >> ran; wc -l < ran"));
    fx.server.script(polls.chain([text("Done.")]));
    fx.session("s").await.turn("Go").await.completed();
    assert_lacks!(fx.server.last_request().body, "You keep repeating");
}

#[tokio::test]
async fn a_reply_that_repeats_itself_is_cut_off_nudged_and_then_stopped() {
    let circles = "Let me check the file once more. ".repeat(200);
    for start in [text(&circles), reasoning(&circles)] {
        let fx = Fixture::new();
        fx.server.set(|options| options.strict_roles = true);
        fx.server.otherwise(start.hold(&Gate::new()));

        let turn = fx.session("s").await.turn("Go").await;

        turn.ended(Outcome::Limit);
        assert_eq!(turn.answer().end(), AnswerEnd::Discarded);
        assert_eq!(fx.server.requests().len(), 2);
        assert_lacks!(fx.server.last_request().body, "once more");
    }
}
