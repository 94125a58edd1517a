//! packaging/quickstart, with SmolLM2-135M standing in for the model that it falls back to.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use mm_tests::{
    Fixture, Output, Process, Signal, assert_contains, assert_lacks, binary, signal, text,
};

use crate::servers::{checkout, free_port, installed};

async fn quickstart(fx: &Fixture) -> Output {
    let mut command = fx.command(checkout("packaging/quickstart").to_str().unwrap());
    command.env("MM_BIN", binary("")).arg("Name a colour.");
    Process::spawn(command).finish().await
}

/// Ends the server that the quickstart leaves running.
struct PidFile(PathBuf);

impl Drop for PidFile {
    fn drop(&mut self) {
        if let Ok(pid) = fs::read_to_string(&self.0) {
            signal(pid.trim().parse().unwrap(), Signal::KILL);
        }
    }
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
async fn it_starts_one_server_however_often_it_runs() {
    let mut fx = Fixture::new();
    fx.write(&fx.config, "{fallback: '', sampling: {max_tokens: 8}}");
    let cache = fx.home.join(".cache/mm");
    fs::create_dir_all(cache.join("models")).unwrap();
    symlink(installed("llama"), cache.join("llama")).unwrap();
    let stand_in = cache.join("models/smol1700.gguf");
    symlink(installed("models/smol135.gguf"), stand_in).unwrap();
    let port = free_port();
    fx.set_env("LLAMA_ARG_PORT", port.to_string());
    fx.set_env("LLAMA_ARG_THREADS", "1");
    // A model hub that has nothing.
    fx.set_env("HF_ENDPOINT", format!("http://{}", fx.server.address()));
    let pid_file = PidFile(cache.join(format!("llama-server.{port}.pid")));

    let first = quickstart(&fx).await;
    assert_contains!(first.success().stderr, "cannot be downloaded");
    let stop = format!("kill {}", fx.read(&pid_file.0));
    let second = quickstart(&fx).await;

    assert_lacks!(second.success().stderr, "Starting llama-server");
    for output in [first, second] {
        assert_ne!(output.stdout.trim(), "");
        assert_contains!(output.stderr, stop);
    }
}
