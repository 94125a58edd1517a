//! One open session: relays its log to the editor, and the editor's requests to the daemon.

use std::time::Duration;

use agent_client_protocol::{Error, Responder, V1, v1::schema as acp};
use anyhow::{Result, anyhow};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse},
    stream::FuturesUnordered,
};
use mm_proto::v1::{
    AnswerEnd, Decision, McpServer, ModelChoice, Outcome, Overrides, Session, TurnEnded,
    event::Kind,
};
use tokio::sync::mpsc;

use super::{
    options::{Selection, Selectors},
    request::{self, EditorConnection, failure},
    updates::{self, EditorUpdates},
};
use crate::{
    args::ModeArg,
    daemon::{Daemon, explain},
    export::fenced,
    item::Item,
    session::{
        Connection, Replay, SessionClient, SessionHandle, Update,
        open::{Opened, Undecided, open},
    },
    slash::{self, InEditor, Shown},
};

type PromptReply = Responder<acp::PromptResponse, V1>;
type SelectReply = Responder<acp::SetSessionConfigOptionResponse, V1>;
/// The flags that choose the new model, and the session as it then stands.
type Switched = Result<(Overrides, Session)>;

/// How long opening a session waits for the list of models. A later one comes as an update.
const LISTING_WAIT: Duration = Duration::from_secs(1);

pub enum EditorRequest {
    Prompt(Vec<acp::ContentBlock>, Box<PromptReply>),
    SetMode(ModeArg),
    Select(Box<(acp::SetSessionConfigOptionRequest, SelectReply)>),
    Cancel,
}

pub struct Relay {
    /// What the editor calls the session, which may be its name.
    id: acp::SessionId,
    /// The editor's prompts are answered when their turns end.
    client: SessionClient<PromptReply>,
    editor: EditorConnection,
    warnings: Vec<String>,
    /// The editor's MCP servers, which a daemon holds in memory only.
    mcp_servers: Vec<McpServer>,
    updates: EditorUpdates,
    last_answer: AnswerEnd,
    commands: FuturesUnordered<BoxFuture<'static, (PromptReply, Result<Shown>)>>,
    commands_cancelled: bool,
    selectors: Selectors,
    /// The selectors as the editor has them. Empty until the session has opened.
    options: Vec<acp::SessionConfigOption>,
    listing: Fuse<BoxFuture<'static, Vec<ModelChoice>>>,
    switches: FuturesUnordered<BoxFuture<'static, (SelectReply, Switched)>>,
    /// The editor's answer to an approval. The request goes out at the first poll, so never in a
    /// replay, and dropping the future withdraws it.
    permission: Fuse<BoxFuture<'static, Result<acp::RequestPermissionResponse, Error>>>,
}

impl Relay {
    pub fn new(
        daemon: &Daemon,
        opened: Opened,
        mcp_servers: Vec<McpServer>,
        id: acp::SessionId,
        editor: EditorConnection,
    ) -> Self {
        let mut handle = SessionHandle::new(daemon, &opened.session.id);
        // The editor shows this mode, so its questions must get it whatever the settings say later.
        handle.daemon.options.mode = Some(opened.mode);
        let daemon = daemon.clone();
        // Without a list, the session's own model is the only one on offer.
        let listing = async move { daemon.models().await.unwrap_or_default().models };
        Self {
            id,
            selectors: Selectors::default(),
            options: Vec::new(),
            listing: listing.boxed().fuse(),
            switches: FuturesUnordered::new(),
            updates: EditorUpdates::new(&opened.session),
            client: SessionClient::new(handle, opened.session, Replay::After(0)),
            editor,
            warnings: opened.warnings,
            mcp_servers,
            last_answer: AnswerEnd::Complete,
            commands: FuturesUnordered::new(),
            commands_cancelled: false,
            permission: Fuse::terminated(),
        }
    }

