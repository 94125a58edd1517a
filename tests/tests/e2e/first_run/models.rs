//! `mm models pull` and `mm models rm`.

use std::{fs, path::PathBuf, sync::Arc};

use mm_tests::{
    Fixture, Output, Process, assert_contains, assert_lacks, eventually,
    hub::{COMMIT, Hub, Mishap, gguf, sha256},
};
use tokio::sync::Notify;

use super::bare::{self, hub_cache};

const NAME: &str = "o/r:Q4_0";

fn with_model() -> (Fixture, Hub, Vec<u8>) {
    let (fx, hub) = bare::machine();
    let model = gguf(9000, 1);
    hub.add("o/r/m-Q4_0.gguf", model.clone());
    (fx, hub, model)
}

async fn pull(fx: &Fixture, name: &str) -> Output {
    fx.mm(["models", "pull", name]).await
}

/// Starts a pull that stops after 3,000 bytes, and waits until it shows them.
async fn held_pull(fx: &Fixture, hub: &Hub) -> (Process, Arc<Notify>) {
    let go = Arc::new(Notify::new());
    hub.script([Mishap::Hold(3000, go.clone())]);
    let pull = fx.spawn(["models", "pull", NAME]);
    let is_partial = |file: fs::DirEntry| file.metadata().is_ok_and(|it| it.len() == 3000);
    let blobs = || {
        fs::read_dir(folder(fx).join("blobs"))
            .into_iter()
            .flatten()
            .flatten()
    };
    eventually("a partial file", async || blobs().any(is_partial)).await;
    (pull, go)
}

fn folder(fx: &Fixture) -> PathBuf {
    hub_cache(fx).join("models--o--r")
}

fn pulled(fx: &Fixture, file: &str) -> Vec<u8> {
    fs::read(folder(fx).join("snapshots").join(COMMIT).join(file)).unwrap()
}

fn offsets(hub: &Hub) -> Vec<usize> {
    hub.fetches().iter().map(|fetch| fetch.from).collect()
}

#[tokio::test]
async fn a_split_model_lands_in_the_hubs_own_layout_and_is_removed_alone() {
    let (fx, hub, other) = with_model();
    let parts = [gguf(3000, 2), gguf(4000, 2)];
    let files = [1, 2].map(|part| format!("Q8_0/m-Q8_0-0000{part}-of-00002.gguf"));
    for (file, part) in files.iter().zip(&parts) {
        hub.add(&format!("o/r/{file}"), part.clone());
    }

    let output = fx.mm(["models", "pull", "hf.co/o/r:q8_0", "--json"]).await;

    assert_eq!(output.success().json()["model"], "o/r:Q8_0");
    assert_eq!(output.json()["size_bytes"], 7000);
    assert_eq!(files.each_ref().map(|file| pulled(&fx, file)), parts);
    assert_eq!(fx.read(folder(&fx).join("refs/main")), COMMIT);
    assert!(folder(&fx).join("blobs").join(sha256(&parts[1])).is_file());
    let requests = hub.requests();
    pull(&fx, "o/r:Q8_0").await.success();
    assert_eq!(hub.requests(), requests);

    pull(&fx, NAME).await.success();
    let removed = fx.mm(["models", "rm", "o/r:Q8_0"]).await;
    assert_contains!(removed.success().stdout, "frees 7.0 kB");
    assert_eq!(pulled(&fx, "m-Q4_0.gguf"), other);
    fx.mm(["models", "rm", NAME]).await.success();
    assert!(!folder(&fx).exists());
}

#[tokio::test]
async fn a_download_survives_cuts_and_a_busy_host() {
    let (fx, hub, model) = with_model();
    hub.script([
        Mishap::Cut(1000),
        Mishap::Status(503),
        Mishap::Cut(2000),
        Mishap::NoRanges,
    ]);

    pull(&fx, NAME).await.success();

    assert_eq!(offsets(&hub), [0, 1000, 1000, 3000]);
    assert_eq!(pulled(&fx, "m-Q4_0.gguf"), model);
}

#[tokio::test]
async fn a_download_resumes_after_the_daemon_was_killed() {
    let (fx, hub, model) = with_model();
    let (first, _go) = held_pull(&fx, &hub).await;
    fx.kill().await;
    first.finish().await.exits(1);

    pull(&fx, NAME).await.success();

    assert_eq!(offsets(&hub), [0, 3000]);
    assert_eq!(pulled(&fx, "m-Q4_0.gguf"), model);
}

#[tokio::test]
async fn a_second_terminal_follows_the_same_download() {
    let (fx, hub, _) = with_model();
    let (first, go) = held_pull(&fx, &hub).await;
    let mut command = fx.command("mm");
    let mut second = mm_tests::Terminal::run(command.args(["models", "pull", NAME]), 120, 30);
    second.shows("3.0 kB of 9.0 kB").await;

    go.notify_one();

    first.finish().await.success();
    assert_eq!(second.exit_code().await, 0);
    assert_eq!(offsets(&hub), [0]);
}

