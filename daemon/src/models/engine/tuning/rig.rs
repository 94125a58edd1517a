//! Runs requests on the engine with any flags and at any depth, within a time limit.
//!
//! Each request says all that it needs. So when a person wants the engine, the rig lets go of it,
//! and later sets it up again and repeats the request.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::block_in_place,
    time::{Instant, timeout},
};

use super::flags::Flags;
use crate::{
    config::Settings,
    core::error::Error,
    models::{
        engine::{
            replay::{
                blank_cache::{self, SEED_TOKENS},
                forced::{self, Completed, Timings},
                script::Token,
            },
            running::{Engine, Launch},
        },
        queue::Permit,
    },
};

/// After a question, tuning goes on once the engine has been unused for this long.
const LULL: Duration = Duration::from_secs(30);
const SLOT_FILE: &str = "slot.bin";

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub doing: String,
    /// Without the time that people had the engine.
    pub spent: Duration,
    pub paused: bool,
}

pub enum Halt {
    OutOfTime,
    Failed(Error),
}

pub struct Rig {
    server: TrialServer,
    permit: Option<Permit>,
    progress: watch::Sender<Progress>,
    pub limit: Duration,
    started: Instant,
    paused: Duration,
}

struct TrialServer {
    engine: Arc<Engine>,
    settings: Arc<Settings>,
    untuned: Arc<Launch>,
    directory: PathBuf,
    running: Option<Running>,
}

struct Running {
    flags: Flags,
    seed: Option<Vec<u8>>,
    /// What every prompt since the last restore has begun with.
    blank: Vec<Token>,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Rig {
    pub fn new(
        engine: Arc<Engine>,
        settings: Arc<Settings>,
        untuned: Arc<Launch>,
        limit: Duration,
        progress: watch::Sender<Progress>,
    ) -> Self {
        Self {
            server: TrialServer {
                directory: engine.trial_directory(),
                engine,
                settings,
                untuned,
                running: None,
            },
            permit: None,
            progress,
            limit,
            started: Instant::now(),
            paused: Duration::ZERO,
        }
    }

    pub fn launch(&self) -> &Launch {
        &self.server.untuned
    }

    /// Whether the build has this flag, and the user's own arguments leave it open. A name that
    /// ends in a dash stands for all that begin with it.
    pub fn may_set(&self, flag: &str, other_names: &[&str]) -> bool {
        let names = || other_names.iter().chain([&flag]);
        let stands_for =
            |name: &str, arg: &str| arg == name || name.ends_with('-') && arg.starts_with(name);
        let is_set = |arg: &String| names().any(|name| stands_for(name, arg));
        self.launch().build.has_flag(flag) && !self.server.settings.engine.args.iter().any(is_set)
    }

    pub fn spent(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.paused)
    }

    pub fn left(&self) -> Duration {
        self.limit.saturating_sub(self.spent())
    }

    pub fn say(&self, doing: impl Into<String>) {
        (self.progress).send_modify(|it| (it.doing, it.spent) = (doing.into(), self.spent()));
    }

    /// Ends the server, so that the next request meets one that has seen no text.
    pub async fn rest(&mut self) {
        self.server.running = None;
        self.server.engine.end_trial().await;
        self.permit = None;
    }

    /// `blank` is a beginning of the prompt that is not to be read, but stood in for.
    pub async fn time(
        &mut self,
        flags: &Flags,
        blank: &[Token],
        body: &Value,
    ) -> Result<Timings, Halt> {
        let reply: Completed = self.call(flags, blank, "completion", Some(body)).await?;
        Ok(reply.timings)
    }

    pub async fn call<T: DeserializeOwned>(
        &mut self,
        flags: &Flags,
        blank: &[Token],
        route: &str,
        body: Option<&Value>,
    ) -> Result<T, Halt> {
        let mut lull = Duration::ZERO;
        loop {
            let permit = match self.permit.take() {
                Some(permit) => permit,
                None => self.wait_for_engine(lull).await,
            };
            let (left, server) = (self.left(), &mut self.server);
            let reply = tokio::select! {
                biased;
                () = permit.wanted() => None,
                reply = timeout(left, server.call(flags, blank, route, body)) => Some(reply),
            };
            self.permit = Some(permit);
            self.progress.send_modify(|it| it.spent = self.spent());
            if !matches!(reply, Some(Ok(Ok(_)))) {
                self.rest().await;
            }
            match reply {
                Some(Ok(reply)) => return Ok(serde_json::from_value(reply?).map_err(cannot)?),
                Some(Err(_)) => return Err(Halt::OutOfTime),
                None => lull = LULL.min(self.server.settings.engine.idle),
            }
        }
    }

    async fn wait_for_engine(&mut self, lull: Duration) -> Permit {
        let (since, queue) = (Instant::now(), &self.server.engine.queue);
        self.progress.send_modify(|it| it.paused = true);
        let permit = queue.vacant_for(|| lull).await;
        self.progress.send_modify(|it| it.paused = false);
        self.paused += since.elapsed();
        permit
    }
}

impl TrialServer {
    async fn call(
        &mut self,
        flags: &Flags,
        blank: &[Token],
        route: &str,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let mut running = match self.running.take() {
            Some(running) if running.flags == *flags => running,
            _ => {
                let launch = self.untuned.on_trial(&flags.args());
                self.engine.start_trial(launch, &self.settings).await?;
                Running {
                    flags: *flags,
                    seed: None,
                    blank: Vec::new(),
                }
            }
        };
        let can_reuse = running.blank == blank && self.untuned.model.header.can_rewind;
        if !blank.is_empty() && !can_reuse {
            self.stand_in_for(blank, &mut running.seed).await?;
        }
        running.blank = blank.into();
        self.running = Some(running);
        self.send(route, body).await
    }

    async fn stand_in_for(
        &self,
        tokens: &[Token],
        seed: &mut Option<Vec<u8>>,
    ) -> Result<(), Error> {
        let (path, file) = (
            self.directory.join(SLOT_FILE),
            json!({"filename": SLOT_FILE}),
        );
        let seed = match seed {
            Some(seed) => seed,
            None => {
                let read = forced::read(&[tokens[0]; SEED_TOKENS]);
                self.send("completion", Some(&read)).await?;
                self.send("slots/0?action=save", Some(&file)).await?;
                seed.insert(block_in_place(|| fs::read(&path)).map_err(cannot)?)
            }
        };
        block_in_place(|| blank_cache::write(seed, tokens, &path)).map_err(cannot)?;
        let restored = self.send("slots/0?action=restore", Some(&file)).await;
        // Its tokens may be the user's, and its holes fill the page cache.
        let _ = block_in_place(|| fs::remove_file(&path));
        restored.map(drop)
    }

    async fn send(&self, route: &str, body: Option<&Value>) -> Result<Value, Error> {
        let endpoint = &self.engine.endpoint;
        let url = endpoint.route(route, "");
        let reply = match body {
            Some(body) => endpoint.post_json(&url, body).await,
            None => endpoint.look_up(&url, None).await,
        };
        reply.map_err(cannot)
    }
}

pub fn cannot(problem: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!(
        "cannot measure the engine ({problem}): see `mm engine logs`"
    ))
}
