//! Commands: their output, their environment, and how they end.

use mm_proto::v1::{Outcome, follow_response::Item};
use mm_tests::{Fixture, assert_contains, assert_lacks, call, eventually, is_running, json, text};

use super::{Agent, ends};

#[tokio::test]
async fn reports_both_streams_in_order_and_the_exit_code() {
    let agent = Agent::new("full").await;
    let used = agent.bash("echo 1; echo 2 >&2; echo 3; exit 7").await;
    assert_eq!(used.failed(), "1\n2\n3\n[Exit code 7]");
    assert_eq!(agent.bash("true").await.ok(), "[No output]");
    assert_eq!(agent.bash(r"printf 'a\377b'").await.ok(), "a\u{fffd}b");
}

#[tokio::test]
async fn streams_output_while_the_command_runs() {
    let Agent { fx, session } = &Agent::new("full").await;
    let command = "echo early; until [ -e go ]; do sleep 0.01; done; echo late";
    (fx.server).script([call("bash", json!({"command": command})), text("Done.")]);
    let mut follower = session.follow().await;
    let turn = session.ask("Go.").await;

    let live = follower.until(|item| match item {
        Item::ToolOutput(output) => Some(output.text),
        _ => None,
    });
    assert_eq!(live.await, "early\n");
    fx.write("go", "");
    assert_eq!(follower.turn(turn).await.results()[0].output, "early\nlate");
}

#[tokio::test]
async fn long_output_keeps_its_ends_and_the_rest_can_be_read() {
    let agent = Agent::new("ask").await;
    agent.fx.configure("allow: ['bash(seq *)']");
    let used = agent.bash("seq 200000").await;
    let output = used.ok();
    assert!(output.len() <= 60_000);
    assert!(output.starts_with("1\n2\n") && output.ends_with("199999\n200000"));

    let mut words = output.split_whitespace();
    let file = words.find(|word| word.starts_with('/')).unwrap();
    let middle = json!({"path": file, "offset": 100_000, "limit": 1});
    assert!(
        agent
            .call("read", middle)
            .await
            .ok()
            .starts_with("100000\n")
    );

    agent.session.delete().await;
    assert!(!agent.fx.exists(file));
}

#[tokio::test]
async fn a_timeout_ends_even_a_command_that_ignores_term() {
    let agent = Agent::new("full").await;
    let command = "trap '' TERM; sleep 600 & echo $! > pid; yes";
    let used = agent
        .call("bash", json!({"command": command, "timeout": 3}))
        .await;
    assert_contains!(used.failed(), "Stopped after 3 s");
    ends(agent.pid_in("pid").await).await;
}

#[tokio::test]
async fn returns_although_a_child_holds_the_pipe() {
    let agent = Agent::new("full").await;
    for child in ["sleep 600", "while echo more; do sleep 0.01; done"] {
        let used = agent
            .bash(&format!("echo ok; {child} & echo $! > pid"))
            .await;
        assert!(used.ok().starts_with("ok\n"));
        assert_contains!(used.ok(), "Still running");
        assert!(is_running(agent.pid_in("pid").await));
    }
}

#[tokio::test]
async fn cancel_ends_what_the_turn_started_and_nothing_older() {
    let agent = Agent::new("full").await;
    agent.bash("sleep 600 & echo $! > older").await.ok();
    agent.fx.server.script([
        call("bash", json!({"command": "sleep 600 & echo $! > left"})),
        call(
            "bash",
            json!({"command": "sleep 600 & echo $! > child; wait"}),
        ),
    ]);
    let turn = agent.session.ask("Go.").await;
    let child = agent.pid_in("child").await;

    agent.session.cancel(turn).await;

    agent.session.finish(turn).await.ended(Outcome::Cancelled);
    ends(child).await;
    ends(agent.pid_in("left").await).await;
    assert!(is_running(agent.pid_in("older").await));
}

#[tokio::test]
async fn a_server_runs_until_its_session_or_daemon_ends() {
    for ending in ["remove", "stop", "kill"] {
        let agent = Agent::new("full").await;
        let command = "echo $$ > pid; until [ -e go ]; do sleep 0.01; done; echo hit; sleep 600";
        let used = agent
            .call("bash", json!({"command": command, "background": true}))
            .await;
        let (_, log) = used.ok().trim_end_matches(']').rsplit_once(' ').unwrap();
        let pid = agent.pid_in("pid").await;
        agent.fx.write("go", "");
        eventually("its output", async || agent.fx.read(log) == "hit\n").await;

        match ending {
            "remove" => agent.session.delete().await,
            "stop" => _ = agent.fx.terminate().await,
            _ => agent.fx.kill().await,
        }
        ends(pid).await;
    }
}

