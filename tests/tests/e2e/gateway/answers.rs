//! Chat, generate and embeddings: what goes upstream, what comes back, and when it fails.

use mm_proto::v1::{Activity, ActivityKind};
use mm_tests::{
    Dialect, Fixture, Gate, Gateway, MODEL, Reply, assert_contains, call, capture, json, reasoning,
    status, text, within,
};
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{CHAT, chat, error};

#[tokio::test]
async fn every_kind_of_server_streams_through_it() {
    for dialect in Dialect::ALL {
        let fx = Fixture::with(dialect);
        fx.configure(&format!("gateway: {{aliases: {{coder: {MODEL}}}}}"));
        fx.server
            .script([reasoning("Hm.").text("One").text(" two")]);
        let request = json!({"model": "Coder", "messages": chat(true)["messages"]});

        let (status, lines) = fx.gateway().await.post(CHAT, request).await;

        let said: Vec<_> = lines.iter().map(|it| &it["message"]["content"]).collect();
        assert_eq!(
            (status, json!(said)),
            (200, json!(["", "One", " two", ""])),
            "{dialect:?}"
        );
        assert_eq!(lines[0]["message"]["thinking"], "Hm.");
        let sent = fx.server.last_request();
        assert_eq!(sent.model(), dialect.listed(MODEL));
        let end = json!([
            lines[3]["model"],
            lines[3]["done"],
            lines[3]["prompt_eval_count"]
        ]);
        assert_eq!(end, json!(["Coder", true, sent.prompt_tokens]));
    }
}

#[tokio::test]
async fn an_answer_that_is_not_streamed_is_an_ordinary_call() {
    let fx = Fixture::new();
    let written = r#"On it. <tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>"#;
    fx.server.script([text(written)]);
    let mut request = chat(false);
    request["tools"] = json!([{"type": "function", "function": {"name": "f"}}]);
    let gateway = fx.gateway().await;

    let (_, reply) = gateway.post(CHAT, request.clone()).await;

    assert_eq!(fx.server.last_request().json["stream"], false);
    let message = &reply[0]["message"];
    assert_eq!(message["content"], "On it.");
    assert_eq!(
        message["tool_calls"][0]["function"]["arguments"],
        json!({"n": 1})
    );

    // llama-server would drop the tools and say nothing.
    fx.server.set(|options| options.tools = false);
    fx.restart().await;
    let refused = fx.gateway().await.post(CHAT, request).await;
    assert_contains!(error(400, &refused), "does not support tools");
}

#[tokio::test]
async fn a_line_leaves_at_once_and_hanging_up_ends_the_call() {
    let fx = Fixture::new();
    let (midway, unanswered) = (Gate::new(), Gate::new());
    fx.server.script([
        text("One").hold(&midway),
        text("Two").hold_headers(&unanswered),
    ]);
    let gateway = fx.gateway().await;

    let mut response = gateway.posting(CHAT, &chat(true)).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/x-ndjson");
    let line = within("a line", response.chunk()).await.unwrap().unwrap();
    assert!(line.ends_with(b"\"done\":false}\n"), "{line:?}");
    midway.reached().await;
    drop(response);
    midway.hung_up().await;

    tokio::select! {
        reply = gateway.post(CHAT, chat(false)) => panic!("{reply:?}"),
        () = unanswered.reached() => {}
    }
    unanswered.hung_up().await;
}

#[tokio::test]
async fn it_takes_turns_with_sessions() {
    let fx = Fixture::new();
    let gate = Gate::new();
    fx.server
        .script([text("First").hold(&gate), text("Second")]);
    let gateway = fx.gateway().await;
    let session = fx.session("s").await;
    let mut follower = session.follow().await;

    let asking = async {
        gate.reached().await;
        let turn = session.ask("Me too.").await;
        let waits = |it: &Activity| it.kind() == ActivityKind::Waiting;
        follower
            .state(|session| session.activity.as_ref().is_some_and(waits))
            .await;
        assert_eq!(fx.server.requests().len(), 1);
        gate.release();
        session.finish(turn).await;
    };
    let ((_, lines), ()) = tokio::join!(gateway.post(CHAT, chat(true)), asking);

    assert_eq!(lines[0]["message"]["content"], "First");
    assert_contains!(fx.server.last_request().last_text(), "Me too.");
}

#[tokio::test]
async fn failures_keep_their_status_and_words() {
    let fx = Fixture::new();
    let gateway = fx.gateway().await;
    for (reply, code, words) in [
        (
            capture("llamacpp/error-overflow.txt"),
            400,
            "exceeds the available context size",
        ),
        (
            capture("llamacpp/error-503-loading.txt"),
            503,
            "Loading model",
        ),
        (status(429, "slow down"), 429, "slow down"),
    ] {
        fx.server.script([reply]);
        assert_contains!(error(code, &gateway.post(CHAT, chat(true)).await), words);
    }
    for (reply, words) in [
        (
            capture("llamacpp/stream-error-midway.txt"),
            "Context size has been exceeded.",
        ),
        (text("One").cut(), "the connection broke"),
        (call("f", "{\"n\":").finish("length"), "cut off"),
    ] {
        fx.server.script([reply]);
        let (status, lines) = gateway.post(CHAT, chat(true)).await;
        assert!(status == 200 && lines.iter().all(|line| line["done"] != true));
        assert_contains!(lines.last().unwrap()["error"].as_str().unwrap(), words);
    }
    fx.server.stop();
    assert_contains!(
        error(502, &gateway.post(CHAT, chat(true)).await),
        "cannot reach"
    );
}

