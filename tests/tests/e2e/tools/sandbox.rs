//! Each rule of the sandbox, on files, sockets and processes that the test made.

use std::{
    collections::BTreeMap,
    env, fs,
    io::ErrorKind,
    net::{TcpListener, UdpSocket},
    os::unix::net::UnixListener,
    thread,
};

use mm_proto::v1::Decision;
use mm_tests::{Fixture, Process, assert_contains, assert_lacks, binary, call, json, text};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::runtime::Runtime;

use super::{Agent, Used, ends};

impl Agent {
    /// The output of a command that may fail. It ends well, so that no second run is offered.
    async fn attempt(&self, command: &str) -> String {
        let used = self.bash(&format!("{command}; true")).await;
        used.ok().into()
    }
}

#[tokio::test]
async fn writes_only_to_the_project_its_own_tmp_and_configured_paths() {
    let agent = Agent::new("auto").await;
    agent.fx.configure("sandbox: {writable: ['~/granted', up]}");
    agent.fx.write("../home/granted/old", "");
    agent.fx.write("../outside", "kept");
    agent.shell("ln -s ../tmp up");

    let allowed = "mkdir d && echo a > d/a && mv d/a $TMPDIR && cp $TMPDIR/a ~/granted && \
                   cat ~/granted/a ../outside <(echo) 2>/dev/null >/dev/stdout";
    assert_eq!(agent.bash(allowed).await.ok(), "a\nkept");
    for command in [
        "echo > ../outside",
        "touch ../tmp/new",
        "mkdir ~/new",
        "rm ../outside",
        "mv ../outside .",
        "truncate -s 0 ../outside",
        "ln -s ../outside soft; echo > soft",
    ] {
        assert_contains!(agent.attempt(command).await, "Permission denied");
    }
    agent.attempt("ln ../outside hard && echo > hard").await;
    assert_eq!(agent.fx.read("../outside"), "kept");
}

#[tokio::test]
async fn cannot_read_credentials_or_mms_data() {
    let agent = Agent::new("auto").await;
    for file in [
        ".ssh/id",
        ".aws/credentials",
        ".config/gh/hosts.yml",
        "../dotfiles/netrc",
    ] {
        agent.fx.write(agent.fx.home.join(file), "hunter2");
    }
    agent
        .fx
        .write(agent.fx.paths.data.join("planted"), "hunter2");
    agent.fx.write("../home/.config/other", "plain");
    agent.shell("ln -s ../dotfiles/netrc ~/.netrc; ln -s .ssh ~/keys; ln -s ~/.ssh/id link");

    assert_eq!(agent.bash("cat ~/.config/other").await.ok(), "plain");
    for file in [
        "~/.ssh/id",
        "~/.aws/credentials",
        "~/.config/gh/hosts.yml",
        "~/.netrc",
        "~/keys/id",
        "link",
        "~/.local/share/mm/planted",
        "~/.config/mm/config.yaml",
        "/proc/$PPID/environ",
    ] {
        let output = agent.attempt(&format!("cat {file}")).await;
        assert_contains!(output, "Permission denied");
    }
    let moved = agent.attempt("ln ~/.ssh/id hard; mv ~/.ssh .; cat hard .ssh/id");
    assert_lacks!(moved.await, "hunter2");
}

#[tokio::test]
async fn has_no_network_unless_the_settings_allow_it() {
    let agent = Agent::new("auto").await;
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let ports = [("tcp", tcp.local_addr()), ("udp", udp.local_addr())];
    let commands =
        ports.map(|(kind, at)| format!("echo >/dev/{kind}/127.0.0.1/{}", at.unwrap().port()));

    for command in &commands {
        assert_contains!(agent.attempt(command).await, "Permission denied");
    }
    agent.fx.configure("sandbox: {network: true}");
    for command in &commands {
        agent.bash(command).await.ok();
    }
    tcp.accept().unwrap();
    assert_eq!(udp.recv(&mut [0; 8]).unwrap(), 1);
}

