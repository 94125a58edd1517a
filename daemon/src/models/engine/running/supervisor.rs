//! The engine's life cycle: it starts on demand, and stops when it is idle or another model is wanted.

use std::{collections::HashSet, io, sync::Arc, time::Duration};

use mm_proto::paths::Paths;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{task::block_in_place, time::Instant};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::{
    launch::Launch,
    process::{Phase, Places, Process, end_of_log},
    saved::SavedCaches,
    slot::Slot,
};
use crate::{
    config::{self, Settings},
    core::{
        error::{Error, Result},
        provider::BUILTIN,
    },
    files::path::socket_place,
    models::{
        cache::{Cache, Cached, Read},
        http::{Endpoint, Pool},
        probe::{Load, Probe},
        queue::Queue,
    },
};

/// After so many failures within this time, the same launch is not tried again.
const MAX_FAILURES: usize = 3;
const FAILURES_COUNT_FOR: Duration = Duration::from_secs(5 * 60);

pub struct Engine {
    paths: Paths,
    pub(super) places: Places,
    _socket_directory: Option<TempDir>,
    pub(in crate::models) endpoint: Endpoint,
    pub(in crate::models) queue: Queue,
    pub(in crate::models) cache: Arc<Mutex<Cache>>,
    saved: SavedCaches,
    state: Mutex<State>,
    /// Held through each start, stop, save and restore.
    changing: tokio::sync::Mutex<()>,
    /// Stops the tuning that is under way.
    pub(super) tuning: Mutex<Option<CancellationToken>>,
}

#[derive(Default)]
struct State {
    process: Option<Arc<Process>>,
    /// The name and the settings that last led to that process.
    wanted: (String, config::Engine),
    /// What they came to. The process may be older, and know less of the tuning.
    planned: Option<Arc<Launch>>,
    failures: Vec<Failure>,
    /// Sessions that were removed. A pre-read can outlive one, and must not get it saved.
    removed: HashSet<String>,
}

struct Failure {
    launch: Arc<Launch>,
    time: Instant,
    why: String,
}

pub struct EngineStatus {
    pub process: Option<Arc<Process>>,
    pub last_failure: Option<String>,
    /// A line on the tuning of the process, if there is one.
    pub tuning: String,
    /// How many saved caches there are, and their bytes.
    pub saved: (usize, u64),
}

impl Engine {
    pub(in crate::models) fn new(paths: &Paths) -> Self {
        let usual = paths.data.join("engine/llama.sock");
        // If there is no shorter place either, the server's log will say so.
        let (socket, directory) = socket_place(&usual).unwrap_or((usual, None));
        let caches = paths.data.join("engine/caches");
        let url = Url::parse("http://builtin.localhost/v1").expect("it is a URL");
        let pool = Arc::new(Pool::new(&url, Some(&socket)));
        Self {
            endpoint: Endpoint {
                provider: BUILTIN,
                url,
                key: None,
                pool,
            },
            saved: SavedCaches::new(caches.clone()),
            places: Places {
                socket,
                log: paths.logs.join("engine.log"),
                caches,
            },
            _socket_directory: directory,
            paths: paths.clone(),
            queue: Queue::new(false),
            cache: Arc::default(),
            state: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            tuning: Mutex::default(),
        }
    }

    pub fn status(&self) -> EngineStatus {
        let saved = block_in_place(|| self.saved.usage());
        let state = self.state.lock();
        let last_failure = state.failures.last().map(|failure| failure.why.clone());
        let tuning = match (&state.process, &state.planned) {
            (Some(it), _) if it.launch.is_on_trial => "under way".into(),
            (Some(_), Some(planned)) => planned.tuning.describe(),
            _ => String::new(),
        };
        EngineStatus {
            tuning,
            process: state.process.clone(),
            last_failure,
            saved,
        }
    }

    pub fn log(&self) -> String {
        end_of_log(&self.places.log, 0)
    }

    /// For a user who asks. Returns whether it was running. Earlier failures no longer count.
    pub async fn stop(self: &Arc<Self>) -> Result<bool> {
        let busy = || Error::Blocked("the engine is answering: wait, or run `mm cancel`".into());
        let was_tuning = self.stop_tuning();
        let _alone = self.queue.take_over().await.ok_or_else(busy)?;
        self.state.lock().failures.clear();
        Ok(self.shut_down().await || was_tuning)
    }

