//! Which files undo can give back, and what it says of the others.

use std::{fs::File, os::unix::fs::MetadataExt};

use mm_tests::{assert_contains, assert_lacks};

use super::{Agent, SNAPSHOT, redo};

fn make_large(agent: &Agent, name: &str, mib: u64) {
    let file = File::create(agent.fx.project.join(name)).unwrap();
    file.set_len(mib << 20).unwrap();
}

#[tokio::test]
async fn ignored_tracked_large_and_oddly_named_files_come_back() {
    let agent = Agent::new("full").await;
    agent.init_git();
    agent
        .fx
        .write(".gitignore", "*.ini\n/instance\n/dist\n.env\n");
    for file in ["local.ini", "instance/deep/dev.db", "dist/tracked", ".env"] {
        agent.fx.write(file, "precious");
    }
    make_large(&agent, "large", 9);
    agent.shell(r#"git add -f dist/tracked; echo odd > "$(printf 'caf\351\\x41')""#);
    let before = agent.shell(SNAPSHOT);

    agent
        .bash("echo gone | tee *.ini dist/tracked .env large; rm -r instance caf*")
        .await
        .ok();
    let after = agent.shell(SNAPSHOT);
    assert_lacks!(agent.fx.mm(["diff", "work"]).await.success().stdout, ".env");

    agent.session.undo().await.unwrap();
    assert_eq!(agent.shell(SNAPSHOT), before);
    redo(&agent.session).await.unwrap();
    assert_eq!(agent.shell(SNAPSHOT), after);
}

#[tokio::test]
async fn what_is_beyond_reach_is_named_when_it_changes_and_again_at_undo() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write(".gitignore", "node_modules\ntarget\n");
    fx.write("node_modules/ms/index.js", "");
    fx.write("target/CACHEDIR.TAG", "");
    make_large(&agent, "video", 17);
    make_large(&agent, "untouched", 17);

    let used = agent
        .bash("echo > video; touch node_modules/new target/built")
        .await;
    let undone = agent.session.undo().await.unwrap();

    for said in [used.0.notice_text(), undone.notes.concat()] {
        assert_contains!(said, "node_modules, video:");
    }
    assert!(fx.exists("node_modules/new") && fx.exists("target/built"));
}

#[tokio::test]
async fn a_change_deep_in_an_unsaved_directory_is_named_and_its_turn_is_not_skipped() {
    let agent = Agent::new("full").await;
    agent.fx.write(".gitignore", "node_modules\n");
    agent.fx.write("node_modules/ms/lib/index.js", "old");
    agent.write("first", "text").await.ok();

    let used = agent.bash("echo new > node_modules/ms/lib/index.js").await;
    let undone = agent.session.undo().await.unwrap();

    for said in [used.0.notice_text(), undone.notes.concat()] {
        assert_contains!(said, "changes to node_modules:");
    }
    assert!(agent.fx.exists("first"));
}

#[tokio::test]
async fn what_a_huge_file_replaced_is_still_in_the_diff() {
    let agent = Agent::new("full").await;
    agent.fx.write("notes", "precious\n");
    make_large(&agent, "../huge", 65);
    agent.bash("mv ../huge notes").await.ok();

    let diff = agent.fx.mm(["diff", "work"]).await;

    assert_contains!(diff.success().stdout, "-precious");
    assert_eq!(agent.session.undo().await.unwrap().kept, ["notes"]);
}

#[tokio::test]
async fn a_damaged_copy_replaces_no_file() {
    let agent = Agent::new("full").await;
    agent.shell("seq 20000 > a");
    let id = agent.shell("git hash-object a");
    agent.bash("echo new > a").await.ok();
    let (folder, name) = id.trim().split_at(2);
    let vault = agent.shell(r#"echo "$XDG_DATA_HOME"/mm/checkpoints/*"#);
    let copy = format!("{}/objects/{folder}/{name}", vault.trim());
    agent
        .fx
        .write(&copy, &std::fs::read(&copy).unwrap()[..9000]);

    let error = agent.session.undo().await.unwrap_err();

    assert_contains!(error.message(), "damaged");
    assert_eq!(agent.fx.read("a"), "new\n");
}

#[tokio::test]
async fn undo_and_redo_reach_into_a_directory_that_the_turn_made_read_only() {
    let agent = Agent::new("full").await;
    agent.fx.write("dir/a", "old");
    let before = agent.shell(SNAPSHOT);
    let command = "mkdir new; echo new | tee dir/a new/b; chmod a-w dir new";
    agent.bash(command).await.ok();
    let after = agent.shell(SNAPSHOT);

    agent.session.undo().await.unwrap();
    redo(&agent.session).await.unwrap();
    assert_eq!(agent.shell(SNAPSHOT), after);
    agent.session.undo().await.unwrap();
    assert_eq!(agent.shell(SNAPSHOT), before);
}

#[tokio::test]
async fn undo_never_deletes_the_only_copy() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write(".gitignore", "local.ini\ndist\n");
    fx.write("local.ini", "precious");
    fx.write("dist/by-hand", "precious");

    agent
        .bash("cp local.ini kept.ini && echo > local.ini")
        .await
        .ok();
    assert_eq!(agent.session.undo().await.unwrap().deleted, ["kept.ini"]);
    assert_eq!(fx.read("local.ini"), "precious");

    let [tar, rm] = ["tar cf dist.tar dist", "rm -r dist"].map(crate::scenario::bash);
    fx.server.script([tar, rm, mm_tests::text("Done.")]);
    agent.session.turn("Pack it").await.completed();
    assert_eq!(agent.session.undo().await.unwrap().kept, ["dist.tar"]);

    fx.write("../outside", "old words");
    agent.shell("touch -t 202001010000 ../outside");
    let edit = mm_tests::json!({"path": "inside", "old": "old", "new": "new"});
    let calls = [
        crate::scenario::bash("mv ../outside inside"),
        mm_tests::call("edit", edit),
    ];
    fx.server
        .script(calls.into_iter().chain([mm_tests::text("Done.")]));
    agent.session.turn("Move it").await.completed();
    agent.session.undo().await.unwrap();
    assert_eq!(fx.read("inside"), "old words");
}

