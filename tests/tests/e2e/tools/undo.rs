//! Checkpoints, `mm diff` and `mm undo`.

use std::fs::{self, File};

use mm_tests::{Gate, assert_contains, assert_lacks, binary, call, eventually, json, text};

use super::Agent;

/// Every name, kind, mode and byte of the project, and of its repository.
const SNAPSHOT: &str = "find . | sort; find . -type l; \
                        find . -exec ls -ld {} + | cut -c1-10 | sort; \
                        find . -type f -exec cksum {} + | sort";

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
async fn undo_never_deletes_a_file_that_only_looks_new() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write(".gitignore", ".env\ndata/\n");
    fx.write(".env", "precious");
    fx.write("data/deep/file", "precious");
    File::create(fx.project.join("large"))
        .unwrap()
        .set_len(9 << 20)
        .unwrap();
    agent.bash("rm .gitignore; echo small > large").await.ok();

    let undone = agent.session.undo().await.unwrap();

    assert_eq!(undone.restored, [".gitignore"]);
    assert_eq!(undone.kept, [".env", "data/deep/file", "large"]);
    assert_eq!(fx.read(".env"), "precious");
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

    agent.write("a", "text").await.ok();

    assert_eq!(agent.session.undo().await.unwrap().restored, ["a"]);
    assert!(!agent.fx.exists("sprung"));
}

#[tokio::test]
async fn a_huge_directory_says_that_checkpoints_are_off() {
    let agent = Agent::new("full").await;
    for name in 0..40 {
        let sparse = File::create(agent.fx.project.join(name.to_string())).unwrap();
        sparse.set_len(8 << 20).unwrap();
    }
    let used = agent.write("a", "text").await;
    used.ok();
    assert_contains!(used.0.notice_text(), "checkpoints are off");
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

    assert_contains!(agent.session.undo().await.unwrap_err().message(), "mm diff");

    assert!(fx.exists("first"));
    let diff = fx.mm(["diff", "work"]).await.success().stdout.clone();
    assert_contains!(diff, "+bad");
    assert_lacks!(diff, "good");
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

    assert_eq!(undone.kept, ["app.env", "inside", "replaced"]);
    assert_eq!(undone.restored, ["renamed", "saved"]);
    assert_eq!(fx.read("app.env"), ".env");
}

#[tokio::test]
async fn a_turn_that_outgrows_the_limit_can_still_be_undone() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "old");
    let command =
        "echo new > a; for n in $(seq 40); do dd of=$n bs=1024 seek=8192 < /dev/null; done";
    assert_contains!(agent.bash(command).await.0.notice_text(), "undo will leave");
    assert_eq!(agent.session.undo().await.unwrap().restored, ["a"]);
    assert_eq!(agent.fx.read("a"), "old");
}

#[tokio::test]
async fn a_file_that_an_earlier_turn_ignored_is_saved_no_longer() {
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
    fx.server.allow_any_prefix();
    let saved = || {
        first.shell(r#"for repository in "$XDG_DATA_HOME"/mm/checkpoints/*; do
        git --git-dir "$repository" cat-file --batch-all-objects --batch=@ | tr -cd '[:print:]'; done"#)
    };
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

#[tokio::test]
async fn checkpoints_in_a_repository_of_the_sessions_own_still_work() {
    let agent = Agent::new("full").await;
    agent.fx.write("a", "old");
    agent.write("a", "new").await.ok();
    agent.fx.terminate().await;
    let id = &agent.session.id;
    agent.shell(&format!(
        "cd \"$XDG_DATA_HOME\"/mm/checkpoints; mv * {id}; cd {id}/notes; mv {id}/* .; rmdir {id}"
    ));
    agent.fx.start().await;

    agent.session.undo().await.unwrap();

    assert_eq!(agent.fx.read("a"), "old");
    agent.session.delete().await;
    assert_eq!(agent.shell("ls \"$XDG_DATA_HOME\"/mm/checkpoints"), "");
}
