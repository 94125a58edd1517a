//! Background jobs: their start, their end, and stopping them.

use mm_tests::{Gate, Terminal, assert_contains, assert_lacks, call, json, text};
use serde_json::Value;

use super::{Agent, Used, ends};

/// Prints for longer than it takes to count as quiet, and only then listens.
const SLOW_SERVER: &str = r#"
import socket, time
for step in range(6):
    print("building", flush=True)
    time.sleep(0.5)
server = socket.create_server(("127.0.0.1", 0))
print("port", server.getsockname()[1], flush=True)
time.sleep(600)
"#;
const FAILS_LATER: &str =
    "echo early; until test -e go; do sleep 0.3; done; echo out of memory; exit 7";

impl Agent {
    async fn background(&self, command: &str) -> Used {
        self.call("bash", json!({"command": command, "background": true}))
            .await
    }

    async fn jobs(&self) -> Value {
        serde_json::from_str(&self.fx.mm(["jobs", "work", "--json"]).await.stdout).unwrap()
    }
}

#[tokio::test]
async fn a_background_call_waits_until_its_server_listens() {
    for (mode, command) in [
        ("auto", "python3 server.py"),
        ("full", "python3 server.py &"),
    ] {
        let agent = Agent::new(mode).await;
        agent.fx.write("server.py", SLOW_SERVER);

        let started = agent.background(command).await;

        let job = &agent.jobs().await[0];
        assert_eq!(job["command"], command);
        assert_contains!(
            started.ok(),
            format!("[Listening on port {}]", job["ports"][0])
        );
        // The port is the first job's alone.
        assert_lacks!(agent.background("sleep 600").await.ok(), "Listening");
    }
}

#[tokio::test]
async fn one_that_ends_or_keeps_busy_is_not_waited_for() {
    let agent = Agent::new("full").await;
    assert_eq!(
        agent.background("echo no; exit 3").await.failed(),
        "no\n[Exit code 3]"
    );
    let command = "while sleep 0.1; do echo more; done";
    let busy = json!({"command": command, "background": true, "timeout": 1});
    assert_contains!(agent.call("bash", busy).await.ok(), "Still busy after 1 s");
}

#[tokio::test]
async fn an_exit_between_turns_comes_with_the_next_question() {
    let agent = Agent::new("auto").await;
    assert_contains!(agent.background(FAILS_LATER).await.ok(), "Still running");
    let mut follower = agent.session.follow().await;
    follower.state(|it| it.jobs == 1).await;

    agent.fx.write("go", "");
    follower.state(|it| it.jobs == 0).await;

    agent.fx.server.script([text("I see.")]);
    agent.session.turn("Is it up?").await;
    let question = agent.fx.server.last_request().last_text();
    assert_contains!(question, "has ended (exit code 7)");
    assert_contains!(question, "</note>\nout of memory");
    assert_contains!(agent.session.log().await.notice_text(), "exit code 7");
}

#[tokio::test]
async fn an_exit_within_a_turn_comes_with_the_next_result() {
    let agent = Agent::new("full").await;
    agent.background(FAILS_LATER).await.ok();
    let gate = Gate::new();
    (agent.fx.server).script([
        call("read", json!({"path": "go"})).hold(&gate),
        text("I see."),
    ]);
    let turn = agent.session.ask("Go on.").await;
    gate.reached().await;

    agent.fx.write("go", "");
    agent.session.follow().await.state(|it| it.jobs == 0).await;
    gate.release();

    agent.session.finish(turn).await;
    assert_contains!(
        agent.fx.server.last_request().last_text(),
        "has ended (exit code 7)"
    );
}

#[tokio::test]
async fn the_prompt_counts_lists_and_stops_jobs_and_the_model_hears_of_each_stop() {
    let agent = Agent::new("full").await;
    agent.background("echo $$ > pid; sleep 600").await.ok();
    agent.background("sleep 601").await.ok();
    let id = agent.pid_in("pid").await;
    agent.fx.session("other").await;
    agent
        .fx
        .mm(["jobs", "other", "--stop", &id.to_string()])
        .await
        .exits(1);
    let mut tty = Terminal::prompt(&agent.fx, ["-s", "work"]).await;
    tty.shows("· 2 jobs").await;

    tty.enter("/jobs ");
    assert_contains!(tty.shows("takes an id").await, "s  sleep 601");
    tty.enter(&format!("/jobs stop {id}"));
    tty.shows("· 1 job").await;
    ends(id).await;

    drop(tty);
    agent.fx.restart().await;
    agent.fx.server.script([text("I see.")]);
    agent.session.turn("Are they up?").await;
    let question = agent.fx.server.last_request().last_text();
    assert_contains!(question, format!("job {id} was stopped by the user"));
    assert_contains!(question, "was stopped with the daemon: sleep 601");
}
