//! The gateway with Ollama's own clients, and beside Ollama itself.

use std::collections::BTreeSet;

use mm_tests::{Fixture, Gateway, MODEL, Process, assert_contains, call, json, text};
use reqwest::Method;
use serde_json::Value;

use crate::servers::{LlamaServer, Ollama, checkout, installed, ollama};

async fn python(fx: &Fixture, check: &str, model: &str) -> String {
    let mut command = fx.command(installed("python/bin/python").to_str().unwrap());
    command.arg(checkout("tests/tests/real/gateway_client.py"));
    command.args([check, &fx.gateway().await.url, model]);
    Process::spawn(command)
        .finish()
        .await
        .success()
        .stdout
        .clone()
}

#[tokio::test]
async fn the_ollama_command_lists_shows_and_runs() {
    let server = LlamaServer::start();
    let (fx, model) = (server.fixture(), server.model());
    let gateway = fx.gateway().await;
    let run = async |args: &[&str]| {
        let mut command = ollama(&fx.home, &gateway.url);
        command.args(args);
        Process::spawn(command)
            .finish()
            .await
            .success()
            .stdout
            .clone()
    };

    assert_contains!(run(&["list"]).await, format!("{model}:latest"));
    let shown = run(&["show", model]).await;
    assert_contains!(shown, "8192");
    assert_contains!(shown, "tools");
    assert_contains!(run(&["ps"]).await, "NAME");
    // The command has no flag for a limit, but a format bounds the answer.
    let answer = run(&[
        "run",
        model,
        "--format",
        r#"{"enum": ["Paris"]}"#,
        "Capital of France?",
    ])
    .await;
    assert_contains!(answer, "Paris");
    run(&["stop", model]).await;
}

#[tokio::test]
async fn ollama_python_chats_streams_generates_and_gets_a_schema() {
    let server = LlamaServer::start();
    python(&server.fixture(), "talk", server.model()).await;
}

#[tokio::test]
async fn ollama_python_runs_a_tool_round_with_an_image() {
    let fx = Fixture::new();
    fx.server.set(|options| options.vision = true);
    let calls = call("add", json!({"a": 1, "b": 2})).call("add", json!({"a": 3, "b": 4}));
    fx.server.script([calls, text("Three and seven.")]);
    // The library sends the calls back without their ids.
    fx.server.expect_new_prefix();

    assert_eq!(python(&fx, "tools", MODEL).await, "Three and seven.");

    let sent = fx.server.last_request();
    assert_eq!(sent.texts("tool"), ["3", "7"]);
    assert_eq!(
        sent.messages()[3]["tool_call_id"],
        sent.messages()[1]["tool_calls"][1]["id"]
    );
    assert_contains!(sent.body, "data:image/jpeg;base64,/9j/");
}

/// llama-server has four slots, and frees the one of a dropped request a moment late.
#[tokio::test]
async fn the_request_after_a_dropped_one_finds_the_cache() {
    let server = LlamaServer::start();
    let fx = server.fixture();
    let gateway = fx.gateway().await;
    // Otherwise the second might be let in before the first has been dropped.
    fx.configure("parallel: 1");
    // Sent straight to the server, about every other one misses.
    for round in 0..8 {
        let question = format!("{round}: count on from one, two, three.");
        let messages = json!([{"role": "user", "content": question}]);
        let mut request =
            json!({"model": server.model(), "messages": messages, "ignore_eos": true});
        request["stream"] = true.into();
        let sent = gateway.posting("/v1/chat/completions", &request).send();
        let mut response = sent.await.unwrap();
        for _ in 0..6 {
            response.chunk().await.unwrap();
        }
        drop(response);

        (request["stream"], request["max_tokens"]) = (false.into(), 1.into());
        let (_, reply) = gateway.post("/v1/chat/completions", request).await;
        assert_eq!(reply[0]["timings"]["prompt_n"], 1, "{reply:?}");
    }
}

