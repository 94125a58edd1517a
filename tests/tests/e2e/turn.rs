//! One turn: gathering calls, running them, and knowing when to stop.

use mm_proto::v1::{AnswerEnd, Decision, Outcome, ToolStatus};
use mm_tests::{
    Dialect, Fixture, Reply, assert_contains, assert_lacks, call, capture, eventually, is_running,
    json, text,
};
use serde_json::Value;

use crate::scenario::{bash, command_pid, endless_command, full_mode};

#[tokio::test]
async fn real_servers_answers_are_understood() {
    let cases = [
        ("llamacpp/stream-text.txt", "Hello! How can", ""),
        ("llamacpp/stream-progress.txt", "Plum", ""),
        ("llamacpp/stream-reasoning.txt", "", "Hello!"),
        ("ollama/stream-text.txt", "Hello! I'm", ""),
        ("ollama/stream-reasoning.txt", "", "Hello!"),
    ];
    for (name, written, reasoning) in cases {
        let fx = Fixture::new();
        fx.server.script([capture(name)]);
        fx.server.otherwise(text("Done."));

        let turn = fx.session("s").await.turn("Hello").await;

        let answer = turn.answers()[0];
        assert_eq!(
            (&*answer.text, answer.reasoning.trim()),
            (written, reasoning)
        );
        assert!(answer.usage.unwrap().prompt_tokens.is_some(), "{name}");
    }
}

#[tokio::test]
async fn real_servers_calls_run_unless_they_were_cut_or_lost() {
    let cases = [
        ("llamacpp/stream-tool-call.txt", 1),
        ("ollama/stream-tool-call.txt", 1),
        ("llamacpp/stream-tool-call-cut.txt", 0),
        ("ollama/stream-tool-call-cut.txt", 0),
        ("ollama/stream-undeclared-tool.txt", 0),
    ];
    for (name, runs) in cases {
        let fx = full_mode(Dialect::LlamaCpp);
        fx.server.script([capture(name), text("Done.")]);

        let turn = fx.session("s").await.turn("List the files").await;

        assert_eq!(turn.completed().started().len(), runs, "{name}");
        assert_eq!(turn.answer().text, "Done.", "{name}");
    }
}

#[tokio::test]
async fn calls_with_odd_ids_and_indexes_each_run_once() {
    let shapes: [fn(usize) -> Value; 4] = [
        |n| json!({"index": n}),
        |n| json!({"index": 0, "id": format!("id{n}")}),
        |_| json!({}),
        |n| json!({"index": n, "id": "same"}),
    ];
    for shape in shapes {
        let fx = full_mode(Dialect::OpenAi);
        let reply = (0..2).fold(Reply::new(), |reply, n| {
            let arguments = json!({"command": format!("echo {n} >> ran")}).to_string();
            let mut call = shape(n);
            call["function"] = json!({"name": "bash", "arguments": arguments});
            reply.delta(json!({"tool_calls": [call]}))
        });
        fx.server.script([reply, text("Done."), text("Again.")]);
        let session = fx.session("s").await;

        let turn = session.turn("Go").await;

        assert_eq!(fx.read("ran"), "0\n1\n", "{}", shape(1));
        let calls = &turn.answers()[0].calls;
        assert_ne!(calls[0].id, calls[1].id, "{}", shape(1));
        fx.restart().await;
        session.turn("More").await.completed();
    }
}

#[tokio::test]
async fn only_the_presence_of_calls_continues_a_turn() {
    let fx = full_mode(Dialect::OpenAi);
    let script = [
        bash("touch ran").finish("stop"),
        text("Done.").finish("tool_calls"),
    ];
    fx.server.script(script);

    let turn = fx.session("s").await.turn("Go").await;

    assert_eq!(turn.completed().answer().text, "Done.");
    assert!(fx.exists("ran"));
}

#[tokio::test]
async fn a_truncated_call_does_not_run_or_spoil_the_session() {
    let cut_off = r#"{"command": "touch ran"#;
    let replies = [
        call("bash", "{"),
        call("bash", ""),
        call("bash", cut_off),
        call("bash", cut_off).finish("length"),
    ];
    for reply in replies {
        let fx = full_mode(Dialect::LlamaCpp);
        fx.server
            .script([reply, text("Sorry."), text("Still here.")]);
        let session = fx.session("s").await;

        let turn = session.turn("Go").await;

        assert_eq!(turn.completed().results()[0].status(), ToolStatus::Failed);
        assert!(!fx.exists("ran"));
        fx.restart().await;
        session.turn("More").await.completed();
    }
}

