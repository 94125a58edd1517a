//! `--until` and `/until`: the work is done only when a command passes.

use mm_proto::v1::{AskRequest, Outcome};
use mm_tests::{
    Dialect::LlamaCpp, Fixture, Gate, Terminal, assert_contains, assert_lacks, eventually, json,
    status, text,
};

use crate::scenario::{bash, full_mode};

const CHECK: &str = "grep right code || { echo 'expected right'; false; }";

fn broken_project() -> Fixture {
    let fx = full_mode(LlamaCpp);
    fx.server.set(|options| options.strict_roles = true);
    fx.write("code", "wrong\n");
    fx
}

#[tokio::test]
async fn a_failure_goes_back_to_the_model_which_must_then_make_a_call() {
    let fx = broken_project();
    fx.server.script([
        text("No bug found."),
        text(""),
        bash("echo right > code"),
        text("Fixed."),
    ]);

    let output = fx.mm(["ask", "--until", CHECK, "Fix it"]).await;

    assert_eq!(output.success().stdout, "Fixed.\n");
    assert_contains!(output.stderr, "passes in attempt 1 of 3");
    assert_lacks!(output.stderr, "changed the tests");
    let requests = fx.server.requests();
    assert_contains!(requests[0].last_text(), "fails:\nexpected right");
    assert_contains!(requests[1].last_text(), "fails:\nexpected right");
    let choices = Vec::from_iter(requests.iter().map(|it| it.json["tool_choice"].as_str()));
    assert_eq!(
        choices,
        [Some("required"), Some("required"), Some("required"), None]
    );
}

#[tokio::test]
async fn where_calls_are_text_a_schema_requires_one() {
    for (tools, shows_calls) in [(false, true), (true, false)] {
        let fx = broken_project();
        fx.server
            .set(|it| (it.tools, it.shows_calls) = (tools, shows_calls));
        let call = json!({"name": "bash", "arguments": {"command": "echo right > code"}});
        fx.server
            .script([text(call.to_string()).rewritten(), text("Fixed.")]);

        fx.mm(["ask", "--until", CHECK, "Fix it"]).await.success();

        let requests = fx.server.requests();
        let schema = &requests[0].json["response_format"]["json_schema"]["schema"];
        assert_eq!(schema["anyOf"][0]["properties"]["name"]["const"], "bash");
        assert!(requests[0].json.get("tool_choice").is_none());
        assert!(requests[1].json.get("response_format").is_none());
    }
}

#[tokio::test]
async fn a_server_that_refuses_to_require_a_call_is_asked_without() {
    let fx = broken_project();
    let refusal = status(400, json!({"error": {"message": "invalid tool_choice"}}));
    fx.server
        .script([refusal, bash("echo right > code"), text("Fixed.")]);

    fx.mm(["ask", "--until", CHECK, "Fix it"]).await.success();

    assert!(fx.server.requests()[1].json.get("tool_choice").is_none());
}

#[tokio::test]
async fn a_new_attempt_starts_from_the_first_files_and_the_cached_question() {
    let fx = broken_project();
    fx.server.expect_conversations();
    fx.server.script([bash("echo worse > code; touch junk")]);
    fx.server.script(["Done.", "Surely.", "Really."].map(text));
    fx.server
        .script([bash("echo right >> code"), text("Fixed.")]);

    let output = fx.mm(["ask", "-s", "s", "--until", CHECK, "Fix it"]).await;

    assert_contains!(output.success().stderr, "passes in attempt 2 of 3");
    assert_eq!(
        (&*fx.read("code"), fx.exists("junk")),
        ("wrong\nright\n", false)
    );
    let requests = fx.server.requests();
    let (first, fresh) = (&requests[0], &requests[4]);
    assert_eq!(fresh.roles(), ["system", "user"]);
    assert!(fresh.last_text().starts_with(&first.last_text()));
    assert_contains!(fresh.last_text(), "+worse");
    assert!(fresh.cached_tokens + 10 > first.prompt_tokens);

    let next = fx.mm(["request", "s"]).await.stdout;
    fx.restart().await;
    assert_eq!(fx.mm(["request", "s"]).await.stdout, next);
    assert_lacks!(fx.mm(["diff", "s"]).await.success().stdout, "junk");
    fx.mm(["undo", "s"]).await.success();
    assert_eq!(fx.read("code"), "wrong\n");
}

#[tokio::test]
async fn after_the_last_attempt_it_exits_3_and_each_attempt_can_be_had_back() {
    let fx = broken_project();
    fx.server.expect_conversations();
    fx.server.script([bash("touch first")]);
    fx.server.otherwise(text("No bug found."));

    let ask = [
        "ask",
        "-s",
        "s",
        "--json",
        "--until",
        CHECK,
        "--attempts",
        "2",
        "Fix it",
    ];
    let lines = fx.mm(ask).await.exits(3).json_lines();

    let checks = lines.iter().filter(|line| line["type"] == "checked");
    let attempts = Vec::from_iter(checks.map(|line| line["attempt"].as_u64().unwrap()));
    assert_eq!(attempts, [0, 1, 1, 1, 2, 2, 2]);
    let message = lines.last().unwrap()["message"].as_str().unwrap();
    assert_contains!(message, "still fails after 2 attempts");
    assert!(!fx.exists("first"));
    fx.mm(["redo", "s"]).await.success();
    assert!(fx.exists("first"));
}

