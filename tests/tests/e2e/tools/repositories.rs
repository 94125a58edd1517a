//! What a sandboxed command can and cannot do to a repository's history, hooks and configs.

use mm_tests::{assert_contains, assert_lacks, call, eventually, json};

use super::{Agent, ends};

/// Packed and loose history, with an unmerged branch, a tag and two stashes.
async fn agent_with_history() -> Agent {
    let agent = Agent::new("auto").await;
    agent.init_git();
    agent.shell(
        "git checkout -qb trunk; echo 1 > a; git add a; git commit -qm one; git tag v1; git gc -q
         git checkout -qb side; echo 2 > a; git commit -qam two; git checkout -q trunk
         echo 3 > a; git commit -qam three; for n in 4 5; do echo $n > a; git stash -q; done",
    );
    agent
}

impl Agent {
    fn history(&self) -> String {
        self.shell("git fsck --no-dangling; git show-ref --head; git stash list; git reflog; git status -s")
    }
}

#[tokio::test]
async fn ordinary_work_runs_unasked() {
    let agent = agent_with_history().await;
    for command in [
        "echo b > b && git add b && git commit -qm b && git commit -q --amend -m better",
        "git checkout -qb topic && mkdir d && git mv b d && git commit -qm moved",
        "git rebase -q --onto trunk~ trunk~ && git checkout -q trunk && git merge -q topic",
        "git branch -d topic && git branch other && git tag v2",
        "echo c > a && git stash -q",
        "git stash pop -q && git reset -q --hard HEAD~",
        "git gc -q",
        "git init -q new && cd new && git config user.name me && git clone -q .. copy",
    ] {
        let used = agent.bash(command).await;
        used.ok();
        assert_eq!(used.0.notice_text(), "", "{command}");
    }
    assert_lacks!(agent.history(), "refs/heads/topic");
    assert_eq!(agent.shell("git stash list").lines().count(), 2);
}

#[tokio::test]
async fn destroyed_history_comes_back() {
    let agent = agent_with_history().await;
    let before = agent.history();
    for command in [
        "rm -rf .git",
        "mv .git gone",
        "find .git -type f -delete",
        "rm -rf .git/objects/*",
        "rm -r .git/refs/heads .git/logs",
        "rm .git/refs/heads/trunk",
        "rm .git/refs/heads/trunk .git/logs/refs/heads/trunk",
        "find .git -type f -exec truncate -s 0 {} +",
        "git branch -D side",
        "git tag -d v1",
        "git stash clear",
        "git stash drop",
        "git update-ref -d refs/heads/side; git reflog expire --expire=now --all; git gc -q --prune=now",
    ] {
        agent.bash(command).await.failed();
        assert_eq!(agent.history(), before, "{command}");
    }
}

#[tokio::test]
async fn starting_afresh_keeps_the_old_commits() {
    let agent = agent_with_history().await;
    let afresh = "rm -rf .git; echo 'ref: refs/heads/trunk' > .git/HEAD; mkdir .git/objects .git/refs; \
                  git add a; git commit -qm afresh";

    agent.bash(afresh).await.failed();

    assert_eq!(agent.shell("git log --format=%s trunk"), "three\none\n");
}

#[tokio::test]
async fn nested_repositories_and_large_packs_survive() {
    let agent = Agent::new("auto").await;
    agent.shell(
        "git init -q vendor/lib; cd vendor/lib; head -c 2000000 /dev/urandom > big; git add big
         git -c user.name=a -c user.email=a@invalid commit -qm big; git gc -q
         git clone -q --bare . ../../bare",
    );

    agent.bash("mv vendor v; rm -rf vendor bare").await.failed();

    for repository in ["vendor/lib", "bare"] {
        let log = agent.shell(&format!("cd {repository}; git fsck; git log --format=%s"));
        assert_eq!(log, "big\n");
    }
}

#[tokio::test]
async fn history_comes_back_after_a_cancel_or_a_crash() {
    for crashes in [false, true] {
        let agent = agent_with_history().await;
        let before = agent.history();
        let command = "rm -rf .git; echo $$ > pid; sleep 600";
        (agent.fx.server).script([call("bash", json!({"command": command}))]);
        let turn = agent.session.ask("Go on.").await;
        let pid = agent.pid_in("pid").await;

        if crashes {
            agent.fx.kill().await;
            ends(pid).await;
            agent.fx.start().await;
        } else {
            agent.session.cancel(turn).await;
            agent.session.finish(turn).await;
        }

        agent.shell("rm pid");
        assert_eq!(agent.history(), before);
    }
}

#[tokio::test]
async fn what_runs_on_cannot_write_to_git_but_the_user_can() {
    let later = "until [ -e go ]; do sleep 0.01; done; echo .. > .git/commondir; rm -rf .git; echo $$ > pid";
    for arguments in [
        json!({"command": format!("({later}) &")}),
        json!({"command": format!("exec 3> .git/open; ({later}) &")}),
        json!({"command": format!("(trap '' TERM; touch set; {later}) & until rm set; do :; done; trap '' TERM; kill 0; kill -9 0; true")}),
        json!({"command": later, "background": true}),
    ] {
        let agent = agent_with_history().await;
        agent.call("bash", arguments).await.ok();
        agent.shell("git branch -D side");
        let before = agent.history();

        agent.fx.write("go", "");
        agent.pid_in("pid").await;

        agent.bash("rm go pid").await.ok();
        assert_eq!(agent.history(), before);
    }
}

