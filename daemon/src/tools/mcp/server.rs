//! Keeps MCP servers running, and remembers their tools so that nobody waits for a slow start.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::mpsc,
    task::block_in_place,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Launch};
use crate::{
    config::{Environment, McpServer},
    core::chat::ToolSpec,
    files::{atomic, path},
    tools::seen::fingerprint,
};

/// How long a question waits for a server that has never listed its tools.
const FIRST_WAIT: Duration = Duration::from_secs(3);
/// The least time between two lists that a server prompts, however often it does so.
const REFRESH_PAUSE: Duration = Duration::from_millis(200);
/// Each project and environment gets a process of its own. Beyond this, the least used one ends.
const MAX_RUNNING: usize = 32;

pub struct Servers {
    /// Holds the remembered lists.
    directory: PathBuf,
    /// The most recently used is last.
    running: Mutex<VecDeque<Arc<Server>>>,
}

pub struct Server {
    launch: Launch,
    list_file: PathBuf,
    first_wait_ends: Instant,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    /// Why the last attempt to list its tools failed.
    problem: Mutex<Option<String>>,
    stopping: CancellationToken,
}

pub enum Health {
    Connected,
    Starting,
    Failed(String),
}

impl Servers {
    pub fn new(directory: PathBuf) -> Self {
        let running = Mutex::default();
        Self { directory, running }
    }

    /// Starts nothing.
    pub fn get(
        &self,
        name: &str,
        config: &McpServer,
        project: &Path,
        environment: &Environment,
    ) -> Arc<Server> {
        let launch = Launch::new(config, project, &self.directory.join("cwd"), environment);
        let how = json!([config.command, config.args, config.env, config.url]);
        let identity = json!([name, project.to_string_lossy(), how]).to_string();
        let list_file = self.directory.join(fingerprint(identity.as_bytes()));

        let mut running = self.running.lock();
        let is_same = |known: &Arc<Server>| known.list_file == list_file && known.launch == launch;
        let known = running.iter().position(is_same);
        let server = known.and_then(|index| running.remove(index));
        let server = server.unwrap_or_else(|| {
            Arc::new(Server {
                launch,
                list_file,
                first_wait_ends: Instant::now() + FIRST_WAIT,
                connection: tokio::sync::Mutex::default(),
                problem: Mutex::default(),
                stopping: CancellationToken::new(),
            })
        });
        running.push_back(server.clone());
        if running.len() > MAX_RUNNING {
            running.pop_front();
        }
        server
    }

    pub async fn shutdown(&self) {
        let running = std::mem::take(&mut *self.running.lock());
        let stop = |server: Arc<Server>| async move {
            server.stopping.cancel();
            let connection = server.connection.lock().await.take();
            if let Some(connection) = connection.and_then(Arc::into_inner) {
                connection.close().await;
            }
        };
        join_all(running.into_iter().map(stop)).await;
    }
}

impl Server {
    pub fn remembered(&self) -> Option<Vec<ToolSpec>> {
        serde_json::from_slice(&block_in_place(|| fs::read(&self.list_file)).ok()?).ok()
    }

    /// What the server last said about using its tools.
    pub fn instructions(&self) -> String {
        block_in_place(|| path::read_text(&self.instructions_file()))
    }

    fn instructions_file(&self) -> PathBuf {
        self.list_file.with_extension("instructions")
    }

    /// The remembered tools, and what is wrong. A fresh list is fetched for the next time.
    pub async fn list(self: &Arc<Self>) -> (Vec<ToolSpec>, Option<String>) {
        let refresh = tokio::spawn(self.clone().refresh());
        let mut tools = self.remembered();
        if tools.is_none() {
            _ = timeout_at(self.first_wait_ends, refresh).await;
            tools = self.remembered();
        }
        let problem = self.problem.lock().clone();
        let late = "it is still starting, so this session has none of its tools yet";
        let problem = problem.or_else(|| tools.is_none().then(|| late.into()));
        (tools.unwrap_or_default(), problem)
    }

    /// Asks the server now, and starts it if need be.
    pub async fn check(self: &Arc<Self>) -> Health {
        let refresh = tokio::spawn(self.clone().refresh());
        match timeout_at(Instant::now() + FIRST_WAIT, refresh).await {
            Ok(_) => (self.problem.lock().clone()).map_or(Health::Connected, Health::Failed),
            Err(_) => Health::Starting,
        }
    }

    async fn refresh(self: Arc<Self>) {
        let refresh = async {
            let connection = self.connect().await?;
            let (tools, instructions) = (connection.list().await?, connection.instructions());
            // Before the list, so that whoever finds that finds these too.
            if self.instructions() != instructions {
                let file = self.instructions_file();
                block_in_place(|| atomic::write(&file, instructions.as_bytes(), 0o077))?;
            }
            if self.remembered().as_ref() != Some(&tools) {
                let tools = serde_json::to_vec(&tools)?;
                block_in_place(|| atomic::write(&self.list_file, &tools, 0o077))?;
            }
            anyhow::Ok(())
        };
        if let Some(result) = self.stopping.run_until_cancelled(refresh).await {
            *self.problem.lock() = result.err().map(|error| format!("{error:#}"));
        }
    }

    /// The live connection, or a new one if there is none or the server has died.
    pub async fn connect(self: &Arc<Self>) -> anyhow::Result<Arc<Connection>> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|c| c.is_alive()) {
            return Ok(connection.clone());
        }
        *slot = None;
        let connection = Connection::open(&self.launch, self.refresher()).await?;
        Ok(slot.insert(Arc::new(connection)).clone())
    }

    /// Lists the tools again whenever one connection says that they have changed.
    fn refresher(self: &Arc<Self>) -> mpsc::Sender<()> {
        let (server, (sender, mut changes)) = (Arc::downgrade(self), mpsc::channel(1));
        tokio::spawn(async move {
            while let Some(server) = changes.recv().await.and_then(|()| server.upgrade()) {
                server.refresh().await;
                sleep(REFRESH_PAUSE).await;
            }
        });
        sender
    }
}