#[tokio::test]
async fn a_model_that_goes_in_circles_gets_a_new_attempt() {
    let fx = broken_project();
    fx.server.expect_conversations();
    fx.server.script([(); 4].map(|()| bash("true")));
    fx.server
        .script([bash("echo right > code"), text("Fixed.")]);

    let output = fx.mm(["ask", "--until", CHECK, "Fix it"]).await;

    assert_contains!(output.success().stderr, "passes in attempt 2 of 3");
}

#[tokio::test]
async fn what_the_user_adds_holds_for_the_next_attempt() {
    let fx = broken_project();
    fx.server.expect_conversations();
    let gate = Gate::new();
    fx.server.script([text("No.").hold(&gate)]);
    fx.server.otherwise(text("No."));
    let session = fx.session("s").await;
    let question = AskRequest {
        until: CHECK.into(),
        attempts: 2,
        ..session.question("Fix it")
    };
    let turn = session.send(question).await;
    gate.reached().await;
    session
        .send(AskRequest {
            steer: true,
            ..session.question("Mind the tabs")
        })
        .await;
    gate.release();

    session.finish(turn).await.ended(Outcome::Limit);

    let fresh = &fx.server.requests()[3];
    assert_contains!(fresh.body, "Attempt 1 failed");
    assert_contains!(fresh.body, "Mind the tabs");
}

#[tokio::test]
async fn passing_by_changing_the_tests_gets_a_warning() {
    let fx = broken_project();
    fx.write("check.sh", "false");
    fx.server.script([
        bash("echo true > check.sh; touch test_new.py other"),
        text("Fixed."),
    ]);

    let output = fx.mm(["ask", "--until", "sh check.sh", "Fix it"]).await;

    assert_contains!(
        output.success().stderr,
        "changed the tests: check.sh, test_new.py\n"
    );
}

#[tokio::test]
async fn in_auto_the_command_does_not_run_unasked_without_the_sandbox() {
    let mut fx = Fixture::new();
    fx.project = fx.home.clone();

    let ask = ["ask", "--mode", "auto", "--until", "touch ran", "Fix it"];
    let output = fx.mm(ask).await;

    assert_contains!(output.exits(1).stderr, "needs a rule in auto mode");
    assert!(!fx.exists("ran"));
}

#[tokio::test]
async fn files_that_a_new_attempt_cannot_have_back_are_named() {
    let fx = broken_project();
    fx.server.expect_conversations();
    fx.server.script([bash("echo worse > code")]);
    fx.server.otherwise(text("No."));

    let reformat = "sed -i s/worse/Worse/ code; false";
    let ask = ["ask", "--until", reformat, "--attempts", "2", "Fix it"];
    let output = fx.mm(ask).await;

    assert_contains!(output.exits(3).stderr, "as they are now: code");
    assert_contains!(fx.server.last_request().body, "no longer see: code");
}

#[tokio::test]
async fn a_cancel_ends_the_command() {
    let fx = broken_project();
    let session = fx.session("s").await;
    let until = "echo $$ > pid; exec sleep 600".into();
    let turn = session
        .send(AskRequest {
            until,
            ..session.question("Fix it")
        })
        .await;
    eventually("the command", async || {
        fx.exists("pid") && fx.read("pid").ends_with('\n')
    })
    .await;

    session.cancel(turn).await;

    session.finish(turn).await.ended(Outcome::Cancelled);
    let pid = fx.read("pid").trim().parse().unwrap();
    eventually("its end", async || !mm_tests::is_running(pid)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn in_auto_the_command_runs_in_the_sandbox() {
    let fx = Fixture::new();
    fx.server.script([text("Done.")]);
    let outside = fx.home.join("outside");
    let until = format!("touch inside {}; true", outside.display());

    fx.mm(["ask", "--mode", "auto", "--until", &until, "Go"])
        .await
        .success();

    assert!(fx.exists("inside") && !outside.exists());
}

#[tokio::test]
async fn at_the_prompt_the_command_holds_until_it_has_passed() {
    let fx = broken_project();
    fx.server
        .script([bash("echo right > code"), text("Fixed."), text("Welcome.")]);
    let mut tty = Terminal::prompt(&fx, ["-s", "s"]).await;

    tty.enter("/until grep right code");
    tty.shows("done only when").await;
    tty.enter("Fix it");
    tty.settles_on("passes in attempt 1 of 3").await;
    tty.enter("Thanks");

    tty.settles_on("Welcome.").await;
    assert_eq!(fx.server.last_request().last_text(), "Thanks");
}

#[tokio::test]
async fn in_plan_mode_the_command_is_not_run() {
    let fx = Fixture::new();
    fx.server.script([text("1. Fix it.")]);

    let output = fx
        .mm(["ask", "--mode", "plan", "--until", "touch ran", "Go"])
        .await;

    assert_eq!(output.exits(3).stdout, "1. Fix it.\n");
    assert!(!fx.exists("ran"));
}
