//! What `mm setup` offers and asks, and what it writes.

use std::{fs, os::unix::fs::symlink, sync::Arc};

use mm_tests::{
    READY, Terminal, assert_contains, assert_lacks, eventually,
    hub::{Mishap, gguf},
};
use tokio::sync::Notify;

use super::bare::{self, QWEN, VECTORS, downloaded_server, install_server, release, server};

#[tokio::test]
async fn yes_takes_a_bare_machine_to_an_engine_and_the_recommended_model() {
    let (fx, hub) = bare::machine();
    hub.release(&fx, release(&server(12_000, VECTORS)));
    hub.add(QWEN, gguf(5000, 1));
    let settings = format!("# Mine.\nmode: full # really\n{}", fx.read(&fx.config));
    let dotfile = fx.write(fx.home.join("dotfiles/mm.yaml"), &settings);
    fs::remove_file(&fx.config).unwrap();
    symlink(&dotfile, &fx.config).unwrap();

    let output = fx.mm(["setup", "--yes"]).await;

    assert_contains!(output.success().stdout, "mm now runs qwen3.5-4b");
    assert_contains!(output.stderr, "version 12000");
    assert_contains!(output.stderr, "5.7 GB to download");
    assert_lacks!(output.stderr, "qwen3.8-27b");
    assert_eq!(
        fx.read(dotfile),
        settings + "provider: builtin\nmodel: qwen3.5-4b\n"
    );
    assert!(fx.config.is_symlink());
    assert_eq!(
        fx.read(downloaded_server(&fx).with_file_name("libllama.so")),
        "code"
    );
}

#[tokio::test]
async fn nothing_is_downloaded_without_a_yes() {
    let (fx, hub) = bare::machine();
    let settings = fx.read(&fx.config);

    let unattended = fx.mm(["setup"]).await;
    assert_contains!(unattended.exits(2).stderr, "mm setup --yes");
    let mut command = fx.command("mm");
    let mut terminal = Terminal::run(command.arg("setup"), 120, 30);
    terminal.shows("[Y/n]").await;
    terminal.enter("n");
    assert_eq!(terminal.exit_code().await, 1);

    install_server(&fx);
    fx.mm(["setup"]).await.exits(2);
    fx.mm(["setup", "--model", "qwen3.5-4b"]).await.exits(2);
    let mut terminal = Terminal::run(&command, 120, 30);
    terminal.shows("Which one?").await;
    terminal.press("\x04");
    assert_eq!(terminal.exit_code().await, 1);

    assert_eq!(hub.requests(), 0);
    assert_eq!(fx.read(&fx.config), settings);
}

#[tokio::test]
async fn mm_offers_setup_and_the_download_outlives_the_terminal() {
    let (fx, hub) = bare::machine();
    install_server(&fx);
    hub.add(
        "ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf",
        gguf(9000, 1),
    );
    let go = Arc::new(Notify::new());
    hub.script([Mishap::Hold(3000, go.clone())]);

    let mut terminal = Terminal::run(&fx.command("mm"), 120, 30);
    terminal.shows("Run `mm setup` now?").await;
    terminal.enter("");
    terminal.shows("Which one?").await;
    terminal.enter("3");
    terminal.shows("3.0 kB of 9.0 kB").await;
    mm_tests::signal(terminal.pid(), mm_tests::Signal::HUP);
    terminal.exit_code().await;
    go.notify_one();

    let is_chosen = async || fx.read(&fx.config).contains("model: smollm3-3b");
    eventually("the settings to name the model", is_chosen).await;
}

#[tokio::test]
async fn the_offer_can_be_declined_and_is_not_made_to_those_with_a_server() {
    let (mut fx, _hub) = bare::machine();
    let asked = fx.mm(["ask", "Hello?"]).await;
    assert_contains!(asked.exits(1).stderr, "`mm setup`");

    let mut terminal = Terminal::run(&fx.command("mm"), 120, 30);
    terminal.shows("Run `mm setup` now?").await;
    terminal.enter("no");
    terminal.shows(READY).await;

    fx.set_env("MM_DISCOVER", fx.server.url());
    fx.configure("preread: false");
    let terminal = Terminal::run(&fx.command("mm"), 120, 30);
    assert_lacks!(terminal.shows(READY).await, "mm setup");
}

