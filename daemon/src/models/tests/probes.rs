//! What each row's probe learns, and what it takes care not to do.

use super::*;

const MODELS: &str = "/v1/models";

fn nothing_running() -> (u16, String) {
    ok(json!({"models": []}))
}

/// Whether the cache was lost since this was last asked.
fn lost_cache(server: &Server, model: &str) -> bool {
    let mut cache = server.cache();
    let lost = matches!(cache.of("session", model), Cached::Lost);
    cache.occupy("session", model);
    cache.set("session", Cached::Unknown);
    lost
}

#[tokio::test]
async fn llama_server_tells_all_and_a_restart_is_noticed() {
    let props = capture("llamacpp/props.json");
    let mock = Mock::start(&[
        (MODELS, capture("llamacpp/models.json")),
        ("/props", props.clone()),
    ])
    .await;
    let server = mock.server("llamacpp").await;
    let first = server.probe("any name", Load::Always).await;
    assert!(first.instance.as_ref().unwrap().contains("__media_A"));
    let expected = Probe {
        reachable: true,
        listed: true,
        instance: first.instance.clone(),
        template: first.template,
        loaded: true,
        window: Some(2048),
        trained_window: Some(8192),
        tools: Some(true),
        vision: Some(false),
        slots: Some(4),
        exact: true,
        keeps_prompts: true,
        ..Probe::default()
    };
    assert_eq!(*first, expected);
    server.expire_probe("any name");
    assert_eq!(*server.probe("any name", Load::Always).await, expected);
    assert!(!lost_cache(&server, "any name"));

    let restarted = props.1.replace("__media_A", "__media_B");
    let restarted = restarted.replace(r#""supports_tools":true"#, r#""supports_tools":false"#);
    mock.set("/props", (200, restarted));
    server.expire_probe("any name");
    let probe = server.probe("any name", Load::Never).await;
    assert!(lost_cache(&server, "any name") && probe.tools == Some(false));
    assert!(probe.warnings[0].contains("cannot carry tools"));
}

#[tokio::test]
async fn a_server_that_is_down_still_gives_a_probe() {
    let (_socket, dead) = closed_port();
    let probe = connect("ollama", &dead)
        .await
        .probe("m", Load::Always)
        .await;
    assert!(!probe.reachable && !probe.loaded && probe.window.is_none());
}

#[tokio::test]
async fn ollama_reveals_the_window_once_the_model_is_loaded() {
    let show = json!({
        "capabilities": ["completion", "tools"],
        "parameters": "stop   \"<end>\"\ntemperature    0.6",
        "model_info": {"general.architecture": "llama", "llama.context_length": 8192},
    });
    let mock = Mock::start(&[
        (MODELS, capture("ollama/models.json")),
        ("/api/show", ok(show)),
        ("/api/generate", ok(json!({}))),
        ("/api/ps", nothing_running()),
        ("/api/ps", nothing_running()),
        ("/api/ps", capture("ollama/ps.json")),
    ])
    .await;
    let server = mock.server("ollama").await;
    let cold = server.probe("smol", Load::Never).await;
    assert_eq!(
        (cold.loaded, cold.window, cold.trained_window),
        (false, None, Some(8192))
    );
    assert_eq!(
        json!(cold.sampling),
        json!({"temperature": 0.6, "top_p": 0.9})
    );
    for _ in 0..2 {
        let warm = server.probe("smol", Load::Always).await;
        assert_eq!((warm.loaded, warm.window), (true, Some(4096)));
        assert!(!lost_cache(&server, "smol"));
    }
    assert!(!server.probe("smol-tools", Load::IfNoOther).await.loaded);
    assert_eq!(mock.seen("/api/generate").len(), 1);
    assert_eq!(mock.seen("/api/show").len(), 2, "once for each model");

    mock.set("/api/ps", nothing_running());
    server.expire_probe("smol");
    let unloaded = server.probe("smol", Load::Never).await;
    assert!(!unloaded.loaded && lost_cache(&server, "smol"));
}

#[tokio::test]
async fn a_window_that_another_program_chose_is_not_believed() {
    let ours = capture("ollama/ps.json");
    let mock = Mock::start(&[
        (MODELS, capture("ollama/models.json")),
        ("/api/generate", ok(json!({}))),
        ("/api/ps", (200, ours.1.replace("4096", "65536"))),
        ("/api/ps", ours),
    ])
    .await;
    let probe = mock
        .server("ollama")
        .await
        .probe("smol", Load::Always)
        .await;
    assert_eq!(probe.window, Some(4096));
}

#[tokio::test]
async fn a_missing_model_is_named_and_never_loaded() {
    for (row, advice) in [
        ("ollama", "ollama pull nope"),
        ("llmman", "will be pulled at the first request"),
        ("dmr", "docker model pull nope"),
    ] {
        let mock = Mock::start(&[(MODELS, ok(json!({"data": null})))]).await;
        let server = connect(row, &format!("{}/v1", mock.url)).await;
        let probe = server.probe("nope", Load::Always).await;
        assert!(probe.reachable && !probe.loaded && probe.warnings[0].contains(advice));
        assert!(mock.state.lock().seen.iter().all(|it| it.body.is_null()));
    }
}

#[tokio::test]
async fn each_row_finds_the_served_window() {
    let check = async |row, entry: Value, more: &[(&str, (u16, String))], window| {
        let mock = Mock::start(more).await;
        mock.set(MODELS, ok(json!({"data": [entry]})));
        let server = connect(row, &format!("{}/v1", mock.url)).await;
        assert_eq!(server.probe("m", Load::Never).await.window, window, "{row}");
    };
    let stub = json!({"role": "router", "default_generation_settings": {"n_ctx": 4096}});
    let running = ok(json!({"models": [{"name": "hub/ai/m:latest", "context_length": 7}]}));
    let llmman = [("/props", ok(stub)), ("/api/ps", running)];
    check("llmman", json!({"id": "hub/ai/m:latest"}), &llmman, Some(7)).await;

    let packaged = json!({"id": "ai/m:latest", "dmr": {"context_window": 5}});
    let configured = |config| [("/engines/_configure", ok(json!([{"Config": config}])))];
    check("dmr", packaged.clone(), &[], Some(5)).await;
    check(
        "dmr",
        packaged.clone(),
        &configured(json!({"context-size": 6})),
        Some(6),
    )
    .await;
    let flags = json!({"context-size": 6, "runtime-flags": ["-t", "1", "--ctx-size=7"]});
    check("dmr", packaged, &configured(flags), Some(7)).await;

    check(
        "openai",
        json!({"id": "m", "max_model_len": 9}),
        &[],
        Some(9),
    )
    .await;
    check(
        "openai",
        json!({"id": "m", "meta": {"n_ctx_train": 9}}),
        &[],
        None,
    )
    .await;
    let studio = json!({"data": [{"id": "m", "state": "loaded", "loaded_context_length": 8}]});
    check(
        "openai",
        json!({"id": "m"}),
        &[("/api/v0/models", ok(studio))],
        Some(8),
    )
    .await;

    let unloaded = json!({"id": "m", "status": {"value": "unloaded"}});
    check(
        "llamacpp",
        unloaded,
        &[("/props", capture("llamacpp/props.json"))],
        None,
    )
    .await;
}

#[tokio::test]
async fn only_chat_models_are_offered() {
    let models = json!({"data": [{"id": "coder"}, {"id": "text-embedding-small"}]});
    let server = Mock::start(&[(MODELS, ok(models))])
        .await
        .server("openai")
        .await;
    let coder = Listed {
        id: "coder".into(),
        loaded: true,
        window: None,
        is_alias: false,
    };
    assert_eq!(server.found_models().await.unwrap(), [coder]);
    assert_eq!(server.endpoint.entries(false).await.unwrap().len(), 2);
}

#[tokio::test]
async fn llama_swap_is_asked_about_a_model_only_while_it_runs() {
    let running = |model| {
        (
            "/running",
            ok(json!({"running": [{"model": model, "state": "ready"}]})),
        )
    };
    let entry = |id| json!({"id": id, "owned_by": "llama-swap"});
    let mock = Mock::start(&[
        (MODELS, ok(json!({"data": [entry("a"), entry("b")]}))),
        running("a"),
        running("a"),
        running("b"),
        ("/upstream/b/health", (200, "OK".into())),
        ("/upstream/b/props", capture("llamacpp/props.json")),
    ])
    .await;
    let server = mock.server("llamaswap").await;
    assert_eq!(
        Servers::default().identify(server.url(), None).await.ok(),
        named("llamaswap")
    );
    assert!(!server.probe("b", Load::IfNoOther).await.loaded);
    assert!(
        mock.state
            .lock()
            .seen
            .iter()
            .all(|it| !it.path.starts_with("/upstream"))
    );
    let probe = server.probe("b", Load::Always).await;
    assert_eq!((probe.window, probe.exact), (Some(2048), true));
    assert_eq!(mock.seen("/upstream/b/health").len(), 1);
}

#[tokio::test]
async fn a_model_that_is_unlisted_or_only_starting_is_not_swapped_out() {
    let listed = |id, status| json!({"id": id, "status": {"value": status}});
    for (row, other, running) in [
        (
            "llamaswap",
            None,
            json!([{"model": "hidden", "state": "ready"}]),
        ),
        (
            "llamaswap",
            Some(listed("a", "loaded")),
            json!([{"model": "a", "state": "starting"}]),
        ),
        ("llamacpp", Some(listed("a", "loading")), json!(null)),
    ] {
        let data = Vec::from_iter(other.into_iter().chain([listed("b", "unloaded")]));
        let replies = [
            (MODELS, ok(json!({"data": data}))),
            ("/running", ok(json!({"running": running}))),
        ];
        let mock = Mock::start(&replies).await;
        let server = mock.server(row).await;

        assert!(!server.probe("b", Load::IfNoOther).await.loaded);
        assert!(!server.probe("a", Load::Never).await.loaded);

        let is_list = |seen: &Seen| [MODELS, "/running"].contains(&&*seen.path);
        assert!(mock.state.lock().seen.iter().all(is_list), "{row}");
    }
}

#[tokio::test]
async fn a_look_that_fails_does_not_forget_the_window() {
    let mock = Mock::start(&[
        (MODELS, capture("ollama/models.json")),
        ("/api/ps", capture("ollama/ps.json")),
    ])
    .await;
    let server = mock.server("ollama").await;
    assert_eq!(server.probe("smol", Load::Never).await.window, Some(4096));

    mock.set(MODELS, (500, String::new()));
    server.expire_probe("smol");

    assert_eq!(server.probe("smol", Load::Never).await.window, Some(4096));
}

#[tokio::test]
async fn a_server_is_recognised_once_it_has_loaded_and_again_when_it_is_replaced() {
    let mock = Mock::start(&[(MODELS, (503, "Loading model".into()))]).await;
    let (servers, url) = (Servers::default(), address("openai", &mock.url).url);
    let identify = async || servers.identify(&url, None).await.map(|row| row.name);
    assert_eq!(
        identify().await,
        Err(Failure::Loading("Loading model".into()))
    );

    mock.set(MODELS, capture("llamacpp/models.json"));
    assert_eq!(identify().await, Ok("llamacpp"));

    mock.set(
        MODELS,
        ok(json!({"data": [{"id": "m", "owned_by": "vllm"}]})),
    );
    grow_stale().await;
    assert_eq!(identify().await, Ok("vllm"));
}

#[tokio::test]
async fn a_lookup_that_fails_does_not_make_a_server_another() {
    let version = "/api/version";
    let replies = [
        (MODELS, capture("ollama/models.json")),
        (version, ok(json!({"version": "1"}))),
    ];
    let mock = Mock::start(&replies).await;
    let (servers, url) = (Servers::default(), address("openai", &mock.url).url);
    servers.identify(&url, None).await.unwrap();

    mock.set(version, (502, String::new()));
    grow_stale().await;

    assert_eq!(servers.identify(&url, None).await.unwrap().name, "ollama");
}

async fn grow_stale() {
    tokio::time::pause();
    tokio::time::advance(Reach::Loopback.freshness()).await;
    tokio::time::resume();
}
