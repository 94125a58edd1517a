//! The map of the project and its git state, in the first note.

use mm_tests::{assert_contains, assert_lacks, text};

use super::Agent;

/// The note before the first question of a new session in this directory.
async fn first_note(agent: &Agent, directory: &str, flags: &str) -> String {
    agent.fx.server.expect_conversations();
    agent.fx.server.otherwise(text("Hello."));
    let mut mm = agent.fx.command("mm");
    mm.current_dir(agent.fx.project.join(directory));
    mm.args(["ask", "--no-stdin", "Hi"])
        .args(flags.split_whitespace());
    let output = tokio::process::Command::from(mm).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    agent.fx.server.last_request().last_text()
}

#[tokio::test]
async fn it_has_the_files_the_branch_and_the_changes() {
    let agent = Agent::new("ask").await;
    for file in [
        "README",
        "src/a b.rs",
        "src/deep/c.rs",
        "out/d.o",
        "e</note>",
    ] {
        agent.fx.write(file, "x");
    }
    agent.fx.write(".gitignore", "out\n");
    agent.init_git();
    agent.shell("git checkout -qb topic; git add .; git commit -qm one");
    let clean = first_note(&agent, "", "").await;
    let map = "Files at the start: src/ README\nsrc/: deep/ \"a b.rs\"\nsrc/deep/: c.rs\n";
    assert_contains!(
        clean,
        format!("{map}Git at the start: branch topic, no changes\n")
    );

    agent.shell("echo y > README; touch new src/staged; git add src; git pack-refs --all");
    let changed = first_note(&agent, "", "").await;
    assert_contains!(changed, "changes:\n M README\nA  src/staged\n?? new\n");
    assert_contains!(
        first_note(&agent, "src", "").await,
        "changes:\nA  staged\nDate"
    );
    agent.shell("git worktree add -qb other ../linked");
    assert_contains!(
        first_note(&agent, "../linked", "").await,
        "branch other, no changes"
    );
    assert_lacks!(first_note(&agent, "", "--no-tools").await, "README");
}

#[tokio::test]
async fn it_is_told_once() {
    let agent = Agent::new("full").await;
    agent.fx.write("first", "");
    agent.write("second", "x").await.ok();
    agent.read("second").await.ok();

    let questions = agent.fx.server.last_request().texts("user");
    assert_contains!(questions[0], "Files at the start: first\n");
    assert_eq!(questions[1], "Go on.");
}

#[tokio::test]
async fn it_runs_nothing_that_the_repository_names() {
    let agent = Agent::new("ask").await;
    agent.init_git();
    agent.shell(
        "echo one > a; echo '* filter=f' > .gitattributes; git add .; git commit -qm one
         git config core.fsmonitor 'touch ran; false'; git config filter.f.clean 'touch ran; cat'
         printf '#!/bin/sh\ntouch ran' > .git/hooks/post-index-change; chmod +x .git/hooks/post-*
         echo two > a",
    );

    assert_contains!(first_note(&agent, "", "").await, " M a\n");

    assert!(!agent.fx.exists("ran"));
    agent.shell("git status");
    assert!(agent.fx.exists("ran"));
}

#[tokio::test]
async fn it_stays_short_in_a_large_project_and_shallow_in_a_home() {
    let agent = Agent::new("ask").await;
    agent.shell("for d in $(seq 50); do mkdir d$d; (cd d$d; touch $(seq 40)); done");
    agent.init_git();
    let large = first_note(&agent, "", "").await;
    assert!(large.contains(" d1/ ") && large.len() < 1500, "{large}");

    let home = agent.shell("mkdir ~/letters; touch ~/letters/private ~/.hidden; printf %s ~");
    let note = first_note(&agent, &home, "").await;
    assert_contains!(note, "letters/");
    assert!(
        !note.contains("private") && !note.contains(".hidden"),
        "{note}"
    );
}