#[tokio::test]
async fn rm_stops_a_download_and_leaves_nothing() {
    let (fx, hub, _) = with_model();
    let (pull, _go) = held_pull(&fx, &hub).await;

    fx.mm(["models", "rm", NAME]).await.success();

    assert_contains!(pull.finish().await.exits(1).stderr, "stopped the download");
    assert!(!folder(&fx).exists());
}

#[tokio::test]
async fn a_wrong_or_damaged_file_is_never_the_model() {
    let (fx, hub, model) = with_model();
    hub.script([Mishap::Corrupt]);
    assert_contains!(pull(&fx, NAME).await.exits(1).stderr, "wrong SHA-256");
    assert!(!folder(&fx).join("snapshots").exists());

    pull(&fx, NAME).await.success();
    fx.write(folder(&fx).join("blobs").join(sha256(&model)), "damaged");
    pull(&fx, NAME).await.success();

    assert_eq!(offsets(&hub), [0, 0, 0]);
    assert_eq!(pulled(&fx, "m-Q4_0.gguf"), model);
}

#[tokio::test]
async fn the_callers_token_goes_to_the_hub_alone() {
    let (mut fx, hub, _) = with_model();
    hub.require_token("hf_secret");
    assert_contains!(pull(&fx, NAME).await.exits(1).stderr, "set HF_TOKEN");

    fx.set_env("HF_TOKEN", "hf_secret");
    fx.set_env("HF_HOME", fx.root.join("elsewhere"));
    assert_contains!(
        pull(&fx, NAME).await.success().stdout,
        "elsewhere/hub/models--o--r"
    );

    assert!(!hub.fetches()[0].had_token);
    assert_lacks!(fx.logs(), "hf_secret");
}

#[tokio::test]
async fn the_daemons_own_token_is_never_sent() {
    let (fx, hub, _) = with_model();
    hub.require_token("hf_secret");
    let mut start = fx.command("mm");
    start.args(["daemon", "start"]).env("HF_TOKEN", "hf_secret");
    Process::spawn(start).finish().await.success();

    assert_contains!(pull(&fx, NAME).await.exits(1).stderr, "set HF_TOKEN");
}

#[tokio::test]
async fn wrong_names_say_what_is_right_and_touch_nothing() {
    let (fx, hub, _) = with_model();
    hub.add("o/r/../../../../escape-Q2_K.gguf", gguf(2000, 1));
    hub.add("o/plain/model.safetensors", "weights");
    let studio = fx.write(
        fx.home.join(".lmstudio/models/a/b/b-Q4_0.gguf"),
        gguf(2000, 1),
    );

    for (command, name, code, advice) in [
        ("pull", "o/r:Q2_K", 1, "use o/r:QUANT with one of Q4_0\n"),
        ("pull", "o/plain", 1, "holds no GGUF model"),
        ("pull", "o/absent", 1, "Check the name"),
        ("pull", "qwen", 2, "qwen3.5-9b"),
        ("rm", "o/..", 2, "names no model"),
        ("rm", NAME, 1, "is not on this machine"),
        ("rm", "a/b:Q4_0", 1, "b-Q4_0.gguf yourself"),
        ("rm", studio.to_str().unwrap(), 1, "b-Q4_0.gguf yourself"),
    ] {
        let output = fx.mm(["models", command, name]).await;
        assert_contains!(output.exits(code).stderr, advice);
    }
    assert!(studio.exists() && !hub_cache(&fx).exists());
}

/// The disk is a small tmpfs in a mount namespace of the test's own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_stops_a_download_before_it_starts_or_where_it_can_resume() {
    let (fx, hub) = bare::machine();
    let model = gguf(300_000, 1);
    hub.add("o/r/m-Q4_0.gguf", model.clone());
    let go = Arc::new(Notify::new());
    hub.script([Mishap::Hold(3000, go.clone())]);
    let script = r#"
        mkdir -p "$1" && mount -t tmpfs -o size=40m disk "$1" || exit
        trap '"$0" daemon stop' EXIT
        fill() { cat /dev/zero >"$1/filler"; }
        fill "$1"
        ! "$0" models pull o/r && rm "$1/filler" || exit
        "$0" models pull o/r & pull=$!
        until [ -s "$1"/*/blobs/* ]; do sleep 0.01; done
        fill "$1"
        echo filled
        ! wait $pull && rm "$1/filler" && "$0" models pull o/r && sha256sum "$1"/*/snapshots/*/*
    "#;
    let mut shell = fx.command("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script]);
    shell.arg(mm_tests::binary("mm")).arg(hub_cache(&fx));

    let mut shell = Process::spawn(shell);
    shell.wait_for("filled").await;
    go.notify_one();
    let output = shell.finish().await;

    assert_contains!(output.success().stdout, sha256(&model));
    assert_contains!(output.stderr, "has 0 B free: free some space");
    assert_contains!(
        output.stderr,
        "is full: free some space, then try again to resume"
    );
    assert!(
        matches!(offsets(&hub)[..], [0, (3000..)]),
        "{:?}",
        offsets(&hub)
    );
}
