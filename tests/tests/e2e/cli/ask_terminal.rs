//! `mm ask` on a terminal: approvals, and picking a model.

use mm_tests::{Dialect, Fixture, Options, Terminal, assert_contains, binary, call, json, text};

fn ask(fx: &Fixture) -> Terminal {
    Terminal::run(fx.command("mm").args(["ask", "-s", "s", "Go"]), 100, 30)
}

fn about_to_touch() -> Fixture {
    let fx = Fixture::new();
    fx.server.script([
        call("bash", json!({"command": "touch made"})),
        text("The end."),
    ]);
    fx
}

#[tokio::test]
async fn the_terminal_approves_also_when_stdin_is_a_pipe() {
    let fx = about_to_touch();
    let mut shell = fx.command("sh");
    shell
        .args(["-c", r#"echo y | "$0" ask Go"#])
        .arg(binary("mm"));
    let mut terminal = Terminal::run(&shell, 100, 30);
    assert_contains!(terminal.shows("Allow?").await, "touch made");
    assert!(!fx.exists("made"));

    terminal.enter("y");

    terminal.shows("The end.").await;
    assert_eq!(terminal.exit_code().await, 0);
    assert!(fx.exists("made"));
}

#[tokio::test]
async fn typing_ahead_approves_nothing_and_a_reason_reaches_the_model() {
    let (fx, gate) = (Fixture::new(), mm_tests::Gate::new());
    let touch = text("Wait.")
        .hold(&gate)
        .call("bash", json!({"command": "touch made"}));
    fx.server.script([touch, text("The end.")]);
    let mut terminal = ask(&fx);
    terminal.shows("Wait.").await;
    terminal.enter("yes");
    terminal.shows("yes").await;
    gate.release();

    terminal.shows("Allow?").await;
    terminal.enter("n use make");

    assert_eq!(terminal.exit_code().await, 3);
    assert_contains!(fx.server.last_request().last_text(), "use make");
    assert!(!fx.exists("made"));
}

#[tokio::test]
async fn another_client_may_answer_first() {
    let fx = about_to_touch();
    let mut terminal = ask(&fx);
    terminal.shows("Allow?").await;

    let approved = fx.mm(["approve", "s"]).await;

    assert_eq!(approved.success().stdout, "Allowed: bash touch made\n");
    terminal.shows("allowed once by script").await;
    assert_eq!(terminal.exit_code().await, 0);
}

#[tokio::test]
async fn one_of_several_models_is_picked_once() {
    let mut fx = Fixture::with(Options {
        models: vec!["alpha".into(), "beta".into()],
        loaded: None,
        ..Dialect::Ollama.into()
    });
    fx.write(&fx.config, "preread: false");
    fx.set_env("MM_DISCOVER", fx.server.url());
    fx.server.expect_conversations();
    fx.server.otherwise(text("Hello."));
    assert_contains!(fx.mm(["ask", "Hi"]).await.exits(1).stderr, "--model");

    let mut terminal = ask(&fx);
    terminal.shows("Model [1-2]").await;
    terminal.enter("2");
    assert_eq!(terminal.exit_code().await, 0);

    fx.mm(["ask", "Hi"]).await.success();
    assert_contains!(fx.server.last_request().model(), "beta");
}