#[tokio::test]
async fn an_answer_that_reaches_the_token_limit_is_marked() {
    let fx = Fixture::new();
    fx.server.script([text("It goes on and").finish("length")]);
    let turn = fx.session("s").await.turn("Tell me").await;
    assert_eq!(turn.answer().end(), AnswerEnd::Cut);
}

#[tokio::test]
async fn a_call_that_the_model_warns_against_stays_text() {
    let fx = full_mode(Dialect::LlamaCpp);
    let answer = "Do not run this:\n<tool_call>\n<function=bash><parameter=command>touch ran</parameter></function>\n</tool_call>";
    fx.server.script([text(answer)]);

    let turn = fx.session("s").await.turn("What is risky?").await;

    assert_eq!(turn.completed().answer().text, answer);
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn max_commands_bounds_a_turn_and_the_count_is_shown() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.configure("max_commands: 2");
    let steps = (1..=3).map(|step| bash(&format!("echo {step} >> ran")));
    fx.server.script(steps.chain([text("Done.")]));
    let session = fx.session("s").await;

    let turn = session.turn("Go").await;

    assert_contains!(turn.ended(Outcome::Limit).message, "max_commands");
    let counts: Vec<_> = turn.started().iter().map(|s| (s.count, s.limit)).collect();
    assert_eq!(counts, [(1, 2), (2, 2)]);
    assert_eq!(fx.read("ran"), "1\n2\n");
    session.turn("continue").await.completed();
}

#[tokio::test]
async fn a_sender_who_cannot_approve_gets_a_denial_that_says_why() {
    let fx = Fixture::new();
    fx.server.script([bash("touch ran"), text("I could not.")]);

    let turn = fx.session("s").await.turn("Go").await;

    assert_eq!(turn.ended(Outcome::Completed).denied_calls, 1);
    assert_eq!(turn.results()[0].status(), ToolStatus::Denied);
    assert_contains!(fx.server.last_request().last_text(), "approv");
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn an_approved_call_runs_and_a_denied_one_does_not() {
    for (decision, runs) in [(Decision::Once, true), (Decision::Deny, false)] {
        let fx = Fixture::new();
        fx.server.script([bash("touch ran"), text("Done.")]);
        let session = fx.session("s").await;
        let turn = session.ask("Go").await;
        let (approval, asked) = session.follow().await.approval().await;
        assert_eq!(asked.action.unwrap().subject, "touch ran");
        assert!(!fx.exists("ran"));

        session.approve(approval, decision).await.unwrap();

        session.finish(turn).await.completed();
        assert_eq!(fx.exists("ran"), runs);
    }
}

#[tokio::test]
async fn no_tools_runs_none_and_keeps_the_prefix() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server
        .script([text("One."), bash("touch ran").rewritten(), text("Two.")]);
    let session = fx.session("s").await;
    session.turn("First").await.completed();
    let mut question = session.question("Second");
    question.no_tools = true;

    let turn = session.finish(session.send(question).await).await;

    assert!(turn.started().is_empty());
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn cancel_ends_a_running_command() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.script([endless_command(), text("Fine.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Wait").await;
    let pid = command_pid(&fx).await;

    assert!(session.cancel(0).await);

    let events = session.finish(turn).await;
    events.ended(Outcome::Cancelled);
    assert_eq!(events.results()[0].status(), ToolStatus::Interrupted);
    eventually("the command to end", async || !is_running(pid)).await;
    session.turn("continue").await.completed();
}

#[tokio::test]
async fn tools_get_the_askers_environment_without_the_key() {
    let mut fx = full_mode(Dialect::LlamaCpp);
    fx.configure("api_key_env: SHED_KEY");
    fx.set_env("X", "old");
    fx.set_env("DAEMON_ONLY", "leaked");
    fx.session("s").await;
    fx.env.remove("DAEMON_ONLY");
    fx.set_env("X", "new");
    fx.set_env("SHED_KEY", "leaked");
    fx.set_env("PATH", format!("{}:/new/bin", fx.env["PATH"]));
    let mut client = fx.client();
    client.caller.directory = fx.home.display().to_string();
    let report = bash(r#"echo "$X $PWD ${PATH##*:} $SHED_KEY $DAEMON_ONLY""#);
    fx.server.script([report, text("Done.")]);

    let turn = client.session("s").await.turn("Go").await;

    let output = &turn.results()[0].output;
    assert_contains!(output, format!("new {} /new/bin", fx.project.display()));
    assert_lacks!(output, "leaked");
}
