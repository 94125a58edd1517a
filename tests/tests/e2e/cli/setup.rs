//! `models`, `doctor`, `trust` and `generate`.

use mm_tests::{Fixture, MODEL, assert_contains, text};

#[tokio::test]
async fn models_and_doctor_describe_the_server_and_fail_without_it() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("OK"));
    assert_contains!(fx.mm(["models"]).await.success().stdout, MODEL);
    assert_eq!(fx.mm(["models", "--json"]).await.json()[0]["model"], MODEL);
    let report = fx.mm(["doctor"]).await;
    for part in [MODEL, "window", "cache", "config.yaml"] {
        assert_contains!(report.success().stdout, part);
    }

    fx.server.stop();

    fx.mm(["models"]).await.exits(1);
    let findings = fx.mm(["doctor", "--json"]).await.exits(1).json();
    assert!(
        findings
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["severity"] == "error")
    );
}

#[tokio::test]
async fn trust_names_the_keys_that_it_puts_into_effect() {
    let fx = Fixture::new();
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hello."));
    fx.write("mm.yaml", "mode: full");
    assert_contains!(fx.mm(["ask", "Hi"]).await.success().stderr, "mm trust");

    assert_contains!(
        fx.mm(["trust"]).await.success().stdout,
        "Now in effect: mode."
    );

    mm_tests::assert_lacks!(fx.mm(["ask", "Hi"]).await.success().stderr, "mm trust");
}

#[tokio::test]
async fn man_pages_and_completions_need_no_daemon() {
    let fx = Fixture::new();
    fx.mm(["generate", "man", "pages"]).await.success();
    assert_contains!(fx.read("pages/mm-ask.1"), "timeout");
    assert_contains!(
        fx.mm(["generate", "completions", "bash"])
            .await
            .success()
            .stdout,
        "--no-stdin"
    );
    assert_eq!(fx.pid(), None);
}