    /// Sends the history, which the protocol wants before the reply to `session/load`.
    pub async fn catch_up(&mut self) -> Result<()> {
        while self.client.connection != Connection::Live {
            let update = self.client.next().await?;
            self.relay(update)?;
        }
        Ok(())
    }

    /// For the reply that opens the session.
    pub async fn first_options(&mut self) -> Vec<acp::SessionConfigOption> {
        let listed = tokio::time::timeout(LISTING_WAIT, &mut self.listing).await;
        self.selectors.models = listed.unwrap_or_default();
        self.refresh_options();
        self.options.clone()
    }

    /// Runs until the editor closes the session, or the session is removed.
    pub async fn run(mut self, requests: mpsc::UnboundedReceiver<EditorRequest>) {
        let outcome = self.serve(requests).await.map_err(failure);
        if let (Err(error), true) = (&outcome, self.client.own.is_empty()) {
            let _ = self.send(updates::aside(&error.message));
        }
        for reply in self.client.own.into_values() {
            let stopped = outcome.clone().map(|()| acp::StopReason::Cancelled);
            let _ = reply.respond_with_result(stopped.map(acp::PromptResponse::new));
        }
    }

    async fn serve(&mut self, mut requests: mpsc::UnboundedReceiver<EditorRequest>) -> Result<()> {
        self.greet().await?;
        loop {
            tokio::select! {
                update = self.client.next() => self.relay(update?)?,
                request = requests.recv() => match request {
                    Some(EditorRequest::Prompt(blocks, reply)) => self.prompt(blocks, *reply).await?,
                    Some(EditorRequest::SetMode(mode)) => {
                        self.set_mode(mode).await?;
                        self.send_options()?;
                    }
                    Some(EditorRequest::Select(it)) => self.select(&it.0, it.1).await?,
                    Some(EditorRequest::Cancel) if self.client.own.is_empty() => {
                        self.commands_cancelled = true;
                        let _ = self.client.handle.cancel(0).await;
                    }
                    Some(EditorRequest::Cancel) => self.cancel_own().await?,
                    None => return self.cancel_own().await,
                },
                answer = &mut self.permission => self.decide(answer).await,
                Some((reply, shown)) = self.commands.next() => self.finish_command(reply, shown)?,
                models = &mut self.listing => {
                    self.selectors.models = models;
                    self.send_options()?;
                }
                Some((reply, switched)) = self.switches.next() => {
                    let switched = switched.map(|(model, session)| {
                        // The flags that chose the old model would make later calls switch back.
                        self.client.handle.daemon.options.set_model(model);
                        self.client.session.model = session.model;
                        self.client.session.profile = session.profile;
                    });
                    self.respond_with_options(reply, switched)?;
                }
            }
        }
    }

    async fn set_mode(&mut self, mode: ModeArg) -> Result<()> {
        self.client.handle.daemon.options.mode = Some(mode);
        if (self.client.session.turn != 0 || !self.client.own.is_empty())
            && let Err(error) = self.client.handle.set_mode(mode).await
        {
            self.send(updates::aside(&explain(error)))?;
        }
        Ok(())
    }

    async fn select(
        &mut self,
        request: &acp::SetSessionConfigOptionRequest,
        reply: SelectReply,
    ) -> Result<()> {
        match self.selectors.read(request, &self.client.session) {
            Err(error) => return self.respond_with_options(reply, Err(error)),
            Ok(Selection::Unchanged) => {}
            Ok(Selection::Think(think)) => self.client.handle.daemon.options.think = think,
            Ok(Selection::Mode(mode)) => {
                self.set_mode(mode).await?;
                let current = acp::CurrentModeUpdate::new(mode.name());
                self.send(acp::SessionUpdate::CurrentModeUpdate(current))?;
            }
            Ok(Selection::Model(model)) => {
                if let Err(error) = self.ensure_daemon().await {
                    return self.respond_with_options(reply, Err(error));
                }
                let switched = self.client.switch_model(model.clone());
                let switched = switched.map(|it| (reply, it.map(|session| (model, session))));
                self.switches.push(switched.boxed());
                return Ok(());
            }
        }
        self.respond_with_options(reply, Ok(()))
    }

