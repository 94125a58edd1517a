//! packaging/quickstart, with SmolLM2-135M standing in for the model that it falls back to.

use std::{fs, os::unix::fs::symlink};

use mm_tests::{Fixture, Output, Process, assert_contains, assert_lacks, binary, hub::Hub, text};

use crate::servers::{checkout, installed};

async fn quickstart(fx: &Fixture) -> Output {
    let mut command = fx.command(checkout("packaging/quickstart").to_str().unwrap());
    command.env("MM_BIN", binary("")).arg("Name a colour.");
    Process::spawn(command).finish().await
}

#[tokio::test]
async fn it_uses_a_server_that_runs() {
    let mut fx = Fixture::new();
    fx.write(&fx.config, "preread: false");
    fx.set_env("MM_DISCOVER", fx.server.url());
    fx.server.script([text("Teal.")]);

    let output = quickstart(&fx).await;

    assert_eq!(output.success().stdout.trim(), "Teal.");
    assert_lacks!(output.stderr, "llama-server");
}

#[tokio::test]
async fn it_ends_in_an_answer_where_the_downloads_are_refused() {
    let mut fx = Fixture::new();
    let settings = "{sampling: {max_tokens: 8}, engine: {args: [--threads, '1']}}";
    fx.write(&fx.config, settings);
    let _hub_that_has_nothing = Hub::start(&mut fx);
    let cache = fx.home.join(".cache/mm");
    fs::create_dir_all(cache.join("models")).unwrap();
    symlink(installed("llama"), cache.join("llama")).unwrap();
    let stand_in = cache.join("models/smollm3-3b.gguf");
    symlink(installed("models/smol135.gguf"), stand_in).unwrap();

    let first = quickstart(&fx).await;
    let second = quickstart(&fx).await;

    assert_contains!(first.stderr, "Taking SmolLM3-3B");
    assert_lacks!(second.stderr, "Taking SmolLM3-3B");
    for output in [first, second] {
        // mm exits with 3 when `max_tokens` ends the answer.
        assert!(matches!(output.code, Some(0 | 3)), "{}", output.stderr);
        assert_ne!(output.stdout.trim(), "");
    }
}
