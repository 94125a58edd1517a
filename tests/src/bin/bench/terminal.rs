//! `mm-bench terminal`: what sharing and drawing cost, with the real `mm` on a pseudo-terminal.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use mm_tests::{Fixture, Gate, READY, Reply, Terminal, text};
use tokio::time::sleep;

use crate::table::{self, median};

const WATCHERS: usize = 50;
const WATCHED_TOKENS: usize = 1000;
const EVENTS: u64 = 10_000;
const OPENINGS: usize = 15;
const ANSWER_TOKENS: usize = 20_000;
const TIMED_TOKENS: usize = 400;
/// Slower than the prompt's frames, so that each token is drawn by itself.
const PACE: Duration = Duration::from_millis(15);

pub async fn run() -> Result<()> {
    watchers().await?;
    opening().await;
    drawing().await
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The token at `index` of a paragraph that never repeats itself.
pub fn word(index: usize) -> String {
    format!("w{:x} ", index.wrapping_mul(40_503) % 65_521)
}

/// Adds tokens that each wait for a gate of their own.
pub fn gated(reply: Reply, tokens: &[String]) -> (Reply, Vec<Gate>) {
    let gates: Vec<_> = tokens.iter().map(|_| Gate::new()).collect();
    let add = |reply: Reply, (gate, token): (_, &String)| reply.hold(gate).text(token);
    (gates.iter().zip(tokens).fold(reply, add), gates)
}

/// Releases a token at each beat, and returns when each went out.
async fn release(gates: &[Gate]) -> Vec<Instant> {
    let mut times = Vec::new();
    for gate in gates {
        gate.reached().await;
        times.push(Instant::now());
        gate.release();
        sleep(PACE).await;
    }
    times
}

async fn watchers() -> Result<()> {
    let fixture = Fixture::new();
    let tokens: Vec<_> = (0..WATCHED_TOKENS).map(word).collect();
    let (reply, gates) = gated(Reply::new(), &tokens);
    // If the answer ended, its last token could come with the event and not as a delta.
    fixture.server.script([reply.hold(&Gate::new())]);
    let session = fixture.session("watched").await;
    let mut watchers = Vec::new();
    for _ in 0..WATCHERS {
        let mut follower = session.follow().await;
        watchers.push(tokio::spawn(async move {
            let mut times = Vec::new();
            let mut counted = 0;
            while times.len() < WATCHED_TOKENS && follower.next().await.is_some() {
                let arrived = follower.text[counted..].matches('w').count();
                counted = follower.text.len();
                times.extend(std::iter::repeat_n(Instant::now(), arrived));
            }
            times
        }));
    }
    session.ask("Go").await;
    let sent = release(&gates).await;
    let mut delays = Vec::new();
    for watcher in watchers {
        let arrivals = watcher.await?.into_iter().zip(&sent);
        delays.extend(arrivals.map(|(arrived, sent)| milliseconds(arrived - *sent)));
    }
    delays.sort_by(f64::total_cmp);
    let [middle, high, highest] =
        [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100]);
    table::print(
        "Watchers | Median, ms | 99th percentile, ms | Slowest, ms",
        [format!(
            "{WATCHERS} | {middle:.2} | {high:.2} | {highest:.2}"
        )],
    );
    Ok(())
}

async fn opening() {
    const PROSE: &str = "The parser **drops** the last line when `read` returns early.\n\n- Check the length\n- Keep the rest\n";
    const CODE: &str =
        "\n```rust\nfn last(text: &str) -> Option<&str> {\n    text.lines().last()\n}\n```\n";
    let mut rows = Vec::new();
    for (kind, answer) in [
        ("Prose", PROSE.to_owned()),
        ("Prose and Rust code", [PROSE, CODE].concat()),
    ] {
        let fixture = Fixture::new();
        fixture.configure("context_window: 4096");
        fixture.server.expect_compactions();
        fixture.server.otherwise(text(answer));
        let session = fixture.session("long").await;
        while session.describe().await.last_event < EVENTS {
            session.turn("Why is the last line missing?").await;
        }
        let mut command = fixture.command("mm");
        command.args(["-s", "long"]);
        let [mut from_disk, mut in_memory] = [const { Vec::new() }; 2];
        for _ in 0..OPENINGS {
            fixture.restart().await;
            for times in [&mut from_disk, &mut in_memory] {
                let start = Instant::now();
                Terminal::run(&command, 100, 40).shows(READY).await;
                times.push(milliseconds(start.elapsed()));
            }
        }
        rows.push(format!(
            "{kind} | {:.0} | {:.0}",
            median(from_disk),
            median(in_memory)
        ));
    }
    table::print(
        "Opening 10,000 events | From disk, ms | In memory, ms",
        rows,
    );
}

/// Wraps the word at an index in the markup of some kind of answer.
type Shape = fn(usize, String) -> String;

async fn drawing() -> Result<()> {
    let shapes: [(&str, &str, Shape); 4] = [
        ("One paragraph", "", |_, word| word),
        ("A list", "", |index, word| {
            if index % 20 == 0 {
                format!("\n- **{}** ", word.trim())
            } else {
                word
            }
        }),
        ("A table", "|a|b|\n|-|-|", |index, word| match index % 8 {
            0 => format!("\n| {word}"),
            4 => format!("| {word}"),
            _ => word,
        }),
        (
            "Rust code",
            "```rust\nlet a = b(c, \"d\");",
            |index, word| match index % 4 {
                0 => format!("\nlet {word}"),
                1 => format!("= {word}("),
                2 => format!("{word}, "),
                _ => format!("\"{word}\");"),
            },
        ),
    ];
    let mut rows = Vec::new();
    for (kind, opening, shape) in shapes {
        let tokens: Vec<_> = (0..ANSWER_TOKENS)
            .map(|index| shape(index, word(index)))
            .collect();
        let (first, rest) = tokens.split_at(TIMED_TOKENS);
        let (middle, last) = rest.split_at(rest.len() - TIMED_TOKENS);
        let (reply, early) = gated(text(opening), first);
        let skip = Gate::new();
        let (reply, late) = gated(middle.iter().fold(reply.hold(&skip), Reply::text), last);
        let fixture = Fixture::new();
        fixture.server.set(|options| options.window = 262_144);
        fixture.server.script([reply.hold(&Gate::new())]);
        let mut terminal = Terminal::prompt(&fixture, ["-s", "long"]).await;
        terminal.enter("Go");
        let at_start = cost(&terminal, &early).await?;
        skip.release();
        terminal
            .shows(word(ANSWER_TOKENS - TIMED_TOKENS - 1).trim())
            .await;
        let at_end = cost(&terminal, &late).await?;
        rows.push(format!(
            "{kind} | {at_start:.0} | {at_end:.0} | {:.2}",
            at_end / at_start
        ));
    }
    table::print(
        "A 20,000-token answer | First tokens, µs each | Last tokens, µs each | Last / first",
        rows,
    );
    Ok(())
}

/// The microseconds of CPU time that the prompt takes for each token behind `gates`.
async fn cost(terminal: &Terminal, gates: &[Gate]) -> Result<f64> {
    let nanoseconds = || -> Result<f64> {
        let figures = fs::read_to_string(format!("/proc/{}/schedstat", terminal.pid()))?;
        Ok(figures
            .split(' ')
            .next()
            .context("schedstat is empty")?
            .parse()?)
    };
    // Lets it finish with what came before.
    sleep(Duration::from_secs(1)).await;
    let before = nanoseconds()?;
    release(gates).await;
    Ok((nanoseconds()? - before) / 1e3 / gates.len() as f64)
}
