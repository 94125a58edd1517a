//! Suspended daemons, deep homes and full disks.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use futures_util::future::join_all;
use mm_tests::{Fixture, Gate, Reply, Signal, assert_contains, eventually, signal, text};

use crate::scenario::prose;

#[tokio::test]
async fn a_suspended_daemon_is_named_while_a_slow_one_is_waited_for() {
    let (slow, summary) = (Fixture::new(), Gate::new());
    slow.server.expect_conversations();
    let held = Reply::new().hold(&summary).text("They talked.");
    slow.server.script([text("One."), text("Two."), held]);
    for seed in 0..2 {
        slow.session("s").await.turn(&prose(seed, 5000)).await;
    }
    let compact = slow.spawn(["compact", "s"]);
    summary.reached().await;

    let (fx, answer) = (Fixture::new(), Gate::new());
    fx.server.script([text("Half").hold(&answer)]);
    let mut running = Vec::new();
    for command in ["ask --json --no-stdin -s s Go", "watch --json s"] {
        let mut mm = fx.spawn(command.split(' '));
        mm.wait_for("Half").await;
        running.push(mm);
    }
    let pid = fx.pid().unwrap();

    signal(pid, Signal::STOP);

    let later = [
        "ask Hi",
        "sessions",
        "daemon status",
        "daemon stop",
        "acp",
        "-s s",
    ];
    running.extend(later.map(|command| fx.spawn(command.split(' '))));
    for output in join_all(running.into_iter().map(|mm| mm.finish())).await {
        assert_contains!(output.exits(1).stderr, format!("kill -CONT {pid}"));
    }
    signal(pid, Signal::CONT);
    fx.mm(["show", "s"]).await.success();
    // By now the compaction has waited longer than the commands that gave up.
    summary.release();
    compact.finish().await.success();
}

#[tokio::test]
async fn a_home_too_deep_for_a_socket_gets_a_private_one_elsewhere() {
    for has_runtime_directory in [false, true] {
        let mut fx = Fixture::new();
        let home = fx.root.join("h".repeat(150));
        fx.env.retain(|name, _| !name.starts_with("XDG_"));
        fx.set_env("HOME", &home);
        fx.set_env("MM_CONFIG", fx.config.clone());
        if has_runtime_directory {
            fx.set_env("XDG_RUNTIME_DIR", home.join("run"));
        }
        fx.paths.data = home.join(".local/share/mm");
        fx.set_env("XDG_DATA_HOME", home.join(".local/share"));
        fx.server.otherwise(text("Here."));

        for _ in 0..2 {
            assert_eq!(
                fx.mm(["ask", "-s", "s", "Hi"]).await.success().stdout,
                "Here.\n"
            );
        }

        let status = fx.mm(["daemon", "status", "--json"]).await.json();
        let directory = Path::new(status["socket"].as_str().unwrap())
            .parent()
            .unwrap();
        let mode = fs::metadata(directory).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o700);
        fx.mm(["daemon", "stop"]).await.success();
        eventually("the socket's directory to go", async || !directory.exists()).await;
    }
}

/// The disk is a small tmpfs in a mount namespace of the test's own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn rm_frees_room_on_a_disk_with_none() {
    let fx = Fixture::with(crate::scenario::windowed(
        mm_tests::Dialect::LlamaCpp,
        1 << 24,
    ));
    fx.server.expect_conversations();
    fx.server.otherwise(text("Noted."));
    let large = fx.session("large").await;
    for _ in 0..3 {
        large.turn(&"quince ".repeat(300_000)).await.completed();
    }
    large.fork("copy", 0).await.unwrap();
    fx.session("kept").await.turn("Medlar").await.completed();
    fx.terminate().await;
    let script = r#"
        cp -a "$1" saved && mount -t tmpfs -o size=64m disk "$1" && cp -a saved/. "$1" || exit
        trap '"$0" daemon stop' EXIT
        free() { stat -f -c %a "$1"; }
        # The first removal has to start the daemon, and the second finds it running.
        for name in large copy; do
            cat /dev/zero >>"$1/filler"
            [ "$(free "$1")" = 0 ] && "$0" rm $name && [ "$(free "$1")" -gt 1000 ] || exit
        done
        ! grep -rl quince "$1" && "$0" ask -s kept Again && "$0" show kept
    "#;
    let mut shell = fx.command("unshare");
    shell.args(["--map-root-user", "--mount", "sh", "-c", script]);
    shell.arg(mm_tests::binary("mm")).arg(&fx.paths.data);

    let output = mm_tests::Process::spawn(shell).finish().await;

    assert_contains!(output.success().stdout, "Medlar");
}
