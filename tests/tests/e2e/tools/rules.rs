//! What each mode lets through, and rules that let through more.

use mm_proto::v1::Decision;
use mm_tests::{Fixture, assert_contains, assert_lacks, call, json, text};

use super::{Agent, Used};

#[tokio::test]
async fn ask_mode_only_reads_the_project() {
    let agent = Agent::new("ask").await;
    agent.fx.write("inside", "text");
    let outside = agent.fx.write("../outside/file", "text");
    agent.shell("ln -s ../outside link");

    agent.read("inside").await.ok();
    for path in [
        outside.to_str().unwrap(),
        "../outside/file",
        "link/file",
        "link/../run",
    ] {
        agent.read(path).await.denied();
    }
    let search = json!({"pattern": "text", "path": "link"});
    agent.call("search", search).await.denied();
    agent.write("new", "").await.denied();
    agent.edit("inside", "text", "").await.denied();
    agent.bash("touch new").await.denied();
    assert!(!agent.fx.exists("new"));
}

#[tokio::test]
async fn auto_mode_edits_only_the_project() {
    let agent = Agent::new("auto").await;
    agent.shell("ln -s .. up; ln -s ../made dangling");
    agent.write("src/new", "").await.ok();
    for path in ["../made", "up/made", "dangling", "new/../../made", "~/made"] {
        agent.write(path, "").await.denied();
    }
    assert!(!agent.fx.exists("../made"));
}

#[tokio::test]
async fn what_runs_outside_the_sandbox_always_asks() {
    let agent = Agent::new("auto").await;
    agent.fx.configure("allow: ['edit(**)', 'edit(/**)']");
    agent.init_git();
    agent.shell(
        "ln -s .git/config link; ln -s settings.yaml mm.yaml; git config core.hooksPath hooks
         mkdir -p .git/hooks; ln -s ../../check.sh .git/hooks/pre-commit
         git config include.path ../shared; echo '[core] hooksPath = more # hooks' > shared",
    );
    for path in [
        "mm.yaml",
        ".mcp.json",
        "sub/MM.yaml",
        "settings.yaml",
        ".git/config",
        ".git/hooks/pre-push",
        "sub/.git",
        "link",
        "check.sh",
        "hooks/pre-push",
        "shared",
        "more/pre-push",
        "~/.config/mm/config.yaml",
        "~/.local/share/mm/anything",
    ] {
        agent.read(path).await;
        agent.write(path, "").await.denied();
    }
    agent.write("../elsewhere", "").await.ok();
}

#[tokio::test]
async fn credentials_stay_unread_when_the_project_is_the_home_directory() {
    let mut fx = Fixture::new();
    fx.project = fx.home.clone();
    fx.write(".ssh/id", "key: hunter2");
    fx.write("notes", "key: none");
    let agent = Agent::with(fx, "auto").await;

    agent.read(".ssh/id").await.denied();
    let found = agent.call("search", json!({"pattern": "key: "})).await;
    assert!(found.ok().starts_with("notes:1:key: none\n[Skipped ."));
    agent.write(".profile", "").await.denied();
    assert_contains!(agent.bash("true").await.denied(), "without the sandbox");
}

#[tokio::test]
async fn a_file_rule_covers_its_glob_and_no_symlink() {
    let agent = Agent::new("ask").await;
    agent
        .fx
        .configure("allow: ['edit(docs/*.md)', 'edit(out/**)', 'read(../lib)']");
    agent.fx.write("../lib/a/b", "text");
    agent.shell("ln -s .. out");

    agent.write("docs/a.md", "").await.ok();
    agent.read("../lib/a/b").await.ok();
    for path in [
        "docs/sub/a.md",
        "docs/a.rs",
        "docs/../a.md",
        "out/a",
        "../lib/c",
    ] {
        agent.write(path, "").await.denied();
    }
}

