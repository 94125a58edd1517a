//! One open session: relays its log to the editor, and the editor's wishes to the daemon.

use std::{collections::HashMap, future::pending};

use agent_client_protocol::{Error, Responder, V1, v1::schema as acp};
use anyhow::{Result, anyhow};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use mm_proto::v1::{
    AnswerEnd, ApprovalAsked, ApproveRequest, AskRequest, Caller, CancelRequest,
    CreateSessionRequest, Decision, Event, FollowRequest, McpServer, Outcome, PrereadRequest,
    TurnEnded, event::Kind,
};
use tokio::sync::mpsc;

use super::{
    Editor,
    commands::{self, Builtin},
    failure, request,
    updates::{self, Updates},
};
use crate::{
    args::{ModeArg, Options},
    daemon::{Daemon, explain},
    follow::{Follower, confirm_if_held},
    item::Item,
    open::{Opened, get_session},
    render::safe,
};

type Reply = Responder<acp::PromptResponse, V1>;

pub enum Order {
    Prompt(Vec<acp::ContentBlock>, Box<Reply>),
    SetMode(ModeArg),
    Cancel,
}

pub struct Relay {
    daemon: Daemon,
    options: Options,
    editor: Editor,
    /// What the editor calls the session, which may be its name.
    id: acp::SessionId,
    session: String,
    warnings: Vec<String>,
    /// The editor's. A daemon holds them in memory only.
    mcp_servers: Vec<McpServer>,
    orders: mpsc::UnboundedReceiver<Order>,
    follower: Follower,
    updates: Updates,
    last_event: u64,
    last_answer: AnswerEnd,
    /// This editor's questions, by turn.
    turns: HashMap<u64, Reply>,
    running_commands: FuturesUnordered<BoxFuture<'static, (Reply, Result<Done>)>>,
    /// Whether the editor has cancelled them.
    commands_cancelled: bool,
    /// Commands that wait for their event to be relayed.
    done_commands: Vec<(Reply, Done)>,
    approval: Option<Approval>,
}

struct Done {
    text: Option<String>,
    last_event: u64,
}

struct Approval {
    number: u64,
    turn: u64,
    /// Dropping it withdraws the request. It is sent at the first poll, so never in a replay.
    answer: BoxFuture<'static, Result<acp::RequestPermissionResponse, Error>>,
}

impl Relay {
    pub fn new(
        daemon: Daemon,
        options: &Options,
        opened: Opened,
        mcp_servers: Vec<McpServer>,
        id: acp::SessionId,
        editor: Editor,
    ) -> (Self, mpsc::UnboundedSender<Order>) {
        let (sender, orders) = mpsc::unbounded_channel();
        let request = FollowRequest {
            session: opened.session.id.clone(),
            ..FollowRequest::default()
        };
        let relay = Self {
            follower: Follower::new(daemon.clone(), request),
            daemon,
            options: options.in_mode(opened.mode),
            mcp_servers,
            commands_cancelled: false,
            editor,
            id,
            session: opened.session.id,
            warnings: opened.warnings,
            orders,
            updates: Updates::default(),
            last_event: 0,
            last_answer: AnswerEnd::Complete,
            turns: HashMap::new(),
            running_commands: FuturesUnordered::new(),
            done_commands: Vec::new(),
            approval: None,
        };
        (relay, sender)
    }

    pub fn id(&self) -> acp::SessionId {
        self.id.clone()
    }

    /// Sends the history, which the protocol wants before the reply to `session/load`.
    pub async fn catch_up(&mut self) -> Result<()> {
        while let Some(item) = self.follower.next().await? {
            self.relay(&item).await?;
            if matches!(item, Item::Session(_)) {
                break;
            }
        }
        Ok(())
    }

    /// Runs until the editor closes the session, or the session is removed.
    pub async fn run(mut self) {
        let outcome = self.serve().await.map_err(failure);
        if let (Err(error), true) = (&outcome, self.turns.is_empty()) {
            let _ = self.send(updates::aside(&error.message));
        }
        for (_, reply) in self.turns {
            let stopped = outcome.clone().map(|()| acp::StopReason::Cancelled);
            let _ = reply.respond_with_result(stopped.map(acp::PromptResponse::new));
        }
    }