#[tokio::test]
async fn files_on_the_machine_come_first_and_need_no_network() {
    let (fx, hub) = bare::machine();
    install_server(&fx);
    let studio = fx.home.join(".lmstudio/models/someone");
    fx.write(
        studio.join("Qwen3.5-4B-GGUF/Qwen3.5-4B-Q8_0.gguf"),
        gguf(2000, 1),
    );
    fx.write(
        studio.join("Qwen3.5-4B-GGUF/mmproj-F16.gguf"),
        gguf(2000, 1),
    );
    fx.write(studio.join("broken/broken-Q8_0.gguf"), "<html>");
    let snapshot = bare::hub_cache(&fx).join("models--other--tiny/snapshots/abc");
    fx.write(snapshot.join("tiny.Q4_0.gguf"), gguf(2000, 1));
    fx.write(
        snapshot.join("half-Q8_0-00001-of-00002.gguf"),
        gguf(2000, 2),
    );
    fx.configure("{provider: ollama, base_url: 'http://localhost:1/v1', engine: {memory: 3GB}}");

    let output = fx.mm(["setup", "--yes"]).await;

    let rows = output
        .success()
        .stderr
        .lines()
        .filter(|it| it.contains("window"));
    let names = Vec::from_iter(rows.flat_map(|row| row.split_whitespace().nth(1)));
    assert_eq!(
        names,
        [
            "other/tiny:Q4_0",
            "someone/Qwen3.5-4B-GGUF:Q8_0",
            "smollm3-3b"
        ]
    );
    assert_contains!(
        fx.read(&fx.config),
        "\nmodel: someone/Qwen3.5-4B-GGUF:Q8_0\n"
    );
    assert_contains!(
        fx.read(&fx.config),
        "# provider: ollama\n# base_url: http://localhost:1/v1\n"
    );
    assert_contains!(output.stderr, "provider, base_url stayed in the file");
    assert_eq!(hub.requests(), 0);
}

#[tokio::test]
async fn what_cannot_run_is_one_line_that_names_the_fix() {
    let (fx, hub) = bare::machine();
    install_server(&fx);
    fx.write(fx.home.join("page.gguf"), "<html>");
    fx.write(fx.home.join("short.gguf"), &gguf(2000, 1)[..100]);
    let settings = fx.read(&fx.config);

    for (model, problem) in [
        ("~/page.gguf", "it is not a GGUF file. Download it again"),
        ("~/short.gguf", "it is cut short. Download it again"),
        (
            "qwen3.8-27b",
            "can spare 8.6 GB: run `mm setup` to pick a smaller model",
        ),
    ] {
        let output = fx.mm(["setup", "--yes", "--model", model]).await;
        assert_contains!(output.exits(1).stderr.lines().last().unwrap(), problem);
    }
    assert_eq!(fx.read(&fx.config), settings);

    fx.configure("engine: {memory: 1GB}");
    let output = fx.mm(["setup", "--yes"]).await;
    assert_contains!(output.exits(1).stderr, "smollm3-3b needs 2.8 GB");
    assert_eq!(hub.requests(), 0);
}

#[tokio::test]
async fn a_model_chosen_during_the_download_is_not_replaced() {
    let (fx, hub) = bare::machine();
    install_server(&fx);
    hub.add(QWEN, gguf(5000, 1));
    let go = Arc::new(Notify::new());
    hub.script([Mishap::Hold(1000, go.clone())]);
    let setup = fx.spawn(["setup", "--yes"]);
    eventually("the download", async || !hub.fetches().is_empty()).await;

    fx.configure("model: mine");
    go.notify_one();

    assert_contains!(
        setup.finish().await.exits(1).stderr,
        "another model meanwhile"
    );
    assert_lacks!(fx.read(&fx.config), "builtin");
}

#[tokio::test]
async fn setup_survives_a_failed_tuning_and_can_leave_it_out() {
    let (fx, hub) = bare::machine();
    install_server(&fx);
    hub.add(QWEN, gguf(5000, 1));

    let output = fx.mm(["setup", "--yes"]).await;
    assert_contains!(output.success().stderr, "the engine is not tuned");
    let output = fx.mm(["setup", "--yes", "--no-tune"]).await;
    assert_lacks!(output.success().stderr, "tuned");
}

#[tokio::test]
async fn a_server_that_the_user_runs_gets_advice_in_place_of_tuning() {
    let fx = mm_tests::Fixture::with(mm_tests::Dialect::LlamaCpp);
    fx.server.otherwise(mm_tests::text("Hi."));

    let refused = fx.mm(["engine", "tune"]).await;
    assert_contains!(refused.exits(1).stderr, "only the built-in engine");
    assert_contains!(fx.mm(["doctor", "--json"]).await.stdout, "--spec-type");
}