    /// True if they have changed.
    fn refresh_options(&mut self) -> bool {
        let (session, flags) = (&self.client.session, &self.client.handle.daemon.options);
        let options = self.selectors.describe(session, flags);
        std::mem::replace(&mut self.options, options) != self.options
    }

    fn send_options(&mut self) -> Result<()> {
        if !self.options.is_empty() && self.refresh_options() {
            let update = acp::ConfigOptionUpdate::new(self.options.clone());
            self.send(acp::SessionUpdate::ConfigOptionUpdate(update))?;
        }
        Ok(())
    }

    fn respond_with_options(&mut self, reply: SelectReply, result: Result<()>) -> Result<()> {
        let result = result.map(|()| {
            self.refresh_options();
            acp::SetSessionConfigOptionResponse::new(self.options.clone())
        });
        Ok(reply.respond_with_result(result.map_err(failure))?)
    }

    async fn greet(&mut self) -> Result<()> {
        let daemon = &self.client.handle.daemon;
        match daemon.custom_commands(daemon.directory()).await {
            Ok(custom) => self.send(updates::commands(&custom))?,
            Err(error) => self.warnings.push(explain(error)),
        }
        for warning in std::mem::take(&mut self.warnings) {
            self.send(updates::aside(&warning))?;
        }
        // Reading ahead only saves time, so its failure is not worth a word.
        let _ = self.client.handle.preread(String::new()).await;
        Ok(())
    }

    fn send(&self, update: acp::SessionUpdate) -> Result<()> {
        let notification = acp::SessionNotification::new(self.id.clone(), update);
        Ok(self.editor.send_notification(notification)?)
    }

    fn relay(&mut self, Update { item, ended }: Update<PromptReply>) -> Result<()> {
        let kind = item.event().map(|(_, kind)| kind);
        // An editor draws its own question, and the error that ends its own turn.
        let editor_shows = match kind {
            Some(Kind::Asked(asked)) => self.client.owns(asked.queued),
            Some(Kind::TurnEnded(end)) => ended.is_some() && end.outcome() != Outcome::Limit,
            _ => false,
        };
        if !editor_shows {
            for update in self.updates.of(&item) {
                self.send(update)?;
            }
        }
        if let Some(list) = updates::changed_files(&item) {
            self.send(list)?;
        }
        if let Item::Session(_) = item {
            self.send_options()?;
        }
        match (kind, ended, &self.client.approval) {
            (Some(Kind::Configured(it)), ..) => self.selectors.base_url = Some(it.base_url.clone()),
            (Some(Kind::Answer(answer)), ..) => self.last_answer = answer.end(),
            (Some(Kind::ApprovalAsked(_)), _, Some(approval)) => {
                let request = self.updates.permission_request(self.id.clone(), approval);
                let editor = self.editor.clone();
                let answer = async move { editor.send_request(request).block_task().await };
                self.permission = answer.boxed().fuse();
            }
            (Some(Kind::TurnEnded(end)), Some(reply), _) => {
                respond(reply, stop_reason(end, self.last_answer))?;
            }
            _ => {}
        }
        if self.client.approval.is_none() {
            self.permission = Fuse::terminated();
        }
        Ok(())
    }

