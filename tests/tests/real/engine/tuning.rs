//! `mm engine tune`, and `mm-bench writing`, which shares its way of replaying a run.

use std::{process::Command, time::Duration};

use mm_tests::{
    Fixture, Signal, assert_contains, assert_lacks, eventually, is_running, json, within,
};
use serde_json::Value;

use super::{fixture, status};
use crate::servers::{installed, run};

const TUNE: [&str; 7] = [
    "engine", "tune", "--json", "--depth", "256", "--time", "40s",
];

/// The process of a server on trial, once there is one.
async fn on_trial(fx: &Fixture) -> u32 {
    loop {
        let status = status(fx).await;
        if status["args"].to_string().contains("engine/trial") {
            return status["pid"].as_u64().unwrap() as u32;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn the_result_is_used_until_the_launch_changes() {
    let fx = fixture("mamba", "tools.jinja");
    let tuned = fx.mm(TUNE).await.success().json();

    assert_eq!(tuned["speeds"][0]["what"], "Writing, 256 tokens deep");
    assert!(tuned["speeds"][0]["before"].as_f64() > Some(0.0));
    assert_lacks!(tuned["note"].to_string(), "left out");
    assert_lacks!(tuned["args"].to_string(), "--threads");
    assert_eq!(status(&fx).await["running"], false);

    // What wins depends on the machine, so the stored flags are replaced with known ones.
    let file = fx.paths.data.join("engine/tuned.json");
    let mut stored: Value = serde_json::from_str(&fx.read(&file)).unwrap();
    let entry = stored.as_object_mut().unwrap().values_mut().next().unwrap();
    assert_eq!(entry["args"], tuned["args"]);
    entry["args"] = json!(["--ubatch-size", "96"]);
    fx.write(&file, stored.to_string());
    let has_them = async || status(&fx).await["args"].to_string().contains(r#""96""#);
    assert_lacks!(fx.mm(["ask", "Hello?"]).await.success().stderr, "tune");
    assert!(has_them().await);

    fx.configure("engine: {args: [--ctx-size, '4096', --threads, '1']}");
    let changed = fx.mm(["ask", "Hello?"]).await;
    assert_contains!(changed.success().stderr, "run `mm engine tune`");
    assert!(!has_them().await);

    let reset = fx.mm(["engine", "tune", "--reset", "--json"]).await;
    assert_eq!(reset.success().json()["was_tuned"], true);
    assert_lacks!(fx.mm(["ask", "Hello?"]).await.success().stderr, "tune");
}

#[tokio::test]
async fn it_yields_to_a_question_and_stops_with_its_client() {
    let fx = fixture("smol135", "tools.jinja");
    fx.configure("{engine: {idle: 2s}, tools: []}");
    let tuning = fx.spawn(["engine", "tune"]);
    let first = within("a trial", on_trial(&fx)).await;
    let twice = fx.mm(TUNE).await;
    assert_contains!(twice.exits(1).stderr, "being tuned already");

    fx.mm(["ask", "Hello?"]).await.success();
    assert!(!is_running(first));

    let second = within("the next trial", on_trial(&fx)).await;
    tuning.signal(Signal::INT);
    let is_over = || !is_running(second) && !fx.paths.data.join("engine/trial").exists();
    eventually("the end of the tuning", async || is_over()).await;
    assert!(!fx.paths.data.join("engine/tuned.json").exists());
}

#[tokio::test]
async fn the_benchmark_replays_an_export_from_a_read_cache_and_from_a_blank_one() {
    let fx = Fixture::new();
    let line = "one two three four five six seven eight nine ten eleven twelve";
    fx.server.script([mm_tests::text(line)]);
    let question = format!("Say it again: {line}. That is all.");
    fx.mm(["ask", "-s", "run", &question]).await.success();
    let export = fx.mm(["export", "run", "--json"]).await;
    let export = fx.write("run.json", &export.success().stdout);
    let drafts =
        "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 7";

    for depth in [
        &["--depth", "9"][..],
        &["--depth", "9", "--blank"],
        &["--whole"],
    ] {
        let mut bench = Command::new(env!("CARGO_BIN_EXE_mm-bench"));
        bench.arg("writing").arg(&export).args(depth);
        bench
            .arg("--server")
            .arg(installed("llama/bin/llama-server"));
        bench.arg("--model").arg(installed("models/smol135.gguf"));
        bench.args(["--set", "plain=-t 1 -c 512"]);
        bench.args(["--set", &format!("drafts=-t 1 -c 512 -fa off {drafts}")]);
        let table = run(&mut bench);

        let cells = |row: usize| Vec::from_iter(table.lines().nth(row).unwrap().split(" | "));
        let [plain, drafted] = [2, 3].map(cells);
        let read = if depth == ["--whole"] { plain[1] } else { "1" };
        assert_eq!([plain[3], plain[5], plain[8]], [read, "12", "0"], "{table}");
        assert_eq!(
            [drafted[3], drafted[5], drafted[8]],
            [read, "12", "7"],
            "{table}"
        );
    }
}