#[tokio::test]
async fn bad_requests_are_refused_and_reach_no_model() {
    let fx = Fixture::new();
    let gateway = fx.gateway().await;
    for (body, code, words) in [
        ("", 400, "missing request body"),
        ("{", 400, "unreadable body"),
        ("[]", 400, "unreadable body"),
        ("{}", 400, "model is required"),
        (r#"{"model": "nope"}"#, 404, "model 'nope' not found"),
    ] {
        let request = gateway.request(Method::POST, CHAT).body(body);
        assert_contains!(error(code, &Gateway::send(request).await), words);
    }
    // The refusal comes before the body does.
    let address = gateway.url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).await.unwrap();
    let head = format!(
        "POST {CHAT} HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        65 << 20
    );
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut refusal = String::new();
    within("a refusal", socket.read_to_string(&mut refusal))
        .await
        .unwrap();
    assert!(
        refusal.contains(" 413 ") && refusal.contains("64 MiB"),
        "{refusal}"
    );
    error(405, &gateway.get(CHAT).await);
    error(404, &gateway.get("/api/sessions").await);
    error(
        501,
        &gateway.post("/api/create", json!({"model": "new"})).await,
    );

    let (_, loaded) = gateway.post(CHAT, json!({"model": MODEL})).await;
    assert_eq!(loaded[0]["done_reason"], "load");
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn several_photos_fit() {
    let fx = Fixture::new();
    fx.server
        .route("/v1/chat/completions", status(200, json!({"choices": []})));
    let photos = vec!["/9j/".repeat(1 << 20); 3];
    let request = json!({"model": MODEL, "prompt": "What?", "images": photos, "stream": false});

    assert_eq!(
        fx.gateway().await.post("/api/generate", request).await.0,
        200
    );

    let sent = fx.server.other_requests().pop().unwrap();
    assert_eq!(sent.body.matches("data:image/jpeg;base64,").count(), 3);
}

#[tokio::test]
async fn raw_prompts_infill_and_embeddings_have_their_own_routes() {
    let fx = Fixture::new();
    let events = "data: {\"content\":\"b\"}\n\ndata: {\"content\":\"\",\"stop_type\":\"eos\"}\n\n";
    fx.server.route(
        "/infill",
        Reply::verbatim(200, "text/event-stream").raw(events),
    );
    fx.server.route(
        "/v1/completions",
        status(200, json!({"choices": [{"text": "raw"}]})),
    );
    fx.server.route(
        "/v1/embeddings",
        status(200, json!({"data": [{"embedding": [0.5]}]})),
    );
    let gateway = fx.gateway().await;
    let infill = json!({"model": MODEL, "prompt": "a", "suffix": "c"});

    let (_, lines) = gateway.post("/api/generate", infill.clone()).await;
    assert_eq!(
        [&lines[0]["response"], &lines[1]["done_reason"]],
        ["b", "stop"]
    );
    let raw = json!({"model": MODEL, "prompt": "a", "raw": true, "stream": false});
    assert_eq!(
        gateway.post("/api/generate", raw).await.1[0]["response"],
        "raw"
    );
    let (_, reply) = gateway
        .post("/api/embed", json!({"model": MODEL, "input": "a"}))
        .await;
    assert_eq!(reply[0]["embeddings"], json!([[0.5]]));

    fx.configure("provider: openai");
    let refused = gateway.post("/api/generate", infill).await;
    assert_contains!(error(400, &refused), "does not support insert");
}

#[tokio::test]
async fn openai_requests_pass_through_under_the_same_names() {
    let fx = Fixture::new();
    fx.server.script([text("One")]);
    let gateway = fx.gateway().await;
    let mut request = chat(true);
    request["model"] = format!("{MODEL}:latest").into();

    let (_, lines) = gateway.post("/v1/chat/completions", request).await;

    assert_eq!(*fx.server.last_request().json, chat(true));
    assert!(lines.contains(&json!("data: [DONE]")), "{lines:?}");
    let (status, reply) = gateway
        .post("/v1/chat/completions", json!({"model": "nope"}))
        .await;
    assert_eq!(
        (status, &reply[0]["error"]["message"]),
        (404, &json!("model 'nope' not found"))
    );
}

#[tokio::test]
async fn the_watchdog_ends_a_silent_stream_that_is_passed_through() {
    let fx = Fixture::new();
    fx.configure("watchdog: 200ms");
    fx.server.script([Reply::new().hold_headers(&Gate::new())]);
    let (status, _) = fx
        .gateway()
        .await
        .post("/v1/chat/completions", chat(true))
        .await;
    assert_eq!(status, 504);
}

#[tokio::test]
async fn a_key_is_taken_out_of_an_error_that_came_as_a_success() {
    let mut fx = Fixture::new();
    fx.set_env("ITS_KEY", "hunter2hunter2");
    fx.configure("api_key_env: ITS_KEY");
    fx.server
        .script([status(200, json!({"error": "bad key hunter2hunter2"}))]);
    assert_eq!(
        error(502, &fx.gateway().await.post(CHAT, chat(false)).await),
        "bad key [key]"
    );
}
