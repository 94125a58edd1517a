//! Which server and model a question goes to.

use mm_proto::v1::{CreateSessionRequest, Overrides};
use mm_tests::{Dialect, Fixture, Gate, MODEL, Reply, Server, assert_contains, text};

use crate::scenario::with_overrides;

fn other_server(dialect: Dialect) -> Server {
    let server = Server::start(dialect);
    server.expect_conversations();
    server.otherwise(text("Other."));
    server
}

/// No setting names a server, and discovery looks only at the scripted one.
fn unconfigured(dialect: Dialect) -> Fixture {
    let mut fx = Fixture::with(dialect);
    fx.configure("{provider: null, base_url: null, model: null}");
    fx.set_env("MM_DISCOVER", fx.server.url());
    fx.server.otherwise(text("Found."));
    fx
}

async fn answer(fx: &Fixture) -> String {
    let turn = fx.session("").await.turn("Hello").await;
    turn.completed().answer().text.clone()
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let mut fx = Fixture::new();
    let (variable, flag) = (
        other_server(Dialect::LlamaCpp),
        other_server(Dialect::LlamaCpp),
    );
    fx.set_env("MM_BASE_URL", variable.url());
    fx.set_env("MM_MODEL", "from-variable");

    fx.mm(["ask", "Hello"]).await.success();
    let args = [
        "ask",
        "--base-url",
        &flag.url(),
        "--model",
        "from-flag",
        "Hello",
    ];
    fx.mm(args).await.success();

    assert_eq!(variable.last_request().model(), "from-variable");
    assert_eq!(flag.last_request().model(), "from-flag");
    assert!(fx.server.requests().is_empty());
}

#[tokio::test]
async fn a_servers_own_host_variable_beats_the_file() {
    for (dialect, name) in [
        (Dialect::Ollama, "OLLAMA_HOST"),
        (Dialect::Llmman, "LLMMAN_HOST"),
    ] {
        let mut fx = Fixture::with(dialect);
        let other = other_server(dialect);
        fx.set_env(name, other.address().to_string());
        assert_eq!(answer(&fx).await, "Other.");
    }
}

#[tokio::test]
async fn the_fallback_stands_in_for_a_server_that_is_down_or_silent() {
    let silence =
        |server: &Server| server.route("/v1/models", Reply::new().hold_headers(&Gate::new()));
    for disable in [Server::stop, silence] {
        let fx = Fixture::new();
        let fallback = other_server(Dialect::LlamaCpp);
        fx.configure(&format!("fallback: {}", fallback.url()));
        disable(&fx.server);
        assert_eq!(answer(&fx).await, "Other.");
    }
}

#[tokio::test]
async fn a_url_from_the_environment_gets_no_fallback() {
    let mut fx = Fixture::new();
    let fallback = other_server(Dialect::LlamaCpp);
    fx.configure(&format!("fallback: {}", fallback.url()));
    fx.set_env("MM_BASE_URL", fx.server.url());
    fx.server.stop();

    let output = fx.mm(["ask", "Hello"]).await;

    assert_contains!(output.exits(1).stderr, fx.server.url());
    assert!(fallback.other_requests().is_empty());
}

#[tokio::test]
async fn with_no_settings_the_running_server_is_found_and_recognised() {
    for dialect in Dialect::ALL {
        let fx = unconfigured(dialect);
        let session = fx.session("s").await;
        session.turn("Hello").await.completed();

        let log = session.log().await;
        assert_eq!(log.configurations()[0].provider, dialect.provider());
        assert_eq!(fx.server.last_request().model(), dialect.listed(MODEL));
    }
}

#[tokio::test]
async fn of_several_models_the_loaded_one_is_taken() {
    let fx = unconfigured(Dialect::Ollama);
    fx.server
        .set(|options| options.models.insert(0, "other".into()));
    assert_eq!(answer(&fx).await, "Found.");
    assert_eq!(fx.server.last_request().model(), "test-model:latest");
}

#[tokio::test]
async fn the_user_picks_among_several_once() {
    let fx = unconfigured(Dialect::Ollama);
    fx.server.set(|options| options.models.push("other".into()));
    fx.server.unload();
    let client = fx.start().await;

    let offered = client.create("").await.unwrap();
    assert_eq!(offered.session, None);
    let [_, choice] = offered.choices.try_into().unwrap();
    let overrides = Overrides {
        provider: choice.provider,
        base_url: choice.base_url,
        model: choice.model,
        ..Overrides::default()
    };
    let request = CreateSessionRequest {
        caller: Some(with_overrides(fx.client(), overrides).caller),
        remember: true,
        ..CreateSessionRequest::default()
    };
    client.rpc().create_session(request).await.unwrap();
    fx.restart().await;

    assert_eq!(answer(&fx).await, "Found.");
    assert_eq!(fx.server.last_request().model(), "other:latest");
}

#[tokio::test]
async fn with_nothing_to_find_the_user_is_told_what_to_start() {
    let fx = unconfigured(Dialect::LlamaCpp);
    fx.server.stop();
    let output = fx.mm(["ask", "Hello"]).await;
    assert_contains!(output.exits(1).stderr, "llama-server");
}

#[tokio::test]
async fn a_session_keeps_its_profile_and_model_when_the_defaults_change() {
    let fx = Fixture::new();
    let laptop = other_server(Dialect::Ollama);
    let url = laptop.url();
    fx.configure(&format!(
        "profiles: {{laptop: {{provider: ollama, base_url: '{url}'}}}}"
    ));
    fx.mm(["ask", "-s", "s", "-p", "laptop", "One"])
        .await
        .success();

    fx.configure("model: newer");
    fx.restart().await;
    fx.mm(["ask", "-s", "s", "Two"]).await.success();

    let requests = laptop.requests();
    assert!(requests[1].extends(&requests[0]));
    assert_eq!(fx.client().sessions().await[0].profile, "laptop");
}
