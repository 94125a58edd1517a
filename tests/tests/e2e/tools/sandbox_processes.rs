//! What sandboxed commands leave running, and how it ends.

use mm_tests::{is_running, json};

use super::{Agent, ends};

#[tokio::test]
async fn the_model_can_stop_its_server_as_it_is_told_to() {
    let agent = Agent::new("auto").await;
    // `timeout` leaves the shell's process group.
    let started = agent.bash("timeout 600 sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done").await;
    let advice = started.ok().split('`').nth(1).expect("a note");

    let pid = agent.pid_in("pid").await;

    agent.bash(advice).await.ok();

    ends(pid).await;
}

#[tokio::test]
async fn a_command_can_stop_what_an_earlier_one_started() {
    let agent = Agent::new("auto").await;
    agent.bash("sleep 600 & echo $! > pid").await.ok();
    let pid = agent.pid_in("pid").await;

    agent.bash("kill $(cat pid)").await.ok();

    ends(pid).await;
}

#[tokio::test]
async fn nothing_outlives_its_session_or_the_daemon() {
    for ending in ["removed", "stopped", "killed"] {
        let agent = Agent::new("auto").await;
        let stray = "setsid -f sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' &>/dev/null";
        agent.bash(stray).await.ok();
        let pid = agent.pid_in("pid").await;
        assert!(is_running(pid));

        match ending {
            "removed" => agent.session.delete().await,
            "stopped" => _ = agent.fx.terminate().await,
            _ => agent.fx.kill().await,
        }

        ends(pid).await;
    }
}

#[tokio::test]
async fn the_users_own_edit_is_not_blamed_on_a_background_command() {
    let agent = Agent::new("auto").await;
    let server = json!({"command": "sleep 600", "background": true});
    agent.call("bash", server).await.ok();

    agent.fx.configure("max_commands: 9");

    let used = agent.bash("true").await;
    assert_eq!((used.ok(), &*used.0.notice_text()), ("[No output]", ""));
}
