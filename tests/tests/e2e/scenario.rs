//! Pieces that the tests of the daemon's behaviour share.

use mm_proto::v1::{Overrides, event::Kind};
use mm_tests::{Client, Dialect, Fixture, Options, Reply, Request, call, eventually, json, text};

pub const SUMMARY: &str = "The user is tidying a garden shed.";

pub fn bash(command: &str) -> Reply {
    call("bash", json!({"command": command}))
}

pub fn read(path: &str) -> Reply {
    call("read", json!({"path": path}))
}

/// A command that runs until it is killed. It adds its process id to the file `pids`.
pub fn endless_command() -> Reply {
    bash("echo $$ >> pids; exec sleep 600")
}

/// Waits for `endless_command` to run.
pub async fn command_pid(fx: &Fixture) -> u32 {
    let written = async || fx.exists("pids") && fx.read("pids").ends_with('\n');
    eventually("the command to start", written).await;
    fx.read("pids").trim().parse().unwrap()
}

/// Tools run without asking.
pub fn full_mode(options: impl Into<Options>) -> Fixture {
    let fx = Fixture::with(options);
    fx.configure("mode: full");
    fx
}

pub fn windowed(dialect: Dialect, window: usize) -> Options {
    Options {
        window,
        ..dialect.into()
    }
}

pub fn with_overrides(mut client: Client, overrides: Overrides) -> Client {
    client.caller.overrides = Some(overrides);
    client
}

/// About this many of the scripted server's tokens, in lines that never loop.
pub fn prose(seed: usize, tokens: usize) -> String {
    const WORDS: [&str; 16] = [
        "rake", "spade", "hose", "shelf", "twine", "seeds", "gloves", "bucket", "ladder", "paint",
        "nails", "lamp", "basket", "shears", "broom", "crate",
    ];
    let mut state = seed as u64;
    let mut text = String::new();
    for count in 1.. {
        if text.len() >= tokens * 4 {
            break;
        }
        text += WORDS[random(&mut state) as usize % WORDS.len()];
        text.push(if count % 12 == 0 { '\n' } else { ' ' });
    }
    text.trim_end().into()
}

/// The next number of a seeded sequence.
pub fn random(state: &mut u64) -> u32 {
    *state = state.wrapping_mul(0x5851_F42D_4C95_7F2D).wrapping_add(1);
    (*state >> 33) as u32
}

/// Gives `summary` to a request for one, and `answer` to any other.
pub fn summary_or(summary: Reply, answer: Reply) -> Reply {
    Reply::with(move |request| match request.asks_for_summary() {
        true => summary.clone(),
        false => answer.clone(),
    })
}

/// For a conversation with any number of compactions.
pub fn summarise_on_request(fx: &Fixture) {
    fx.server.expect_compactions();
    let reply = summary_or(text(SUMMARY), text("Noted."));
    fx.server.otherwise(reply);
}

pub fn summary_requests(fx: &Fixture) -> Vec<Request> {
    let requests = fx.server.requests().into_iter();
    requests.filter(Request::asks_for_summary).collect()
}

pub fn is_compaction(kind: &Kind) -> bool {
    matches!(kind, Kind::Compacted(_))
}
