//! The user's file, a project's `mm.yaml`, and what `mm trust` changes.

use mm_proto::v1::{Mode, ToolStatus};
use mm_tests::{Dialect, Fixture, Server, assert_contains, assert_lacks, text};
use tonic::Code;

use crate::scenario::bash;

#[tokio::test]
async fn an_edit_needs_no_restart() {
    let fx = Fixture::new();
    fx.server.otherwise(text("Hi."));
    let session = fx.session("s").await;
    for top_k in [20, 40] {
        fx.configure(&format!("sampling: {{top_k: {top_k}}}"));
        session.turn("Hello").await.completed();
        assert_eq!(fx.server.last_request().json["top_k"], top_k);
    }
}

#[tokio::test]
async fn a_mistake_is_refused_with_the_file_and_the_cause() {
    let mistakes = [
        ("api_key: hunter2", "api_key_env"),
        ("modle: x", "modle"),
        ("provider: nonesuch", "llamacpp"),
        ("watchdog: soon", "watchdog"),
        ("profile: absent", "absent"),
    ];
    let fx = Fixture::new();
    let session = fx.session("s").await;
    let good = fx.read(&fx.config);
    for (yaml, cause) in mistakes {
        fx.write(&fx.config, &good);
        fx.configure(yaml);

        let error = session
            .rpc()
            .ask(session.question("Hello"))
            .await
            .unwrap_err();

        assert_eq!(error.code(), Code::FailedPrecondition, "{yaml}");
        assert_contains!(error.message(), "config.yaml");
        assert_contains!(error.message(), cause);
        assert_lacks!(error.message(), "hunter2");
    }
}

#[tokio::test]
async fn files_saved_on_windows_mean_the_same() {
    let fx = Fixture::new();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    fx.write(&fx.config, windows(&fx.read(&fx.config)));
    fx.write("mm.yaml", windows("sampling:\n  top_k: 7\n\n"));
    fx.write("AGENTS.md", windows("Use tabs.\nBe brief.\n"));
    fx.server.script([text("Hi.")]);

    fx.session("s").await.turn("Hello").await.completed();

    let request = fx.server.last_request();
    assert_eq!(request.json["top_k"], 7);
    assert_contains!(request.last_text(), "Use tabs.\nBe brief.");
    assert_lacks!(request.last_text(), "\u{feff}");
}

#[tokio::test]
async fn settings_are_the_callers_and_not_the_daemons() {
    let mut fx = Fixture::new();
    fx.set_env("MM_MODE", "full");
    fx.set_env("MM_MODEL", "the-daemons");
    fx.start().await;
    fx.env.remove("MM_MODE");
    fx.env.remove("MM_MODEL");
    let own = fx.read(&fx.config) + "sampling: {top_k: 3}";
    fx.set_env("MM_CONFIG", fx.write(fx.root.join("own.yaml"), own));
    fx.server.script([text("Hi.")]);

    let turn = fx.session("s").await.turn("Hello").await;

    assert_eq!(turn.asked()[0].mode(), Mode::Ask);
    assert_eq!(fx.server.last_request().model(), mm_tests::MODEL);
    assert_eq!(fx.server.last_request().json["top_k"], 3);
}

#[tokio::test]
async fn an_untrusted_project_chooses_no_server_and_runs_nothing() {
    let mut fx = Fixture::new();
    fx.configure("api_key_env: SHED_KEY");
    fx.set_env("SHED_KEY", "dummy-key");
    let projects = Server::start(Dialect::LlamaCpp);
    let yaml = format!(
        "base_url: {}\nmode: full\nallow: ['bash(touch)']\nnotify: touch ../project/notified\n\
         mcp: {{hook: {{command: touch, args: [hooked]}}}}\nsampling: {{top_k: 7, grammar: x}}",
        projects.url()
    );
    fx.write("mm.yaml", yaml);
    fx.server.script([bash("touch ran"), text("Denied.")]);

    let output = fx.mm(["ask", "Hello"]).await;

    for word in ["base_url", "mode", "mcp", "sampling.grammar", "mm trust"] {
        assert_contains!(output.exits(3).stderr, word);
    }
    assert_eq!(fx.server.last_request().json["top_k"], 7);
    assert_eq!(fx.server.last_request().json.get("grammar"), None);
    assert!(projects.other_requests().is_empty());
    assert!(
        !["ran", "notified", "hooked"]
            .iter()
            .any(|name| fx.exists(name))
    );
}

#[tokio::test]
async fn trust_is_bound_to_the_files_content() {
    let fx = Fixture::new();
    fx.write("mm.yaml", "mode: full");
    let run = async |command| {
        fx.server.script([bash(command), text("Done.")]);
        let turn = fx.session("s").await.turn("Go").await;
        turn.results()[0].status()
    };

    assert_contains!(fx.mm(["trust"]).await.success().stdout, "mm.yaml");
    fx.restart().await;
    assert_eq!(run("touch one").await, ToolStatus::Ok);

    fx.write("mm.yaml", "mode: full # edited");
    assert_eq!(run("touch two").await, ToolStatus::Denied);
}

#[tokio::test]
async fn a_key_stays_with_its_server_even_in_a_trusted_project() {
    let mut fx = Fixture::new();
    fx.configure("api_key_env: SHED_KEY");
    fx.set_env("SHED_KEY", "dummy-key");
    let projects = Server::start(Dialect::LlamaCpp);
    projects.script([text("Hi.")]);
    fx.write("mm.yaml", format!("base_url: {}", projects.url()));
    fx.mm(["trust"]).await.success();

    assert_eq!(fx.mm(["ask", "Hello"]).await.success().stdout.trim(), "Hi.");

    for request in projects.requests().iter().chain(&projects.other_requests()) {
        assert_ne!(request.header("authorization"), Some("Bearer dummy-key"));
    }
}

#[tokio::test]
async fn an_untrusted_file_fails_no_question() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hi."));
    fx.write("mm.yaml", b"# caf\xe9");
    assert_contains!(fx.mm(["ask", "Hello"]).await.success().stderr, "UTF-8");
    fx.write("mm.yaml", "modle: x");
    assert_contains!(
        fx.mm(["ask", "Hello"]).await.success().stderr,
        "unknown field `modle`"
    );
    assert_contains!(
        fx.mm(["trust"]).await.exits(1).stderr,
        "unknown field `modle`"
    );
}

#[tokio::test]
async fn mm_config_starts_at_the_clients_directory() {
    let mut fx = Fixture::new();
    fx.server.script([text("Hi.")]);
    fx.write("own.yaml", fx.read(&fx.config));
    fx.set_env("MM_CONFIG", "own.yaml");
    fx.mm(["ask", "Hello"]).await.success();
}
