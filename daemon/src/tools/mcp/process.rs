//! The process of an MCP server that speaks on its standard streams.

use std::{io, process::Stdio, time::Duration};

use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdin, ChildStdout, Command},
    sync::oneshot,
    task::JoinHandle,
    time::timeout,
};

use crate::tools::Group;

const KEPT_STDERR_BYTES: usize = 400;
const END_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it ends the server.
pub struct Process {
    keep: oneshot::Sender<()>,
    /// Yields the end of standard error. That is not logged, since it may hold keys.
    last_words: JoinHandle<String>,
}

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<(Self, (ChildStdout, ChildStdin))> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (mut child, group) = Group::spawn(command)?;
        let streams = child.stdout.take().zip(child.stdin.take());
        let stderr = child.stderr.take().expect("it is piped");
        let (keep, dropped) = oneshot::channel();
        // The group goes as soon as the server does: later, its id could be another's.
        let supervise = async move {
            tokio::select! {
                _ = child.wait() => {}
                _ = dropped => {}
            }
            tokio::join!(group.end(), child.wait())
        };
        let last_words = tokio::spawn(async { tokio::join!(tail(stderr), supervise).0 });
        Ok((Self { keep, last_words }, streams.expect("they are piped")))
    }

    /// Waits until the server has gone, and returns its last words.
    pub async fn end(self) -> String {
        drop(self.keep);
        let words = timeout(END_TIMEOUT, self.last_words).await;
        words.ok().and_then(Result::ok).unwrap_or_default()
    }
}

async fn tail(mut stderr: ChildStderr) -> String {
    let mut words = Vec::with_capacity(8 << 10);
    while stderr.read_buf(&mut words).await.is_ok_and(|n| n > 0) {
        words.drain(..words.len().saturating_sub(KEPT_STDERR_BYTES));
    }
    String::from_utf8_lossy(&words).trim().into()
}
