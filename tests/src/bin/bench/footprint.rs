//! `mm-bench footprint`: what mm itself costs in time, memory and CPU, on a server that answers at once.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use mm_tests::{Fixture, MODEL, text};
use serde_json::json;
use tokio::process::Command;

use crate::{
    agents::{Endpoint, Mm, Peers, Pi},
    filler::Filler,
    isolate,
    table::{self, median},
};

const ROUNDS: usize = 15;
/// For the large store, where differences of a millisecond count.
const STORE_ROUNDS: usize = 101;
const IDLE: Duration = Duration::from_secs(10);
const QUESTION: &str = "Say hello.";

pub async fn run(peers: &Peers) -> Result<()> {
    isolate::enter()?;
    beside_pi(&peers.directory()?).await?;
    large_store().await?;
    long_run().await
}

fn instant_server() -> (Fixture, Endpoint) {
    let fixture = Fixture::new();
    fixture.server.otherwise(text("Hello."));
    fixture.server.expect_conversations().expect_compactions();
    let window = fixture.server.options().window;
    let endpoint = Endpoint {
        url: fixture.server.url(),
        model: MODEL,
        window,
        reasons: false,
        sampling: json!({}),
    };
    Mm::configure(&fixture, &endpoint);
    (fixture, endpoint)
}

async fn beside_pi(peers: &Path) -> Result<()> {
    let (fixture, endpoint) = instant_server();
    let pi = || {
        let mut command = Pi::command(peers, &fixture, &endpoint);
        command.args(["-p", QUESTION]);
        command
    };
    let ask = || mm(&fixture, &["ask", QUESTION]);
    let [mut of_pi, mut cold, mut warm] = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        of_pi.push(milliseconds(pi()).await?);
        cold.push(milliseconds(ask()).await?);
        warm.push(milliseconds(ask()).await?);
        fixture.terminate().await;
    }
    let [of_pi, cold, warm] = [of_pi, cold, warm].map(median);

    fixture.start().await;
    let daemon = Process::of(&fixture)?;
    let pi_memory = peak_memory(&fixture, &pi()).await?;
    let mm_memory = peak_memory(&fixture, &ask()).await? + daemon.status("VmHWM")? / 1024.0;
    let rows = [
        ("One question, daemon running, ms", warm, of_pi),
        ("One question, starting the daemon, ms", cold, of_pi),
        ("Peak memory, with the daemon's, MiB", mm_memory, pi_memory),
    ];
    let rows = rows.map(|(what, mm, pi)| format!("{what} | {mm:.1} | {pi:.1} | {:.1}x", pi / mm));
    table::print(" | `mm ask` | `pi -p` | pi / mm", rows);

    // Lets the daemon finish what follows a turn, and its spare threads end.
    tokio::time::sleep(IDLE * 2).await;
    let before = daemon.activity()?;
    tokio::time::sleep(IDLE).await;
    let (nanoseconds, wakes) = daemon.activity()?;
    let row = format!(
        "{} s | {:.2} | {}",
        IDLE.as_secs(),
        (nanoseconds - before.0) / 1e6,
        wakes - before.1
    );
    table::print("Idle daemon | CPU time, ms | Wake-ups", [row]);
    Ok(())
}

/// Both stores hold the session that is resumed. The large one also holds 999 forks of it.
async fn large_store() -> Result<()> {
    let stores = [instant_server().0, instant_server().0];
    let mut events = 0;
    for (fixture, forks) in stores.iter().zip([0, 999]) {
        let session = fixture.session("long").await;
        while session.describe().await.last_event < 1000 {
            session.turn(QUESTION).await;
        }
        for number in 0..forks {
            session.fork(&format!("fork{number}"), 0).await?;
        }
        events = session
            .client
            .sessions()
            .await
            .iter()
            .map(|session| session.last_event)
            .sum();
    }
    let commands: [&[&str]; 4] = [
        &["daemon", "start"],
        &["sessions"],
        &["ask", QUESTION],
        &["ask", "-s", "long", QUESTION],
    ];
    let mut times = commands.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..STORE_ROUNDS {
        for (store, fixture) in stores.iter().enumerate() {
            fixture.terminate().await;
            for (command, times) in commands.iter().zip(&mut times) {
                times[store].push(milliseconds(mm(fixture, command)).await?);
            }
        }
    }
    let labels = [
        "`mm daemon start`",
        "`mm sessions`",
        "`mm ask`, new session",
        "`mm ask`, resuming 1,000 events",
    ];
    let rows = labels.into_iter().zip(times).map(|(label, times)| {
        let [small, large] = times.map(median);
        format!("{label} | {small:.1} | {large:.1} | {:.1}x", large / small)
    });
    table::print(
        &format!("Milliseconds | One session | 1,000 sessions, {events} events | Ratio"),
        rows,
    );
    Ok(())
}