    /// Returns whether one was under way.
    pub fn stop_tuning(&self) -> bool {
        self.tuning
            .lock()
            .as_ref()
            .map(CancellationToken::cancel)
            .is_some()
    }

    /// Has the next probe work the launch out again, since the stored tuning may have changed.
    pub(in crate::models) fn plan_anew(&self) {
        self.state.lock().wanted.0.clear();
    }

    /// Saves what the server holds and ends it. Returns whether it was running.
    pub async fn shut_down(self: &Arc<Self>) -> bool {
        self.change(async |engine| engine.end_process().await).await
    }

    /// Like a probe of any server, but a model that cannot run is an error.
    pub(in crate::models) async fn probe(
        self: &Arc<Self>,
        name: &str,
        settings: &Arc<Settings>,
        load: Load,
    ) -> Result<Probe> {
        let wanted = (name.to_owned(), settings.engine.clone());
        let known = {
            let state = self.state.lock();
            state
                .process
                .clone()
                .filter(|process| state.wanted == wanted && self.can_reach(process))
                .zip(state.planned.clone())
        };
        let (launch, process) = match known {
            Some((process, launch)) => (launch, Some(process)),
            None => {
                let launch = Arc::new(Launch::plan(name, settings, &self.paths).await?);
                let (planned, settings) = (launch.clone(), settings.clone());
                let run = async move |engine: Arc<Self>| {
                    engine.run(&planned, wanted, &settings, load).await
                };
                (launch, self.change(run).await?)
            }
        };
        let running = match process {
            Some(process) if load != Load::Never || !matches!(process.phase(), Phase::Loading) => {
                Some(process.ready().await?)
            }
            _ => None,
        };
        let stopped = || Probe {
            reachable: true,
            listed: true,
            window: Some(launch.window),
            ..Probe::default()
        };
        let mut probe = running.map_or_else(stopped, Arc::unwrap_or_clone);
        (probe.unloads, probe.sampling) = (true, launch.sampling(settings.think));
        probe.warnings.extend(launch.build.flaw());
        probe.warnings.extend(launch.tuning.offer());
        Ok(probe)
    }

    /// Saves the session that has the slot, unless that is this owner. Call it with a permit.
    pub(in crate::models) async fn make_way_for(self: &Arc<Self>, owner: &str) {
        let owner = owner.to_owned();
        self.change(async move |engine| engine.save(Some(&owner)).await)
            .await;
    }

    /// Loads what was saved of this prompt, if anything was. Call it with a permit.
    pub(in crate::models) async fn restore(
        self: &Arc<Self>,
        owner: &str,
        model: &str,
        prompt: &str,
    ) {
        let (owner, model, prompt) = (owner.to_owned(), model.to_owned(), prompt.to_owned());
        self.change(async move |engine| {
            let Some(process) = engine.process() else {
                return;
            };
            match engine.slot(&process).restore(&prompt).await {
                Ok(None) => {}
                Ok(Some(text)) => {
                    tracing::info!(session = owner, bytes = text.len(), "restored a cache");
                    let mut cache = engine.cache.lock();
                    cache.occupy(&owner, &model);
                    cache.set(&owner, Cached::Holds(Read::Text(text.into())));
                }
                Err(error) => tracing::warn!(session = owner, %error, "cannot restore a cache"),
            }
        })
        .await;
    }

    /// Deletes a session's saved caches, and sees to it that no more are made.
    pub async fn remove_session(&self, id: &str) -> io::Result<()> {
        let _changing = self.changing.lock().await;
        self.state.lock().removed.insert(id.into());
        block_in_place(|| self.saved.remove(id))
    }

    /// The process of this launch, which is started if `load` allows that.
    async fn run(
        self: &Arc<Self>,
        launch: &Arc<Launch>,
        wanted: (String, config::Engine),
        settings: &Settings,
        load: Load,
    ) -> Result<Option<Arc<Process>>> {
        let process = match (self.process(), load) {
            (Some(running), _) if running.launch.is_same_as(launch) && self.can_reach(&running) => {
                running
            }
            (_, Load::Never) | (Some(_), Load::IfNoOther) => return Ok(None),
            _ => {
                self.check_failures(launch)?;
                self.end_process().await;
                let process = self.start(launch, settings, &self.places)?;
                tokio::spawn(self.clone().stop_when_idle(process.clone()));
                process
            }
        };
        let mut state = self.state.lock();
        (state.wanted, state.planned) = (wanted, Some(launch.clone()));
        Ok(Some(process))
    }

