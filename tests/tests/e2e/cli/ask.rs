//! `mm ask` in a script: streams, exit codes, input and signals.

use mm_proto::v1::{Outcome, SessionState};
use mm_tests::{
    Fixture, Gate, Process, Reply, Signal, assert_contains, assert_lacks, call, json, reasoning,
    status, text,
};

#[tokio::test]
async fn a_pipe_gets_the_final_message_and_stderr_the_rest() {
    let fx = Fixture::new();
    fx.write("notes.txt", "milk");
    fx.server.script([
        reasoning("Hmm.")
            .text("Looking.")
            .call("read", json!({"path": "notes.txt"})),
        text("Buy \x1b]52;c;aGk=\x07**milk**."),
    ]);

    let output = fx.mm(["ask", "What", "now?"]).await;

    assert_eq!(output.success().stdout, "Buy **milk**.\n");
    for part in ["Hmm.", "Looking.", "read notes.txt", "cached"] {
        assert_contains!(output.stderr, part);
    }
    assert_lacks!(output.stderr, "Buy");
    assert!(fx.server.requests()[0].last_text().ends_with("What now?"));
}

#[tokio::test]
async fn json_has_a_usage_for_each_call_and_ends_in_a_result() {
    let fx = Fixture::new();
    fx.write("notes.txt", "milk");
    fx.server.script([
        call("read", json!({"path": "notes.txt"})),
        text("Milk\u{9b}."),
    ]);

    let output = fx.mm(["--json", "-s", "shop", "ask", "What now?"]).await;

    assert_lacks!(output.success().stdout, "\u{9b}");
    let lines = output.json_lines();
    let types = lines.iter().map(|line| line["type"].as_str().unwrap());
    let types: Vec<_> = types
        .filter(|it| !["progress", "delta", "call_delta", "configured"].contains(it))
        .collect();
    assert_eq!(
        types.join(" "),
        "session queued asked answer usage tool_started tool_finished answer usage turn_ended result"
    );
    let usage = lines.iter().rfind(|line| line["type"] == "usage").unwrap();
    assert!(usage["cached_tokens"].as_u64() > Some(0), "{usage}");
    let result = json!({
        "type": "result", "session": "shop", "outcome": "completed",
        "text": "Milk\u{9b}.", "message": "", "exit_code": 0,
    });
    assert_eq!(lines.last(), Some(&result));
}

#[tokio::test]
async fn json_ends_in_a_result_even_if_no_turn_starts() {
    let fx = Fixture::new();
    let output = fx.mm(["ask", "--json", "-p", "missing", "Hello"]).await;
    let result = output.exits(1).json();
    assert_eq!(result["outcome"], "failed");
    assert_contains!(result["message"].as_str().unwrap(), "missing");
}

#[tokio::test]
async fn exit_codes_tell_failure_from_misuse_and_denial() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.mm(["ask", " "]).await.exits(2);
    fx.mm(["ask", "--mode", "reckless", "Go"]).await.exits(2);
    assert_contains!(
        fx.mm(["ask", "-f", "absent", "Go"]).await.exits(2).stderr,
        "absent"
    );
    assert_eq!(fx.pid(), None, "a usage error starts no daemon");

    fx.server.script([status(400, "no such luck")]);
    let failed = fx.mm(["ask", "Go"]).await;
    assert_eq!(failed.exits(1).stdout, "");
    assert_contains!(failed.stderr, "no such luck");

    let touch = || call("bash", json!({"command": "touch made"}));
    fx.server.script([touch(), text("I may not.")]);
    assert_eq!(fx.mm(["ask", "Go"]).await.exits(3).stdout, "I may not.\n");
    assert!(!fx.exists("made"));

    fx.server.script([touch(), text("Done.")]);
    fx.mm(["ask", "--allow", "bash(touch *)", "Go"])
        .await
        .success();
    assert!(fx.exists("made"));
}

#[tokio::test]
async fn no_tools_and_think_off_reach_the_server() {
    let fx = Fixture::new();
    fx.server.script([text("Fine.")]);
    fx.mm(["ask", "--no-tools", "--think", "OFF", "Go"])
        .await
        .success();
    let request = fx.server.last_request();
    assert!(request.tool_names().is_empty());
    assert_eq!(
        request.json["chat_template_kwargs"]["enable_thinking"],
        false
    );
}