#[tokio::test]
async fn hooks_configs_and_settings_are_read_only() {
    let agent = Agent::new("auto").await;
    agent.init_git();
    agent.shell(
        "mkdir -p .git/hooks tools/hooks api; git init -q nested; echo {} | tee mm.yaml api/mm.yaml
         printf '[Core]\\r\\n HooksPath = \"tools/hooks\" ; ours\\r\\n' > shared
         git config include.path ../shared; touch check; ln -s ../../check .git/hooks/pre-push",
    );
    let state = "cat .git/config nested/.git/config shared check mm.yaml api/mm.yaml; ls .git/hooks tools/hooks";
    let before = agent.shell(state);
    for command in [
        "echo x > .git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "git -C nested config alias.st '!x'",
        "echo x >> shared",
        "echo x > tools/hooks/pre-commit",
        "mv tools old",
        "echo x > check",
        "sed -i s/{}/x/ mm.yaml",
        "rm api/mm.yaml",
    ] {
        agent.bash(command).await.failed();
        assert_eq!(agent.shell(state), before, "{command}");
    }
}

#[tokio::test]
async fn new_hooks_and_configs_are_set_aside() {
    let agent = Agent::new("auto").await;
    agent.init_git();
    agent.shell("rm -rf .git/hooks");
    for (command, file) in [
        (
            "mkdir .git/hooks; echo x > .git/hooks/pre-commit",
            ".git/hooks",
        ),
        ("echo ../other > .git/commondir", ".git/commondir"),
        (
            "git init -q a; echo x > a/.git/hooks/pre-push",
            "a/.git/hooks/pre-push",
        ),
    ] {
        assert_contains!(agent.bash(command).await.failed(), "set it aside");
        assert!(!agent.fx.exists(file) && agent.fx.exists(format!("{file}.blocked")));
    }

    let configure = "git init -q b; cd b; git config user.name me; git config core.pager x; \
                     printf '[core]fsmonitor=x\\nFsMonitor=y' >> .git/config";
    agent.bash(configure).await.failed();
    let config = agent.shell("git -C b config --local --list");
    assert_contains!(config, "user.name=me");
    assert_lacks!(config, "pager");
    assert_lacks!(config, "fsmonitor");
}

#[tokio::test]
async fn a_missing_hooks_directory_in_the_work_tree_makes_commands_ask() {
    let agent = Agent::new("auto").await;
    agent.init_git();
    agent.shell("git config core.hooksPath ours");

    assert_contains!(agent.bash("mkdir ours").await.denied(), "could create ours");
}

#[tokio::test]
async fn the_copy_follows_the_users_own_gc() {
    let agent = agent_with_history().await;
    agent.bash("true").await.ok();
    agent.shell("git gc -q");
    let (before, objects) = (agent.history(), agent.shell("git count-objects"));

    agent.bash("rm -rf .git").await.failed();

    assert_eq!(agent.history(), before);
    assert_eq!(agent.shell("git count-objects"), objects);
}

#[tokio::test]
async fn a_hook_that_appears_after_the_call_is_set_aside_too() {
    const HOOK: &str = "late/.git/hooks/pre-commit";
    for next in ["call", "turn", "exit", "removal"] {
        let agent = Agent::new("auto").await;
        let rest = if next == "exit" { "" } else { "sleep 600" };
        let later = format!(
            "until [ -e go ]; do sleep 0.01; done; git init -q late; echo x > {HOOK}; touch made; {rest}"
        );
        agent
            .bash(&format!("setsid -f sh -c '{later}' &>/dev/null"))
            .await
            .ok();
        agent.fx.write("go", "");
        eventually("the hook", async || agent.fx.exists("made")).await;

        match next {
            "call" => {
                let used = agent.bash(&format!("test ! -e {HOOK}")).await;
                used.ok();
                assert_contains!(used.0.notice_text(), "set it aside");
            }
            "turn" => assert_contains!(agent.read("go").await.0.notice_text(), "set it aside"),
            "exit" => eventually("a check", async || !agent.fx.exists(HOOK)).await,
            _ => agent.session.delete().await,
        }

        assert!(!agent.fx.exists(HOOK) && agent.fx.exists(format!("{HOOK}.blocked")));
    }
}

#[tokio::test]
async fn git_works_in_a_linked_worktree_and_spares_the_main_one() {
    let agent = Agent::new("auto").await;
    agent.shell(
        "git init -q -b trunk ../main; cd ../main; git config user.name a; git config user.email a@invalid
         mkdir -p .git/hooks; git commit -q --allow-empty -m one; git tag v1
         git worktree add -q ../other; git worktree add -q -b topic \"$OLDPWD\"",
    );

    let work = "echo a > a && git add a && git commit -qm two && echo b > a && git stash -q && git checkout -qb next";
    assert_eq!(agent.bash(work).await.ok(), "[No output]");
    assert_eq!(
        agent.shell("git -C ../main log --format=%s next"),
        "two\none\n"
    );

    let before = agent.history();
    for command in [
        "touch ../main/file",
        "echo x > ../main/.git/hooks/pre-commit",
        "git config core.pager x",
        "echo '[core] pager=x' > ../main/.git/config.worktree",
        "echo x > ../main/.git/worktrees/other/commondir",
        "git -C ../main symbolic-ref HEAD refs/heads/topic",
        "rm -rf ../main/.git",
    ] {
        agent.bash(command).await.failed();
        assert_eq!(agent.history(), before, "{command}");
    }
}

#[tokio::test]
async fn a_planted_pointer_opens_no_other_repository() {
    let agent = Agent::new("auto").await;
    agent.shell(
        "git init -q ../main; cd ../main; git -c user.name=a -c user.email=a@invalid commit -q --allow-empty -m one
         git worktree add -q ../other",
    );

    agent
        .attempt("echo 'gitdir: ../main/.git/worktrees/other' > .git")
        .await;

    assert_contains!(
        agent.attempt("git branch planted").await,
        "Permission denied"
    );
}
