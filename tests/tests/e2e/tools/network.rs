//! The sandbox's own loopback, and the ways in and out of it. Each server here is the test's own,
//! and the one that stands in for the internet is a package mirror on this machine.

use std::net::{TcpListener, TcpStream, UdpSocket};

use axum::{Router, routing::get};
use mm_proto::v1::{ApprovalAsked, Decision};
use mm_tests::{Fixture, assert_contains, assert_lacks, call, eventually, json, text};

use super::{Agent, Used};

/// Returns the port of a server outside the sandbox that answers with this word.
async fn serve(word: &'static str) -> u16 {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let router = Router::new().route("/", get(async move || word));
    tokio::spawn(async { axum::serve(listener, router).await });
    port
}

async fn agent_with_mirror() -> (Agent, u16) {
    let (mut fx, port) = (Fixture::new(), serve("package").await);
    fx.set_env("PIP_INDEX_URL", format!("http://localhost:{port}/simple"));
    (Agent::with(fx, "auto").await, port)
}

/// Gets a page from `host`, a name that only the sandbox's name server is asked for.
fn get_by_name(host: &str, port: u16) -> String {
    let labels = String::from_iter(
        host.split('.')
            .map(|it| format!("\\{}{it}", format_args!("{:03o}", it.len()))),
    );
    format!(
        "exec 3<>/dev/udp/127.0.0.1/53; printf 'id\\1\\0\\0\\1\\0\\0\\0\\0\\0\\0{labels}\\0\\0\\1\\0\\1' >&3
         curl -s $(dd count=1 status=none <&3 | tail -c 4 | od -An -tu1 | xargs | tr ' ' .):{port}"
    )
}

impl Agent {
    /// Runs a command that must ask once.
    async fn answering(&self, command: &str, decision: Decision) -> (ApprovalAsked, Used) {
        let mut follower = self.session.follow().await;
        (self.fx.server).script([call("bash", json!({"command": command})), text("Done.")]);
        let turn = self.session.ask("Go.").await;
        let (approval, asked) = loop {
            // The follower begins with the earlier turns.
            let next = follower.approval().await;
            if next.0 > turn {
                break next;
            }
        };
        self.session.approve(approval, decision).await.unwrap();
        (asked, Used(follower.turn(turn).await))
    }

    /// Serves the project in the background, and waits until that has begun.
    async fn start_server(&self, address: &str, port: u16) -> String {
        self.fx.write("page", "inside");
        let command = format!(
            "python3 -um http.server -b {address} {port} &>log & until grep -q Serving log; do sleep 0.01; done"
        );
        self.bash(&command).await.ok().into()
    }
}

async fn browse(port: u16) -> String {
    let mut curl = tokio::process::Command::new("curl");
    curl.args(["-s", "--noproxy", "*", &format!("localhost:{port}/page")]);
    String::from_utf8(curl.output().await.unwrap().stdout).unwrap()
}

#[tokio::test]
async fn a_server_is_reached_by_later_commands_and_the_browser_but_no_other_session() {
    for address in ["127.0.0.1", "0.0.0.0"] {
        let agent = Agent::new("auto").await;
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let port = free.unwrap().port();
        agent.start_server(address, port).await;

        let fetch = format!("curl -s localhost:{port}/page");
        assert_eq!(agent.bash(&fetch).await.ok(), "inside");
        assert_eq!(browse(port).await, "inside");

        agent.fx.server.expect_conversations();
        (agent.fx.server).script([call("bash", json!({"command": fetch})), text("Done.")]);
        Used(agent.fx.session("other").await.turn("Go.").await).failed();

        agent.bash("pkill -f 'http[.]server'").await.ok();
        let is_free = async || TcpStream::connect(("127.0.0.1", port)).is_err();
        eventually("the port to be given back", is_free).await;
    }
}

#[tokio::test]
async fn a_port_that_is_taken_outside_is_forwarded_from_another() {
    let (agent, taken) = (Agent::new("auto").await, serve("outside").await);

    let note = agent.start_server("127.0.0.1", taken).await;

    let moved = note.split("localhost:").nth(1).expect("a note");
    assert_eq!(
        browse(moved.trim_end_matches(']').parse().unwrap()).await,
        "inside"
    );
    let fetch = format!("curl -s localhost:{taken}/page");
    assert_eq!(agent.bash(&fetch).await.ok(), "inside");
}