#[tokio::test]
async fn allow_on_the_command_line_lets_nothing_ride_along() {
    let fx = Fixture::new();
    let ask = async |command: &str| {
        (fx.server).script([call("bash", json!({"command": command})), text("Done.")]);
        fx.mm(["ask", "-s", "s", "--allow", "bash(echo *)", "Go."])
            .await
    };
    ask("echo one && echo 'two; three'").await.success();
    assert_eq!(fx.server.last_request().last_text(), "one\ntwo; three");
    for command in ["echo; touch made", "echo $(touch made)", "echo > made"] {
        ask(command).await.exits(3);
    }
    assert!(!fx.exists("made"));

    let faulty = fx.mm(["ask", "--allow", "echo", "Go."]).await;
    assert_ne!(faulty.code, Some(0));
    assert_contains!(faulty.stderr, "bash(COMMAND *)");
}

#[tokio::test]
async fn always_holds_for_later_turns() {
    let agent = Agent::new("ask").await;
    agent.init_git();
    agent.shell("touch a b");
    let Agent { fx, session } = &agent;
    (fx.server).script([call("bash", json!({"command": "git add a"})), text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("List.").await;

    let (approval, asked) = follower.approval().await;
    assert_eq!(asked.rules, ["bash(git add *)"]);
    session.approve(approval, Decision::Always).await.unwrap();

    Used(follower.turn(turn).await).ok();
    agent.bash("git add b").await.ok();
    agent.bash("git add b; rm b").await.denied();
}

#[tokio::test]
async fn for_this_session_outlasts_the_daemon_and_reaches_no_other_session() {
    let agent = Agent::new("ask").await;
    let Agent { fx, session } = &agent;
    let write = |path: &str| {
        [
            call("write", json!({"path": path, "content": ""})),
            text("Done."),
        ]
    };
    fx.server.script(write("a"));
    let turn = session.ask("Write.").await;
    session.follow().await.approval().await;
    fx.mm(["approve", "work", "--for-session"]).await.success();
    Used(session.finish(turn).await).ok();

    fx.mm(["daemon", "stop"]).await.success();
    fx.mm(["daemon", "start"]).await.success();
    agent.write("b", "").await.ok();
    fx.server.expect_conversations();
    for other in [
        session.fork("copy", 0).await.unwrap(),
        fx.session("new").await,
    ] {
        fx.server.script(write("c"));
        Used(other.turn("Write too.").await).denied();
    }
}

#[tokio::test]
async fn the_tools_setting_narrows_what_is_offered_and_what_runs() {
    let fx = Fixture::new();
    fx.configure("tools: [search, Read]");
    let agent = Agent::with(fx, "full").await;

    assert_lacks!(agent.bash("touch made").await.failed(), "write");
    assert_eq!(
        agent.fx.server.last_request().tool_names(),
        ["read", "search"]
    );
    assert!(!agent.fx.exists("made"));
}

#[tokio::test]
async fn a_search_of_a_directory_needs_a_rule_for_all_below_it() {
    let agent = Agent::new("ask").await;
    agent.fx.write("../notes/private/diary", "needle");
    let search = || json!({"pattern": "needle", "path": "../notes"});
    agent.fx.configure("allow: ['read(../notes/*)']");
    agent.call("search", search()).await.denied();
    agent.fx.configure("allow: ['read(../notes/**)']");
    agent.call("search", search()).await.ok();
}

#[tokio::test]
async fn a_credential_is_guarded_through_a_link_and_stays_out_of_the_transcript() {
    let agent = Agent::new("ask").await;
    agent.fx.configure("allow: [read]");
    agent
        .fx
        .write(agent.fx.home.join("dotfiles/key"), "hunter2");
    agent.shell("mkdir ~/.ssh; ln -s ~/dotfiles/key ~/.ssh/id");

    agent.read("~/.ssh/id").await.denied();
    agent.write("~/.ssh/id", "other").await.denied();
    agent.edit("~/.ssh/id", "hunt", "other").await.denied();

    let transcript = format!("{:?}", agent.session.log().await);
    assert!(
        transcript.contains("+other") && !transcript.contains("hunter2"),
        "{transcript}"
    );
}
