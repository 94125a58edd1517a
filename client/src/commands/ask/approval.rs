//! Asks for approvals on the terminal, a line at a time.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    os::fd::AsFd,
};

use anyhow::Result;
use rustix::termios::{QueueSelector, tcflush};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::approval::Approval;

pub struct ApprovalPrompt {
    terminal: File,
    asking: bool,
    /// A read cannot be cancelled, so it outlives a question that another client answers.
    reading: Option<JoinHandle<io::Result<String>>>,
}

impl ApprovalPrompt {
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
            asking: false,
            reading: None,
        })
    }

    pub fn is_asking(&self) -> bool {
        self.asking
    }

    pub fn ask(&mut self, approval: &Approval) -> Result<()> {
        // Nothing that was typed before the question may answer it.
        tcflush(&self.terminal, QueueSelector::IFlush)?;
        self.reading.take_if(|reading| reading.is_finished());
        write!(io::stderr(), "\x07  {}", approval.choices())?;
        self.asking = true;
        Ok(())
    }

    /// Another client has answered, or the turn has ended.
    pub fn withdraw(&mut self) -> Result<()> {
        if std::mem::take(&mut self.asking) {
            writeln!(io::stderr())?;
        }
        Ok(())
    }

    /// Waits for the next line, which ends the question. Cancel-safe.
    pub async fn line(&mut self) -> Result<String> {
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
        (self.reading, self.asking) = (None, false);
        // The end of input says no.
        Ok(if line.is_empty() { "no".into() } else { line })
    }
}