/// Each field as `path:type`. All elements of an array share one path.
fn fields(path: &str, value: &Value, found: &mut BTreeSet<String>) {
    let kind = match value {
        // Its keys are the model's own facts.
        Value::Object(_) if path == ".model_info" => "object",
        Value::Object(map) => {
            map.iter()
                .for_each(|(key, it)| fields(&format!("{path}.{key}"), it, found));
            "object"
        }
        Value::Array(list) => {
            list.iter().for_each(|it| fields(path, it, found));
            "array"
        }
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    found.insert(format!("{path}:{kind}"));
}

async fn shape(server: &Gateway, route: &str, body: &Value) -> (u16, BTreeSet<String>) {
    let (method, path) = route.split_once(' ').unwrap();
    let request = match body {
        Value::Null => server.request(method.parse::<Method>().unwrap(), path),
        body => server.posting(path, body),
    };
    let (status, lines) = Gateway::send(request).await;
    let mut found = BTreeSet::new();
    lines.iter().for_each(|line| fields("", line, &mut found));
    (status, found)
}

#[tokio::test]
async fn it_answers_as_ollama_does_but_for_the_documented_differences() {
    let (ollama, llama) = (Ollama::start(), LlamaServer::start());
    let (fx, model) = (llama.fixture(), llama.model());
    let (theirs, ours) = (Gateway::at(ollama.url()), fx.gateway().await);
    let with = |more: Value| {
        let mut body = json!({"model": model, "options": {"num_predict": 4, "temperature": 0}});
        body.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        body
    };
    let messages = json!([{"role": "USER", "content": "What is the capital of France?"}]);
    let prompt = "The capital of France is";
    // The last column has the fields that only Ollama sends, and after `+` those that only we send.
    let cases = [
        ("GET /", Value::Null, ""),
        ("HEAD /", Value::Null, ""),
        ("HEAD /api/tags", Value::Null, ""),
        ("GET /api/version", Value::Null, ""),
        ("GET /api/ps", Value::Null, ""),
        ("GET /api/tags", Value::Null, ""),
        ("GET /v1/models", Value::Null, ""),
        (
            "POST /api/show",
            json!({"name": model}),
            "modelfile tensors",
        ),
        ("POST /api/show", json!({"model": "nope"}), ""),
        ("POST /api/show", json!({}), ""),
        (
            "POST /api/chat",
            with(json!({"messages": messages})),
            "load_duration",
        ),
        (
            "POST /api/chat",
            with(json!({"messages": messages, "stream": false})),
            "load_duration",
        ),
        ("POST /api/chat", with(json!({"messages": []})), ""),
        ("POST /api/chat", with(json!({"messages": "wrong"})), ""),
        (
            "POST /api/chat",
            with(json!({"messages": messages, "think": "much"})),
            "",
        ),
        (
            "POST /api/chat",
            json!({"model": "nope", "messages": messages}),
            "",
        ),
        ("POST /api/chat", json!({"messages": messages}), ""),
        ("POST /api/chat", Value::Null, ""),
        (
            "POST /api/generate",
            with(json!({"prompt": prompt})),
            "context load_duration",
        ),
        (
            "POST /api/generate",
            with(json!({"prompt": prompt, "format": "json", "stream": false})),
            "context load_duration",
        ),
        (
            "POST /api/generate",
            with(json!({"prompt": prompt, "raw": true})),
            "load_duration",
        ),
        (
            "POST /api/generate",
            with(json!({"prompt": prompt, "raw": true, "system": "s"})),
            "",
        ),
        (
            "POST /api/embed",
            with(json!({"input": []})),
            "+prompt_eval_count",
        ),
        ("POST /api/embeddings", with(json!({"prompt": ""})), ""),
        (
            "POST /v1/chat/completions",
            json!({"model": "nope", "messages": messages}),
            "+type",
        ),
        ("POST /api/generate", with(json!({"keep_alive": 0})), ""),
    ];
    let manual = std::fs::read_to_string(checkout("docs/gateway.md")).unwrap();
    let top = |field: &String| field.split(['.', ':']).nth(1).unwrap().to_owned();
    let mut surprises = Vec::new();
    for (route, body, intended) in cases {
        let (their_status, theirs) = shape(&theirs, route, &body).await;
        let (our_status, ours) = shape(&ours, route, &body).await;
        let added = ours.difference(&theirs).map(|it| format!("+{}", top(it)));
        let differences: BTreeSet<_> = theirs.difference(&ours).map(top).chain(added).collect();
        if their_status != our_status || Vec::from_iter(differences).join(" ") != intended {
            let differences: Vec<_> = theirs.symmetric_difference(&ours).collect();
            surprises.push(format!(
                "{route} {body}: {their_status} {our_status} {differences:?}"
            ));
        }
        for field in intended.split_whitespace() {
            assert_contains!(manual, format!("`{}`", field.trim_start_matches('+')));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));

    // Ollama embeds with any model. llama-server has to be started for it, and says so.
    let (status, reply) = ours
        .post("/api/embed", with(json!({"input": "text"})))
        .await;
    assert_eq!(status, 501);
    assert_contains!(reply[0]["error"].as_str().unwrap(), "--embeddings");
}
