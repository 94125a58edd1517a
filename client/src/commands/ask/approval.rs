//! Asks for approvals on the terminal, a line at a time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    os::fd::AsFd,
};

use anyhow::Result;
use mm_proto::v1::{ApprovalAsked, ApproveRequest};
use rustix::termios::{QueueSelector, tcflush};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{approval, daemon::Daemon};

pub struct Approvals {
    terminal: File,
    question: Option<(u64, ApprovalAsked)>,
    /// A read cannot be cancelled, so it outlives a question that another client answers.
    reading: Option<JoinHandle<io::Result<String>>>,
}

impl Approvals {
    /// `None` if nobody would see the question. With stdin a pipe, the terminal is still there.
    pub fn on_terminal() -> Option<Self> {
        if !io::stderr().is_terminal() {
            return None;
        }
        let terminal = match io::stdin().is_terminal() {
            true => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            false => File::open("/dev/tty"),
        };
        Some(Self {
            terminal: terminal.ok()?,
            question: None,
            reading: None,
        })
    }

    pub fn is_asking(&self) -> bool {
        self.question.is_some()
    }

    pub fn ask(&mut self, number: u64, asked: ApprovalAsked) -> Result<()> {
        // Nothing that was typed before the question may answer it.
        tcflush(&self.terminal, QueueSelector::IFlush)?;
        self.reading.take_if(|reading| reading.is_finished());
        write!(io::stderr(), "\x07  {}", approval::choices(&asked))?;
        self.question = Some((number, asked));
        Ok(())
    }

    /// Another client has answered, or the turn has ended.
    pub fn withdraw(&mut self) -> Result<()> {
        if self.question.take().is_some() {
            writeln!(io::stderr())?;
        }
        Ok(())
    }

    /// Waits for a line that answers the question. Cancel-safe.
    pub async fn answer(&mut self) -> Result<Option<ApproveRequest>> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                let mut terminal = BufReader::new(self.terminal.try_clone()?);
                self.reading.insert(spawn_blocking(move || {
                    let mut line = Vec::new();
                    terminal.read_until(b'\n', &mut line)?;
                    Ok(String::from_utf8_lossy(&line).into())
                }))
            }
        };
        let line = reading.await??;
        self.reading = None;
        let Some((approval, asked)) = self.question.take() else {
            return Ok(None);
        };
        // The end of input says no.
        let answer = approval::answer(&asked, if line.is_empty() { "no" } else { &line });
        let Some((decision, reason)) = answer else {
            return self.ask(approval, asked).map(|()| None);
        };
        Ok(Some(ApproveRequest {
            approval,
            decision: decision.into(),
            reason: reason.into(),
            ..ApproveRequest::default()
        }))
    }
}

pub async fn send(daemon: &Daemon, session: &str, answer: ApproveRequest) {
    let request = ApproveRequest {
        session: session.into(),
        client_name: daemon.name().into(),
        ..answer
    };
    // It fails if another client was first, which the log shows.
    let _ = daemon.rpc().approve(request).await;
}
