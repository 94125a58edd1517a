//! Which llama-server setup takes, and how it fetches one.

use mm_tests::{
    Fixture, Output, assert_contains, assert_lacks,
    hub::{Mishap, archive, gguf},
};
use tar::EntryType::{Char, Link, Regular, Symlink};

use super::bare::{self, VECTORS, append, downloaded_server, executable, release, server};

/// With a model that needs no download, and leaving the settings as they were.
async fn setup(fx: &Fixture) -> Output {
    let settings = fx.read(&fx.config);
    fx.write("tiny.gguf", gguf(2000, 1));
    let output = fx.mm(["setup", "--yes", "--model", "tiny.gguf"]).await;
    fx.write(&fx.config, settings);
    output
}

#[tokio::test]
async fn the_setting_beats_the_path_which_beats_the_download() {
    let (fx, hub) = bare::machine();
    hub.release(&fx, release(&server(12_000, VECTORS)));
    assert_contains!(setup(&fx).await.success().stderr, "version 12000");
    assert_contains!(setup(&fx).await.success().stderr, "version 12000");
    assert_eq!(hub.fetches().len(), 1);

    executable(&fx, "bin/llama", &server(11_000, VECTORS));
    fx.write(fx.home.join("starts"), "");
    assert_contains!(setup(&fx).await.success().stderr, "version 11000");
    // Setup needs the build twice, and asks it once.
    let starts = fx.read(fx.home.join("starts"));
    assert_eq!(starts.matches("serve --help").count(), 1);

    executable(&fx, "home/own", &server(10_000, VECTORS));
    fx.configure("engine: {command: ~/own}");
    assert_contains!(setup(&fx).await.success().stderr, "version 10000");

    fx.configure("engine: {command: /bin/true}");
    let wrong = setup(&fx).await;
    assert_contains!(
        wrong.exits(1).stderr,
        "is not a llama-server: correct engine.command"
    );
}

#[tokio::test]
async fn a_flawed_build_on_the_path_serves_only_until_the_download_works() {
    let mut flaws = vec![(server(5000, VECTORS), "too old")];
    #[cfg(target_arch = "x86_64")]
    let has_vectors = is_x86_feature_detected!("avx2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_vectors = true;
    if has_vectors {
        flaws.push((server(1, "SSE3 = 1"), "without vector code"));
    }
    for (script, flaw) in flaws {
        let (fx, hub) = bare::machine();
        executable(&fx, "bin/llama-server", &script);

        let refused = setup(&fx).await;
        assert_contains!(refused.success().stderr, "it answered 404");
        assert_contains!(refused.stderr, flaw);

        hub.release(&fx, release(&server(12_000, VECTORS)));
        let replaced = setup(&fx).await;
        assert_contains!(replaced.success().stderr, "version 12000");
        assert_lacks!(replaced.stderr, flaw);
    }
}

#[tokio::test]
async fn a_project_cannot_choose_the_program() {
    let (mut fx, _hub) = bare::machine();
    let planted = executable(&fx, "project/bin/llama-server", &server(12_000, VECTORS));
    fx.set_env("PATH", planted.parent().unwrap());
    fx.write(
        "mm.yaml",
        format!("engine: {{command: {}}}", planted.display()),
    );

    setup(&fx).await.exits(1);
    fx.mm(["trust"]).await;
    setup(&fx).await.exits(1);

    assert!(!fx.home.join("starts").exists());
}

#[tokio::test]
async fn an_archive_resumes_and_must_have_the_pinned_sum() {
    let (fx, hub) = bare::machine();
    let good = release(&server(12_000, VECTORS));
    hub.release(&fx, good.clone());
    fx.configure("engine: {sha256: null}");
    assert_contains!(setup(&fx).await.exits(1).stderr, "wrong SHA-256");
    assert!(!fx.home.join("starts").exists());

    hub.release(&fx, good);
    hub.script([Mishap::Cut(100)]);
    setup(&fx).await.success();
    assert_eq!(hub.fetches().last().unwrap().from, 100);
}

#[tokio::test]
async fn a_download_that_does_not_run_replaces_nothing() {
    let (fx, hub) = bare::machine();
    let working = server(12_000, VECTORS);
    hub.release(&fx, release(&working));
    setup(&fx).await.success();

    hub.release(
        &fx,
        release("#!/bin/sh\necho 'libgomp.so.1: not found' >&2; exit 127"),
    );
    let output = setup(&fx).await;

    assert_contains!(
        output.success().stderr,
        "does not run (libgomp.so.1: not found)"
    );
    assert_eq!(fx.read(downloaded_server(&fx)), working);
}

#[tokio::test]
async fn an_archive_cannot_write_outside_its_folder() {
    let (fx, hub) = bare::machine();
    let victim = fx.write(fx.paths.data.join("victim"), "mine");
    let (absolute, data) = (victim.to_str().unwrap(), fx.paths.data.to_str().unwrap());
    for entries in [
        &[(Regular, "llama-b1/../../../victim", "theirs")][..],
        &[(Regular, absolute, "theirs")],
        &[
            (Symlink, "llama-b1/out", data),
            (Regular, "llama-b1/out/victim", "theirs"),
        ],
        &[
            (Symlink, "llama-b1/up", "../../../victim"),
            (Regular, "llama-b1/up", "theirs"),
        ],
        &[
            (Link, "llama-b1/same", absolute),
            (Regular, "llama-b1/same", "theirs"),
        ],
        &[(Char, "llama-b1/device", "")],
    ] {
        let hostile = archive(|tar| {
            append(
                tar,
                Regular,
                "llama-b1/llama-server",
                &server(12_000, VECTORS),
            );
            for &(kind, name, content) in entries {
                append(tar, kind, name, content);
            }
        });
        hub.release(&fx, hostile);

        assert_contains!(
            setup(&fx).await.exits(1).stderr,
            "outside the archive's folder"
        );
        assert_eq!(fx.read(&victim), "mine");
        assert!(!downloaded_server(&fx).exists());
    }
}
