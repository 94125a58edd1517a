//! The `task` tool.

use mm_proto::v1::{AskRequest, Decision, Outcome, ToolStatus};
use mm_tests::{Fixture, Gate, Reply, assert_contains, assert_lacks, call, json, text};

use crate::scenario::{bash, read};

fn with_task(mode: &str) -> Fixture {
    let fx = Fixture::new();
    fx.configure(&format!("mode: {mode}\ntools: [bash, read, task, write]"));
    fx.server.set(|options| options.strict_roles = true);
    fx.server.expect_conversations();
    fx.write("notes", "the long middle");
    fx
}

fn task(prompt: &str) -> Reply {
    call("task", json!({"prompt": prompt}))
}

#[tokio::test]
async fn it_is_off_by_default() {
    let fx = Fixture::new();
    fx.server.script([text("Hi.")]);
    fx.session("s").await.turn("Hello").await.completed();
    assert!(!fx.server.last_request().tool_names().contains(&"task"));
}

#[tokio::test]
async fn its_steps_leave_the_prompt_and_share_the_turns_approvals_and_undo() {
    let fx = with_task("ask");
    fx.server.script([
        task("Look"),
        read("notes"),
        bash("touch made"),
        text("Found it."),
        text("Done."),
    ]);
    let session = fx.session("s").await;
    let mut follower = session.follow().await;

    let turn = session
        .send(AskRequest {
            can_approve: true,
            ..session.question("Go")
        })
        .await;
    let (approval, _) = follower.approval().await;
    session.approve(approval, Decision::Once).await.unwrap();

    session.finish(turn).await.completed();
    let requests = fx.server.requests();
    assert!(requests[1].extends(&requests[0]) && requests[4].extends(&requests[0]));
    assert_contains!(requests[3].body, "the long middle");
    assert_eq!(requests[4].roles(), ["system", "user", "assistant", "tool"]);
    assert_eq!(requests[4].last_text(), "Found it.");
    assert!(
        requests[4].read_tokens() < 30,
        "{}",
        requests[4].read_tokens()
    );
    let next = fx.mm(["request", "s"]).await.stdout;
    fx.restart().await;
    assert_eq!(fx.mm(["request", "s"]).await.stdout, next);
    assert_eq!(session.undo().await.unwrap().deleted, ["made"]);
}

#[tokio::test]
async fn several_in_one_reply_run_in_order_and_none_starts_another() {
    let fx = with_task("full");
    let both = task("One")
        .call("task", json!({"prompt": "Two"}))
        .call("read", json!({"path": "notes"}));
    fx.server.script([
        both,
        task("Deeper"),
        text("First."),
        text("Second."),
        text("Done."),
    ]);

    fx.session("s").await.turn("Go").await.completed();

    let requests = fx.server.requests();
    assert_contains!(requests[2].last_text(), "cannot start another");
    let results = requests[4].texts("tool");
    assert_eq!(results[..2], ["First.", "Second."]);
    assert_contains!(results[2], "the long middle");
}

#[tokio::test]
async fn a_file_that_only_the_sub_task_read_must_be_read_before_it_is_replaced() {
    let fx = with_task("full");
    let write = call("write", json!({"path": "notes", "content": "new"}));
    fx.server.script([
        task("Look"),
        read("notes"),
        text("Seen."),
        write,
        text("Done."),
    ]);

    fx.session("s").await.turn("Go").await.completed();

    assert_eq!(fx.read("notes"), "the long middle");
}

#[tokio::test]
async fn one_that_goes_in_circles_fails_and_the_turn_goes_on() {
    let fx = with_task("full");
    fx.server.script([task("Look")]);
    fx.server.script([(); 4].map(|()| read("notes")));
    fx.server.script([text("I gave up.")]);

    let turn = fx.session("s").await.turn("Go").await;

    assert_eq!(
        turn.completed().results().pop().unwrap().status(),
        ToolStatus::Failed
    );
    assert_contains!(
        fx.server.last_request().last_text(),
        "The sub-task is unfinished"
    );
}

#[tokio::test]
async fn a_cancel_or_a_crash_in_one_leaves_the_history_sendable() {
    for crashes in [false, true] {
        let fx = with_task("full");
        let gate = Gate::new();
        let first = task("Look").call("bash", json!({"command": "touch later"}));
        fx.server.script([
            first,
            read("notes"),
            text("Half").hold(&gate),
            text("Here."),
        ]);
        let session = fx.session("s").await;
        let turn = session.ask("Go").await;
        gate.reached().await;

        if crashes {
            fx.kill().await;
            fx.start().await;
        } else {
            session.cancel(turn).await;
        }

        let outcome = if crashes {
            Outcome::Interrupted
        } else {
            Outcome::Cancelled
        };
        session.finish(turn).await.ended(outcome);
        session.turn("Go on").await.completed();
        let request = fx.server.last_request();
        assert_lacks!(request.body, "the long middle");
        assert_contains!(request.texts("tool")[0], "Interrupted");
        assert_contains!(request.texts("tool")[1], "Not run");
        assert!(!fx.exists("later"));
    }
}
