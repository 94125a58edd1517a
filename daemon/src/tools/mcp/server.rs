//! Keeps MCP servers running, and remembers their tools so that nobody waits for a slow start.

use std::{
    collections::VecDeque,
    fs,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use rmcp::model::CallToolResult;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, Launch};
use crate::{
    config::McpServer,
    files::{atomic, path::create_private},
    tools::{Scope, seen::fingerprint, workspace::Workspace},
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
    /// Held by the refresh that the server has prompted. At most one more waits for it.
    refreshing: tokio::sync::Mutex<()>,
    is_refresh_waiting: AtomicBool,
    stopping: CancellationToken,
}

#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub description: String,
    pub schema: Map<String, Value>,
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
        workspace: &Workspace,
        scope: &Scope,
    ) -> Arc<Server> {
        let neutral = self.directory.join("cwd");
        let launch = Launch::new(config, &workspace.project, &neutral, &scope.environment);
        let project = workspace.project.to_string_lossy();
        let identity = json!([
            name,
            project,
            config.command,
            config.args,
            config.env,
            config.url
        ]);
        let list_file = self
            .directory
            .join(fingerprint(identity.to_string().as_bytes()));

        let mut running = self.running.lock().unwrap();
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
                refreshing: tokio::sync::Mutex::default(),
                is_refresh_waiting: AtomicBool::new(false),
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
        let running = std::mem::take(&mut *self.running.lock().unwrap());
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
    pub fn remembered(&self) -> Option<Vec<Listed>> {
        serde_json::from_slice(&fs::read(&self.list_file).ok()?).ok()
    }

    /// The remembered tools, and what is wrong. A fresh list is fetched for the next time.
    pub async fn list(self: &Arc<Self>) -> (Vec<Listed>, Option<String>) {
        let refresh = tokio::spawn(self.clone().refresh());
        let mut tools = self.remembered();
        if tools.is_none() {
            _ = timeout_at(self.first_wait_ends, refresh).await;
            tools = self.remembered();
        }
        let problem = self.problem.lock().unwrap().clone();
        match tools {
            Some(tools) => (tools, problem),
            None => {
                let late = "it is still starting, so this session has none of its tools yet";
                (Vec::new(), problem.or_else(|| Some(late.into())))
            }
        }
    }

    /// A call is never repeated, since it may have had its effect before the server died.
    pub async fn call(
        self: &Arc<Self>,
        tool: String,
        arguments: Map<String, Value>,
    ) -> anyhow::Result<CallToolResult> {
        self.connect().await?.call(tool, arguments).await
    }

    async fn refresh(self: Arc<Self>) {
        let refresh = async {
            let tools = serde_json::to_vec(&self.connect().await?.list().await?)?;
            if fs::read(&self.list_file).ok().as_ref() != Some(&tools) {
                self.list_file.parent().map(create_private).transpose()?;
                atomic::write(&self.list_file, &tools, 0o077)?;
            }
            anyhow::Ok(())
        };
        if let Some(result) = self.stopping.run_until_cancelled(refresh).await {
            *self.problem.lock().unwrap() = result.err().map(|error| format!("{error:#}"));
        }
    }

    /// The live connection, or a new one if there is none or the server has died.
    async fn connect(self: &Arc<Self>) -> anyhow::Result<Arc<Connection>> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|c| c.is_alive()) {
            return Ok(connection.clone());
        }
        *slot = None;
        let connection = Connection::open(&self.launch, self.refresher()).await?;
        Ok(slot.insert(Arc::new(connection)).clone())
    }

    fn refresher(self: &Arc<Self>) -> Box<dyn Fn() + Send + Sync> {
        let server = Arc::downgrade(self);
        Box::new(move || {
            if let Some(server) = server.upgrade()
                && !server.is_refresh_waiting.swap(true, Ordering::SeqCst)
            {
                tokio::spawn(async move {
                    let _turn = server.refreshing.lock().await;
                    server.is_refresh_waiting.store(false, Ordering::SeqCst);
                    server.clone().refresh().await;
                    sleep(REFRESH_PAUSE).await;
                });
            }
        })
    }
}
