//! `mm acp`: the Agent Client Protocol on stdio, as a bridge that keeps no history of its own.

mod commands;
mod request;
mod session;
mod tool_call;
mod updates;

use std::{
    collections::HashMap,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};

use agent_client_protocol::{
    Agent, Client, Error, ErrorCode, Stdio, on_receive_notification, on_receive_request,
    schema::ProtocolVersion,
    v1::{ConnectionTo, schema as acp},
};
use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use mm_proto::v1::{CreateSessionRequest, ListSessionsRequest, Mode};
use tokio::sync::mpsc;

use self::session::{Order, Relay};
use crate::{
    args::{ModeArg, Options},
    daemon::{Daemon, explain},
    exit::{Exit, UsageError},
    json,
    open::{Undecided, get_session, open, remove_session},
};

type Editor = ConnectionTo<Client>;

/// Serves one editor until it closes stdin. Turns that are running then go on in the daemon.
pub async fn serve(daemon: Daemon, options: Options) -> Result<()> {
    let bridge = &Bridge {
        options,
        state: Mutex::new(State {
            daemon: daemon.named("editor"),
            sessions: HashMap::new(),
        }),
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
            async |request: acp::NewSessionRequest, responder, editor| match bridge
                .attach(None, &request.cwd, request.mcp_servers, editor)
                .await
            {
                Ok((relay, modes)) => {
                    responder.respond(acp::NewSessionResponse::new(relay.id()).modes(modes))?;
                    tokio::spawn(relay.run());
                    Ok(())
                }
                Err(error) => responder.respond_with_error(failure(error)),
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::LoadSessionRequest, responder, editor| {
                let (id, servers) = (Some(request.session_id), request.mcp_servers);
                match bridge.attach(id, &request.cwd, servers, editor).await {
                    Ok((relay, modes)) => {
                        responder.respond(acp::LoadSessionResponse::new().modes(modes))?;
                        tokio::spawn(relay.run());
                        Ok(())
                    }
                    Err(error) => responder.respond_with_error(failure(error)),
                }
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
            async |request: acp::PromptRequest, responder, _| match bridge
                .session(&request.session_id)
            {
                Ok(session) => Ok(session
                    .send(Order::Prompt(request.prompt, responder.into()))
                    .map_err(|_| Error::internal_error())?),
                Err(error) => responder.respond_with_error(failure(error)),
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::CloseSessionRequest, responder, _| {
                bridge.close(&request.session_id);
                responder.respond(acp::CloseSessionResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: acp::DeleteSessionRequest, responder, _| {
                responder.respond_with_result(bridge.delete(&request).await.map_err(failure))
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |request: acp::CancelNotification, _| {
                if let Ok(session) = bridge.session(&request.session_id) {
                    let _ = session.send(Order::Cancel);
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
    options: Options,
    state: Mutex<State>,
}

struct State {
    daemon: Daemon,
    sessions: HashMap<acp::SessionId, mpsc::UnboundedSender<Order>>,
}

impl Bridge {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An editor outlives daemons, so each request makes sure of one.
    async fn daemon(&self) -> Result<Daemon> {
        let daemon = self.state().daemon.clone();
        daemon.ensure_running().await?;
        Ok(daemon)
    }

    fn session(&self, id: &acp::SessionId) -> Result<mpsc::UnboundedSender<Order>> {
        let session = self.state().sessions.get(id).cloned();
        let session = session.filter(|session| !session.is_closed());
        session.ok_or_else(|| UsageError(format!("the session {id} is not open")).into())
    }

    fn initialize(&self, request: acp::InitializeRequest) -> acp::InitializeResponse {
        if let Some(client) = request.client_info {
            let mut state = self.state();
            state.daemon = state
                .daemon
                .clone()
                .named(&client.title.unwrap_or(client.name));
        }
        let sessions = acp::SessionCapabilities::new()
            .list(acp::SessionListCapabilities::new())
            .close(acp::SessionCloseCapabilities::new())
            .delete(acp::SessionDeleteCapabilities::new());
        let capabilities = acp::AgentCapabilities::new()
            .load_session(true)
            .prompt_capabilities(
                acp::PromptCapabilities::new()
                    .image(true)
                    .embedded_context(true),
            )
            .mcp_capabilities(acp::McpCapabilities::new().http(true))
            .session_capabilities(sessions);
        acp::InitializeResponse::new(ProtocolVersion::V1)
            .agent_capabilities(capabilities)
            .agent_info(acp::Implementation::new("mm", env!("CARGO_PKG_VERSION")))
    }

    /// Opens a session, and sends the editor the history of one that exists.
    async fn attach(
        &self,
        id: Option<acp::SessionId>,
        directory: &Path,
        servers: Vec<acp::McpServer>,
        editor: Editor,
    ) -> Result<(Relay, acp::SessionModeState)> {
        let daemon = self.daemon().await?.within(directory)?;
        let name = match &id {
            Some(id) => get_session(&daemon, &id.0).await?.id,
            None => String::new(),
        };
        let servers: Vec<_> = servers
            .into_iter()
            .map(request::mcp_server)
            .collect::<Result<_>>()?;
        let request = CreateSessionRequest {
            name,
            mcp_servers: servers.clone(),
            ..CreateSessionRequest::default()
        };
        let opened = open(&daemon, request, &self.options.overrides(), Undecided::Fail).await?;
        let modes = modes(opened.mode);
        let loading = id.is_some();
        let id = id.unwrap_or_else(|| opened.session.id.clone().into());
        let (mut relay, orders) =
            Relay::new(daemon, &self.options, opened, servers, id.clone(), editor);
        if loading {
            relay.catch_up().await?;
        }
        self.state().sessions.insert(id, orders);
        Ok((relay, modes))
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse> {
        let daemon = self.daemon().await?;
        let directory = match &request.cwd {
            Some(directory) => daemon.clone().within(directory)?.directory().into(),
            None => String::new(),
        };
        let query = ListSessionsRequest {
            directory,
            limit: 0,
        };
        let sessions = daemon
            .rpc()
            .list_sessions(query)
            .await?
            .into_inner()
            .sessions;
        let sessions = sessions.into_iter().map(|session| {
            // The editor knows the directory by its own path, which may lead through a symlink.
            let directory = request.cwd.clone().unwrap_or(session.directory.into());
            acp::SessionInfo::new(session.id, directory)
                .title(if session.title.is_empty() {
                    session.name
                } else {
                    session.title
                })
                .updated_at(json::time(session.update_time_ms).to_string())
        });
        Ok(acp::ListSessionsResponse::new(sessions.collect()))
    }

    fn set_mode(
        &self,
        request: &acp::SetSessionModeRequest,
    ) -> Result<acp::SetSessionModeResponse> {
        let mode = ModeArg::from_str(&request.mode_id.0, true).map_err(UsageError)?;
        let sent = self
            .session(&request.session_id)?
            .send(Order::SetMode(mode));
        sent.map_err(|_| anyhow!("the session has closed"))?;
        Ok(acp::SetSessionModeResponse::new())
    }

    fn close(&self, id: &acp::SessionId) {
        self.state().sessions.remove(id);
    }

    async fn delete(
        &self,
        request: &acp::DeleteSessionRequest,
    ) -> Result<acp::DeleteSessionResponse> {
        self.close(&request.session_id);
        remove_session(&self.daemon().await?, &request.session_id.0).await?;
        Ok(acp::DeleteSessionResponse::new())
    }
}

fn modes(current: Mode) -> acp::SessionModeState {
    let values = ModeArg::value_variants()
        .iter()
        .filter_map(ModeArg::to_possible_value);
    let modes = values.map(|value| {
        let name = value.get_name();
        let description = value
            .get_help()
            .map(|help| format!("Runs without asking: {help}"));
        acp::SessionMode::new(name.to_owned(), name).description(description)
    });
    acp::SessionModeState::new(json::word(current.as_str_name()), modes.collect())
}

/// Editors show an error's message, and few show its data.
fn failure(error: anyhow::Error) -> Error {
    let code = match Exit::of(&error) {
        Exit::Usage => ErrorCode::INVALID_PARAMS,
        _ => ErrorCode::INTERNAL_ERROR,
    };
    Error::new(code, explain(error))
}
