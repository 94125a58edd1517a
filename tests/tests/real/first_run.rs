//! `mm setup` with a real llama.cpp and a real model, from a hub that the test starts.

use std::fs;

use mm_tests::{
    Fixture, assert_contains,
    hub::{Hub, Mishap, archive},
};

use crate::servers::installed;

#[tokio::test]
async fn setup_fetches_a_real_engine_and_a_real_model() {
    let mut fx = Fixture::new();
    fx.write(&fx.config, "engine: {memory: 4GiB}");
    fx.set_env("PATH", "/usr/bin:/bin");
    // conda-forge's build needs hundreds of megabytes of libraries, which stay where they are.
    fx.set_env("LD_LIBRARY_PATH", installed("llama/lib"));
    let hub = Hub::start(&mut fx);
    let server = installed("llama/bin/llama-server");
    let release = archive(|tar| {
        tar.append_path_with_name(server, "llama/llama-server")
            .unwrap();
    });
    hub.release(&fx, release);
    let model = fs::read(installed("models/smol135.gguf")).unwrap();
    hub.add("test/SmolLM2-GGUF/SmolLM2-135M-Q8_0.gguf", model.clone());
    // The first two befall the archive, and the third the model.
    hub.script([
        Mishap::Cut(1 << 20),
        Mishap::NoRanges,
        Mishap::Cut(50 << 20),
    ]);

    let output = fx
        .mm([
            "setup",
            "--yes",
            "--no-tune",
            "--json",
            "--model",
            "test/SmolLM2-GGUF",
        ])
        .await;

    assert_contains!(
        output.success().stderr,
        "engine/llama.cpp/llama-server, version "
    );
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    assert_eq!(
        output.stderr.contains("without vector code"),
        is_x86_feature_detected!("avx2")
    );
    let path = output.json()["path"].as_str().unwrap().to_owned();
    assert!(fs::read(path).unwrap() == model);
    assert_eq!(hub.fetches().len(), 4);
    let settings = fx.read(&fx.config);
    assert_contains!(
        settings,
        "provider: builtin\nmodel: test/SmolLM2-GGUF:Q8_0\n"
    );
}
