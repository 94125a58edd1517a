//! It starts, stops, comes back and says what is wrong.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use mm_tests::{Signal, assert_contains, assert_lacks, eventually, is_running, json, signal, text};

use super::{fixture, pid, status};
use crate::servers::installed;

#[tokio::test]
async fn a_question_starts_it_on_a_private_socket_and_no_port() {
    let fx = fixture("mamba", "tools.jinja");
    fx.configure("engine: {args: [--port, '1', --host, 127.0.0.1, --ctx-size, '4096']}");
    assert_eq!(status(&fx).await["running"], false);

    assert_ne!(fx.mm(["ask", "Hello?"]).await.success().stdout.trim(), "");

    let status = status(&fx).await;
    assert_eq!(status["window"], 4096, "the user's arguments win");
    let args = Vec::from_iter(
        status["args"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it.as_str()),
    );
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", status["pid"])).unwrap();
    assert_eq!(Vec::from_iter(command_line.split_terminator('\0')), args);
    let socket = Path::new(args[args.iter().rposition(|&it| it == "--host").unwrap() + 1]);
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(socket), mode(socket.parent().unwrap())], [0o700; 2]);
    let listeners = ["tcp", "tcp6"]
        .map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    for file in fs::read_dir(format!("/proc/{}/fd", status["pid"])).unwrap() {
        let target = file
            .unwrap()
            .path()
            .read_link()
            .unwrap_or_default()
            .display()
            .to_string();
        if let Some(inode) = target
            .strip_prefix("socket:[")
            .and_then(|it| it.strip_suffix(']'))
        {
            assert!(
                !listeners
                    .concat()
                    .split_whitespace()
                    .any(|field| field == inode)
            );
        }
    }
    assert_contains!(
        fx.mm(["engine", "logs", "-n", "999"])
            .await
            .success()
            .stdout,
        "llama.sock"
    );
    assert_contains!(fx.mm(["doctor"]).await.stdout, "llama-server, version");
}

#[tokio::test]
async fn opening_the_prompt_starts_it_and_idleness_stops_it() {
    let fx = fixture("mamba", "tools.jinja");
    fx.configure("{preread: true, engine: {idle: 1s}}");
    let session = fx.session("idle").await;
    let mut follower = session.follow().await;

    session.preread("").await;

    follower
        .state(|it| {
            it.activity
                .as_ref()
                .is_some_and(|it| it.detail.contains("loading"))
        })
        .await;
    session.settled().await;
    eventually("the engine to stop", async || pid(&fx).await.is_none()).await;
    assert_eq!(status(&fx).await["saved_caches"], 1);
    session.turn("Are you back?").await.completed();
}

#[tokio::test]
async fn it_never_outlives_the_daemon() {
    let fx = fixture("mamba", "tools.jinja");
    for killed in [true, false] {
        fx.session("orphan").await.turn("Hello?").await.completed();
        let engine = pid(&fx).await.unwrap();
        if killed {
            fx.kill().await;
            eventually("the engine to end", async || !is_running(engine)).await;
        } else {
            fx.terminate().await;
            assert!(!is_running(engine));
        }
    }
}

#[tokio::test]
async fn it_comes_back_after_a_crash_but_not_for_ever() {
    let fx = fixture("mamba", "tools.jinja");
    let session = fx.session("crashes").await;
    for _ in 0..3 {
        session.turn("Hello?").await.completed();
        signal(pid(&fx).await.unwrap(), Signal::KILL);
        eventually("the crash to be seen", async || pid(&fx).await.is_none()).await;
    }

    let refused = fx.mm(["ask", "Hello?"]).await;
    assert_contains!(refused.exits(1).stderr, "failed 3 times");
    assert_eq!(pid(&fx).await, None);

    fx.mm(["engine", "stop"]).await.success();
    session.turn("Hello?").await.completed();
}

