//! What the end-to-end tests stand on: a scripted model [`Server`], and a [`Fixture`] that runs
//! the real `mm` and `mmd` against it in a private home.
//!
//! ```no_run
//! use mm_tests::{Fixture, call, json, text};
//!
//! # async fn example() {
//! let fx = Fixture::new();
//! fx.write("notes.txt", "milk");
//! fx.server.script([call("read", json!({"path": "notes.txt"})), text("Buy milk.")]);
//!
//! let output = fx.mm(["ask", "What do I need?"]).await;
//!
//! assert_eq!(output.success().stdout.trim(), "Buy milk.");
//! assert!(fx.server.last_request().last_text().contains("milk"));
//! # }
//! ```

mod binaries;
mod client;
mod fixture;
mod gateway;
pub mod hub;
mod process;
mod server;
mod terminal;
mod transcript;
mod wait;

pub use binaries::binary;
pub use client::{Client, Follower, Rpc, Session};
pub use fixture::Fixture;
pub use gateway::Gateway;
pub use process::{Output, Process, is_running, signal};
pub use rustix::process::Signal;
pub use serde_json::json;
pub use server::{
    Cache, Dialect, Gate, MODEL, Options, Reply, Request, Server, call, capture, reasoning, status,
    template, text,
};
pub use terminal::{READY, Terminal};
pub use transcript::Transcript;
pub use wait::{DEADLINE, eventually, within};

/// Asserts that some text contains another, and shows both if it does not.
#[macro_export]
macro_rules! assert_contains {
    ($text:expr, $part:expr $(,)?) => {
        match (&$text, &$part) {
            (text, part) => {
                let (text, part): (&str, &str) = (text.as_ref(), part.as_ref());
                assert!(text.contains(part), "{part:?} is missing from:\n{text}");
            }
        }
    };
}

/// The opposite of [`assert_contains`].
#[macro_export]
macro_rules! assert_lacks {
    ($text:expr, $part:expr $(,)?) => {
        match (&$text, &$part) {
            (text, part) => {
                let (text, part): (&str, &str) = (text.as_ref(), part.as_ref());
                assert!(!text.contains(part), "{part:?} should not be in:\n{text}");
            }
        }
    };
}