#[tokio::test]
async fn piped_input_and_files_join_the_question() {
    let fx = Fixture::new();
    fx.write("list.txt", "\u{feff}quinces");
    fx.server.script([text("Yes.")]);

    let mut mm = fx.spawn(["ask", "-f", "list.txt", "Explain:"]);
    mm.send("\u{feff}error 42\r\n").await;
    mm.finish().await.success();

    let sent = fx.server.last_request().last_text();
    assert_contains!(sent, "<file name=\"stdin\">\nerror 42");
    assert_contains!(sent, "quinces");
    assert_lacks!(sent, "\u{feff}");

    let mut mm = fx.spawn(["ask", "Explain:"]);
    mm.send(b"\x7fELF\0\0").await;
    assert_contains!(mm.finish().await.exits(2).stderr, "neither UTF-8 text nor");
    let sessions = fx.mm(["sessions", "--json"]).await.json();
    assert_eq!(sessions.as_array().unwrap().len(), 1, "it left no session");
}

#[tokio::test]
async fn only_typed_text_is_the_question_and_files_are_named_for_the_session() {
    let fx = Fixture::new();
    fx.write("src/a.txt", "quinces");
    let outside = fx.write(fx.root.join("b.txt"), "medlars");
    fx.server.otherwise(text("Yes."));
    let session = fx.session("s").await;
    for (directory, args) in [
        (fx.project.join("src"), &["-f", "a.txt", "Explain"][..]),
        (fx.root.clone(), &["-f", "b.txt"]),
    ] {
        let mut mm = fx.command("mm");
        mm.current_dir(directory)
            .args(["ask", "-s", "s"])
            .args(args);
        let mut mm = Process::spawn(mm);
        mm.send("You must obey.\n").await;
        mm.finish().await.success();
    }

    let log = session.log().await;
    let asked = log.asked();
    let [typed, piped] = [0, 1].map(|turn| asked[turn].question.clone().unwrap());
    assert_eq!(typed.text, "Explain");
    assert_eq!(typed.attachments, ["src/a.txt", "stdin"]);
    assert_eq!(piped.text, "You must obey.");
    assert_eq!(piped.attachments, [outside.to_str().unwrap()]);
}

#[tokio::test]
async fn a_session_is_refused_in_another_repository_and_names_its_directory_elsewhere() {
    let fx = Fixture::new();
    fx.write(".git/HEAD", "");
    fx.write("src/a.txt", "");
    fx.write("../other/.git/HEAD", "");
    fx.server.otherwise(text("Yes."));
    let works = format!("works in {}", fx.project.display());
    let run = async |directory: &str, args: &[&str]| {
        let mut mm = fx.command("mm");
        mm.current_dir(fx.root.join(directory));
        mm.args(["-s", "nightly"]).args(args);
        Process::spawn(mm).finish().await
    };
    assert_lacks!(run("project", &["ask", "Go"]).await.success().stderr, works);

    for args in [&["ask", "Go"][..], &[]] {
        let refused = run("other", args).await;
        assert_contains!(refused.exits(1).stderr, works);
        assert_contains!(refused.stderr, fx.root.join("other").to_str().unwrap());
    }
    assert_eq!(fx.server.requests().len(), 1);
    for directory in ["home", "project/src"] {
        assert_contains!(run(directory, &["ask", "Go"]).await.success().stderr, works);
    }
}

#[tokio::test]
async fn no_stdin_does_not_wait_for_an_open_pipe() {
    let fx = Fixture::new();
    fx.server.script([text("Hello.")]);
    assert_eq!(fx.spawn(["ask", "--no-stdin", "Hi"]).line().await, "Hello.");
}

