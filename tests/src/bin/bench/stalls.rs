//! `mm-bench stalls`: how long one session's tokens take while another is searched or removed.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;
use mm_proto::v1::SearchSessionsRequest;
use mm_tests::{Fixture, Gate, Reply, call, json, text};
use tokio::time::sleep;

use crate::{
    filler::Filler,
    table::{self, median},
    terminal::{gated, milliseconds, word},
};

const TURNS: usize = 500;
const ROUNDS: usize = 20;
/// Enough to outlast all rounds.
const TOKENS: usize = 10_000;
/// Far faster than a model, so that several tokens fall into even a short search.
const PACE: Duration = Duration::from_millis(1);

pub async fn run() -> Result<()> {
    let fixture = Fixture::new();
    fixture.server.expect_conversations().expect_compactions();
    let mut filler = Filler::new(0);
    let summary = text(filler.prose(200..200));
    let answer = text(filler.prose(200..200));
    fixture.server.otherwise(Reply::with(move |request| {
        match (
            request.asks_for_summary(),
            request.last_text().ends_with("Read it"),
        ) {
            (true, _) => summary.clone(),
            (false, true) => call("read", json!({"path": "file.rs"})),
            (false, false) => answer.clone(),
        }
    }));
    let long = fixture.session("long").await;
    for _ in 0..TURNS {
        fixture.write("file.rs", filler.code(1000..1000));
        long.turn("Read it").await.completed();
    }
    long.settled().await;

    let mut rows = Vec::new();
    let nothing = async |_| sleep(Duration::from_millis(50)).await;
    rows.push(measure(&fixture, "Nothing", nothing).await);
    let search = async |_| {
        let text = "words that no session holds".into();
        let found = long
            .rpc()
            .search_sessions(SearchSessionsRequest { text })
            .await;
        found.expect("SearchSessions");
    };
    rows.push(measure(&fixture, "A search", search).await);
    let mut copies = Vec::new();
    for _ in 0..ROUNDS {
        copies.push(long.fork("", 0).await?);
    }
    let removal = async |round: usize| copies[round].delete().await;
    rows.push(measure(&fixture, "A removal", removal).await);
    table::print(
        "Meanwhile | It takes, ms | Tokens | Median, ms | 99th percentile, ms | Slowest, ms",
        rows,
    );
    Ok(())
}

/// Streams an answer during the rounds of `work`. Returns a row of the table.
async fn measure(fixture: &Fixture, label: &str, work: impl AsyncFn(usize)) -> String {
    let tokens: Vec<_> = (0..TOKENS).map(word).collect();
    let (reply, gates) = gated(Reply::new(), &tokens);
    fixture.server.script([reply.hold(&Gate::new())]);
    let session = fixture.session(label).await;
    let mut follower = session.follow().await;
    session.ask("Go").await;
    gates[0].reached().await;

    let is_done = Cell::new(false);
    let (mut durations, mut delays) = (Vec::new(), Vec::new());
    let working = async {
        for round in 0..ROUNDS {
            let start = Instant::now();
            work(round).await;
            durations.push(milliseconds(start.elapsed()));
        }
        is_done.set(true);
    };
    let streaming = async {
        for (gate, token) in gates.iter().zip(&tokens).take_while(|_| !is_done.get()) {
            let start = Instant::now();
            gate.release();
            while !follower.text.ends_with(token) {
                follower.next().await.expect("the stream goes on");
            }
            delays.push(milliseconds(start.elapsed()));
            sleep(PACE).await;
        }
    };
    tokio::join!(working, streaming);
    session.cancel(0).await;

    delays.sort_by(f64::total_cmp);
    let [middle, high, highest] =
        [50, 99, 100].map(|percent| delays[(delays.len() - 1) * percent / 100]);
    let (duration, count) = (median(durations), delays.len());
    format!("{label} | {duration:.1} | {count} | {middle:.2} | {high:.2} | {highest:.2}")
}
