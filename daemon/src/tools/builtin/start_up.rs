//! Watches a background command until it listens, goes quiet or ends, and keeps its last words.

use std::{collections::VecDeque, io, os::unix::process::ExitStatusExt, time::Duration};

use tokio::{
    process::Child,
    sync::oneshot,
    task::block_in_place,
    time::{sleep, timeout},
};

use super::{
    attend::{Ending, attend},
    pipe_reader::PipeReader,
};
use crate::tools::{
    CallContext, OnOutput, jobs::LastWords, listening, process::Members, sandbox::network::Gate,
};

/// How long a command that keeps printing or computing is watched, unless the call says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(15);
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// A command is quiet if over this many looks it has printed nothing, and was mostly asleep.
const QUIET_LOOKS: usize = 20;
const LAST_WORDS_BYTES: usize = 1000;

/// Also returns a note for the model, if the command listens or is still busy.
pub async fn watch(
    (reader, shell): (&mut PipeReader, &mut Child),
    members: &Members,
    patience: Duration,
    gate: Option<&Gate>,
    context: &CallContext,
    on_output: OnOutput<'_>,
) -> io::Result<(Ending, Option<String>)> {
    let mut was_busy = VecDeque::new();
    // Counted in looks, so that the wait for an approval is left out.
    let mut left = patience;
    loop {
        let printed = reader.bytes;
        let ending = attend(
            (&mut *reader, &mut *shell),
            LOOK_PERIOD,
            gate,
            context,
            on_output,
        )
        .await?;
        if ending.status().is_some() {
            if !members.are_alive() {
                return Ok((ending, None));
            }
            // The shell has left the real command behind with `&`.
            _ = tokio::join!(
                timeout(LOOK_PERIOD, reader.read_to_end()),
                sleep(LOOK_PERIOD)
            );
        }
        let processes = members.list();
        let ports = block_in_place(|| listening::ports_of(&processes));
        if !ports.is_empty() {
            let ports = Vec::from_iter(ports.iter().map(u16::to_string)).join(", ");
            return Ok((ending, Some(format!("Listening on port {ports}"))));
        }
        if reader.bytes > printed {
            was_busy.clear();
        }
        was_busy.push_front(processes.iter().any(|it| it.is_busy));
        was_busy.truncate(QUIET_LOOKS);
        let busy_looks = was_busy.iter().filter(|&&busy| busy).count();
        if was_busy.len() == QUIET_LOOKS && busy_looks < QUIET_LOOKS / 2 {
            return Ok((ending, None));
        }
        left = left.saturating_sub(LOOK_PERIOD);
        if left.is_zero() {
            return Ok((
                ending,
                Some(format!("Still busy after {} s", patience.as_secs())),
            ));
        }
    }
}

/// Reads on, since a process would block on a full pipe and die on a closed one.
pub async fn read_on(
    mut reader: PipeReader,
    mut shell: Child,
    job: Option<oneshot::Sender<LastWords>>,
) {
    let (printed, is_running) = (reader.bytes, matches!(shell.try_wait(), Ok(None)));
    let ((), status) = tokio::join!(reader.read_to_end(), shell.wait());
    let status = status
        .ok()
        .filter(|_| is_running)
        .and_then(|status| match status.code() {
            Some(code) => Some(format!("exit code {code}")),
            None => Some(format!("signal {}", status.signal()?)),
        });
    let output = reader
        .capture
        .end((reader.bytes - printed).min(LAST_WORDS_BYTES));
    if let Some(job) = job {
        _ = job.send(LastWords { status, output });
    }
}
