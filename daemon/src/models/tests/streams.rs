//! Request bodies, streams and failures.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{self, Instant},
};

use super::*;
use crate::{
    config::{Environment, Settings},
    core::{
        chat::{Message, Prompt, ToolSpec},
        choice::Choice,
    },
    store::Store,
};

const CHAT: &str = "/v1/chat/completions";
const HEADERS: &str = "HTTP/1.1 200 OK\r\n\r\n";
const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"é\"}}]}\n\n";
const STOP: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";

async fn lease(server: Server, sampling: Value) -> Lease {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("config.yaml");
    std::fs::write(&file, json!({"sampling": sampling}).to_string()).unwrap();
    let environment: Environment = [("MM_CONFIG", file.to_str().unwrap())]
        .into_iter()
        .collect();
    // Neither can be read on the one thread of a runtime whose clock a test may pause.
    let opening = std::thread::spawn(move || {
        let settings = Settings::load(&environment, None, &Choice::default()).unwrap();
        (settings, Arc::new(Store::open(directory.path()).unwrap()))
    });
    let (settings, store) = opening.join().unwrap();
    let model = Model::new(server, "m", &Arc::new(settings), &store);
    model
        .acquire("test", 0, Priority::Relayed, |_| {})
        .await
        .unwrap()
}

async fn chat(lease: &Lease) -> Result<Stream, Failure> {
    lease.chat(&lease.request(&Prompt::default())).await
}

/// The pieces in short, then the end or the failure.
async fn transcript(mut stream: Stream) -> String {
    let mut out = String::new();
    loop {
        out += &match stream.next().await {
            Ok(Piece::Progress {
                processed, total, ..
            }) => format!("[{processed}/{total}]"),
            Ok(Piece::Text(text)) => text,
            Ok(Piece::Reasoning(field, text)) => format!("({field:?} {})", text.trim()),
            Ok(Piece::Call(it)) => it.name.unwrap_or_default() + &it.arguments,
            Ok(Piece::Done { finish, usage }) => {
                let counts = [usage.prompt_tokens, usage.cached_tokens];
                let [prompt, cached] = counts.map(|it| it.map_or("?".into(), |it| it.to_string()));
                return format!("{out} | {finish} {prompt} {cached}");
            }
            Err(failure) => return format!("{out} | {failure:?}"),
        };
    }
}

/// The body arrives whole, and byte by byte.
async fn check(body: &str, expected: &str) {
    for size in [body.len(), 1] {
        let chunks = body
            .as_bytes()
            .chunks(size)
            .map(|it| Ok(it.to_vec().into()));
        let chunks = stream::iter(chunks.collect::<Vec<_>>()).boxed();
        let request = Requests::default().begin();
        let found = transcript(Stream::new(chunks, None, request)).await;
        assert!(found.starts_with(expected), "{found}");
    }
}

#[tokio::test]
async fn captured_streams() {
    for (name, expected) in [
        ("llamacpp/stream-text", "Hello! How can | length 23 0"),
        (
            "llamacpp/stream-progress",
            "[0/722][722/722]Plum | length 722 0",
        ),
        (
            "llamacpp/stream-reasoning",
            "(ReasoningContent Hello)(ReasoningContent !) | length",
        ),
        (
            "llamacpp/stream-tool-call",
            r#"bash{"command": "ls"} | tool_calls 343 0"#,
        ),
        (
            "llamacpp/stream-tool-call-cut",
            r#"bash{"command": | length 343 342"#,
        ),
        ("llamacpp/stream-error-midway", "assistant\n | PoolFull"),
        ("ollama/stream-text", "Hello! I'm | length 12 ?"),
        (
            "ollama/stream-reasoning",
            "(Reasoning Hello)(Reasoning !) | length 15 ?",
        ),
        (
            "ollama/stream-tool-call",
            r#"bash{"command":"ls"} | tool_calls 238 ?"#,
        ),
        ("ollama/stream-broken", "Once upon a time, | Broken"),
        ("ollama/overflow-truncated", "Hello! I'm | length 487 ?"),
    ] {
        check(&capture(&format!("{name}.txt")).1, expected).await;
    }
}