#[tokio::test]
async fn an_answer_that_a_crash_cuts_off_is_asked_for_again() {
    let fx = fixture("smol135", "tools.jinja");
    fx.configure("{tools: [], system_prompt: Be brief.}");
    let session = fx.session("cut").await;
    let mut follower = session.follow().await;
    let turn = session.ask("Hello?").await;
    follower.streamed(" ").await;

    signal(pid(&fx).await.unwrap(), Signal::KILL);

    session.finish(turn).await.completed();
    assert_contains!(status(&fx).await["last_failure"].to_string(), "killed");
}

#[tokio::test]
async fn a_hung_one_can_be_stopped_and_one_without_its_socket_is_replaced() {
    let fx = fixture("mamba", "tools.jinja");
    let session = fx.session("s").await;
    session.turn("Hello?").await.completed();
    signal(pid(&fx).await.unwrap(), Signal::STOP);
    fx.mm(["engine", "stop"]).await.success();

    session.turn("Hello?").await.completed();
    fs::remove_dir_all(fx.paths.data.join("engine")).unwrap();
    session.turn("Hello?").await.completed();
}

#[tokio::test]
async fn a_session_goes_to_a_url_and_comes_back() {
    let fx = fixture("mamba", "tools.jinja");
    let url = fx.server.url();
    fx.server
        .expect_conversations()
        .otherwise(text("Elsewhere."));
    let ask = async |flags: &[&str]| fx.mm([&["ask", "-s", "s", "Hello?"], flags].concat()).await;
    for _ in 0..2 {
        assert_contains!(
            ask(&["--base-url", &url]).await.success().stdout,
            "Elsewhere."
        );
        assert_lacks!(
            ask(&["--provider", "builtin"]).await.success().stdout,
            "Elsewhere."
        );
    }
    let both = ask(&["--provider", "builtin", "--base-url", &url]).await;
    assert_contains!(both.stderr, "not both");
}

#[tokio::test]
async fn another_model_replaces_the_first_and_the_gateway_serves_it() {
    let fx = fixture("mamba", "tools.jinja");
    fx.mm(["ask", "Hello?"]).await.success();
    let first = pid(&fx).await.unwrap();
    let other = installed("models/smol135.gguf");
    fx.configure(&json!({"model": other}).to_string());

    let gateway = fx.gateway().await;
    let name = &gateway.get("/api/tags").await.1[0]["models"][0]["name"];
    let messages = json!([{"role": "user", "content": "Hi"}]);
    let chat = json!({"model": name, "messages": messages, "options": {"num_predict": 2}});
    let (code, lines) = gateway.post("/api/chat", chat).await;

    assert_eq!((code, &lines.last().unwrap()["done"]), (200, &json!(true)));
    assert!(!is_running(first));
    assert_eq!(status(&fx).await["model"], json!(other));
}

#[tokio::test]
async fn each_fault_is_one_line_that_names_the_fix() {
    let mut unknown = fs::read(installed("models/mamba.gguf")).unwrap();
    let metadata = &mut unknown[..4096];
    for at in 0..metadata.len() - 5 {
        if metadata[at..].starts_with(b"mamba") {
            metadata[at] = b'z';
        }
    }
    for (settings, fault, fix) in [
        ("engine: {memory: 100MB}", "of memory", "mm setup"),
        ("model: ~/notes.gguf", "not a GGUF file", "mm setup"),
        ("model: ~/future.gguf", "too old for", "engine.command"),
        (
            "engine: {args: [--api-key, k]}",
            "does not tell",
            "engine.args",
        ),
        ("model: qwen3.5-9b", "not on this machine", "mm models pull"),
        (
            "engine: {args: [--no-such-flag]}",
            "refuses its arguments",
            "engine.args",
        ),
    ] {
        let fx = fixture("mamba", "tools.jinja");
        fx.write(fx.home.join("notes.gguf"), "Buy milk.");
        fx.write(fx.home.join("future.gguf"), &unknown);
        fx.configure(settings);

        let output = fx.mm(["ask", "Hello?"]).await;

        let line = output.exits(1).stderr.lines().last().unwrap();
        assert!(
            line.contains(fault) && line.contains(fix),
            "{}",
            output.stderr
        );
        assert_contains!(fx.mm(["doctor"]).await.stdout, fault);
    }
}
