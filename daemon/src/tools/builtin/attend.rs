//! Waits for a command, and puts its wish for the network to the user meanwhile.

use std::{io, process::ExitStatus, time::Duration};

use tokio::{process::Child, time::Instant};

use super::pipe_reader::PipeReader;
use crate::tools::{
    CallContext, OnOutput, policy,
    sandbox::network::{self, Gate, Happening},
};

/// A command that prints nothing for this long after a refusal is waiting to try again.
const STALL: Duration = Duration::from_secs(3);

pub enum Ending {
    Exited(ExitStatus),
    OutOfTime,
    Stalled,
}

impl Ending {
    pub fn status(&self) -> Option<ExitStatus> {
        match self {
            Self::Exited(status) => Some(*status),
            _ => None,
        }
    }
}

pub async fn attend(
    (reader, shell): (&mut PipeReader, &mut Child),
    patience: Duration,
    gate: Option<&Gate>,
    context: &CallContext,
    on_output: OnOutput<'_>,
) -> io::Result<Ending> {
    let mut deadline = Instant::now() + patience;
    // When a refusal will count as a stall, and how much had been printed before it.
    let mut stall = None;
    loop {
        let until = stall.map_or(deadline, |(time, _)| deadline.min(time));
        let left = until.saturating_duration_since(Instant::now());
        let happening = tokio::select! {
            status = reader.follow(shell, left, on_output) => match (status?, stall.take()) {
                (Some(status), _) => return Ok(Ending::Exited(status)),
                _ if until == deadline => return Ok(Ending::OutOfTime),
                (_, Some((_, printed))) if printed == reader.bytes => return Ok(Ending::Stalled),
                _ => continue,
            },
            Some(happening) = async { Some(gate?.next().await) } => happening,
        };
        match happening {
            Happening::Wants(destination) => {
                reader.send(on_output);
                let asked = Instant::now();
                let objection = objection(&destination, context).await;
                gate.expect("it has spoken").decide(objection);
                deadline += asked.elapsed();
            }
            Happening::Refused if stall.is_some_and(|(_, printed)| printed == reader.bytes) => {}
            Happening::Refused => stall = Some((Instant::now() + STALL, reader.bytes)),
        }
    }
}

async fn objection(destination: &str, context: &CallContext) -> Option<String> {
    let reason = format!("it wants the network, first for {destination}. It stays in the sandbox");
    let approval = policy::for_tool(network::RULE, &reason, &context.scope)?;
    let objection = context.ask(approval.reason, approval.rules).await?;
    Some(match objection.trim() {
        "" => "the user denied the network. Do not try it another way".into(),
        reason => reason.into(),
    })
}