#[tokio::test]
async fn a_file_that_stops_being_ignored_is_not_taken_for_new() {
    let agent = Agent::new("full").await;
    agent.fx.write(".gitignore", "build/\n");
    agent.fx.write("build/deep/file", "precious");
    agent.bash("rm .gitignore").await.ok();

    let undone = agent.session.undo().await.unwrap();

    assert_eq!(
        (undone.restored, undone.deleted),
        (vec![".gitignore".into()], vec![])
    );
    assert_eq!(agent.fx.read("build/deep/file"), "precious");
}

#[tokio::test]
async fn credentials_are_never_copied() {
    let mut fx = mm_tests::Fixture::new();
    fx.project = fx.home.clone();
    fx.write(".ssh/id_ed25519", "hunter2");
    fx.write("notes", "plain words");
    let agent = Agent::with(fx, "full").await;

    let used = agent.bash("touch .ssh/new").await;

    assert_contains!(used.0.notice_text(), ".ssh");
    assert_contains!(super::saved_contents(&agent), "plain words");
    assert_lacks!(super::saved_contents(&agent), "hunter2");
}

#[tokio::test]
async fn a_project_among_the_credentials_is_not_copied() {
    let mut fx = mm_tests::Fixture::new();
    fx.project = fx.home.join(".ssh");
    fx.write("work_key", "hunter2");
    let agent = Agent::with(fx, "full").await;

    let used = agent.bash("echo more >> work_key").await;

    assert_contains!(used.0.notice_text(), "work_key");
    let stored = agent.shell(r#"find "$XDG_DATA_HOME"/mm/checkpoints -type f"#);
    assert_lacks!(stored, "objects");
}

#[tokio::test]
async fn a_project_past_the_limit_says_so_and_edits_are_still_covered() {
    let agent = Agent::new("full").await;
    let fx = &agent.fx;
    fx.write("a", "old");
    agent.shell("mkdir ../many; cd ../many; touch 0 1");
    for number in 2..=100_000 {
        let file = |number: u32| fx.root.join(format!("many/{number}"));
        std::fs::hard_link(file(number % 2), file(number)).unwrap();
    }
    let outgrown = agent.bash("echo new > a; mv ../many .").await;
    assert_contains!(outgrown.0.notice_text(), "too large");
    assert_eq!(agent.session.undo().await.unwrap().restored, ["a"]);

    agent.edit("a", "old", "edited").await.ok();
    assert_contains!(agent.bash("touch b").await.0.notice_text(), "100,000");
    assert_contains!(
        agent.session.undo().await.unwrap().notes.concat(),
        "100,000"
    );
    assert_eq!(fx.read("a"), "edited");
    agent.session.undo().await.unwrap();
    assert_eq!(fx.read("a"), "old");
}

#[tokio::test]
async fn a_file_comes_back_with_its_owner() {
    let agent = Agent::new("full").await;
    let file = agent.fx.write("theirs", "old");
    // Only root can give a file away. For others this checks their own id.
    _ = std::os::unix::fs::chown(&file, Some(1234), Some(5678));
    let owner = || file.metadata().map(|it| (it.uid(), it.gid())).unwrap();
    let before = owner();
    agent.bash("rm theirs").await.ok();

    agent.session.undo().await.unwrap();

    assert_eq!(owner(), before);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_full_disk_each_file_stays_whole_and_a_second_try_finishes() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let fx = mm_tests::Fixture::new();
    let mut shell = fx.command("sh");
    shell
        .args(["-c", r#"trap '' XFSZ; exec "$0""#])
        .arg(mm_tests::binary("mmd"));
    fx.start_with(shell).await;
    let agent = Agent::with(fx, "full").await;
    let fx = &agent.fx;
    let limit_files_to = |current| {
        let pid = Pid::from_raw(fx.pid().unwrap().cast_signed());
        prlimit(
            pid,
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap();
    };
    let long = "old\n".repeat(50_000);
    fx.write("a", "old\n");
    fx.write("b", &long);
    agent.bash("echo new | tee a b").await.ok();

    limit_files_to(Some(100_000));
    assert_contains!(
        agent.session.undo().await.unwrap_err().message(),
        "cannot restore b"
    );
    assert_eq!(agent.shell("ls -A; cat a b"), "a\nb\nold\nnew\n");
    limit_files_to(None);

    assert_eq!(agent.session.undo().await.unwrap().restored, ["a", "b"]);
    assert_eq!(fx.read("b"), long);
    redo(&agent.session).await.unwrap();
    assert_eq!(agent.shell("cat a b"), "new\nnew\n");
}
