//! The limits of `docs/limits.md`, each met by a daemon that has little memory and processor time.

use mm_proto::v1::{AskRequest, Attachment, Outcome, attachment::Content};
use mm_tests::{
    Fixture, Gate, Gateway, MODEL, Reply, Session, assert_contains, binary, json, text, within,
};
use reqwest::Method;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::TcpStream;
use tonic::Code;

use crate::scenario::bash;

const MIB: usize = 1 << 20;

/// The kernel ends the daemon once it takes more than 400 MiB or 30 s, and the test then fails.
async fn capped(fx: &Fixture) -> Session {
    // The tests themselves hold hundreds of sockets, beside all other tests.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    _ = setrlimit(Resource::Nofile, files);
    let mut command = fx.command("sh");
    command.args([
        "-ec",
        r#"ulimit -d 409600; ulimit -t 30; ulimit -n 512; exec "$0""#,
    ]);
    command.arg(binary("mmd"));
    fx.start_with(command).await;
    fx.session("s").await
}

async fn goes_on(fx: &Fixture, session: &Session) {
    fx.server.expect_conversations();
    fx.server.otherwise(text("Still here."));
    session.turn("Hello").await.completed();
}

#[tokio::test]
async fn a_question_and_its_attachments() {
    let fx = Fixture::new();
    let session = capped(&fx).await;
    let image = |bytes| Attachment {
        name: "photo".into(),
        content: Some(Content::Image(
            [&b"\x89PNG\r\n\x1a\n"[..], &vec![0; bytes]].concat(),
        )),
        optional: false,
    };
    let file = |name: &str| Attachment {
        name: name.into(),
        ..Attachment::default()
    };
    std::fs::File::create(fx.project.join("huge"))
        .unwrap()
        .set_len(1 << 36)
        .unwrap();

    for (length, attachments, words) in [
        (4 * MIB + 1, vec![], "4 MiB of text"),
        (65 * MIB, vec![], "too large"),
        (1, vec![image(20 * MIB)], "larger than 20 MiB"),
        (1, vec![image(17 * MIB); 3], "48 MiB in all"),
        (1, vec![image(1); 33], "32 attachments"),
        (1, vec![file("huge")], "larger than 20 MiB"),
        (1, vec![file("/dev/zero")], "not a file"),
    ] {
        let question = AskRequest {
            attachments,
            ..session.question(&"x".repeat(length))
        };
        assert_contains!(
            session.rpc().ask(question).await.unwrap_err().message(),
            words
        );
    }
    session
        .turn(&"x ".repeat(2 * MIB))
        .await
        .ended(Outcome::Refused);
    let endless = fx.mm(["ask", "-f", "/dev/zero", "Look"]).await;
    assert_contains!(endless.exits(2).stderr, "larger than");
    goes_on(&fx, &session).await;
}

#[tokio::test]
async fn a_tools_output() {
    let fx = Fixture::new();
    fx.configure("{mode: full, checkpoints: false}");
    let session = capped(&fx).await;
    std::fs::File::create(fx.project.join("huge"))
        .unwrap()
        .set_len(1 << 36)
        .unwrap();
    let calls = bash("yes | head -c 500000000")
        .call("read", json!({"path": "huge"}))
        .call("edit", json!({"path": "huge", "old": "a", "new": "b"}))
        .call("search", json!({"pattern": "needle"}));
    fx.server.script([calls, text("Done.")]);

    let turn = session.turn("Go").await;

    let outputs: Vec<_> = turn
        .completed()
        .results()
        .into_iter()
        .map(|it| &it.output)
        .collect();
    assert_contains!(outputs[0], "the first 8 MiB");
    assert_contains!(outputs[2], "over 16 MiB");
    assert!(outputs.iter().all(|output| output.len() <= 60_000));
}

#[tokio::test]
async fn a_servers_stream() {
    let fx = Fixture::new();
    let session = capped(&fx).await;
    let stream = || Reply::verbatim(200, "text/event-stream");
    let call = json!({"index": 0, "function": {"name": "x".repeat(MIB)}});
    let call = json!({"choices": [{"delta": {"tool_calls": [call]}}]});
    for (reply, words) in [
        (stream().endless(vec![b'x'; MIB]), "a line of over 16 MiB"),
        (
            stream().endless(": ping\n".repeat(5000)),
            "other than events",
        ),
        (
            stream().endless("data: {}\n\n".repeat(5000)),
            "empty events",
        ),
    ] {
        fx.server.otherwise(reply);
        assert_contains!(
            session.turn("Hello").await.ended(Outcome::Failed).message,
            words
        );
    }
    fx.server
        .otherwise(stream().endless(format!("data: {call}\n\n")));
    session.turn("Hello").await.ended(Outcome::Limit);
    let chat = json!({"model": MODEL, "messages": [{"role": "user", "content": "Hello"}]});
    let (_, lines) = fx.gateway().await.post("/api/chat", chat).await;
    assert_contains!(lines[0].to_string(), "over 64 MiB");
    goes_on(&fx, &session).await;
}

#[tokio::test]
async fn nesting() {
    let fx = Fixture::new();
    let session = capped(&fx).await;
    let deep = "[".repeat(100_000);

    let gateway = fx.gateway().await;
    let body = format!(r#"{{"model": "{MODEL}", "messages": {deep}"#);
    let (status, reply) =
        Gateway::send(gateway.request(Method::POST, "/api/chat").body(body)).await;
    assert_eq!(status, 400);
    assert_contains!(reply[0].to_string(), "recursion limit");

    let calls = bash(&"$(".repeat(8000)).call("bash", format!(r#"{{"command": {deep}"#));
    fx.server.script([calls.rewritten(), text("Done.")]);
    let turn = session.turn("Go").await;
    assert_contains!(turn.results()[0].output, "denied");
    assert_contains!(turn.results()[1].output, "recursion limit");

    let aliases = format!(
        "sampling: {{a: &a {}, b: [{}]}}",
        "x".repeat(200_000),
        "*a,".repeat(200_000)
    );
    for (file, words) in [
        (&aliases[..], "it is ignored"),
        (&deep[..10_000], "over 128 deep"),
    ] {
        fx.write("mm.yaml", file);
        assert_contains!(fx.client().create("").await.unwrap().warnings[0], words);
    }
    goes_on(&fx, &session).await;
}

#[tokio::test]
async fn the_queue() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server.script([Reply::new().hold(&gate)]);
    let session = capped(&fx).await;
    session.ask("First").await;
    gate.reached().await;
    let mut rpc = session.rpc();
    for _ in 0..100 {
        rpc.ask(session.question("More")).await.unwrap();
    }
    let refusal = rpc.ask(session.question("More")).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_sessions_clients() {
    let fx = Fixture::new();
    let session = capped(&fx).await;
    let mut followers = Vec::new();
    for _ in 0..256 {
        followers.push(session.follow().await);
    }
    let refusal = session.rpc().follow(session.following()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn silent_clients_of_the_gateway() {
    let fx = Fixture::new();
    let session = capped(&fx).await;
    let gateway = fx.gateway().await;
    let mut silent = Vec::new();
    // More than the daemon has descriptors for, and fewer than its kernel would queue on top.
    for _ in 0..505 {
        let connecting = TcpStream::connect(gateway.url.trim_start_matches("http://"));
        silent.push(within("a connection", connecting).await.unwrap());
    }
    goes_on(&fx, &session).await;
}
