//! Random orders of everything that a client can do to a session.

use std::sync::atomic::{AtomicUsize, Ordering};

use mm_proto::v1::{Decision, SessionState};
use mm_tests::{Dialect, Fixture, Gate, Options, Reply, Session, Transcript, eventually, text};
use proptest::{
    collection::vec,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use tonic::{Code, Status};

use super::{audit, setting};
use crate::scenario::{SUMMARY, bash, prose, summary_or, windowed};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// The model answers with text, calls a tool, or stalls halfway.
    Ask(&'static str),
    Steer,
    Cancel,
    Approve,
    Deny,
    /// Later steps go to the copy.
    Fork,
    Compact,
    Undo,
    Restart,
    Kill,
    Confirm,
}

const STEPS: &[Step] = &[
    Step::Ask("text"),
    Step::Ask("text"),
    Step::Ask("tool"),
    Step::Ask("tool"),
    Step::Ask("stall"),
    Step::Steer,
    Step::Cancel,
    Step::Approve,
    Step::Approve,
    Step::Deny,
    Step::Fork,
    Step::Compact,
    Step::Undo,
    Step::Restart,
    Step::Kill,
    Step::Confirm,
];

#[test]
fn the_invariants_hold_in_any_order() {
    let config = Config {
        cases: setting("MM_TEST_ROUNDS", 16).try_into().unwrap(),
        rng_seed: RngSeed::Fixed(setting("MM_TEST_SEED", 1)),
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..Config::default()
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    // Without a pause after it, a step races with the next one.
    let steps = vec((select(STEPS), proptest::bool::weighted(0.7)), 1..30);
    let result = TestRunner::new(config).run(&steps, |steps| {
        runtime.block_on(check(&steps));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

async fn check(steps: &[(Step, bool)]) {
    let fx = fixture();
    let mut sessions = vec![fx.session("first").await];
    let mut seen = vec![Transcript::default()];
    for (index, &(step, pause)) in steps.iter().enumerate() {
        let session = sessions.last().unwrap();
        let tag = format!("[session {}]", sessions.len() - 1);
        if let Some(fork) = take(&fx, session, step, &format!("{} {tag}", prose(index, 400))).await
        {
            sessions.push(fork);
            seen.push(Transcript::default());
        }
        let session = sessions.last().unwrap();
        if pause {
            come_to_rest(session).await;
        }
        let log = session.log().await;
        assert!(log.starts_with(seen.last().unwrap()), "the log changed");
        *seen.last_mut().unwrap() = log;
    }

    let mut logs = Vec::new();
    for (index, session) in sessions.iter().enumerate() {
        let tag = format!("[session {index}]");
        let state = session.follow().await.state(|_| true).await;
        for queued in state.queue.iter().rev() {
            session.cancel(queued.turn).await;
        }
        let is_idle = async || !session.cancel(0).await && session.describe().await.turn == 0;
        eventually("the session to be idle", is_idle).await;
        session.turn(&format!("{tag} text")).await.completed();

        let log = session.log().await;
        assert!(log.starts_with(&seen[index]), "the log changed");
        audit::log_is_closed(&log);
        let is_own = |request: &mm_tests::Request| {
            let latest = request.body.rfind("[session ");
            latest.is_some_and(|at| request.body[at..].starts_with(&tag))
        };
        audit::requests_grew(&fx, is_own, &log);
        logs.push(log);
    }
    audit::tools_ran_once(&fx.read(fx.root.join("ran")), &logs);
}

fn fixture() -> Fixture {
    let fx = Fixture::with(Options {
        strict_roles: true,
        ..windowed(Dialect::LlamaCpp, 4096)
    });
    fx.configure("parallel: 64");
    // Outside the project, where undo does not reach.
    fx.write(fx.root.join("ran"), "");
    fx.server.expect_conversations().expect_compactions();
    let count = AtomicUsize::new(0);
    let work = Reply::with(move |request| {
        let number = count.fetch_add(1, Ordering::Relaxed);
        match request.last_text().rsplit(' ').next() {
            Some("tool") => bash(&format!("echo n{number} >> ../ran; touch n{number}")),
            Some("stall") => text("Half").hold(&Gate::new()),
            _ => text("Noted."),
        }
    });
    fx.server.otherwise(summary_or(text(SUMMARY), work));
    fx
}

/// Returns the new session, if the step makes one.
async fn take(fx: &Fixture, session: &Session, step: Step, words: &str) -> Option<Session> {
    let answer = async |decision| {
        session
            .approve(session.describe().await.approval, decision)
            .await
    };
    match step {
        Step::Ask(wish) => drop(session.ask(&format!("{words} {wish}")).await),
        Step::Steer => {
            let mut question = session.question(&format!("{words} text"));
            question.steer = true;
            session.send(question).await;
        }
        Step::Cancel => drop(session.cancel(0).await),
        Step::Approve => drop(unless_untimely(answer(Decision::Once).await)),
        Step::Deny => drop(unless_untimely(answer(Decision::Deny).await)),
        Step::Fork => return unless_untimely(session.fork("", 0).await),
        Step::Compact => drop(unless_untimely(session.compact("").await)),
        Step::Undo => drop(unless_untimely(session.undo().await)),
        Step::Confirm => drop(unless_untimely(session.confirm().await)),
        Step::Restart => drop(fx.restart().await),
        Step::Kill => {
            fx.kill().await;
            fx.start().await;
        }
    }
    None
}

/// A step may come at the wrong moment. Any other refusal is a fault.
fn unless_untimely<T>(result: Result<T, Status>) -> Option<T> {
    let check = |status: &Status| {
        let untimely = matches!(status.code(), Code::FailedPrecondition | Code::NotFound);
        assert!(untimely, "{status}");
    };
    result.inspect_err(check).ok()
}

/// Waits until the session is idle, asks for approval or has stalled.
async fn come_to_rest(session: &Session) {
    let mut follower = session.follow().await;
    while !follower.text.ends_with("Half") {
        if let Some(mm_proto::v1::follow_response::Item::Session(state)) = follower.next().await
            && state.state() != SessionState::Running
        {
            break;
        }
    }
}