    async fn prompt(&mut self, blocks: Vec<acp::ContentBlock>, reply: PromptReply) -> Result<()> {
        let ready = self.ensure_daemon().await;
        let (text, attachments) = match ready.and_then(|()| request::question(blocks)) {
            Ok(question) => question,
            Err(error) => return respond(reply, Err(error)),
        };
        let command = slash::find(&text).filter(|(it, argument)| it.check(argument).is_ok());
        let asked = match command.and_then(|(it, argument)| Some((it.in_editor()?, argument))) {
            Some((InEditor::Call(call), argument)) => {
                let shown = self.client.run(call, argument);
                self.commands.push(shown.map(|it| (reply, it)).boxed());
                self.commands_cancelled = false;
                return Ok(());
            }
            Some((InEditor::Set(set), argument)) => {
                let text = set(&mut self.client.handle.daemon.options, argument);
                self.send(updates::message(&text))?;
                return respond(reply, Ok(acp::StopReason::EndTurn));
            }
            Some((InEditor::Ask(call), argument)) => call(&self.client.handle, argument).await,
            None => self.client.handle.ask(&text, attachments, false).await,
        };
        match asked {
            Ok(turn) => drop(self.client.own.insert(turn, reply)),
            Err(error) => respond(reply, Err(error))?,
        }
        Ok(())
    }

    /// The daemon may have stopped, or be another than the one that was told of the MCP servers.
    async fn ensure_daemon(&mut self) -> Result<()> {
        let SessionHandle { daemon, id, .. } = &self.client.handle;
        daemon.ensure_running().await?;
        if !self.mcp_servers.is_empty() {
            let daemon = daemon.with_model(Overrides::default());
            open(&daemon, id, &self.mcp_servers, Undecided::Fail).await?;
        }
        Ok(())
    }

    fn finish_command(&self, reply: PromptReply, shown: Result<Shown>) -> Result<()> {
        match shown {
            Ok(Shown::Nothing) => {}
            Ok(Shown::Text(text)) => self.send(updates::message(text))?,
            Ok(Shown::Verbatim(text)) => self.send(updates::message(&fenced("", &text)))?,
            Ok(Shown::Diff(diff)) => self.send(updates::message(&fenced("diff", &diff)))?,
            Err(_) if self.commands_cancelled => {
                return respond(reply, Ok(acp::StopReason::Cancelled));
            }
            Err(error) => return respond(reply, Err(error)),
        }
        respond(reply, Ok(acp::StopReason::EndTurn))
    }

    async fn cancel_own(&mut self) -> Result<()> {
        for turn in self.client.cancel_own().await {
            if let Some(reply) = self.client.own.remove(&turn) {
                respond(reply, Ok(acp::StopReason::Cancelled))?;
            }
        }
        Ok(())
    }

    async fn decide(&mut self, answer: Result<acp::RequestPermissionResponse, Error>) {
        // Whatever comes of these calls, the log shows it.
        if let Ok(acp::RequestPermissionOutcome::Selected(choice)) = answer.map(|it| it.outcome) {
            let decision = match &*choice.option_id.0 {
                "once" => Decision::Once,
                "session" => Decision::Session,
                "always" => Decision::Always,
                _ => Decision::Deny,
            };
            let _ = self.client.answer(decision, String::new()).await;
        } else if let Some(approval) = &self.client.approval
            // Another client's turn is left for that client to answer.
            && self.client.owns(approval.turn)
            && !self.editor.is_incoming_closed()
        {
            let _ = self.client.handle.cancel(approval.turn).await;
        }
    }
}

fn respond(reply: PromptReply, reason: Result<acp::StopReason>) -> Result<()> {
    Ok(reply.respond_with_result(reason.map(acp::PromptResponse::new).map_err(failure))?)
}

fn stop_reason(ended: &TurnEnded, last_answer: AnswerEnd) -> Result<acp::StopReason> {
    match ended.outcome() {
        Outcome::Completed | Outcome::Limit if last_answer == AnswerEnd::Cut => {
            Ok(acp::StopReason::MaxTokens)
        }
        Outcome::Completed => Ok(acp::StopReason::EndTurn),
        Outcome::Cancelled | Outcome::Withdrawn => Ok(acp::StopReason::Cancelled),
        Outcome::Limit => Ok(acp::StopReason::MaxTurnRequests),
        _ => Err(anyhow!("{}", ended.message)),
    }
}
