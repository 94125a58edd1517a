//! No session is read twice.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use mm_tests::{Fixture, Session, eventually, json};

use super::{fixture, status};
use crate::servers::{installed, tokens_read};

/// The most that the engine may read when a session resumes with a short question.
const RESUMED: u32 = 64;

fn saved_files(fx: &Fixture) -> Vec<PathBuf> {
    let files = fs::read_dir(fx.paths.data.join("engine/caches")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

async fn begin(fx: &Fixture, name: &str) -> Session {
    let session = fx.session(name).await;
    let question = format!(
        "I am {name}. {}",
        "Tell me about the river and the hill. ".repeat(20)
    );
    assert!(tokens_read(&session.turn(&question).await) > 2 * RESUMED);
    session
}

async fn resume(session: &Session) -> u32 {
    tokens_read(&session.turn("And then?").await)
}

async fn stop_engine(fx: &Fixture) {
    fx.mm(["engine", "stop"]).await.success();
}

async fn check(model: &str, template: &str) {
    let fx = fixture(model, template);
    let session = begin(&fx, "first").await;
    assert_eq!(status(&fx).await["saved_caches"], 0, "not after each turn");

    stop_engine(&fx).await;
    let after_engine_stop = resume(&session).await;
    fx.restart().await;
    let after_daemon_stop = resume(&session).await;
    begin(&fx, "second").await;
    let after_eviction = resume(&session).await;
    let fork = session.fork("fork", 0).await.unwrap();
    stop_engine(&fx).await;
    let in_a_fork = resume(&fork).await;

    let read = [
        after_engine_stop,
        after_daemon_stop,
        after_eviction,
        in_a_fork,
    ];
    println!("after an engine stop, a daemon stop, an eviction, in a fork: {read:?}");
    assert!(read.iter().all(|&it| it <= RESUMED), "{read:?}");
    assert_eq!(status(&fx).await["last_failure"], json!(null));
}

#[tokio::test]
async fn an_ordinary_model() {
    check("smol135", "tools.jinja").await;
}

#[tokio::test]
async fn a_recurrent_model() {
    check("mamba", "tools.jinja").await;
}

#[tokio::test]
async fn a_recurrent_model_whose_template_drops_reasoning() {
    check("mamba", "reasoning.jinja").await;
}

/// The server makes checkpoints a few tokens before a prompt's end, and so in a short draft.
#[tokio::test]
async fn a_draft_that_is_never_sent_costs_nothing() {
    let fx = fixture("mamba", "tools.jinja");
    fx.configure("preread: true");
    let session = begin(&fx, "drafts").await;
    for words in [1, 2, 3, 4, 5, 60] {
        stop_engine(&fx).await;
        session.preread("").await;
        session.settled().await;
        assert!(resume(&session).await <= RESUMED, "{words}");
        session
            .preread(&format!("{} {}", "=".repeat(64), "the ".repeat(words)))
            .await;
        session.settled().await;
    }
    fx.restart().await;
    assert!(resume(&session).await <= RESUMED);
    assert!(!fx.logs().contains("cannot save"), "{}", fx.logs());
}

#[tokio::test]
async fn a_switch_of_models_keeps_each_ones_cache() {
    let fx = fixture("mamba", "tools.jinja");
    let session = begin(&fx, "first").await;
    let other = fx.home.join("other.gguf");
    fs::copy(installed("models/mamba.gguf"), &other).unwrap();

    fx.mm(["ask", "--model", other.to_str().unwrap(), "Hello?"])
        .await
        .success();

    assert!(resume(&session).await <= RESUMED);
    assert_eq!(status(&fx).await["saved_caches"], 2);
}

#[tokio::test]
async fn a_damaged_or_stale_cache_costs_only_time() {
    let fx = fixture("mamba", "tools.jinja");
    let session = begin(&fx, "damaged").await;
    let damages: [fn(&mut Vec<u8>); 2] = [
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.truncate(100),
    ];
    for (ending, damage) in [
        ("bin", damages[0]),
        ("bin", damages[1]),
        ("json", damages[1]),
    ] {
        stop_engine(&fx).await;
        let file = saved_files(&fx)
            .into_iter()
            .find(|file| file.extension().unwrap() == ending)
            .unwrap();
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
        assert!(resume(&session).await > RESUMED);
    }
    fx.configure("engine: {args: [--ctx-size, '8192', --cache-type-k, f32]}");
    assert!(resume(&session).await > RESUMED);
}

#[tokio::test]
async fn caches_are_private_bounded_and_removed_with_their_session() {
    let fx = fixture("mamba", "tools.jinja");
    let (first, second) = (begin(&fx, "first").await, begin(&fx, "second").await);
    for file in saved_files(&fx) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    let limit = status(&fx).await["saved_bytes"].as_u64().unwrap() * 3 / 2;
    fx.configure(&json!({"engine": {"cache_size": format!("{limit}B")}}).to_string());

    resume(&first).await;
    let saved = status(&fx).await;
    assert!(
        saved["saved_caches"] == 1 && saved["saved_bytes"].as_u64() <= Some(limit),
        "{saved}"
    );

    // One is on disk, and the other still in the server.
    second.delete().await;
    first.delete().await;
    stop_engine(&fx).await;
    assert_eq!(saved_files(&fx), [] as [PathBuf; 0]);
}

/// Returns once the engine is reading a long question.
async fn start_reading(session: &Session) -> u64 {
    let mut follower = session.follow().await;
    let turn = session
        .ask(&"The dog runs near the old house. ".repeat(100))
        .await;
    follower
        .state(|it| it.activity.as_ref().is_some_and(|it| it.total > 0))
        .await;
    turn
}

#[tokio::test]
async fn a_stop_in_the_middle_of_reading_saves_the_turns_before() {
    let fx = fixture("smol135", "tools.jinja");
    let session = begin(&fx, "stopped").await;
    start_reading(&session).await;

    fx.restart().await;

    assert!(resume(&session.fork("before", 1).await.unwrap()).await <= RESUMED);
}

#[tokio::test]
async fn a_pre_read_that_outlives_its_session_is_not_saved() {
    let fx = fixture("smol135", "tools.jinja");
    fx.configure("preread: true");
    let session = fx.session("removed").await;
    session.cancel(start_reading(&session).await).await;
    session.preread("").await;
    eventually("a pre-read", async || {
        session.describe().await.activity.is_some()
    })
    .await;

    session.delete().await;
    stop_engine(&fx).await;

    assert_eq!(saved_files(&fx), [] as [PathBuf; 0]);
}
