//! Disks, databases, sockets, directories and servers that fail: a clear error, and nothing lost.

use std::{fs, path::PathBuf};

use mm_proto::v1::{Outcome, SessionState, ToolStatus};
use mm_tests::{
    Dialect::LlamaCpp, Fixture, Gate, Process, Reply, Server, Session, Transcript, assert_contains,
    call, json, status, text,
};

use crate::scenario::{bash, full_mode, prose, summarise_on_request, windowed};

pub fn database(fx: &Fixture) -> PathBuf {
    fx.paths.data.join("sessions.db")
}

pub async fn with_history(fx: &Fixture, name: &str) -> (Session, Transcript) {
    fx.server.expect_conversations();
    fx.server.otherwise(text("Noted."));
    let session = fx.session(name).await;
    session
        .turn(&format!("Hello from {name}"))
        .await
        .completed();
    let log = session.log().await;
    (session, log)
}

/// A limit on file size makes writes fail as a full disk does, for root too.
#[cfg(target_os = "linux")]
mod full_disk {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    use super::*;

    async fn start(fx: &Fixture) {
        let mut shell = fx.command("sh");
        shell
            .args(["-c", r#"trap '' XFSZ; exec "$0""#])
            .arg(mm_tests::binary("mmd"));
        fx.start_with(shell).await;
    }

    fn set_full(fx: &Fixture, full: bool) {
        let limit = Rlimit {
            current: full.then_some(0),
            maximum: None,
        };
        let pid = Pid::from_raw(fx.pid().unwrap().try_into().unwrap());
        prlimit(pid, Resource::Fsize, limit).unwrap();
    }

    #[tokio::test]
    async fn refuses_a_question_and_loses_nothing() {
        let fx = Fixture::new();
        start(&fx).await;
        let (session, log) = with_history(&fx, "s").await;
        set_full(&fx, true);

        let error = session
            .rpc()
            .ask(session.question("More"))
            .await
            .unwrap_err();

        assert_eq!(error.code(), tonic::Code::Internal);
        assert_contains!(error.message(), "sessions.db");
        assert_eq!(session.log().await, log);
        set_full(&fx, false);
        session.turn("Again").await.completed();
    }

    #[tokio::test]
    async fn ends_a_turn_before_it_runs_an_unrecorded_tool() {
        let fx = full_mode(LlamaCpp);
        start(&fx).await;
        let (session, log) = with_history(&fx, "s").await;
        let gate = Gate::new();
        fx.server.script([bash("touch ran").hold(&gate)]);
        let ask = fx.spawn(["ask", "--no-stdin", "-s", "s", "Go"]);
        gate.reached().await;
        set_full(&fx, true);

        gate.release();

        assert_contains!(ask.finish().await.exits(1).stderr, "sessions.db");
        assert!(!fx.exists("ran"));
        assert_eq!(fx.client().status().await.busy_sessions, 0);
        for listed in fx.client().sessions().await {
            assert_ne!(listed.state(), SessionState::Running);
        }
        set_full(&fx, false);
        session.turn("continue").await.completed();
        let after = session.log().await;
        assert!(after.starts_with(&log));
        assert_eq!(after.endings().len(), 3);
    }
}

#[tokio::test]
async fn a_database_that_cannot_be_used_is_named_and_left_as_it_is() {
    type Damage = fn(&mut Vec<u8>);
    // Offsets are those of SQLite's file header.
    let damages: [(&str, Damage); 4] = [
        ("not a database", |file| file[..16].fill(b'x')),
        ("malformed", |file| file.truncate(5000)),
        ("readonly", |file| file[18] = 3),
        ("newer mm", |file| file[63] = 99),
    ];
    let fx = Fixture::new();
    let (session, log) = with_history(&fx, "s").await;
    fx.terminate().await;
    let healthy = fs::read(database(&fx)).unwrap();
    for (cause, damage) in damages {
        let mut damaged = healthy.clone();
        damage(&mut damaged);
        fx.write(database(&fx), &damaged);

        let output = fx.mm(["ask", "-s", "s", "Hello"]).await;

        assert_contains!(output.exits(1).stderr, "sessions.db");
        assert_contains!(output.stderr, cause);
        fx.mm(["daemon", "stop"]).await;
        assert!(fs::read(database(&fx)).unwrap() == damaged, "{cause}");
    }
    fx.write(database(&fx), healthy);
    fx.start().await;
    assert_eq!(session.log().await, log);
}

#[tokio::test]
async fn a_damaged_event_spoils_only_its_own_session() {
    let fx = Fixture::new();
    let (damaged, _) = with_history(&fx, "damaged").await;
    let (healthy, _) = with_history(&fx, "healthy").await;
    fx.terminate().await;
    let db = rusqlite::Connection::open(database(&fx)).unwrap();
    let sql = "UPDATE events SET body = '{' WHERE body LIKE '%Hello from damaged%'";
    assert_ne!(db.execute(sql, []).unwrap(), 0);
    drop(db);
    let client = fx.start().await;

    let error = client
        .rpc()
        .ask(damaged.question("More"))
        .await
        .unwrap_err();

    assert_contains!(error.message(), "sessions.db");
    healthy.turn("More").await.completed();
    damaged.delete().await;
    assert_eq!(client.sessions().await.len(), 1);
}

#[tokio::test]
async fn a_deleted_socket_does_not_lock_the_user_out() {
    let fx = Fixture::new();
    let (session, log) = with_history(&fx, "s").await;
    fs::remove_dir_all(fx.paths.socket.parent().unwrap()).unwrap();

    fx.mm(["ask", "-s", "s", "Still there?"]).await.success();

    assert!(session.log().await.starts_with(&log));
}

#[tokio::test]
async fn a_deleted_project_is_named_and_not_made_again() {
    let fx = full_mode(LlamaCpp);
    let (session, log) = with_history(&fx, "s").await;
    let gate = Gate::new();
    let calls = bash("true").call("write", json!({"path": "new", "content": "x"}));
    fx.server.script([calls.hold(&gate)]);
    let turn = session.ask("Go").await;
    gate.reached().await;

    fs::remove_dir_all(&fx.project).unwrap();
    gate.release();

    let turn = session.finish(turn).await;
    for result in turn.results() {
        assert_eq!(result.status(), ToolStatus::Failed);
        assert_contains!(result.output, fx.project.to_str().unwrap());
    }
    assert!(!fx.project.exists());
    let error = session
        .rpc()
        .ask(session.question("More"))
        .await
        .unwrap_err();
    assert_contains!(error.message(), fx.project.to_str().unwrap());
    assert!(session.log().await.starts_with(&log));
}

#[tokio::test]
async fn a_server_that_comes_back_with_a_smaller_window_is_adapted_to() {
    let fx = Fixture::with(windowed(LlamaCpp, 32_768));
    summarise_on_request(&fx);
    let session = fx.session("s").await;
    for seed in 0..8 {
        session.turn(&prose(seed, 1000)).await.completed();
    }
    fx.server.stop();
    fx.server.set(|options| {
        options.window = 4096;
        options.models = vec!["another".into()];
        options.loaded = Some("another".into());
    });
    fx.server.resume();

    let turn = session.turn("Still there?").await;

    assert_eq!(turn.completed().answer().usage.unwrap().window, Some(4096));
    assert_eq!(session.log().await.asked().len(), 9);
}

#[tokio::test]
async fn a_server_that_answers_nonsense_fails_one_turn() {
    let page = "<html><body>Welcome to nginx!</body></html>";
    let stream = || Reply::verbatim(200, "text/event-stream");
    let nonsense = [
        status(200, page),
        status(502, page.repeat(10_000)),
        status(200, ""),
        stream().raw(*b"data: \xff\xfe\x00\n\n"),
        stream().raw(format!("data: {}\n\n", "[".repeat(100_000))),
        stream().endless(vec![b'x'; 1 << 16]),
        stream().endless("<p>More</p>\n".repeat(5000)),
        Reply::verbatim(500, "text/plain").endless(vec![b'x'; 1 << 16]),
    ];
    let fx = Fixture::new();
    let session = fx.session("s").await;
    for reply in nonsense {
        fx.server.otherwise(reply);

        let turn = session.turn("Hello").await;

        let message = &turn.ended(Outcome::Failed).message;
        assert!((10..1000).contains(&message.len()), "{message}");
    }
    fx.server.script([text("Sane again.")]);
    session.turn("Hello").await.completed();
}

#[tokio::test]
async fn an_endless_answer_or_call_is_stopped() {
    let function = json!({"arguments": prose(1, 3000)});
    let deltas = [
        json!({"content": prose(1, 3000)}),
        json!({"tool_calls": [{"index": 0, "function": function}]}),
    ];
    for delta in deltas {
        let fx = Fixture::with(windowed(LlamaCpp, 8192));
        let chunk = json!({"choices": [{"index": 0, "delta": delta}]});
        fx.server
            .otherwise(Reply::new().endless(format!("data: {chunk}\n\n")));

        fx.session("s")
            .await
            .turn("Hello")
            .await
            .ended(Outcome::Limit);
    }
}

#[tokio::test]
async fn probes_that_answer_nonsense_only_advise() {
    let endless = Reply::verbatim(200, "application/json").endless(vec![b' '; 1 << 16]);
    for nonsense in [
        status(200, "<html>"),
        status(200, json!({"data": [7]})),
        endless,
    ] {
        let fx = Fixture::new();
        fx.server.route("/v1/models", nonsense.clone());
        fx.server.route("/props", nonsense);
        fx.server.script([text("Hi.")]);

        fx.session("s").await.turn("Hello").await.completed();
    }
}

#[tokio::test]
async fn a_server_that_hangs_holds_up_only_its_own_sessions() {
    let mut fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([Reply::new().hold_headers(&gate)]);
    let stuck = fx.session("stuck").await;
    let turn = stuck.ask("Hello").await;
    gate.reached().await;
    let other = Server::start(LlamaCpp);
    other.script([text("Hi.")]);
    fx.set_env("MM_BASE_URL", other.url());

    fx.session("free").await.turn("Hello").await.completed();

    assert!(stuck.cancel(turn).await);
}

#[tokio::test]
async fn rm_leaves_none_of_a_sessions_text_on_disk() {
    let fx = full_mode(LlamaCpp);
    let mut git = fx.command("git");
    git.args(["init", "-q"]);
    Process::spawn(git).finish().await.success();
    fx.write("before", "x");
    let (kept, log) = with_history(&fx, "kept").await;
    let files = async || {
        let mut find = fx.command("find");
        find.args([&fx.home, &fx.root.join("tmp")])
            .args(["-type", "f"]);
        let found = Process::spawn(find).finish().await.stdout;
        found
            .lines()
            .map(PathBuf::from)
            .collect::<std::collections::BTreeSet<_>>()
    };
    let before = files().await;
    let write = call("write", json!({"path": "made", "content": "quince"}));
    fx.server
        .script([write, bash("yes quince | head -20000"), text("A quince.")]);
    fx.session("doomed")
        .await
        .turn("Write quince")
        .await
        .completed();
    kept.turn("In between").await.completed();
    assert_ne!(files().await, before, "there is a checkpoint");

    fx.mm(["rm", "doomed"]).await.success();

    assert_eq!(files().await, before);
    for path in before {
        let bytes = fs::read(&path).unwrap();
        assert!(!bytes.windows(6).any(|word| word == b"quince"), "{path:?}");
    }
    assert!(kept.log().await.starts_with(&log));
}
