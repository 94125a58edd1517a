//! `mm acp`: the Agent Client Protocol on stdio, as a bridge that keeps no history of its own.

mod options;
mod request;
mod session;
mod tool_call;
mod updates;
mod writing;

use std::{collections::HashMap, path::Path};

use agent_client_protocol::{
    Agent, Error, Responder, Stdio, V1, on_receive_notification, on_receive_request,
    schema::ProtocolVersion, v1::schema as acp,
};
use anyhow::{Context, Result};
use clap::ValueEnum;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::{
    request::{EditorConnection, failure},
    session::{EditorRequest, Relay},
};
use crate::{
    args::ModeArg,
    daemon::Daemon,
    exit::UsageError,
    json,
    session::{
        SessionHandle,
        open::{Undecided, open},
    },
};

/// Serves one editor until it closes stdin. Turns that are running then go on in the daemon.
pub async fn serve(mut daemon: Daemon) -> Result<()> {
    daemon.set_name("editor");
    let bridge = &Bridge {
        daemon: Mutex::new(daemon),
        relays: Mutex::default(),
    };
    Agent
        .v1()
        .on_receive_request(
            async |request, responder, editor| bridge.answer(request, responder, editor).await,
            on_receive_request!(),
        )
        .on_receive_notification(
            async |request: acp::CancelNotification, _| {
                if let Ok(relay) = bridge.relay(&request.session_id) {
                    let _ = relay.send(EditorRequest::Cancel);
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(Stdio::new())
        .await
        .context("the connection to the editor failed")
}

struct Bridge {
    daemon: Mutex<Daemon>,
    /// Dropping a relay's sender closes its session.
    relays: Mutex<HashMap<acp::SessionId, mpsc::UnboundedSender<EditorRequest>>>,
}

impl Bridge {
    /// This holds up every later message, so whatever takes long goes to a [`Relay`].
    async fn answer(
        &self,
        request: acp::ClientRequest,
        responder: Responder<Value, V1>,
        editor: EditorConnection,
    ) -> Result<(), Error> {
        use acp::ClientRequest::*;
        let reply = match request {
            InitializeRequest(it) => Ok(json!(self.initialize(it))),
            NewSessionRequest(it) => {
                let opened = self.open(None, &it.cwd, it.mcp_servers, editor).await;
                opened.map(|(id, modes, options)| {
                    let reply = acp::NewSessionResponse::new(id).modes(modes);
                    json!(reply.config_options(options))
                })
            }
            LoadSessionRequest(it) => {
                let opened = self
                    .open(Some(it.session_id), &it.cwd, it.mcp_servers, editor)
                    .await;
                opened.map(|(_, modes, options)| {
                    let reply = acp::LoadSessionResponse::new().modes(modes);
                    json!(reply.config_options(options))
                })
            }
            ListSessionsRequest(it) => self.list(it).await.map(|list| json!(list)),
            SetSessionModeRequest(it) => self.set_mode(&it).map(|()| json!({})),
            CloseSessionRequest(it) => {
                self.relays.lock().remove(&it.session_id);
                Ok(json!({}))
            }
            DeleteSessionRequest(it) => self.delete(&it.session_id).await.map(|()| json!({})),
            PromptRequest(it) => match self.relay(&it.session_id) {
                Ok(relay) => {
                    let prompt = EditorRequest::Prompt(it.prompt, responder.cast().into());
                    return relay.send(prompt).map_err(|_| Error::internal_error());
                }
                Err(error) => Err(error),
            },
            SetSessionConfigOptionRequest(it) => match self.relay(&it.session_id) {
                Ok(relay) => {
                    let select = EditorRequest::Select(Box::new((it, responder.cast())));
                    return relay.send(select).map_err(|_| Error::internal_error());
                }
                Err(error) => Err(error),
            },
            _ => return responder.respond_with_error(Error::method_not_found()),
        };
        responder.respond_with_result(reply.map_err(failure))
    }

    /// An editor outlives daemons, so each request makes sure of one.
    async fn daemon(&self) -> Result<Daemon> {
        let daemon = self.daemon.lock().clone();
        daemon.ensure_running().await?;
        Ok(daemon)
    }

    fn relay(&self, id: &acp::SessionId) -> Result<mpsc::UnboundedSender<EditorRequest>> {
        let relay = self.relays.lock().get(id).cloned();
        let relay = relay.filter(|relay| !relay.is_closed());
        relay.ok_or_else(|| UsageError(format!("the session {id} is not open")).into())
    }

    fn initialize(&self, request: acp::InitializeRequest) -> acp::InitializeResponse {
        if let Some(client) = request.client_info {
            let name = client.title.unwrap_or(client.name);
            self.daemon.lock().set_name(&name);
        }
        let prompts = acp::PromptCapabilities::new().image(true);
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .close(acp::SessionCloseCapabilities::new())
            .delete(acp::SessionDeleteCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(prompts.embedded_context(true))
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(acp::Implementation::new("mm", env!("CARGO_PKG_VERSION")))
    }

    /// Opens a session, and sends the editor the history of one that exists.
    async fn open(
        &self,
        id: Option<acp::SessionId>,
        directory: &Path,
        servers: Vec<acp::McpServer>,
        editor: EditorConnection,
    ) -> Result<(
        acp::SessionId,
        acp::SessionModeState,
        Vec<acp::SessionConfigOption>,
    )> {
        let daemon = self.daemon().await?.within(directory)?;
        let name = match &id {
            Some(id) => SessionHandle::new(&daemon, &id.0).get().await?.id,
            None => String::new(),
        };
        let servers = servers.into_iter().map(request::mcp_server);
        let servers = servers.collect::<Result<Vec<_>>>()?;
        let opened = open(&daemon, &name, &servers, Undecided::Fail).await?;
        let modes = modes(opened.mode);
        let id = id.unwrap_or_else(|| opened.session.id.clone().into());
        let mut relay = Relay::new(&daemon, opened, servers, id.clone(), editor);
        if !name.is_empty() {
            relay.catch_up().await?;
        }
        let options = relay.first_options().await;
        let (sender, requests) = mpsc::unbounded_channel();
        self.relays.lock().insert(id.clone(), sender);
        // The runtime has one thread, so the reply that names the session goes out before any update.
        tokio::spawn(relay.run(requests));
        Ok((id, modes, options))
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse> {
        let daemon = self.daemon().await?;
        let directory = match &request.cwd {
            Some(directory) => daemon.clone().within(directory)?.directory().into(),
            None => String::new(),
        };
        let sessions = daemon.sessions(&directory, 0).await?;
        let sessions = sessions.into_iter().map(|session| {
            // The editor knows the directory by its own path, which may lead through a symlink.
            let directory = request.cwd.clone().unwrap_or(session.directory.into());
            let title = Some(session.title).filter(|title| !title.is_empty());
            acp::SessionInfo::new(session.id, directory)
                .title(title.unwrap_or(session.name))
                .updated_at(json::time(session.update_time_ms).to_string())
        });
        Ok(acp::ListSessionsResponse::new(sessions.collect()))
    }

    fn set_mode(&self, request: &acp::SetSessionModeRequest) -> Result<()> {
        let mode = ModeArg::from_str(&request.mode_id.0, true).map_err(UsageError)?;
        let relay = self.relay(&request.session_id)?;
        let sent = relay.send(EditorRequest::SetMode(mode)).ok();
        sent.context("the session has closed")
    }

    async fn delete(&self, id: &acp::SessionId) -> Result<()> {
        self.relays.lock().remove(id);
        let daemon = self.daemon().await?;
        SessionHandle::new(&daemon, &id.0).forget().await
    }
}

fn modes(current: ModeArg) -> acp::SessionModeState {
    let modes = ModeArg::value_variants().iter().map(|mode| {
        acp::SessionMode::new(mode.name(), mode.name()).description(options::about(*mode))
    });
    acp::SessionModeState::new(current.name(), modes.collect())
}
