//! The caches and settings that package managers find in the sandbox.

use mm_tests::{Fixture, assert_contains, assert_lacks};

use super::Agent;

#[tokio::test]
async fn commands_read_cargos_cache_and_write_only_to_their_own_copy() {
    let mut fx = Fixture::new();
    fx.set_env("CARGO_HOME", fx.home.join(".cargo"));
    fx.write("../home/.cargo/registry/src/lib.rs", "mine\n");
    let agent = Agent::with(fx, "auto").await;

    let poison =
        "cd ~/.cargo; cat registry/src/lib.rs; echo bad | tee registry/src/lib.rs > git/new";
    assert_eq!(agent.bash(poison).await.ok(), "mine");

    assert_eq!(agent.bash("cat ~/.cargo/git/new").await.ok(), "bad");
    assert_eq!(
        agent.shell("cd ~/.cargo; cat registry/src/lib.rs; ls git"),
        "mine\n"
    );
    assert_contains!(
        agent.attempt("touch ~/.cargo/config.toml").await,
        "Permission denied"
    );

    agent.shell("rm -r ~/.cargo/registry; mkdir ~/.cargo/registry");
    agent.attempt("touch ~/.cargo/registry/new").await;
    assert_eq!(agent.shell("ls ~/.cargo/registry"), "");
}

#[tokio::test]
async fn pip_and_npm_get_caches_of_their_own_and_the_mirrors_without_their_passwords() {
    let mut fx = Fixture::new();
    fx.set_env("PIP_INDEX_URL", "https://me:hunter2@mirror.invalid/simple");
    fx.set_env("NPM_CONFIG_CACHE", fx.home.join("npm"));
    fx.write(
        "../home/.npmrc",
        "\u{feff}registry = https://mirror.invalid/\r\n@a:registry=https://me:hunter2@a.invalid/\r\n\
         //mirror.invalid/:_authToken=hunter2\n_auth=hunter2\n; old=hunter2\n//a.invalid/:_authToken=${NPM_TOKEN}",
    );
    let agent = Agent::with(fx, "auto").await;

    let used = agent
        .bash("mkdir -p $PIP_CACHE_DIR/a $npm_config_cache/a && cat $npm_config_userconfig && env")
        .await;

    assert!(used.ok().starts_with(
        "registry=https://mirror.invalid/\n@a:registry=https://a.invalid/\n//a.invalid/:_authToken=${NPM_TOKEN}\n"
    ));
    assert_contains!(used.ok(), "PIP_INDEX_URL=https://mirror.invalid/simple");
    assert_lacks!(used.ok(), "hunter2");
    assert_lacks!(used.ok(), "NPM_CONFIG_CACHE");
}