#[tokio::test]
async fn odd_and_broken_streams() {
    let untidy = format!("\u{feff}{WORD}: ping\n\nevent: x\n{}", STOP.trim());
    check(&untidy.replace('\n', "\r\n"), "é | stop ? ?").await;
    check(&format!("{WORD}data: [DONE]\n\n"), "é | Broken").await;
    check(&format!("{WORD}data: {{\"choi"), "é | Broken").await;
    check(
        "error: {\"message\":\"oom\"}\n\ndata: [DONE]\n\n",
        " | Broken(\"oom\")",
    )
    .await;
    check("data: {\"error\":\"oom\"}\n", " | Broken(\"oom\")").await;
    check(
        "data: {\"choices\":[{\"error\":{\"message\":\"oom\"}}]}\n",
        " | Broken(\"oom\")",
    )
    .await;
    check(&STOP.replace("stop", "error"), " | Broken").await;
    check(&format!("{STOP}data: {{\"usa"), " | stop ? ?").await;
}

#[tokio::test]
async fn failures_are_sorted_and_explained() {
    let text = |status, body: &str| (status, body.to_owned());
    let vllm = r#"{"message":"This model's maximum context length is 8192 tokens. However, your request has 9000 input tokens."}"#;
    let studio = r#"{"error":"Trying to keep the first 9000 tokens when context overflows. However, the model is loaded with context length of only 4096 tokens"}"#;
    for (row, reply, kind, advice) in [
        (
            "llamacpp",
            capture("llamacpp/error-overflow.txt"),
            "Overflow { window: Some(2048), prompt_tokens: Some(3021)",
            "--ctx-size",
        ),
        (
            "openai",
            text(400, vllm),
            "Overflow { window: Some(8192), prompt_tokens: Some(9000)",
            "raise",
        ),
        (
            "openai",
            text(400, studio),
            "Overflow { window: Some(4096), prompt_tokens: Some(9000)",
            "raise",
        ),
        (
            "llamacpp",
            capture("llamacpp/error-503-loading.txt"),
            "Loading",
            "not ready",
        ),
        (
            "llamacpp",
            capture("llamacpp/error-no-jinja.txt"),
            "Refused",
            "restart llama-server with --jinja",
        ),
        (
            "llamacpp",
            capture("llamacpp/error-404.txt"),
            "Refused",
            "check base_url",
        ),
        (
            "ollama",
            capture("ollama/error-404.txt"),
            "Refused",
            "`ollama pull m`",
        ),
        (
            "ollama",
            capture("ollama/error-no-tools.txt"),
            "NoTools",
            "--no-tools",
        ),
        (
            "dmr",
            text(404, "model not found\n"),
            "Refused",
            "`docker model pull m`",
        ),
        ("dmr", text(502, ""), "Refused", "HTTP 502 Bad Gateway"),
        (
            "openai",
            text(429, "slow\ndown"),
            "Refused",
            "(slow down): wait",
        ),
        ("openai", text(307, ""), "Refused", "redirects"),
    ] {
        let mock = Mock::start(&[(CHAT, reply)]).await;
        let server = connect(row, &format!("{}/v1", mock.url)).await;
        let failure = chat(&lease(server.clone(), json!({})).await)
            .await
            .err()
            .unwrap();
        assert!(format!("{failure:?}").starts_with(kind), "{failure:?}");
        let line = server.endpoint.explain("m", &failure);
        assert!(line.contains(advice), "{line}");
    }
    let (_socket, dead) = closed_port();
    let server = connect("ollama", &dead).await;
    let line = server
        .endpoint
        .explain("m", &server.found_models().await.unwrap_err());
    assert!(
        line.contains(&dead) && line.contains("ollama serve"),
        "{line}"
    );
    assert_eq!(
        server.endpoint.explain("m", &Failure::refused(418, "Odd.")),
        "Odd."
    );
}

#[tokio::test]
async fn the_body_takes_sampling_but_keeps_its_own_keys() {
    let mut prompt = Prompt::default();
    let (name, description) = Default::default();
    prompt.tools = Arc::new([ToolSpec {
        other_names: "",
        name,
        description,
        parameters: json!({}),
    }]);
    prompt.messages.push(Arc::new(Message::System("s".into())));
    let sampling = json!({
        "model": "x", "messages": [], "tools": [], "stream": false, "odd": 1, "top_p": 0.5,
        "max_tokens": 9, "n_predict": 9, "chat_template_kwargs": {"mine": 1},
    });
    let llama = lease(connect("llamacpp", "box").await, sampling.clone()).await;
    let request = Request {
        reasoning: false,
        effort: None,
        max_tokens: Some(1),
        forbid_calls: true,
        demand: None,
        prompt: &prompt,
    };
    let expected = json!({
        "model": "m", "messages": [{"role": "system", "content": "s"}],
        "tools": [prompt.tools[0].to_wire()], "stream": true,
        "stream_options": {"include_usage": true}, "return_progress": true,
        "top_p": 0.5, "odd": 1, "max_tokens": 1,
        "chat_template_kwargs": {"mine": 1, "enable_thinking": false}, "tool_choice": "none",
    });
    assert_eq!(llama.body(&request), expected);
    let ollama = lease(connect("ollama", "box").await, sampling)
        .await
        .body(&request);
    assert_eq!(ollama["reasoning_effort"], "none");
    assert_eq!(ollama.get("return_progress"), None);
}