    /// Somebody may have deleted its socket.
    fn can_reach(&self, process: &Process) -> bool {
        matches!(process.phase(), Phase::Loading) || self.places.socket.exists()
    }

    fn check_failures(&self, launch: &Launch) -> Result<()> {
        let failures = &mut self.state.lock().failures;
        failures
            .retain(|it| it.time.elapsed() < FAILURES_COUNT_FOR && it.launch.is_same_as(launch));
        match failures.get(MAX_FAILURES - 1) {
            Some(Failure { why, .. }) => Err(Error::Blocked(format!(
                "{why}. It has failed {MAX_FAILURES} times, so it stays off for a few minutes, or until `mm engine stop`"
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn start(
        self: &Arc<Self>,
        launch: &Arc<Launch>,
        settings: &Settings,
        places: &Places,
    ) -> Result<Arc<Process>> {
        let (engine, ended) = (self.clone(), launch.clone());
        let on_end = move |why: Option<&str>| {
            tracing::info!(failed = why.is_some(), "the engine ended");
            engine.cache.lock().lose_all();
            let mut state = engine.state.lock();
            state.process = None;
            state
                .failures
                .extend(why.filter(|_| !ended.is_on_trial).map(|why| Failure {
                    launch: ended,
                    time: Instant::now(),
                    why: why.into(),
                }));
        };
        block_in_place(|| self.saved.make_room(0, settings.engine.cache_size));
        let environment = settings.tool_environment();
        // Held from before the start, since the process may end at once.
        let mut state = self.state.lock();
        let process = Arc::new(Process::start(
            launch,
            &environment,
            places,
            &self.endpoint,
            on_end,
        )?);
        tracing::info!(pid = process.pid, "started the engine");
        state.process = Some(process.clone());
        Ok(process)
    }

    async fn stop_when_idle(self: Arc<Self>, process: Arc<Process>) {
        if process.ready().await.is_err() {
            return;
        }
        let idle = || self.state.lock().wanted.1.idle;
        tokio::select! {
            biased;
            () = process.ended() => {}
            _alone = self.queue.vacant_for(idle) => drop(self.shut_down().await),
        }
    }

    pub(super) async fn end_process(&self) -> bool {
        let Some(process) = self.process() else {
            return false;
        };
        self.save(None).await;
        process.stop().await;
        true
    }

    async fn save(&self, unless_owner: Option<&str>) {
        let unsaved = self.cache.lock().take_unsaved(unless_owner);
        let unsaved = unsaved.filter(|(session, _)| !self.state.lock().removed.contains(session));
        let limit = self.state.lock().wanted.1.cache_size;
        if let (Some((session, resume)), Some(process), 1..) = (unsaved, self.process(), limit) {
            match self.slot(&process).save(&session, resume, limit).await {
                Ok(()) => tracing::info!(session, "saved a cache"),
                Err(error) => tracing::warn!(session, %error, "cannot save a cache"),
            }
        }
    }

    /// Runs to its end even if the caller is dropped, and never beside another change.
    pub(super) async fn change<T: Send + 'static, F: Future<Output = T> + Send>(
        self: &Arc<Self>,
        change: impl FnOnce(Arc<Self>) -> F + Send + 'static,
    ) -> T {
        let engine = self.clone();
        let changed = tokio::spawn(async move {
            let _changing = engine.changing.lock().await;
            change(engine.clone()).await
        });
        changed
            .await
            .expect("a change neither panics nor is aborted")
    }

    pub fn process(&self) -> Option<Arc<Process>> {
        self.state.lock().process.clone()
    }

    fn slot<'a>(&'a self, process: &'a Process) -> Slot<'a> {
        Slot {
            endpoint: &self.endpoint,
            launch: &process.launch,
            saved: &self.saved,
        }
    }
}
