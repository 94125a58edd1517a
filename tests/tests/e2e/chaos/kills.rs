//! `kill -9` while several clients stream, run tools, approve and compact.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicUsize, Ordering},
};

use futures_util::future::join_all;
use mm_proto::v1::{self, Decision, Event, event::Kind, follow_response::Item};
use mm_tests::{
    Dialect, Fixture, Options, Reply, Session, Transcript, eventually, is_running, within,
};
use tokio::sync::watch;
use tonic::Status;

use super::{audit, setting};
use crate::scenario::{SUMMARY, bash, prose, random, summary_or, windowed, with_overrides};

const SESSIONS: [&str; 3] = ["a", "b", "c"];
/// Keeps the logs that each round reads again short.
const ROUNDS_PER_STORE: u64 = 10;

/// What the daemon has told a client, and therefore must not lose.
#[derive(Default)]
struct Acknowledged {
    questions: Vec<(u64, String)>,
    events: Vec<Event>,
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_nothing_runs_twice() {
    let (rounds, seed) = (setting("MM_TEST_ROUNDS", 20), setting("MM_TEST_SEED", 1));
    for first in (0..rounds).step_by(ROUNDS_PER_STORE as usize) {
        let fx = fixture();
        let mut sessions = Vec::new();
        for name in SESSIONS {
            // The model's name tells the server's requests apart.
            let overrides = v1::Overrides {
                model: name.into(),
                ..Default::default()
            };
            sessions.push(
                with_overrides(fx.start().await, overrides)
                    .session(name)
                    .await,
            );
        }
        for number in first..rounds.min(first + ROUNDS_PER_STORE) {
            println!("round {number} of seed {seed}");
            round(&fx, &sessions, seed << 32 | number).await;
        }
        for (session, name) in sessions.iter().zip(SESSIONS) {
            audit::requests_grew(&fx, |request| request.model() == name, &session.log().await);
        }
    }
}

fn fixture() -> Fixture {
    let fx = Fixture::with(Options {
        strict_roles: true,
        slots: 4,
        ..windowed(Dialect::LlamaCpp, 4096)
    });
    fx.configure("{parallel: 3, compaction: {background: true, idle: 1ms}}");
    fx.write("ran", "");
    fx.write("pids", "");
    fx.server.expect_conversations().expect_compactions();
    let count = AtomicUsize::new(0);
    let work = Reply::with(move |request| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        let record = format!("echo n{number} >> ran");
        match request.last_text().rsplit(' ').next() {
            Some("quick") => bash(&record),
            Some("endless") => bash(&format!("{record}; echo $$ >> pids; exec sleep 600")),
            // A kill may leave only the start of it.
            _ => Reply::new()
                .text_in_pieces(&prose(number, 300), 12)
                .rewritten(),
        }
    });
    let summary = Reply::new().text_in_pieces(SUMMARY, 2);
    fx.server.otherwise(summary_or(summary, work));
    fx
}

async fn round(fx: &Fixture, sessions: &[Session], mut seed: u64) {
    let acknowledged = SESSIONS.map(|_| RefCell::new(Acknowledged::default()));
    let (progress, mut seen) = watch::channel(0);
    let kill_after = random(&mut seed) % 120;
    // The first session gets a second client.
    let clients = [0, 0, 1, 2].map(|index| {
        let seed = random(&mut seed).into();
        client(
            &sessions[index],
            index == 2,
            seed,
            &acknowledged[index],
            &progress,
        )
    });
    let killer = async {
        within("progress", seen.wait_for(|&items| items > kill_after))
            .await
            .unwrap();
        fx.kill().await;
    };
    tokio::join!(join_all(clients), killer);

    fx.start().await;

    for pid in fx.read("pids").lines() {
        eventually("an orphan to end", async || {
            !is_running(pid.parse().unwrap())
        })
        .await;
    }
    fx.write("pids", "");
    let mut logs = Vec::new();
    for (session, acknowledged) in sessions.iter().zip(acknowledged) {
        logs.push(recover(session, acknowledged.into_inner()).await);
    }
    audit::tools_ran_once(&fx.read("ran"), &logs);
}

/// Works until the daemon is gone. Only one client may hang its session, so the others go on.
async fn client(
    session: &Session,
    may_hang: bool,
    mut seed: u64,
    acknowledged: &RefCell<Acknowledged>,
    progress: &watch::Sender<u32>,
) -> Result<(), Status> {
    let mut rpc = session.rpc();
    let request = v1::FollowRequest {
        last_turns: 1,
        ..session.following()
    };
    let mut stream = rpc.follow(request).await?.into_inner();
    loop {
        let wish = match random(&mut seed) % 8 {
            0 => {
                // It may find nothing to summarise, or the session busy.
                session.compact("").await.ok();
                "text"
            }
            1 | 2 if may_hang => "endless",
            1..=5 => "quick",
            _ => "text",
        };
        let mut question = session.question(&format!("{} {wish}", prose(seed as usize, 150)));
        question.can_approve = true;
        let turn = rpc.ask(question.clone()).await?.into_inner().turn;
        acknowledged
            .borrow_mut()
            .questions
            .push((turn, question.text));
        loop {
            let message = within("an event", stream.message()).await?;
            let item = message
                .ok_or_else(|| Status::unavailable("the stream ended"))?
                .item;
            let Some(Item::Event(event)) = item else {
                continue;
            };
            acknowledged.borrow_mut().events.push(event.clone());
            progress.send_modify(|items| *items += u32::from(event.number >= turn));
            match event.kind {
                Some(Kind::ApprovalAsked(_)) if event.turn == turn => {
                    session.approve(event.number, Decision::Once).await?;
                }
                Some(Kind::TurnEnded(_)) if event.turn == turn => break,
                _ => {}
            }
        }
    }
}

async fn recover(session: &Session, acknowledged: Acknowledged) -> Transcript {
    for held in session.follow().await.state(|_| true).await.queue {
        assert!(session.cancel(held.turn).await);
    }
    session.turn("continue").await.completed();

    let log = session.log().await;
    for event in acknowledged.events {
        assert_eq!(log[event.number as usize - 1], event);
    }
    for (turn, text) in acknowledged.questions {
        let Some(Kind::Queued(queued)) = &log[turn as usize - 1].kind else {
            panic!("question {turn} is lost");
        };
        assert_eq!(queued.question.as_ref().unwrap().text, text);
    }
    audit::log_is_closed(&log);
    log
}
