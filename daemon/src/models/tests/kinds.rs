//! Aliases, states and releases: what single kinds of server say in their own ways.

use super::*;

fn models(data: &Value) -> (&'static str, (u16, String)) {
    ("/v1/models", ok(json!({"data": data})))
}

#[tokio::test]
async fn lm_studio_tells_of_each_instance() {
    let instance = |id, size| json!({"id": id, "config": {"context_length": size, "parallel": 4}});
    let library = json!({"models": [
        {
            "type": "llm", "key": "lab/m", "max_context_length": 9000,
            "loaded_instances": [instance("lab/m", 4096), instance("big", 8192)],
            "capabilities": {"vision": true, "trained_for_tool_use": false},
        },
        {"type": "embedding", "key": "bge", "loaded_instances": []},
    ]});
    let listed = models(&json!([{"id": "lab/m"}, {"id": "big"}, {"id": "bge"}]));
    let mock = Mock::start(&[listed, ("/api/v1/models", ok(library))]).await;
    let server = mock.server("lmstudio").await;

    for (name, window) in [("lab/m", 4096), ("big", 8192)] {
        let probe = server.probe(name, Load::Always).await;
        let sizes = (probe.window, probe.trained_window, probe.slots);
        assert_eq!(sizes, (Some(window), Some(9000), Some(4)));
        assert_eq!((probe.vision, probe.tools), (Some(true), Some(true)));
    }
    assert_eq!(server.found_models().await.unwrap().len(), 2);
    assert!(mock.seen("/v1/chat/completions").is_empty());
}

#[tokio::test]
async fn an_older_lm_studio_still_gives_its_window() {
    let state = json!({"data": [{"id": "m", "state": "loaded", "loaded_context_length": 8}]});
    let mock = Mock::start(&[
        models(&json!([{"id": "m"}])),
        (
            "/api/v1/models",
            ok(json!({"error": "Unexpected endpoint or method."})),
        ),
        ("/api/v0/models", ok(state)),
    ])
    .await;
    let probe = mock.server("lmstudio").await.probe("m", Load::Never).await;
    assert_eq!((probe.loaded, probe.window), (true, Some(8)));
}

#[tokio::test]
async fn vllm_is_asked_once_whether_the_model_sees() {
    let refusal = |words: &str| (400, json!({"error": {"message": words}}).to_string());
    for (reply, vision) in [
        (ok(json!({"count": 20})), Some(true)),
        (refusal("m is not a multimodal model"), Some(false)),
        (refusal("there is no chat template"), None),
    ] {
        let listed = |date| models(&json!([{"id": "m", "root": "lab/m", "created": date}]));
        let mock = Mock::start(&[listed(1), listed(2), ("/tokenize", reply)]).await;
        let server = mock.server("vllm").await;
        for _ in 0..2 {
            assert_eq!(server.probe("m", Load::Never).await.vision, vision);
        }
        assert_eq!(mock.seen("/tokenize").len(), 1);
    }
}

#[tokio::test]
async fn a_listed_alias_of_llama_swap_is_loaded_when_its_model_is() {
    let alias = json!({"id": "coder", "meta": {"llamaswap": {"type": "alias", "modelID": "m"}}});
    let mock = Mock::start(&[
        models(&json!([alias, {"id": "m"}])),
        (
            "/running",
            ok(json!({"running": [{"model": "m", "state": "ready"}]})),
        ),
        ("/upstream/m/props", capture("llamacpp/props.json")),
    ])
    .await;
    let server = mock.server("llamaswap").await;

    let probe = server.probe("coder", Load::Never).await;

    assert_eq!((probe.loaded, probe.window), (true, Some(2048)));
    let found = server.found_models().await.unwrap();
    let found = Vec::from_iter(found.iter().map(|it| (it.loaded, it.is_alias)));
    assert_eq!(found, [(true, true), (true, false)]);
}

#[tokio::test]
async fn a_routers_models_that_hold_no_memory_are_in_nobodys_way() {
    let entry = |id, status| json!({"id": id, "status": {"value": status}});
    let list = |own| {
        models(&json!([
            entry("a", "sleeping"),
            entry("b", "downloaded"),
            entry("m", own)
        ]))
    };
    for state in ["sleeping", "downloaded"] {
        let mock = Mock::start(&[list(state), list("loaded")]).await;
        let server = mock.server("llamacpp").await;

        assert!(server.probe("m", Load::IfNoOther).await.loaded);

        assert_eq!(mock.seen("/tokenize")[0].body["model"], "m");
    }
}

#[tokio::test]
async fn ollama_keeps_several_prompts_from_0_30_on() {
    for (version, keeps) in [
        ("0.9.6", false),
        ("0.24.0", false),
        ("0.30.0-rc1", true),
        ("1.0.0", true),
    ] {
        let mock = Mock::start(&[
            ("/v1/models", capture("ollama/models.json")),
            ("/api/ps", capture("ollama/ps.json")),
            ("/api/version", ok(json!({"version": version}))),
        ])
        .await;
        let probe = mock.server("ollama").await.probe("smol", Load::Never).await;
        assert_eq!(probe.keeps_prompts, keeps, "{version}");
    }
}