#[tokio::test]
async fn local_services_stay_out_of_reach_with_the_network_unless_the_settings_name_them() {
    let (agent, port) = (Agent::new("auto").await, serve("private").await);
    agent.fx.configure("sandbox: {network: true}");
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    udp.set_nonblocking(true).unwrap();

    for command in [
        format!("curl -s localhost:{port}"),
        format!("curl -s 0.0.0.0:{port}"),
        format!("curl -s [::ffff:127.0.0.1]:{port}"),
        get_by_name("127.0.0.1", port),
    ] {
        let used = agent.bash(&command).await;
        assert_contains!(used.failed(), "out of reach");
        assert_lacks!(used.failed(), "private");
    }
    let udp_port = udp.local_addr().unwrap().port();
    agent
        .attempt(&format!("echo >/dev/udp/127.0.0.1/{udp_port}"))
        .await;
    assert!(udp.recv(&mut [0]).is_err());

    let model = agent.fx.server.url().parse::<reqwest::Url>().unwrap();
    let model = model.port().unwrap();
    agent.fx.configure(&format!(
        "sandbox: {{network: false, ports: [{port}, {model}]}}"
    ));
    assert_eq!(
        agent.bash(&format!("curl -s localhost:{port}")).await.ok(),
        "private"
    );
    let used = agent
        .bash(&format!("curl -s localhost:{model}/v1/models"))
        .await;
    assert_contains!(used.failed(), "out of reach");
}

#[tokio::test]
async fn the_network_is_asked_for_while_the_command_waits_in_the_sandbox() {
    let (agent, port) = agent_with_mirror().await;
    let fetch = format!("curl -s localhost:{port}");
    let command = format!(
        "echo run >> runs; {fetch}; {}; touch ../made; true",
        fetch.replace("localhost", "127.0.0.1")
    );

    for runs in ["run\n", "run\nrun\n"] {
        let (asked, used) = agent.answering(&command, Decision::Once).await;

        assert_eq!(asked.rules, ["network"]);
        assert!(used.ok().starts_with("packagepackage"), "{}", used.ok());
        assert_contains!(used.ok(), "Permission denied");
        assert_eq!(agent.fx.read("runs"), runs);
    }
    assert_eq!(
        agent.answering(&fetch, Decision::Session).await.1.ok(),
        "package"
    );
    assert_eq!(agent.bash(&fetch).await.ok(), "package");
}

#[tokio::test]
async fn a_name_is_looked_up_outside_only_once_the_network_is_allowed() {
    let (mut fx, port) = (Fixture::new(), serve("package").await);
    fx.set_env("NPM_CONFIG_REGISTRY", format!("http://127.0.0.1:{port}"));
    let agent = Agent::with(fx, "auto").await;

    let (asked, used) = agent
        .answering("curl -s https://packages.invalid", Decision::Deny)
        .await;
    assert_contains!(asked.reason, "packages.invalid:443");
    assert_contains!(used.failed(), "the user denied the network");

    let by_name = get_by_name("127.0.0.1", port);
    assert_eq!(
        agent.answering(&by_name, Decision::Always).await.1.ok(),
        "package"
    );
    assert_eq!(agent.bash(&by_name).await.ok(), "package");
}

#[tokio::test]
async fn with_nobody_to_ask_a_command_fails_at_once_or_is_stopped_if_it_waits() {
    let (agent, port) = agent_with_mirror().await;
    let fetch = format!("curl -s localhost:{port}");

    let used = agent.bash(&fetch).await;
    assert_contains!(used.failed(), "The sandbox refused a connection to");
    assert_contains!(used.0.notice_text(), "wants the network");

    let used = agent
        .bash(&format!("until {fetch}; do sleep 1; done"))
        .await;
    assert_contains!(used.failed(), "waiting for the network");
    assert!(
        agent
            .bash(&format!("{fetch} || echo offline"))
            .await
            .ok()
            .starts_with("offline")
    );
}

#[tokio::test]
async fn an_answer_for_one_command_does_not_open_the_network_to_another() {
    let (agent, port) = agent_with_mirror().await;
    let fetch = format!("curl -s localhost:{port}");
    let waiting =
        format!("(until [ -e go ]; do sleep 0.01; done; {fetch}; echo $? > code) &>got &");
    agent.bash(&waiting).await.ok();

    let command = format!("{fetch}; touch go; until [ -s code ]; do sleep 0.01; done");
    let (_, used) = agent.answering(&command, Decision::Once).await;

    assert_eq!((used.ok(), &*agent.fx.read("got")), ("package", ""));
    assert_contains!(used.0.notice_text(), "in the foreground");
}