#[tokio::test]
async fn a_servers_log_outlasts_later_output() {
    let agent = Agent::new("full").await;
    let server = agent.bash("sleep 600 &").await;
    let (_, log) = server.ok().trim_end_matches(']').rsplit_once(' ').unwrap();
    let long = (0..17).fold(text(""), |reply, n| {
        reply.call("bash", json!({"command": format!("seq {n} 20000")}))
    });
    agent.fx.server.set(|options| options.window = 1 << 20);
    agent.fx.server.script([long, text("Done.")]);
    agent.session.turn("Go on.").await.completed();
    assert!(agent.fx.exists(log));
}

#[tokio::test]
async fn nothing_waits_for_a_person() {
    let mut fx = Fixture::new();
    for variable in ["EDITOR", "GIT_EDITOR", "PAGER"] {
        fx.set_env(variable, "sleep 600 #");
    }
    let agent = Agent::with(fx, "full").await;
    agent.init_git();
    assert_eq!(agent.bash("cat").await.ok(), "[No output]");
    assert_contains!(agent.bash("read x </dev/tty").await.failed(), "/dev/tty");
    let commit = agent.bash("git commit --allow-empty").await;
    assert_contains!(commit.failed(), "empty commit message");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_command_cannot_share_the_daemons_terminal() {
    let agent = Agent::new("full").await;
    let used = agent
        .bash("echo $$; cut -d' ' -f6 /proc/$$/stat; true")
        .await;
    let (shell, session_leader) = used.ok().split_once('\n').unwrap();
    assert_eq!(shell, session_leader);
}

#[tokio::test]
async fn the_environment_is_the_askers_without_the_key() {
    let mut fx = Fixture::new();
    fx.set_env("X", "old");
    fx.set_env("OF_THE_DAEMON", "leaked");
    fx.set_env("MY_KEY", "leaked");
    fx.configure("api_key_env: MY_KEY");
    let mut agent = Agent::with(fx, "full").await;
    let tool = agent.fx.write("../bin/tool", "#!/bin/sh\necho X=$X; env");
    agent.set_mode("../bin/tool", 0o755);

    let environment = &mut agent.session.client.caller.environment;
    let path = format!(
        "{}:{}",
        tool.parent().unwrap().display(),
        environment["PATH"]
    );
    environment.extend([("X".into(), "new".into()), ("PATH".into(), path)]);
    environment.remove("OF_THE_DAEMON");

    let used = agent.bash("tool").await;
    assert!(used.ok().starts_with("X=new\n"));
    assert_lacks!(used.ok(), "leaked");
}

#[tokio::test]
async fn a_command_runs_in_the_directory_that_it_names() {
    let agent = Agent::new("ask").await;
    agent.fx.configure("allow: ['bash(rm *)']");
    agent.shell("mkdir build ../other; touch out build/out ../other/out; ln -s ../other link");
    let remove = async |workdir| {
        let arguments = json!({"command": "rm out", "workdir": workdir});
        agent.call("bash", arguments).await
    };

    let used = remove("build").await;
    used.ok();
    let action = used.0.results()[0].action.as_ref().unwrap();
    assert_eq!(action.subject, "(in build) rm out");
    assert!(!agent.fx.exists("build/out"));

    for workdir in ["missing", "out"] {
        assert_contains!(remove(workdir).await.failed(), "not a directory");
    }
    for workdir in ["../other", "link"] {
        assert_contains!(remove(workdir).await.denied(), "outside the project");
    }
    assert!(agent.fx.exists("out") && agent.fx.exists("../other/out"));
}

#[tokio::test]
async fn a_command_has_the_askers_umask() {
    for mode in ["auto", "full"] {
        let mut agent = Agent::new(mode).await;
        for (umask, file, expected) in [(0o077, "private", 0o600), (0o002, "shared", 0o664)] {
            agent.session.client.caller.umask = Some(umask);
            agent.bash(&format!("touch {file}")).await.ok();
            assert_eq!(agent.mode(file), expected);
        }
    }
}
