//! `mm acp`: the Agent Client Protocol on stdio, as a bridge that keeps no history of its own.

mod request;
mod session;
mod tool_call;
mod updates;

use std::{collections::HashMap, path::Path};

use agent_client_protocol::{
    Agent, Error, Stdio, on_receive_notification, on_receive_request, schema::ProtocolVersion,
    v1::schema as acp,
};
use anyhow::{Context, Result};
use clap::ValueEnum;
use parking_lot::Mutex;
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
    // A handler holds up every later message, so whatever takes long goes to a `Relay`.
    Agent
        .v1()
        .on_receive_request(
            async |request: acp::InitializeRequest, responder, _| {
                responder.respond(bridge.initialize(request))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::NewSessionRequest, responder, editor| {
                let opened = bridge.open(None, &request.cwd, request.mcp_servers, editor);
                let (relay, modes) = match opened.await {
                    Ok(opened) => opened,
                    Err(error) => return responder.respond_with_error(failure(error)),
                };
                responder.respond(acp::NewSessionResponse::new(relay.id.clone()).modes(modes))?;
                bridge.start(relay);
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::LoadSessionRequest, responder, editor| {
                let (id, servers) = (Some(request.session_id), request.mcp_servers);
                let (relay, modes) = match bridge.open(id, &request.cwd, servers, editor).await {
                    Ok(opened) => opened,
                    Err(error) => return responder.respond_with_error(failure(error)),
                };
                responder.respond(acp::LoadSessionResponse::new().modes(modes))?;
                bridge.start(relay);
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::ListSessionsRequest, responder, _| {
                responder.respond_with_result(bridge.list(request).await.map_err(failure))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::SetSessionModeRequest, responder, _| {
                responder.respond_with_result(bridge.set_mode(&request).map_err(failure))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::PromptRequest, responder, _| {
                let relay = match bridge.relay(&request.session_id) {
                    Ok(relay) => relay,
                    Err(error) => return responder.respond_with_error(failure(error)),
                };
                let prompt = EditorRequest::Prompt(request.prompt, responder.into());
                relay.send(prompt).map_err(|_| Error::internal_error())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::CloseSessionRequest, responder, _| {
                bridge.relays.lock().remove(&request.session_id);
                responder.respond(acp::CloseSessionResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::DeleteSessionRequest, responder, _| {
                responder
                    .respond_with_result(bridge.delete(&request.session_id).await.map_err(failure))
            },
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
    ) -> Result<(Relay, acp::SessionModeState)> {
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
        let mut relay = Relay::new(&daemon, opened, servers, id, editor);
        if !name.is_empty() {
            relay.catch_up().await?;
        }
        Ok((relay, modes))
    }

    /// The editor must have had the reply that names the session.
    fn start(&self, relay: Relay) {
        let (sender, requests) = mpsc::unbounded_channel();
        self.relays.lock().insert(relay.id.clone(), sender);
        tokio::spawn(relay.run(requests));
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

    fn set_mode(
        &self,
        request: &acp::SetSessionModeRequest,
    ) -> Result<acp::SetSessionModeResponse> {
        let mode = ModeArg::from_str(&request.mode_id.0, true).map_err(UsageError)?;
        let relay = self.relay(&request.session_id)?;
        let sent = relay.send(EditorRequest::SetMode(mode)).ok();
        sent.context("the session has closed")?;
        Ok(acp::SetSessionModeResponse::new())
    }

    async fn delete(&self, id: &acp::SessionId) -> Result<acp::DeleteSessionResponse> {
        self.relays.lock().remove(id);
        let daemon = self.daemon().await?;
        SessionHandle::new(&daemon, &id.0).forget().await?;
        Ok(acp::DeleteSessionResponse::new())
    }
}

fn modes(current: ModeArg) -> acp::SessionModeState {
    let modes = ModeArg::value_variants().iter().map(|mode| {
        let description = format!("Runs without asking: {}", mode.help());
        acp::SessionMode::new(mode.name(), mode.name()).description(description)
    });
    acp::SessionModeState::new(current.name(), modes.collect())
}
