//! Each rule of the sandbox, on files, sockets and processes that the test made.

use std::{collections::BTreeMap, env, fs, io::ErrorKind, os::unix::net::UnixListener, thread};

use mm_proto::v1::Decision;
use mm_tests::{Fixture, Process, assert_contains, assert_lacks, binary, call, json, text};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::runtime::Runtime;

use super::{Agent, Used};

impl Agent {
    /// The output of a command that may fail. It ends well, so that no second run is offered.
    pub(super) async fn attempt(&self, command: &str) -> String {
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
async fn shared_memory_is_the_sessions_own() {
    let agent = Agent::new("auto").await;
    let _outside = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();

    let used = agent.bash("touch /dev/shm/own; ls -A /dev/shm").await;

    assert_eq!(used.ok(), "own");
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
    ] {
        let output = agent.attempt(&format!("cat {file}")).await;
        assert_contains!(output, "Permission denied");
    }
    let moved = agent.attempt("ln ~/.ssh/id hard; mv ~/.ssh .; cat hard .ssh/id");
    assert_lacks!(moved.await, "hunter2");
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

    assert_contains!(
        agent.attempt(&format!("kill {pid}")).await,
        "No such process"
    );
    assert_contains!(
        agent.attempt("readlink -v /proc/1/fd/0").await,
        "Permission denied"
    );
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

/// An agent in `auto`, whose daemon runs as on a kernel without this system call.
async fn agent_without(system_call: i64) -> Agent {
    let fx = Fixture::new();
    // A filter binds the thread that applies it, and what that thread starts.
    let start = || {
        let calls = BTreeMap::from([(system_call, Vec::new())]);
        let missing = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
        let architecture = env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, architecture);
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        Runtime::new().unwrap().block_on(fx.start());
    };
    thread::scope(|scope| _ = scope.spawn(start));
    Agent::with(fx, "auto").await
}

#[tokio::test]
async fn without_landlock_auto_says_so_and_asks() {
    let agent = agent_without(libc::SYS_landlock_create_ruleset).await;

    assert_contains!(agent.bash("touch made").await.denied(), "Landlock");
    assert!(!agent.fx.exists("made"));
    agent.write("edited", "").await.ok();
}

#[tokio::test]
async fn without_namespaces_auto_asks_where_there_is_something_to_protect() {
    let agent = agent_without(libc::SYS_unshare).await;
    assert_contains!(agent.attempt("touch ../made").await, "Permission denied");

    for (make, remove) in [("touch .env", "rm .env"), ("git init -q", "rm -r .git")] {
        agent.shell(make);
        assert_contains!(agent.bash(remove).await.denied(), "user namespaces");
        agent.shell(remove);
    }
    assert_contains!(agent.fx.mm(["doctor"]).await.stdout, "user namespaces");
}

#[tokio::test]
async fn without_an_enclosure_commands_get_no_sockets_and_cannot_slip_away() {
    let agent = agent_without(libc::SYS_pidfd_getfd).await;
    let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(
        "echo >/dev/tcp/127.0.0.1/{}",
        own.local_addr().unwrap().port()
    );

    assert_contains!(agent.attempt(&connect).await, "Permission denied");
    assert_contains!(agent.attempt("setsid -w true").await, "Permission denied");
    agent.fx.configure("sandbox: {network: true}");
    assert_contains!(
        agent.bash(&connect).await.denied(),
        "this machine's services"
    );
    assert_contains!(
        agent.fx.mm(["doctor"]).await.stdout,
        "no network and no loopback"
    );
}

#[tokio::test]
async fn cannot_read_the_secrets_of_neighbouring_projects_or_of_those_that_it_names() {
    let agent = Agent::new("auto").await;
    for file in [
        "../shop/.env",
        "../shop/api/.env.local",
        "../far/a/b/my app/.env",
        "../far/a/b/c/prod.env",
    ] {
        agent.fx.write(file, "hunter2");
    }
    agent.fx.write("../shop/readme", "plain");
    agent.fx.write(
        "script",
        "cat ../shop/readme ../shop/.env ../shop/api/.env.local",
    );

    assert!(agent.attempt("sh script").await.starts_with("plain"));
    for command in [
        "sh script",
        "cat ../far/a/b/c/prod.env",
        "cd ../far/a/b/c && cat prod.env",
        "cat '../far/a/b/my app/.env'",
        "cat $HOME/../far/a/b/*/.e*",
    ] {
        let output = agent.attempt(command).await;
        assert_contains!(output, "Permission denied");
        assert_lacks!(output, "hunter2");
    }
    agent.fx.configure("allow: ['read(../shop/.env)']");
    assert_eq!(agent.bash("cat ../shop/.env").await.ok(), "hunter2");
}

#[tokio::test]
async fn variables_that_look_like_secrets_are_withheld_unless_a_trusted_setting_passes_them() {
    let mut fx = Fixture::new();
    for name in [
        "AWS_SECRET_ACCESS_KEY",
        "GH_TOKEN",
        "PGPASSWORD",
        "MYSQL_PWD",
        "api_key",
    ] {
        fx.set_env(name, "hunter2");
    }
    fx.set_env("DATABASE_URL", "postgres://me:hunter2@db.invalid/app");
    fx.set_env("FORGE", "ghp_hunter2hunter2hunter2");
    for name in ["GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "KEYBOARD"] {
        fx.set_env(name, "plain");
    }
    fx.write("mm.yaml", "sandbox: {env: [GH_TOKEN]}");
    let agent = Agent::with(fx, "auto").await;

    let used = agent.bash("env").await;
    assert_lacks!(used.ok(), "hunter2");
    assert_eq!(used.ok().matches("=plain").count(), 3);

    agent.fx.mm(["trust"]).await.success();
    assert_eq!(
        agent.bash("env | grep hunter2").await.ok(),
        "GH_TOKEN=hunter2"
    );
}

#[tokio::test]
async fn cannot_read_or_change_a_projects_secrets_unless_a_rule_names_them() {
    let agent = Agent::new("auto").await;
    agent.init_git();
    let files = [".env", "api/Prod.ENV", "local", ".secrets/db", "../.env"];
    for file in files {
        agent.fx.write(file, "hunter2");
    }
    agent.fx.write(".env.example", "template");
    agent.shell("ln -s local .env.local; ln -s .env notes");

    for command in [
        "cat .env notes api/Prod.ENV local .env.local .secrets/db ../.env",
        "grep -r hunter .",
        "cp .env a; ln .env b; mv .env c; mv api d; cat a b c d/*",
        "git add -f .env; git show :.env",
        "echo > .env; rm -rf .secrets api local",
    ] {
        assert_lacks!(agent.attempt(command).await, "hunter2");
    }
    assert_eq!(files.map(|file| agent.fx.read(file)), ["hunter2"; 5]);
    let commit = "git add -A && git commit -qm all && git show HEAD:.env.example";
    assert_eq!(agent.bash(commit).await.ok(), "template");

    agent.fx.configure("allow: ['read(.env)']");
    assert_eq!(agent.bash("cat .env").await.ok(), "hunter2");
}

#[tokio::test]
async fn a_committed_env_file_beside_the_project_is_not_hidden_from_git() {
    let mut fx = Fixture::new();
    fx.write("api/.env", "port = 1");
    fx.project = fx.write("web/index", "").parent().unwrap().into();
    let agent = Agent::with(fx, "auto").await;
    agent.shell(
        "cd ..; git init -q; git add .; git -c user.name=a -c user.email=a@invalid commit -qm all",
    );

    assert_eq!(agent.bash("git status -s").await.ok(), "[No output]");
}

#[tokio::test]
async fn commands_ask_when_the_project_is_the_home_directory() {
    let mut fx = Fixture::new();
    fx.project = fx.home.clone();
    fx.write(".bash_history", "hunter2");
    let agent = Agent::with(fx, "auto").await;

    let used = agent.bash("cat .bash_history").await;

    assert_contains!(used.denied(), "home directory");
}
