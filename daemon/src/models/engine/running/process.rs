//! One run of llama-server, from its start to its end.

use std::{
    convert::Infallible,
    fs::{self, File},
    future,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use tokio::{
    process::Child,
    sync::watch,
    task::block_in_place,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::launch::Launch;
use crate::{
    config::Environment,
    core::error::{Error, Result},
    files::path::{create_private, open_private},
    models::{
        description::Descriptions,
        http::Endpoint,
        probe::{LOAD_LIMIT, Probe},
    },
    tools::{Group, set_umask},
};

const HEALTH_PAUSE: Duration = Duration::from_millis(10);
/// A longer log is begun anew at the next start.
const MAX_LOG_BYTES: u64 = 4 << 20;
const LOG_END_BYTES: u64 = 256 << 10;

/// Where a server listens, logs and saves.
#[derive(Clone)]
pub struct Places {
    pub socket: PathBuf,
    pub log: PathBuf,
    pub caches: PathBuf,
}

#[derive(Clone)]
pub enum Phase {
    Loading,
    /// What the server says of its model does not change while it runs.
    Ready(Arc<Probe>),
    /// Why, unless it was asked to.
    Ended(Option<String>),
}

pub struct Process {
    pub launch: Arc<Launch>,
    pub pid: u32,
    pub command_line: Vec<String>,
    phase: watch::Receiver<Phase>,
    stop: CancellationToken,
}

impl Process {
    /// `on_end` is called before anybody can see that the process has ended.
    pub(super) fn start(
        launch: &Arc<Launch>,
        environment: &Environment,
        places: &Places,
        endpoint: &Endpoint,
        on_end: impl FnOnce(Option<&str>) + Send + 'static,
    ) -> Result<Self> {
        let mut command = launch.build.command(environment);
        command.args(&launch.args).stdin(Stdio::null());
        // These come last, so that no setting opens a port.
        command
            .arg("--host")
            .arg(&places.socket)
            .arg("--slot-save-path")
            .arg(&places.caches);
        set_umask(&mut command, 0o077);
        let words = [command.as_std().get_program()]
            .into_iter()
            .chain(command.as_std().get_args());
        let command_line = words.map(|word| word.to_string_lossy().into()).collect();
        let spawned = block_in_place(|| {
            let log = places.prepare()?;
            let logged = log.metadata()?.len();
            command.stdout(log.try_clone()?).stderr(log);
            io::Result::Ok((Group::spawn(command)?, logged))
        });
        let cannot = |error| {
            Error::Blocked(format!(
                "cannot start {}: {error}",
                launch.build.program.display()
            ))
        };
        let ((mut child, group), logged) = spawned.map_err(cannot)?;

        let (phases, phase) = watch::channel(Phase::Loading);
        let process = Self {
            launch: launch.clone(),
            pid: child.id().unwrap_or_default(),
            command_line,
            phase,
            stop: CancellationToken::new(),
        };
        let (launch, endpoint, stop, log) = (
            launch.clone(),
            endpoint.clone(),
            process.stop.clone(),
            places.log.clone(),
        );
        tokio::spawn(async move {
            let serving = async {
                let ready = timeout(LOAD_LIMIT, until_ready(&endpoint, &launch.model.name)).await;
                phases.send_replace(Phase::Ready(
                    ready.unwrap_or(Err("did not load the model in time"))?,
                ));
                future::pending::<Result<Infallible, &str>>().await
            };
            let why = tokio::select! {
                exit = child.wait() => exit.ok().map(|exit| launch.explain_exit(exit, &end_of_log(&log, logged))),
                Err(problem) = serving => Some(format!("the engine {problem}: see `mm engine logs`, and check engine.args")),
                () = stop.cancelled() => None,
            };
            end(child, group).await;
            on_end(why.as_deref());
            phases.send_replace(Phase::Ended(why));
        });
        Ok(process)
    }

    pub fn phase(&self) -> Phase {
        self.phase.borrow().clone()
    }

    pub fn window(&self) -> Option<u32> {
        match self.phase() {
            Phase::Ready(probe) => probe.window,
            _ => None,
        }
    }

    pub async fn ready(&self) -> Result<Arc<Probe>> {
        match self.until(|phase| !matches!(phase, Phase::Loading)).await {
            Phase::Ready(probe) => Ok(probe),
            Phase::Ended(Some(why)) => Err(Error::Unavailable(why)),
            _ => Err(Error::Unavailable("the engine was stopped".into())),
        }
    }

    pub async fn ended(&self) {
        self.until(|phase| matches!(phase, Phase::Ended(_))).await;
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }

    async fn until(&self, reached: impl FnMut(&Phase) -> bool) -> Phase {
        let mut phase = self.phase.clone();
        let phase = phase.wait_for(reached).await;
        phase.map_or(Phase::Ended(None), |phase| phase.clone())
    }
}

impl Places {
    /// Returns the log.
    fn prepare(&self) -> io::Result<File> {
        let directories = [self.socket.parent(), self.log.parent(), Some(&*self.caches)];
        directories
            .into_iter()
            .flatten()
            .try_for_each(create_private)?;
        // llama-server leaves its socket behind, and then does not start.
        let _ = fs::remove_file(&self.socket);
        let log = open_private(&self.log)?;
        if log.metadata()?.len() > MAX_LOG_BYTES {
            log.set_len(0)?;
        }
        Ok(log)
    }
}

/// The last lines of a log, from no earlier than this offset.
pub fn end_of_log(path: &Path, from: u64) -> String {
    let mut bytes = Vec::new();
    let _ = block_in_place(|| {
        let mut log = File::open(path)?;
        let start = log.metadata()?.len().saturating_sub(LOG_END_BYTES);
        log.seek(SeekFrom::Start(start.max(from)))?;
        log.read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into()
}

/// Its error completes a sentence about the engine.
async fn until_ready(endpoint: &Endpoint, model: &str) -> Result<Arc<Probe>, &'static str> {
    let health = endpoint.route("health", "");
    // Any answer but "loading" is final.
    while let Err(502..=504) = endpoint
        .look_up(&health, None)
        .await
        .map_err(|it| it.status())
    {
        sleep(HEALTH_PAUSE).await;
    }
    let probe = endpoint.look(model, &Descriptions::default()).await.probe;
    probe
        .exact
        .then(|| Arc::new(probe))
        .ok_or("does not tell its window")
}

/// The server has nothing to write out, and would first finish its batch if it were asked nicely.
async fn end(mut child: Child, group: Group) {
    let _ = child.kill().await;
    match group.members().are_alive() {
        true => group.end().await,
        false => group.release(),
    }
}
