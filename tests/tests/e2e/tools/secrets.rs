//! `.env` and its kin, and the dotfiles of a home directory.

use mm_proto::v1::Decision;
use mm_tests::{Fixture, assert_contains, assert_lacks, call, json, text};

use super::{Agent, Used};

const SECRET: &str = "token = hunter2\n";

impl Agent {
    async fn assert_kept_secret(&self) {
        assert_lacks!(format!("{:?}", self.session.log().await), "hunter2");
        assert_lacks!(self.fx.server.last_request().body, "hunter2");
    }
}

#[tokio::test]
async fn they_ask_under_any_name_and_any_broad_rule() {
    for mode in ["ask", "auto"] {
        let agent = Agent::new(mode).await;
        agent.fx.configure("allow: [read, 'edit(**)']");
        for file in [".env", "api/Prod.ENV", "local", ".secrets/db"] {
            agent.fx.write(file, SECRET);
        }
        agent.fx.write(".env.example", "token = none");
        agent.shell("ln -s .env notes; ln -s local .env.local; ln -s ../.env api/AGENTS.md");

        for path in [
            ".env",
            "api/Prod.ENV",
            "notes",
            ".env.local",
            "local",
            ".secrets/db",
        ] {
            agent.read(path).await.denied();
            agent.edit(path, "token", "key").await.denied();
            agent.edit(path, "token = hunter3", "").await.denied();
            agent.write(path, "").await.denied();
            let search = json!({"pattern": "token", "path": path});
            agent.call("search", search).await.denied();
        }
        let found = agent.call("search", json!({"pattern": "token"})).await;
        assert_contains!(
            found.ok(),
            ".env.example:1:token = none\n[Skipped .env and 3 more"
        );
        agent.read("api").await.ok();
        agent.write("new/.env", "a = b").await.ok();
        agent.assert_kept_secret().await;
    }
}

#[tokio::test]
async fn a_rule_that_names_one_covers_it() {
    let agent = Agent::new("auto").await;
    let Agent { fx, session } = &agent;
    fx.write(".env", SECRET);
    fx.write("api/.env", SECRET);
    fx.configure("allow: ['edit(**/.env)']");
    agent.edit("api/.env", "token = hunter3", "").await.failed();
    agent.edit("api/.env", "token", "key").await.ok();
    agent.assert_kept_secret().await;

    (fx.server).script([call("read", json!({"path": ".env"})), text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("Read.").await;
    let (approval, asked) = follower.approval().await;
    assert_eq!(asked.rules, ["read(.env)"]);
    session.approve(approval, Decision::Always).await.unwrap();

    assert_eq!(Used(follower.turn(turn).await).ok(), SECRET);
    assert_eq!(agent.read(".env").await.ok(), SECRET);
    agent.read("api/.env").await.denied();
}

#[tokio::test]
async fn dotfiles_ask_when_the_project_holds_the_home_directory() {
    let mut fx = Fixture::new();
    fx.project = fx.home.clone();
    for file in [".bash_history", ".config/app/settings", "dotfiles/zshrc"] {
        fx.write(file, SECRET);
    }
    fx.write("notes", "token = none");
    let agent = Agent::with(fx, "ask").await;
    agent.shell("ln -s dotfiles/zshrc .zshrc");

    for path in [
        ".bash_history",
        "~/.config/app/settings",
        ".zshrc",
        "dotfiles/zshrc",
    ] {
        agent.read(path).await.denied();
    }
    let found = agent.call("search", json!({"pattern": "token"})).await;
    assert_contains!(found.ok(), "notes:1:token = none\n[Skipped ");
    agent.assert_kept_secret().await;

    agent.fx.configure("allow: ['read(~/.config/app/**)']");
    agent.read(".config/app/settings").await.ok();
}