#[tokio::test]
async fn cannot_reach_the_daemon_or_another_unix_socket_even_with_network() {
    let agent = Agent::new("auto").await;
    agent.fx.configure("sandbox: {network: true}");
    let listener = UnixListener::bind(agent.fx.project.join("other.sock")).unwrap();
    listener.set_nonblocking(true).unwrap();
    let sessions = format!("{} sessions --json", binary("mm").display());
    assert_contains!(agent.shell(&sessions), agent.session.id);

    for command in [&sessions, &format!("MM_SOCKET=other.sock {sessions}")] {
        let output = agent.attempt(&format!("{command} || echo refused")).await;
        assert!(output.ends_with("refused"), "{output}");
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn cannot_signal_other_processes_or_use_roots_powers() {
    let agent = Agent::new("auto").await;
    let mut command = agent.fx.command("sh");
    command.args(["-c", "echo $$; exec cat"]);
    let mut bystander = Process::spawn(command);
    let pid = bystander.line().await;

    assert_contains!(agent.attempt(&format!("kill {pid}")).await, "not permitted");
    assert_contains!(agent.attempt("touch a; chown 1 a").await, "not permitted");
    bystander.finish().await.success();
}

#[tokio::test]
async fn the_clients_variables_reach_only_the_confined_process() {
    let mut fx = Fixture::new();
    fx.start().await;
    // The loader of each process that gets this variable complains of it.
    fx.set_env("LD_PRELOAD", "planted.so");
    let agent = Agent::with(fx, "auto").await;

    let used = agent.bash("echo is $LD_PRELOAD").await;

    assert_contains!(used.ok(), "is planted.so");
    assert_eq!(used.ok().matches("cannot be preloaded").count(), 1);
}

#[tokio::test]
async fn a_blocked_command_runs_outside_once_approved() {
    let Agent { fx, session } = &Agent::new("auto").await;
    let mut follower = session.follow().await;
    for decision in [Decision::Deny, Decision::Once] {
        let touch = call("bash", json!({"command": "touch ../made"}));
        fx.server.script([touch, text("Done.")]);
        let turn = session.ask("Go.").await;
        let (approval, asked) = follower.approval().await;
        assert_contains!(asked.reason, "Permission denied");
        assert!(asked.rules.is_empty());

        session.approve(approval, decision).await.unwrap();

        follower.turn(turn).await;
        assert_eq!(fx.exists("../made"), decision == Decision::Once);
    }
}

#[tokio::test]
async fn an_ordinary_failure_is_only_a_result() {
    let Agent { fx, session } = &Agent::new("auto").await;
    (fx.server).script([
        call("bash", json!({"command": "ls missing"})),
        text("Done."),
    ]);
    let used = Used(session.finish(session.ask("Go.").await).await);
    assert_contains!(used.failed(), "No such file");
}

#[tokio::test]
async fn git_works_and_a_change_of_its_hooks_is_reported() {
    let agent = Agent::new("auto").await;
    agent.init_git();
    let git = "echo one > a && git add a && git commit -qm first && echo two > a && git diff";
    let used = agent.bash(git).await;
    assert_contains!(used.ok(), "-one\n+two");
    assert_lacks!(used.0.notice_text(), "a command changed");

    let plant =
        "mkdir -p .git/hooks; echo > .git/hooks/pre-push; git config a.b c; echo {} > mm.yaml";
    let notices = agent.bash(plant).await.0.notice_text();
    assert_contains!(notices, "changed .git/config, .git/hooks/pre-push, mm.yaml");
}

#[tokio::test]
async fn such_a_change_is_reported_also_of_a_cancelled_or_background_command() {
    let agent = Agent::new("auto").await;
    let command = "echo {} > mm.yaml; echo $$ > pid; sleep 600";
    agent
        .fx
        .server
        .script([call("bash", json!({"command": command}))]);
    let turn = agent.session.ask("Go on.").await;
    agent.pid_in("pid").await;
    agent.session.cancel(turn).await;
    assert_contains!(
        agent.session.finish(turn).await.notice_text(),
        "changed mm.yaml"
    );

    let later = "(until [ -e go ]; do sleep 0.01; done; rm mm.yaml; echo $$ > done) &";
    agent.bash(later).await.ok();
    agent.fx.write("go", "");
    agent.pid_in("done").await;
    assert_contains!(agent.read("go").await.0.notice_text(), "changed mm.yaml");
}

#[tokio::test]
async fn the_model_can_stop_its_server_as_it_is_told_to() {
    let agent = Agent::new("auto").await;
    // `timeout` leaves the shell's process group.
    let started = agent.bash("timeout 600 sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done").await;
    let advice = started.ok().split('`').nth(1).expect("a note");

    agent.bash(advice).await.ok();

    ends(agent.pid_in("pid").await).await;
}

#[tokio::test]
async fn works_after_an_upgrade_has_replaced_the_daemons_file() {
    let fx = Fixture::new();
    let installed = fx.root.join("mmd");
    // Copied by another process: a file that this one had open for writing might not start.
    let copied = fx.command("cp").arg(binary("mmd")).arg(&installed).status();
    assert!(copied.unwrap().success());
    fx.start_with(fx.command(installed.to_str().unwrap())).await;
    let agent = Agent::with(fx, "auto").await;

    fs::remove_file(&installed).unwrap();
    agent.fx.write(&installed, "another release");

    assert_contains!(agent.attempt("touch ../made").await, "Permission denied");
}

#[tokio::test]
async fn without_landlock_auto_says_so_and_asks() {
    let fx = Fixture::new();
    // A filter binds the thread that applies it, and what that thread starts.
    let start_as_on_an_old_kernel = || {
        let calls = BTreeMap::from([(libc::SYS_landlock_create_ruleset, Vec::new())]);
        let missing = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        let architecture = env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, architecture);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        Runtime::new().unwrap().block_on(fx.start());
    };
    thread::scope(|scope| _ = scope.spawn(start_as_on_an_old_kernel));
    let agent = Agent::with(fx, "auto").await;

    assert_contains!(agent.bash("touch made").await.denied(), "Landlock");
    assert!(!agent.fx.exists("made"));
    agent.write("edited", "").await.ok();
}
