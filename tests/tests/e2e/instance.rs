//! The daemon as a process: one per data directory, private, and tidy when it stops.

use std::{
    collections::HashSet,
    fs,
    os::unix::{fs::PermissionsExt, net::UnixListener},
};

use futures_util::future::join_all;
use mm_proto::v1::{AnswerEnd, Outcome, ShutdownRequest, ToolStatus};
use mm_tests::{
    Dialect, Fixture, Gate, Process, assert_contains, assert_lacks, eventually, is_running, text,
};
use tonic::Code;

use crate::scenario::{bash, command_pid, endless_command, full_mode};

#[tokio::test]
async fn status_describes_the_daemon() {
    let fx = Fixture::new();
    let status = fx.start().await.status().await;
    assert_eq!(status.version, env!("CARGO_PKG_VERSION"));
    assert_eq!(status.protocol, mm_proto::PROTOCOL);
    assert_eq!(Some(status.pid), fx.pid());
    assert_eq!(fx.paths.socket.to_str(), Some(&*status.socket));
    assert_eq!(fx.paths.data.to_str(), Some(&*status.data_directory));
    assert_eq!(fx.paths.announced_socket(), Some(fx.paths.socket.clone()));
}

#[tokio::test]
async fn twenty_racing_clients_start_one_daemon() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.expect_conversations();
    fx.server.otherwise(text("Here."));

    let outputs = join_all((0..20).map(|_| fx.mm(["ask", "Anybody?"]))).await;

    for output in &outputs {
        assert_eq!(output.success().stdout.trim(), "Here.");
    }
    let sessions = fx.client().sessions().await;
    let ids: HashSet<_> = sessions.iter().map(|session| &session.id).collect();
    assert_eq!(ids.len(), 20);
    assert_eq!(fx.client().status().await.loaded_sessions, 20);
}

#[tokio::test]
async fn a_second_daemon_points_to_the_first() {
    let fx = Fixture::new();
    let first = fx.start().await.status().await;
    let elsewhere = fx.root.join("other.sock");
    let second = |args: &[&str]| {
        let mut command = fx.command("mmd");
        command.args(args).env("MM_SOCKET", &elsewhere);
        Process::spawn(command).finish()
    };

    let detached = second(&["--detached"]).await;
    assert_eq!(detached.success().stdout.trim(), first.socket);
    let foreground = second(&[]).await;
    assert_contains!(foreground.exits(1).stderr, first.socket);

    assert!(!elsewhere.exists());
    assert_eq!(fx.client().status().await.pid, first.pid);
}

#[tokio::test]
async fn a_stale_socket_is_cleared() {
    let fx = Fixture::new();
    fs::create_dir_all(fx.paths.socket.parent().unwrap()).unwrap();
    drop(UnixListener::bind(&fx.paths.socket).unwrap());
    let stale = async || std::os::unix::net::UnixStream::connect(&fx.paths.socket).is_err();
    eventually("the socket to go stale", stale).await;

    assert_eq!(Some(fx.start().await.status().await.pid), fx.pid());
}

#[tokio::test]
async fn a_file_in_the_sockets_place_is_left_alone() {
    let fx = Fixture::new();
    fx.write(&fx.paths.socket, "my notes");

    let output = Process::spawn(fx.command("mmd")).finish().await;

    assert_contains!(output.exits(1).stderr, "mmd.sock");
    assert_eq!(fx.read(&fx.paths.socket), "my notes");
}

#[tokio::test]
async fn socket_and_data_are_private() {
    let fx = Fixture::new();
    fx.server.script([text("Hi.")]);
    fx.session("s").await.turn("Hello").await.completed();

    let data = fs::read_dir(&fx.paths.data).unwrap();
    let data: Vec<_> = data.map(|entry| entry.unwrap().path()).collect();
    assert!(data.len() >= 2, "{data:?}");
    for path in data.iter().chain([&fx.paths.socket, &fx.paths.data]) {
        let mode = fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

#[tokio::test]
async fn sigterm_during_an_answer_leaves_the_session_sendable() {
    let fx = Fixture::new();
    fx.server.set(|options| options.strict_roles = true);
    let script = [text("Half").hold(&Gate::new()), text("The rest.")];
    fx.server.script(script);
    let session = fx.session("s").await;
    let turn = session.ask("Tell me").await;
    session.follow().await.streamed("Half").await;

    assert!(fx.terminate().await.unwrap().success());
    assert!(!fx.paths.socket.exists());
    fx.start().await;

    let events = session.finish(turn).await;
    events.ended(Outcome::Interrupted);
    assert_eq!(events.answer().text, "Half");
    assert_eq!(events.answer().end(), AnswerEnd::Interrupted);
    session.turn("continue").await.completed();
}

#[tokio::test]
async fn sigterm_ends_a_running_command() {
    let fx = full_mode(Dialect::LlamaCpp);
    fx.server.script([endless_command(), text("Fine.")]);
    let session = fx.session("s").await;
    let turn = session.ask("Wait").await;
    let pid = command_pid(&fx).await;

    fx.terminate().await;

    eventually("the command to end", async || !is_running(pid)).await;
    fx.start().await;
    let events = session.finish(turn).await;
    assert_eq!(events.results()[0].status(), ToolStatus::Interrupted);
    session.turn("continue").await.completed();
}

#[tokio::test]
async fn shutdown_if_idle_spares_a_running_turn() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([text("Busy").hold(&gate)]);
    let session = fx.session("s").await;
    let turn = session.ask("Work").await;
    gate.reached().await;
    let shutdown = async || {
        session
            .rpc()
            .shutdown(ShutdownRequest { if_idle: true })
            .await
    };

    assert_eq!(
        shutdown().await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(session.client.status().await.busy_sessions, 1);

    gate.release();
    session.finish(turn).await.completed();
    let pid = fx.pid().unwrap();
    shutdown().await.unwrap();
    eventually("mmd to end", async || !is_running(pid)).await;
}

#[tokio::test]
async fn logs_hold_no_prompts_and_no_file_holds_a_key() {
    let mut fx = full_mode(Dialect::LlamaCpp);
    fx.configure("api_key_env: TEST_KEY");
    fx.set_env("TEST_KEY", "key-kumquat");
    fx.set_env("PRIVATE", "variable-kumquat");
    let broken = || text("answer-quince").cut();
    fx.server
        .script([bash("echo tool-quince"), broken(), broken()]);

    fx.mm(["ask", "question-quince"]).await.exits(1);
    fx.terminate().await;

    assert_ne!(fx.logs(), "");
    assert_lacks!(fx.logs(), "quince");
    assert_lacks!(fx.logs(), "kumquat");
    let mut grep = fx.command("grep");
    grep.args(["-rl", "kumquat"]).arg(&fx.root);
    assert_eq!(Process::spawn(grep).finish().await.exits(1).stdout, "");
}
