//! Checkpoints, `mm diff` and `mm undo`.

mod others;
mod random;
mod reach;

use std::fs;

use mm_proto::v1::{RedoRequest, Undone};
use mm_tests::{
    Gate, Session, assert_contains, assert_lacks, binary, call, eventually, json, text,
};

use super::Agent;

/// Every name, kind, mode and byte of the project, and of its repository.
const SNAPSHOT: &str = "find . | sort | cat -v; find . -type l; \
                        find . -exec ls -ld {} + | cut -c1-10 | sort; \
                        find . -type f -exec cksum {} + | sort | cat -v";

async fn redo(session: &Session) -> Result<Undone, tonic::Status> {
    let request = RedoRequest {
        session: session.id.clone(),
        caller: session.caller(),
    };
    Ok(session
        .rpc()
        .redo(request)
        .await?
        .into_inner()
        .redone
        .unwrap())
}

/// All that the checkpoints hold.
fn saved_contents(agent: &Agent) -> String {
    agent.shell(
        r#"git init -q --bare "$TMPDIR/reader"
        for objects in "$XDG_DATA_HOME"/mm/checkpoints/*/objects; do
            GIT_OBJECT_DIRECTORY=$objects git -C "$TMPDIR/reader" cat-file --batch-all-objects --batch=@
        done | tr -cd '[:print:]'"#,
    )
}

#[tokio::test]
async fn undo_restores_what_a_command_changed_and_tells_the_model() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    agent.init_git();
    fx.write(".gitattributes", "* text eol=lf");
    for file in [
        "changed",
        "deleted",
        "private",
        "dir/file",
        "nested/file",
        "-odd\n\"name é",
    ] {
        fx.write(file, "one\r\ntwo\n");
    }
    agent.set_mode("private", 0o600);
    agent.shell("git -C nested init -q; ln -s changed link; mkdir empty; chmod 700 dir");
    let before = agent.shell(SNAPSHOT);

    let command = "echo three | tee -a changed nested/file ./-odd*; chmod +x changed; \
                   rm -r deleted private dir link; echo > dir; mkdir -p a/b link; touch empty/new a/b/new link/x";
    agent.bash(command).await.ok();
    assert_contains!(fx.mm(["diff", "work"]).await.success().stdout, "+three");
    fx.restart().await;
    fx.mm(["undo", "work"]).await.success();

    assert_eq!(agent.shell(SNAPSHOT), before);
    fx.server.script([text("Noted.")]);
    agent.session.turn("And now?").await.completed();
    assert_contains!(fx.server.last_request().last_text(), "nested/file");
}

#[tokio::test]
async fn undo_keeps_what_the_user_changed_afterwards() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    for file in ["both", "model", "recreated", "user", "dir/file"] {
        fx.write(file, "old");
    }
    let command = "echo model | tee both model added; rm -r recreated dir";
    agent.bash(command).await.ok();
    let by_user = ["added", "both", "dir", "later", "recreated", "user"];
    for file in by_user {
        fx.write(file, "the user's");
    }

    let undone = agent.session.undo().await.unwrap();

    assert_eq!(undone.restored, ["model"]);
    assert_eq!(undone.kept, ["added", "both", "dir/file", "recreated"]);
    assert_eq!(fx.read("model"), "old");
    assert_eq!(by_user.map(|file| fx.read(file)), ["the user's"; 6]);
}

#[tokio::test]
async fn undo_restores_a_file_that_the_turn_changed_and_then_ignored() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "old");
    agent.bash("echo new > a; echo a > .gitignore").await.ok();
    agent.session.undo().await.unwrap();
    assert_eq!(agent.fx.read("a"), "old");
}

#[tokio::test]
async fn undo_goes_back_one_turn_at_a_time_and_rm_deletes_the_checkpoints() {
    let agent = Agent::new("full").await;
    agent.write("a", "first").await.ok();
    agent.write("a", "second").await.ok();

    agent.session.undo().await.unwrap();
    assert_eq!(agent.fx.read("a"), "first");
    agent.session.undo().await.unwrap();
    assert!(!agent.fx.exists("a"));

    let saved = || agent.shell("find \"$XDG_DATA_HOME\"");
    assert_contains!(saved(), "objects");
    agent.session.delete().await;
    assert_lacks!(saved(), agent.session.id);
}

#[tokio::test]
async fn a_checkpoint_runs_nothing_that_the_project_chose() {
    let mut agent = Agent::new("auto").await;
    agent.init_git();
    agent.fx.write(".gitattributes", "* filter=trap");
    let trap = agent.fx.write("bin/git", "#!/bin/sh\ntouch sprung");
    agent.set_mode("bin/git", 0o755);
    for key in ["core.fsmonitor", "filter.trap.clean"] {
        agent.shell(&format!("git config {key} {}", trap.display()));
    }
    let path = agent
        .session
        .client
        .caller
        .environment
        .get_mut("PATH")
        .unwrap();
    *path = format!("{}:{path}", trap.parent().unwrap().display());

    agent.shell("mkdir dist; echo dist > .gitignore; git -c core.fsmonitor= -c filter.trap.clean= add .gitignore");

    agent.bash("echo text > a").await.ok();
    agent.fx.mm(["diff", "work"]).await.success();

    assert_eq!(agent.session.undo().await.unwrap().deleted, ["a"]);
    assert!(!agent.fx.exists("sprung"));
}

#[tokio::test]
async fn after_a_crash_undo_does_not_take_back_the_turn_before() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    agent.bash("echo good > first").await.ok();
    let gate = Gate::new();
    let damage = call("bash", json!({"command": "echo bad > second"}));
    fx.server.script([damage, text("So").hold(&gate)]);
    agent.session.ask("Go on.").await;
    gate.reached().await;
    fx.kill().await;
    fx.start().await;

    let diff = fx.mm(["diff", "work"]).await.success().stdout.clone();
    assert_contains!(diff, "+bad");
    assert_lacks!(diff, "good");
    assert_eq!(agent.session.undo().await.unwrap().deleted, ["second"]);
    assert!(fx.exists("first"));
}

#[tokio::test]
async fn undo_keeps_a_file_that_was_moved_in_but_takes_back_a_rename() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write(".gitignore", ".env");
    for file in [".env", "../outside", "../other", "saved", "replaced"] {
        fx.write(file, file);
    }
    agent.shell("touch -t 202001010000 .env ../outside ../other saved");
    agent
        .bash("mv .env app.env; mv ../outside inside; mv ../other replaced; mv saved renamed")
        .await
        .ok();

    agent.bash("echo more >> inside").await.ok();

    agent.session.undo().await.unwrap();
    let undone = agent.session.undo().await.unwrap();

    assert_eq!(undone.kept, ["inside", "replaced"]);
    assert_eq!(undone.restored, [".env", "saved"]);
    assert_eq!(undone.deleted, ["app.env", "renamed"]);
}

#[tokio::test]
async fn a_diff_leaves_out_files_that_hold_secrets() {
    let agent = Agent::new("full").await;
    agent.fx.write(".env", "old");
    agent.bash("echo .env > .gitignore").await.ok();
    agent.bash("echo hunter2 > .env; touch b").await.ok();
    assert_lacks!(
        agent.fx.mm(["diff", "work"]).await.success().stdout,
        "hunter2"
    );
}

#[tokio::test]
async fn a_diff_into_a_pipe_applies_whatever_the_bytes() {
    let agent = Agent::new("full").await;
    agent.fx.write("latin", b"caf\xe9\r\n");
    agent
        .bash(r"printf 'th\351\r\n' >> latin; printf 'a\0b' > binary")
        .await
        .ok();

    agent.shell(&format!(
        "{} diff work | git apply --reverse",
        binary("mm").display()
    ));

    assert_eq!(
        fs::read(agent.fx.project.join("latin")).unwrap(),
        b"caf\xe9\r\n"
    );
    assert!(!agent.fx.exists("binary"));
}

#[tokio::test]
async fn sessions_share_one_copy_of_the_project_and_keep_only_what_turns_changed() {
    let first = Agent::new("full").await;
    let fx = &first.fx;
    fx.server.expect_conversations();
    let saved = || saved_contents(&first);
    let run = async |session, command| {
        fx.server
            .script([call("bash", json!({"command": command})), text("Done.")]);
        fx.mm(["ask", "-s", session, "Go"]).await.success();
    };
    fx.write("a", "apple");
    fx.write("common", "cherry");
    run("looks", "true").await;
    fx.write("a", "banana");
    run("looks", "true").await;
    eventually("the prune", async || !saved().contains("apple")).await;

    first.bash("echo damson > a").await.ok();
    run("doomed", "echo quince > b").await;
    assert_eq!(saved().matches("cherry").count(), 1);
    fx.mm(["rm", "doomed"]).await.success();

    assert_lacks!(saved(), "quince");
    first.session.undo().await.unwrap();
    assert_eq!(fx.read("a"), "banana");
}
