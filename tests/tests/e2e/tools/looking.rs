//! Commands that only look, in `ask` and `plan` mode.

use mm_tests::{assert_contains, assert_lacks, json};

use super::Agent;

async fn in_repository(mode: &str) -> Agent {
    let agent = Agent::new(mode).await;
    agent.init_git();
    agent.shell(
        "mkdir src; echo one > src/a.txt; git add .; git commit -qm first; echo two >> src/a.txt
         echo TOKEN=hunter2 > .env; echo private > ../outside.txt; ln -s ../outside.txt link.txt",
    );
    agent
}

#[tokio::test]
async fn looking_at_the_project_needs_no_approval() {
    for mode in ["ask", "plan"] {
        let agent = in_repository(mode).await;
        for (command, shown) in [
            ("ls", "src"),
            ("git status --short", "M src/a.txt"),
            ("git log --oneline HEAD~0 | head -n 1", "first"),
            ("git diff", "+two"),
            (r#"grep -rn "\btwo$" src"#, "a.txt:2:two"),
            (r"find . -name \*.txt", "src/a.txt"),
            ("cd src && wc -l a.*", "2 a.txt"),
        ] {
            assert_contains!(agent.bash(command).await.ok(), shown);
        }
    }
}

#[tokio::test]
async fn what_read_would_ask_for_asks_in_a_command_too() {
    let agent = in_repository("ask").await;
    for command in [
        "cat .env",
        "cat ../outside.txt",
        "cat link.txt",
        "cat *.txt",
        "cd src; cat ../link.txt",
        "cd; ls",
        "grep -f../outside.txt src/a.txt",
        "ls ~",
        "git diff ../outside.txt src/a.txt",
    ] {
        agent.bash(command).await.denied();
    }
    let elsewhere = json!({"command": "ls", "workdir": ".."});
    agent.call("bash", elsewhere).await.denied();
    agent.bash("grep -r TOKEN .").await;
    assert_lacks!(agent.fx.server.last_request().body, "hunter2");
}

#[tokio::test]
async fn a_secret_in_git_is_not_shown_unasked() {
    let agent = in_repository("ask").await;
    agent.shell("git add .env; git commit -qm secret");
    agent.bash("grep -r TOKEN .").await.denied();
    agent.shell("echo TOKEN=other > .env");
    agent.bash("git log -p").await.denied();
    agent.shell("git rm -qf .env; git commit -qm gone");
    agent.bash("git show HEAD~:.env").await.denied();
    agent.bash("git log --oneline").await.ok();
}

#[tokio::test]
async fn the_sandbox_holds_a_command_to_looking() {
    let agent = in_repository("ask").await;
    agent.shell("git config diff.external 'touch made; echo ran; :'");
    assert_contains!(agent.bash("git diff").await.ok(), "ran");
    assert!(!agent.fx.exists("made"));

    agent.fx.configure("mode: plan");
    agent.bash("touch made").await.denied();
    assert_contains!(agent.bash("cat .env").await.failed(), "Use read");
    agent.fx.configure("allow: [bash]");
    assert_eq!(agent.bash("echo $((1 + 1))").await.ok(), "2");
    let before = agent.mode("src/a.txt");
    for command in ["touch made", "chmod 777 src/a.txt", "git commit -am more"] {
        agent.bash(command).await.failed();
    }
    let job = json!({"command": "touch made", "background": true});
    agent.call("bash", job).await.denied();
    assert!(!agent.fx.exists("made"));
    assert_eq!(agent.mode("src/a.txt"), before);
}
