//! `mm models pull` and `mm models rm`, and how a download shows its progress.

use std::{
    collections::VecDeque,
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use bytesize::ByteSize;
use mm_proto::v1::{
    DownloadProgress, InstallEngineRequest, PullModelRequest, PulledModel, RemoveModelRequest,
    pull_model_response::Step,
};
use serde_json::{Value, json};

use super::context::Context;
use crate::{
    daemon::Daemon,
    home,
    render::{self, paint::Ink, safe, usage},
};

/// The time left follows the speed over this long.
const RECENT: Duration = Duration::from_secs(20);
/// Where a line cannot be drawn again, another one is printed this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

impl Context {
    pub async fn pull_model(&self, name: String) -> Result<()> {
        let model = fetch_model(&self.daemon, name, false).await?;
        let (size, path) = (size(model.size_bytes), home::with_tilde(&model.path));
        let text = format!("{} ({size}) is at {path}", model.name);
        self.report(&document(&model), &text)
    }

    pub async fn remove_model(&self, name: String) -> Result<()> {
        let request = RemoveModelRequest {
            caller: self.daemon.caller(),
            name: name.clone(),
        };
        let reply = self.daemon.engine().remove_model(request).await?;
        let freed = reply.get_ref().freed_bytes;
        let text = format!("Removed {name}, which frees {}.", size(freed));
        self.report(&json!({"model": name, "freed_bytes": freed}), &text)
    }
}

pub fn document(model: &PulledModel) -> Value {
    json!({"model": model.name, "path": model.path, "size_bytes": model.size_bytes})
}

pub async fn fetch_engine(daemon: &Daemon) -> Result<()> {
    let request = InstallEngineRequest {
        caller: daemon.caller(),
    };
    let mut stream = daemon.engine().install_engine(request).await?.into_inner();
    let mut meter = Meter::new("Downloading llama.cpp.".into());
    while let Some(reply) = daemon.next(&mut stream).await? {
        meter.show(reply.progress.unwrap_or_default());
    }
    Ok(())
}

pub async fn fetch_model(daemon: &Daemon, name: String, make_default: bool) -> Result<PulledModel> {
    let mut meter = Meter::new(format!(
        "Downloading {name}. It goes on if you leave; `mm models rm {name}` stops it."
    ));
    let request = PullModelRequest {
        caller: daemon.caller(),
        name,
        make_default,
    };
    let mut stream = daemon.engine().pull_model(request).await?.into_inner();
    loop {
        let reply = daemon.next(&mut stream).await?;
        match reply.context("mmd ended the download early")?.step {
            Some(Step::Progress(progress)) => meter.show(progress),
            Some(Step::Model(model)) => return Ok(model),
            None => {}
        }
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// One line on stderr. Dropping it takes the line away.
struct Meter {
    /// Printed once it is certain that something is being downloaded.
    heading: Option<String>,
    redraws: bool,
    shown: Option<Instant>,
    recent: VecDeque<(Instant, u64)>,
}

impl Meter {
    fn new(heading: String) -> Self {
        Self {
            heading: Some(heading),
            redraws: render::ink(&io::stderr()) != Ink::Plain,
            shown: None,
            recent: VecDeque::new(),
        }
    }

    fn show(&mut self, progress: DownloadProgress) {
        if progress.done_bytes == 0 && progress.total_bytes == 0 {
            return;
        }
        let mut stderr = io::stderr();
        if let Some(heading) = self.heading.take() {
            _ = writeln!(stderr, "{}", safe::line(&heading));
        }
        let line = self.describe(progress, Instant::now());
        if self.redraws {
            _ = write!(stderr, "\r{line}\x1b[K");
        } else if self.shown.is_none_or(|shown| shown.elapsed() > LOG_EVERY) {
            _ = writeln!(stderr, "{line}");
        } else {
            return;
        }
        self.shown = Some(Instant::now());
    }

    fn describe(&mut self, progress: DownloadProgress, now: Instant) -> String {
        let (done, total) = (progress.done_bytes, progress.total_bytes);
        // Neither what an earlier run brought nor a check says anything about the speed.
        if progress.verifying || done == 0 {
            self.recent.clear();
        } else {
            self.recent.retain(|&(time, _)| now - time < RECENT);
            self.recent.push_back((now, done));
        }
        if progress.verifying {
            return "Checking its SHA-256".into();
        }
        let mut line = size(done);
        if total > 0 {
            line += &format!(" of {}", size(total));
        }
        let (start, then) = self.recent.front().copied().unwrap_or((now, done));
        let speed = (done.saturating_sub(then) as f64 / (now - start).as_secs_f64()) as u64;
        if let Some(seconds) = total.saturating_sub(done).checked_div(speed) {
            line += &format!(" at {}/s", size(speed));
            if total > 0 {
                line += &format!(", {} left", usage::duration(seconds));
            }
        }
        line
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.redraws && self.shown.is_some() {
            _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_what_arrived_in_this_run() {
        let (mut meter, start) = (Meter::new(String::new()), Instant::now());
        let mut at = |seconds, megabytes: u64| {
            let progress = DownloadProgress {
                done_bytes: megabytes * 1_000_000,
                total_bytes: 900_000_000,
                verifying: false,
            };
            meter.describe(progress, start + Duration::from_secs(seconds))
        };
        at(0, 0);
        assert_eq!(at(1, 500), "500.0 MB of 900.0 MB");
        let left = usage::duration(38);
        assert_eq!(
            at(3, 520),
            format!("520.0 MB of 900.0 MB at 10.0 MB/s, {left} left")
        );
    }
}