#[tokio::test]
async fn a_refused_reasoning_switch_is_left_out() {
    let refusal = (400, "Unknown argument: chat_template_kwargs".into());
    let mock = Mock::start(&[(CHAT, refusal), (CHAT, (200, STOP.into()))]).await;
    let (lease, prompt) = (
        lease(mock.server("openai").await, json!({})).await,
        Prompt::default(),
    );
    let request = Request {
        reasoning: false,
        effort: None,
        ..lease.request(&prompt)
    };
    lease.chat(&request).await.unwrap();
    let body = &mock.seen(CHAT)[1].body;
    assert_eq!(body.get("chat_template_kwargs"), None);
    assert_eq!(body["reasoning_effort"], "none");
}

#[tokio::test]
async fn only_a_dropped_stream_makes_the_next_wait_for_its_slot() {
    let slots = |busy| ("/slots", ok(json!([{"is_processing": busy}])));
    let answer = (CHAT, (200, format!("{WORD}{STOP}")));
    let mock = Mock::start(&[answer, slots(true), slots(true), slots(false)]).await;
    let lease = lease(mock.server("llamacpp").await, json!({})).await;
    let chat = async || chat(&lease).await.unwrap();
    transcript(chat().await).await;
    drop(chat().await);
    assert!(mock.seen("/slots").is_empty());
    transcript(chat().await).await;
    transcript(chat().await).await;
    assert_eq!(mock.seen("/slots").len(), 3);
}

async fn read_request(socket: &mut TcpStream) {
    let mut request = Vec::new();
    while !request.ends_with(b"true}}") {
        assert_ne!(socket.read_buf(&mut request).await.unwrap(), 0);
    }
}

async fn by_hand() -> (TcpListener, Lease) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = connect("ollama", &listener.local_addr().unwrap().to_string()).await;
    (listener, lease(server, json!({})).await)
}

async fn eleven_minutes() {
    time::pause();
    time::sleep(Duration::from_secs(11 * 60)).await;
    time::resume();
}

#[tokio::test]
async fn no_deadline_ends_a_long_silence_and_dropping_hangs_up() {
    let (listener, lease) = by_hand().await;
    let client = async {
        let mut stream = chat(&lease).await.unwrap();
        assert_eq!(stream.next().await, Ok(Piece::Text("é".into())));
    };
    let model = async {
        let mut socket = listener.accept().await.unwrap().0;
        read_request(&mut socket).await;
        for part in [HEADERS, WORD] {
            eleven_minutes().await;
            socket.write_all(part.as_bytes()).await.unwrap();
        }
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    };
    tokio::join!(client, model);
    assert!(listener.accept().now_or_never().is_none(), "a duplicate");
}

#[tokio::test(start_paused = true)]
async fn the_watchdog_measures_silence_and_ignores_pings() {
    let minute = Duration::from_secs(60);
    let lines = stream::iter([WORD; 5]).chain(stream::repeat(": ping\n"));
    let lines = lines.then(move |line| time::sleep(minute).map(move |()| Ok(line.into())));
    let request = Requests::default().begin();
    let began = Instant::now();
    let stream = Stream::new(lines.boxed(), Some(minute * 3 / 2), request);
    assert_eq!(transcript(stream).await, "ééééé | Silent(90s)");
    assert_eq!(began.elapsed().as_secs(), 390);
}

#[tokio::test]
async fn a_stale_connection_is_replaced_and_a_new_one_is_not() {
    let (listener, lease) = by_hand().await;
    let client = async {
        let failure = chat(&lease).await.err();
        assert!(matches!(failure, Some(Failure::Broken(_))));
        for _ in 0..2 {
            let stream = chat(&lease).await.unwrap();
            assert_eq!(transcript(stream).await, " | stop ? ?");
        }
    };
    let model = async {
        let reply = format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{STOP}",
            STOP.len()
        );
        let scripts: [&[&str]; 3] = [&[""], &[&reply, ""], &[&reply]];
        for script in scripts {
            let mut socket = listener.accept().await.unwrap().0;
            for reply in script {
                read_request(&mut socket).await;
                socket.write_all(reply.as_bytes()).await.unwrap();
            }
        }
    };
    tokio::join!(client, model);
}