    async fn serve(&mut self) -> Result<()> {
        self.greet().await?;
        loop {
            let answer = async {
                match &mut self.approval {
                    Some(approval) => (&mut approval.answer).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                item = self.follower.next() => match item? {
                    Some(item) => self.relay(&item).await?,
                    None => return Ok(()),
                },
                order = self.orders.recv() => match order {
                    Some(Order::Prompt(blocks, reply)) => self.prompt(blocks, *reply).await?,
                    Some(Order::SetMode(mode)) => self.options.mode = Some(mode),
                    Some(Order::Cancel) if self.turns.is_empty() => {
                        self.commands_cancelled = true;
                        self.cancel(0).await;
                    }
                    Some(Order::Cancel) => self.cancel_own_turns().await,
                    None => {
                        self.cancel_own_turns().await;
                        return Ok(());
                    }
                },
                answer = answer => self.decide(answer).await,
                Some((reply, result)) = self.running_commands.next() => match result {
                    Ok(done) => self.done_commands.push((reply, done)),
                    Err(_) if self.commands_cancelled => {
                        reply.respond(acp::PromptResponse::new(acp::StopReason::Cancelled))?;
                    }
                    Err(error) => reply.respond_with_error(failure(error))?,
                },
            }
            self.finish_commands()?;
        }
    }

    async fn greet(&mut self) -> Result<()> {
        match commands::available(&self.daemon, self.caller()).await {
            Ok(commands) => self.send(commands)?,
            Err(error) => self.warnings.push(explain(error)),
        }
        for warning in std::mem::take(&mut self.warnings) {
            self.send(updates::aside(&warning))?;
        }
        let request = PrereadRequest {
            session: self.session.clone(),
            caller: self.caller(),
            draft: String::new(),
            no_reasoning: self.options.no_reasoning(),
        };
        // Reading ahead only saves time, so its failure is nobody's concern.
        let _ = self.daemon.rpc().preread(request).await;
        Ok(())
    }

    fn caller(&self) -> Option<Caller> {
        Some(self.daemon.caller(&self.options.overrides()))
    }

    fn send(&self, update: acp::SessionUpdate) -> Result<()> {
        let notification = acp::SessionNotification::new(self.id(), update);
        Ok(self.editor.send_notification(notification)?)
    }

    async fn relay(&mut self, item: &Item) -> Result<()> {
        if !self.editor_shows(item) {
            for update in self.updates.of(item) {
                self.send(update)?;
            }
        }
        match item {
            Item::Event(event) => self.track(event)?,
            Item::Session(session) => {
                for turn in Vec::from_iter(self.turns.keys().copied()) {
                    confirm_if_held(&self.daemon, &self.options, session, turn, true).await;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// An editor draws its own question, and the error that ends its own turn.
    fn editor_shows(&self, item: &Item) -> bool {
        let Item::Event(event) = item else {
            return false;
        };
        match &event.kind {
            Some(Kind::Asked(asked)) => self.turns.contains_key(&asked.queued),
            Some(Kind::TurnEnded(ended)) => {
                self.turns.contains_key(&event.turn) && ended.outcome() != Outcome::Limit
            }
            _ => false,
        }
    }

    fn track(&mut self, event: &Event) -> Result<()> {
        self.last_event = event.number;
        match &event.kind {
            Some(Kind::Answer(answer)) => self.last_answer = answer.end(),
            Some(Kind::ApprovalAsked(asked)) => self.approval = self.ask_permission(event, asked),
            Some(Kind::ApprovalAnswered(_)) => self.approval = None,
            Some(Kind::TurnEnded(ended)) => {
                self.approval
                    .take_if(|approval| approval.turn == event.turn);
                if let Some(reply) = self.turns.remove(&event.turn) {
                    let reason = stop_reason(ended, self.last_answer).map_err(failure);
                    reply.respond_with_result(reason.map(acp::PromptResponse::new))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn prompt(&mut self, blocks: Vec<acp::ContentBlock>, reply: Reply) -> Result<()> {
        let question = self
            .ensure_daemon()
            .await
            .and_then(|()| request::question(blocks));
        let (text, attachments) = match question {
            Ok(question) => question,
            Err(error) => return Ok(reply.respond_with_error(failure(error))?),
        };
        if let Some(command) = Builtin::parse(&text) {
            self.start_command(command, reply);
            return Ok(());
        }
        let request = AskRequest {
            attachments,
            can_approve: true,
            ..self.options.question(&self.daemon, &self.session, text)
        };
        match self.daemon.rpc().ask(request).await {
            Ok(asked) => drop(self.turns.insert(asked.into_inner().turn, reply)),
            Err(status) => reply.respond_with_error(failure(status.into()))?,
        }
        Ok(())
    }

    /// The daemon may have stopped, or be another than the one that was told of the MCP servers.
    async fn ensure_daemon(&mut self) -> Result<()> {
        self.daemon.ensure_running().await?;
        if !self.mcp_servers.is_empty() {
            let request = CreateSessionRequest {
                caller: Some(self.daemon.caller(&Default::default())),
                name: self.session.clone(),
                remember: false,
                mcp_servers: self.mcp_servers.clone(),
            };
            self.daemon.rpc().create_session(request).await?;
        }
        Ok(())
    }

    fn start_command(&mut self, command: Builtin, reply: Reply) {
        let (daemon, session, caller) = (self.daemon.clone(), self.session.clone(), self.caller());
        let run = async move {
            let text = command.run(&daemon, session.clone(), caller).await?;
            let last_event = get_session(&daemon, &session).await?.last_event;
            Ok(Done { text, last_event })
        };
        self.commands_cancelled = false;
        self.running_commands
            .push(run.map(|result| (reply, result)).boxed());
    }

    fn finish_commands(&mut self) -> Result<()> {
        let relayed = self
            .done_commands
            .extract_if(.., |(_, done)| done.last_event <= self.last_event);
        for (reply, done) in Vec::from_iter(relayed) {
            if let Some(text) = done.text {
                self.send(updates::message(&text))?;
            }
            reply.respond(acp::PromptResponse::new(acp::StopReason::EndTurn))?;
        }
        Ok(())
    }

    async fn cancel_own_turns(&mut self) {
        for turn in Vec::from_iter(self.turns.keys().copied()) {
            self.cancel(turn).await;
        }
    }

    /// The log says how the turn ended, and with no daemon there is no log to wait for.
    async fn cancel(&mut self, turn: u64) {
        let session = self.session.clone();
        if self
            .daemon
            .rpc()
            .cancel(CancelRequest { session, turn })
            .await
            .is_err()
            && let Some(reply) = self.turns.remove(&turn)
        {
            let _ = reply.respond(acp::PromptResponse::new(acp::StopReason::Cancelled));
        }
    }

    fn ask_permission(&self, event: &Event, asked: &ApprovalAsked) -> Option<Approval> {
        use acp::{PermissionOption as Choice, PermissionOptionKind as Kind};
        let mut call = self.updates.announced(asked.action.as_ref()?)?;
        if !asked.reason.is_empty() {
            call.content
                .push(format!("Needs approval: {}", safe::visible(&asked.reason)).into());
        }
        let mut choices = vec![Choice::new("once", "Allow once", Kind::AllowOnce)];
        if !asked.rules.is_empty() {
            let label = format!("Always allow {}", safe::visible(&asked.rules.join(", ")));
            choices.push(Choice::new("always", label, Kind::AllowAlways));
        }
        choices.push(Choice::new("deny", "Deny", Kind::RejectOnce));
        let request = acp::RequestPermissionRequest::new(self.id(), call.into(), choices);
        let editor = self.editor.clone();
        Some(Approval {
            number: event.number,
            turn: event.turn,
            answer: async move { editor.send_request(request).block_task().await }.boxed(),
        })
    }

    async fn decide(&mut self, answer: Result<acp::RequestPermissionResponse, Error>) {
        let Some(approval) = self.approval.take() else {
            return;
        };
        let Ok(acp::RequestPermissionOutcome::Selected(choice)) = answer.map(|it| it.outcome)
        else {
            // Another client's turn is left for that client to answer.
            if self.turns.contains_key(&approval.turn) && !self.editor.is_incoming_closed() {
                self.cancel(approval.turn).await;
            }
            return;
        };
        let decision = match &*choice.option_id.0 {
            "once" => Decision::Once,
            "always" => Decision::Always,
            _ => Decision::Deny,
        };
        let request = ApproveRequest {
            session: self.session.clone(),
            approval: approval.number,
            decision: decision.into(),
            reason: String::new(),
            client_name: self.daemon.name().into(),
        };
        // It fails if another client was first, which the log shows.
        let _ = self.daemon.rpc().approve(request).await;
    }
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