async fn long_run() -> Result<()> {
    let (fixture, _) = instant_server();
    // A reply long enough for a leak of text to show.
    fixture
        .server
        .otherwise(text(Filler::new(0).prose(200..200)));
    // A prompt grows until it is compacted, so each session must get past that a few times.
    fixture.server.set(|options| options.window = 8192);
    let client = fixture.start().await;
    let daemon = Process::of(&fixture)?;
    let row = |label: &str| {
        let (memory, threads) = (daemon.status("VmRSS")? / 1024.0, daemon.status("Threads")?);
        anyhow::Ok(format!(
            "{label} | {memory:.1} | {} | {threads}",
            daemon.open_files()?
        ))
    };
    let mut rows = Vec::new();
    for turn in 1..=10_000 {
        let session = client.session(&format!("session{}", turn % 100)).await;
        session.turn(QUESTION).await.completed();
        if [100, 1000, 2500, 5000, 7500, 10_000].contains(&turn) {
            rows.push(row(&turn.to_string())?);
        }
    }
    while client.status().await.loaded_sessions > 0 {
        tokio::time::sleep(IDLE).await;
    }
    rows.push(row("once no session is in memory")?);
    table::print(
        "Turns over 100 sessions | Daemon's memory, MiB | Open files | Threads",
        rows,
    );
    Ok(())
}

pub fn mm(fixture: &Fixture, args: &[&str]) -> Command {
    let mut command = Command::from(fixture.command("mm"));
    command.args(args);
    command
}

pub async fn milliseconds(mut command: Command) -> Result<f64> {
    let start = Instant::now();
    let output = command
        .stdin(Stdio::null())
        .output()
        .await
        .with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

/// In MiB, by GNU time.
async fn peak_memory(fixture: &Fixture, command: &Command) -> Result<f64> {
    let (command, report) = (command.as_std(), fixture.root.join("peak"));
    let mut time = Command::from(fixture.command("time"));
    time.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    time.args(["-f", "%M", "-o"])
        .arg(&report)
        .arg(command.get_program())
        .args(command.get_args());
    milliseconds(time).await?;
    Ok(fixture.read(report).trim().parse::<f64>()? / 1024.0)
}

/// A daemon's directory in `/proc`.
pub struct Process(std::path::PathBuf);

impl Process {
    pub fn of(fixture: &Fixture) -> Result<Self> {
        Ok(Self(
            format!("/proc/{}", fixture.pid().context("mmd is not running")?).into(),
        ))
    }

    pub fn status(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.0.join("status"))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(value
            .with_context(|| format!("no {field} in the daemon's status"))?
            .parse()?)
    }

    fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(self.0.join("fd"))?.count())
    }

    /// Nanoseconds on a CPU and times scheduled, over all threads.
    fn activity(&self) -> Result<(f64, f64)> {
        let mut total = (0.0, 0.0);
        for thread in fs::read_dir(self.0.join("task"))? {
            let line = fs::read_to_string(thread?.path().join("schedstat"))?;
            let fields = line
                .split_whitespace()
                .map(str::parse)
                .collect::<Result<Vec<f64>, _>>()?;
            total = (total.0 + fields[0], total.1 + fields[2]);
        }
        Ok(total)
    }
}
