//! Fetches one file: it resumes, survives cuts, and is checked against its SHA-256.

use std::{
    fs,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use bytesize::ByteSize;
use futures_util::TryStreamExt;
use reqwest::StatusCode;
use ring::digest::{Context, SHA256};
use tokio::{fs::File, io::AsyncWriteExt, sync::watch, time::sleep};

use super::{
    model_files::off_runtime,
    source::{Problem, Source},
};
use crate::{
    core::error::{Error, Result},
    files::path,
};

/// The pauses double, so a download outlasts about a minute without a network.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_RETRIES: u32 = 8;
/// What a download leaves free, so that sessions can still be saved.
const RESERVE: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub done: u64,
    /// Zero if unknown.
    pub total: u64,
    pub verifying: bool,
}

pub struct Transfer {
    pub name: String,
    pub host: String,
    pub size: Option<u64>,
    pub sha256: String,
    /// Holds what has arrived, also between daemons.
    pub partial: PathBuf,
}

enum Break {
    Source(Problem),
    Disk(io::Error),
}

impl Transfer {
    /// Leaves the whole file at `partial`. Its bytes count on top of what `progress` has now.
    pub async fn run(&self, source: &Source, progress: &watch::Sender<Progress>) -> Result<()> {
        let mut file = self.open().await?;
        let before = progress.borrow().done;
        let report = |length| progress.send_modify(|it| it.done = before + length);
        let (mut furthest, mut retries) = (self.arrived().await, None);
        loop {
            let outcome = self.fetch_rest(source, &mut file, report).await;
            file.flush().await.map_err(|it| self.unwritable(&it))?;
            let problem = match outcome {
                Ok(()) => break,
                Err(Break::Disk(error)) => return Err(self.unwritable(&error)),
                // Only a file of unknown size is asked for past its end.
                Err(Break::Source(Problem::Status(StatusCode::RANGE_NOT_SATISFIABLE))) => break,
                Err(Break::Source(problem)) if problem.is_passing() => problem,
                Err(Break::Source(problem)) => return Err(self.failed(&problem.to_string())),
            };
            let length = self.arrived().await;
            if length > furthest {
                (furthest, retries) = (length, Some(0));
            }
            // A host that has sent nothing yet is more likely out of reach than busy.
            let Some(retry) = retries.filter(|&retry| retry < MAX_RETRIES) else {
                let fix = if length > 0 {
                    ". Try again to resume"
                } else {
                    ""
                };
                return Err(self.failed(&format!("{problem}{fix}")));
            };
            sleep(FIRST_PAUSE * (1 << retry)).await;
            retries = Some(retry + 1);
        }
        progress.send_modify(|it| it.verifying = true);
        file.sync_all().await.map_err(|it| self.unwritable(&it))?;
        if !self.matches(&self.partial).await {
            _ = tokio::fs::remove_file(&self.partial).await;
            return Err(self.failed("it has the wrong SHA-256, and was deleted. Try again"));
        }
        progress.send_modify(|it| it.verifying = false);
        Ok(())
    }

    /// How many bytes earlier tries have left.
    pub async fn arrived(&self) -> u64 {
        (tokio::fs::metadata(&self.partial).await).map_or(0, |file| file.len())
    }

    /// Whether a file has this one's content.
    pub async fn matches(&self, file: &Path) -> bool {
        let file = file.to_owned();
        let sum = off_runtime(move || Ok(sha256(&file).ok())).await;
        (sum.ok().flatten()).is_some_and(|sum| sum.eq_ignore_ascii_case(&self.sha256))
    }

    async fn open(&self) -> Result<File> {
        let mut options = File::options();
        let file = options.create(true).append(true).open(&self.partial).await;
        let file = file.map_err(|it| self.unwritable(&it))?.into_std().await;
        // Network file systems may have no locks, and the sum catches two writers all the same.
        if let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(self.failed("another mmd is fetching it"));
        }
        Ok(file.into())
    }

    async fn fetch_rest(
        &self,
        source: &Source,
        file: &mut File,
        report: impl Fn(u64),
    ) -> Result<(), Break> {
        let mut length = self.arrived().await;
        report(length);
        if self.size.is_some_and(|size| length >= size) {
            return Ok(());
        }
        let mut rest = source.rest(length).await.map_err(Break::Source)?;
        length = rest.start;
        file.set_len(length).await.map_err(Break::Disk)?;
        while let Some(chunk) = rest.bytes.try_next().await.map_err(Break::Source)? {
            file.write_all(&chunk).await.map_err(Break::Disk)?;
            length += chunk.len() as u64;
            report(length);
            // The sum will refuse it, and an endless reply must not fill the disk first.
            if self.size.is_some_and(|size| length > size) {
                break;
            }
        }
        match self.size {
            Some(size) if length < size => Err(Break::Source(Problem::Network(
                "it sent only a part".into(),
            ))),
            _ => Ok(()),
        }
    }

    fn failed(&self, problem: &str) -> Error {
        let (name, host) = (&self.name, &self.host);
        Error::Unavailable(format!("cannot download {name} from {host}: {problem}"))
    }

    fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(self.partial.parent().unwrap_or(&self.partial), error)
    }
}

pub fn unwritable(directory: &Path, error: &io::Error) -> Error {
    let directory = directory.display();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::Full(format!(
            "the disk of {directory} is full: free some space, then try again to resume"
        )),
        _ => Error::Blocked(format!("cannot write to {directory}: {error}")),
    }
}

/// Creates the directory, and fails unless its disk has room for `bytes` of `name`.
pub async fn make_room(directory: &Path, name: &str, bytes: u64) -> Result<()> {
    let (directory, name) = (directory.to_owned(), name.to_owned());
    off_runtime(move || {
        let free = fs::create_dir_all(&directory).and_then(|()| path::free_bytes(&directory));
        let free = free.map_err(|error| unwritable(&directory, &error))?;
        let needed = bytes.saturating_add(RESERVE);
        if bytes == 0 || needed <= free {
            return Ok(());
        }
        Err(Error::Full(format!(
            "{name} needs {} and the disk of {} has {} free: free some space, then try again",
            ByteSize(needed).display().si(),
            directory.display(),
            ByteSize(free).display().si(),
        )))
    })
    .await
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut sum) = (fs::File::open(path)?, Context::new(&SHA256));
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = file.read(&mut buffer)? {
        sum.update(&buffer[..count]);
    }
    Ok(hex::encode(sum.finish()))
}