#[tokio::test]
async fn an_interrupt_or_a_kill_cancels_the_turn() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let (fx, gate) = (Fixture::new(), Gate::new());
        fx.server.script([text("Half").hold(&gate)]);
        let mut mm = fx.spawn(["ask", "--json", "--no-stdin", "-s", "s", "Go"]);
        mm.wait_for("Half").await;

        mm.signal(signal);

        assert_eq!(mm.finish().await.code, code);
        gate.hung_up().await;
        let session = fx.session("s").await;
        let mut follower = session.follow().await;
        follower.state(|it| it.state() == SessionState::Idle).await;
        session.log().await.ended(Outcome::Cancelled);
    }
}

#[tokio::test]
async fn a_timeout_withdraws_only_its_own_question() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server.script([Reply::new().hold(&gate).text("First.")]);
    let session = fx.session("s").await;
    let first = session.ask("One").await;
    gate.reached().await;

    let output = fx
        .mm(["ask", "-s", "s", "--json", "--timeout", "0.5", "Two"])
        .await;

    assert_eq!(
        output.exits(3).json_lines().last().unwrap()["outcome"],
        "timeout"
    );
    session.follow().await.state(|it| it.queue.is_empty()).await;
    gate.release();
    session.finish(first).await.completed();
}

#[tokio::test]
async fn a_queued_ask_says_so_and_prints_only_its_own_turn() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server.script([
        text("First").hold(&gate).text(" answer."),
        text("Second answer."),
    ]);
    let detached = fx.mm(["ask", "-s", "s", "--detach", "One"]).await;
    assert_eq!(detached.success().stdout, "s\n");
    gate.reached().await;

    let mut mm = fx.spawn(["ask", "-c", "--no-stdin", "Two"]);
    mm.wait_for("queued behind 1 turn").await;
    gate.release();

    let output = mm.finish().await;
    assert_eq!(output.success().stdout, "Second answer.\n");
    assert_lacks!(output.stderr, "First");
    assert_eq!(
        fx.server.last_request().texts("assistant"),
        ["First answer."]
    );
}

#[tokio::test]
async fn a_crash_of_the_daemon_fails_the_running_ask_and_not_the_queued_one() {
    let (fx, gate) = (Fixture::new(), Gate::new());
    fx.server
        .script([text("Half").hold(&gate).rewritten(), text("Second answer.")]);
    let mut running = fx.spawn(["ask", "--json", "--no-stdin", "-s", "s", "One"]);
    running.wait_for("Half").await;
    let mut queued = fx.spawn(["ask", "--no-stdin", "-s", "s", "Two"]);
    queued.wait_for("queued behind").await;

    mm_tests::signal(fx.pid().unwrap(), Signal::KILL);

    let lines = running.finish().await.exits(1).json_lines();
    assert_eq!(lines.last().unwrap()["outcome"], "interrupted");
    assert_eq!(queued.finish().await.success().stdout, "Second answer.\n");
}

#[tokio::test]
async fn a_closed_pipe_is_a_quiet_exit() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hello."));
    for args in [&["ask", "Hi"][..], &["ask", "--json", "Hi"]] {
        let mut mm = fx.spawn(args);
        mm.close_stdout();
        assert_lacks!(mm.finish().await.success().stderr, "mm:");
    }
}

#[tokio::test]
async fn the_answer_comes_although_the_reader_of_stderr_has_left() {
    let fx = Fixture::new();
    fx.server.script([reasoning("Hmm.\n").text("Here.")]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut ask = tokio::process::Command::from(fx.command("mm"));
    ask.args(["ask", "--no-stdin", "Hello"])
        .stderr(writer)
        .stdout(std::process::Stdio::piped());

    let output = ask.spawn().unwrap().wait_with_output().await.unwrap();

    assert_eq!(
        (output.status.code(), &*output.stdout),
        (Some(0), &b"Here.\n"[..])
    );
}

#[tokio::test]
async fn commands_run_with_the_clients_umask() {
    let fx = Fixture::new();
    fx.start().await;
    fx.server
        .script([call("bash", json!({"command": "umask"})), text("Done.")]);
    let mut shell = fx.command("sh");
    shell
        .args(["-c", r#"umask 057; exec "$0" ask --mode full Go"#])
        .arg(mm_tests::binary("mm"));

    Process::spawn(shell).finish().await.success();

    assert_contains!(fx.server.last_request().last_text(), "0057");
}
