//! The calls that act on one session.

use anyhow::{Context, Result};
use mm_proto::v1::{self as pb, Attachment, Caller, Decision, Event, Session, Undone};

use super::follow::{Follower, Replay};
use crate::{args::ModeArg, daemon::Daemon, history, item::Item};

#[derive(Clone)]
pub struct SessionHandle {
    pub daemon: Daemon,
    /// The session's id or its name.
    pub id: String,
    /// If false, the turns that this client starts are denied whatever needs approval.
    pub can_approve: bool,
}

/// Where a rewind goes.
#[derive(Clone, Copy)]
pub enum Back {
    /// This many questions.
    By(u32),
    Before(u64),
}

impl SessionHandle {
    pub fn new(daemon: &Daemon, id: &str) -> Self {
        Self {
            daemon: daemon.clone(),
            id: id.into(),
            can_approve: true,
        }
    }

    /// The fields that most requests begin with.
    pub(super) fn address(&self) -> (String, Option<Caller>) {
        (self.id.clone(), self.daemon.caller())
    }

    pub async fn get(&self) -> Result<Session> {
        let session = self.id.clone();
        let request = pb::GetSessionRequest { session };
        let reply = self.daemon.rpc().get_session(request).await?;
        Ok(reply.into_inner().session.unwrap_or_default())
    }

    /// The session with its queue, which only following it is sure to bring.
    pub async fn get_with_queue(&self) -> Result<Session> {
        let mut follower = self.follow(Replay::After(self.get().await?.last_event));
        loop {
            if let Item::Session(session) = follower.next_or_fail().await? {
                return Ok(session);
            }
        }
    }

    pub fn follow(&self, replay: Replay) -> Follower {
        Follower::new(self.daemon.clone(), self.id.clone(), replay)
    }

    /// The whole log as it stands.
    pub async fn events(&self) -> Result<Vec<Event>> {
        let (mut follower, mut events) = (self.follow(Replay::Only), Vec::new());
        while let Some(item) = follower.next().await? {
            if let Item::Event(event) = item {
                events.push(event);
            }
        }
        Ok(events)
    }

    /// Returns the question's turn.
    pub async fn ask(&self, text: &str, attachments: Vec<Attachment>, steer: bool) -> Result<u64> {
        let request = pb::AskRequest {
            text: text.into(),
            attachments,
            steer,
            ..self.question()
        };
        Ok(self.daemon.rpc().ask(request).await?.into_inner().turn)
    }

    /// Rewinds the last turn and asks its question again. Returns the new turn.
    pub async fn retry(&self) -> Result<u64> {
        let request = pb::AskRequest {
            retry: true,
            ..self.question()
        };
        Ok(self.daemon.rpc().ask(request).await?.into_inner().turn)
    }

    /// What all of this client's questions have in common.
    fn question(&self) -> pb::AskRequest {
        let options = &self.daemon.options;
        pb::AskRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            idempotency_key: uuid::Uuid::new_v4().to_string(),
            can_approve: self.can_approve,
            no_reasoning: options.no_reasoning(),
            reasoning_level: options.reasoning_level().into(),
            no_tools: options.no_tools,
            allow: options.allow.clone(),
            until: options.until.clone().unwrap_or_default(),
            attempts: options.attempts.unwrap_or(0),
            schema: options.schema.clone().unwrap_or_default(),
            ..pb::AskRequest::default()
        }
    }

    pub async fn approve(&self, approval: u64, decision: Decision, reason: String) -> Result<()> {
        let request = pb::ApproveRequest {
            session: self.id.clone(),
            approval,
            decision: decision.into(),
            reason,
            client_name: self.daemon.name().into(),
        };
        self.daemon.rpc().approve(request).await?;
        Ok(())
    }

    /// Changes the mode of the running turn, and of this client's queued questions.
    pub async fn set_mode(&self, mode: ModeArg) -> Result<()> {
        let request = pb::SetModeRequest {
            session: self.id.clone(),
            mode: pb::Mode::from(mode).into(),
            client_name: self.daemon.name().into(),
        };
        self.daemon.rpc().set_mode(request).await?;
        Ok(())
    }

    /// Stops or withdraws a turn; zero stands for whatever runs. False if there was nothing to stop.
    pub async fn cancel(&self, turn: u64) -> Result<bool> {
        let session = self.id.clone();
        let request = pb::CancelRequest { session, turn };
        let reply = self.daemon.rpc().cancel(request).await?;
        Ok(reply.into_inner().cancelled)
    }

    /// Returns whether the model was reasoning.
    pub async fn answer_now(&self) -> Result<bool> {
        let session = self.id.clone();
        let request = pb::AnswerNowRequest { session };
        let reply = self.daemon.rpc().answer_now(request).await?;
        Ok(reply.into_inner().was_reasoning)
    }

    /// Releases a question that a restart has held; zero stands for all.
    pub async fn confirm(&self, turn: u64) -> Result<()> {
        let request = pb::ConfirmRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            turn,
            can_approve: self.can_approve,
        };
        self.daemon.rpc().confirm(request).await?;
        Ok(())
    }

    /// Lets the server read ahead. Returns the mode that a question would get now.
    pub async fn preread(&self, draft: String) -> Result<pb::Mode> {
        let request = pb::PrereadRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            draft,
            no_reasoning: self.daemon.options.no_reasoning(),
            reasoning_level: self.daemon.options.reasoning_level().into(),
        };
        Ok(self.daemon.rpc().preread(request).await?.get_ref().mode())
    }

    pub async fn run_command(&self, command: &str) -> Result<()> {
        let request = pb::RunCommandRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            command: command.into(),
        };
        self.daemon.rpc().run_command(request).await?;
        Ok(())
    }

    pub async fn compact(&self, focus: &str) -> Result<pb::Compacted> {
        let request = pb::CompactRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            focus: focus.into(),
        };
        let reply = self.daemon.rpc().compact(request).await?;
        Ok(reply.into_inner().compacted.unwrap_or_default())
    }

    pub async fn context(&self) -> Result<pb::GetContextResponse> {
        let (session, caller) = self.address();
        let request = pb::GetContextRequest { session, caller };
        Ok(self.daemon.rpc().get_context(request).await?.into_inner())
    }

    pub async fn mcp_servers(&self) -> Result<Vec<pb::McpServerReport>> {
        let (session, caller) = self.address();
        let request = pb::ListMcpServersRequest { session, caller };
        let reply = self.daemon.rpc().list_mcp_servers(request).await?;
        Ok(reply.into_inner().servers)
    }

    pub async fn next_request(&self) -> Result<String> {
        let (session, caller) = self.address();
        let request = pb::GetNextRequestRequest { session, caller };
        let reply = self.daemon.rpc().get_next_request(request).await?;
        Ok(reply.into_inner().body)
    }

    /// With no `model`, the session stays and adopts today's tools and system prompt.
    pub async fn switch_model(
        &self,
        model: Option<pb::Overrides>,
        dry_run: bool,
    ) -> Result<pb::SwitchModelResponse> {
        let request = pb::SwitchModelRequest {
            session: self.id.clone(),
            caller: self.daemon.with_model(model.unwrap_or_default()).caller(),
            dry_run,
        };
        Ok(self.daemon.rpc().switch_model(request).await?.into_inner())
    }

    /// Turn zero stands for the latest one with changes.
    pub async fn diff(&self, turn: u64, as_patch: bool) -> Result<pb::DiffResponse> {
        let request = pb::DiffRequest {
            session: self.id.clone(),
            caller: self.daemon.caller(),
            turn,
            as_patch,
        };
        Ok(self.daemon.rpc().diff(request).await?.into_inner())
    }

    pub async fn undo(&self) -> Result<Undone> {
        let (session, caller) = self.address();
        let request = pb::UndoRequest { session, caller };
        let reply = self.daemon.rpc().undo(request).await?;
        Ok(reply.into_inner().undone.unwrap_or_default())
    }

    pub async fn redo(&self) -> Result<Undone> {
        let (session, caller) = self.address();
        let request = pb::RedoRequest { session, caller };
        let reply = self.daemon.rpc().redo(request).await?;
        Ok(reply.into_inner().redone.unwrap_or_default())
    }

    /// The latest first.
    pub async fn rewind_points(&self) -> Result<Vec<pb::RewindPoint>> {
        let session = self.id.clone();
        let request = pb::ListRewindPointsRequest { session };
        let reply = self.daemon.rpc().list_rewind_points(request).await?;
        Ok(reply.into_inner().points)
    }

    pub async fn rewind(&self, back: Back, keep_files: bool) -> Result<pb::RewindResponse> {
        let (session, caller) = self.address();
        let (turns, before_turn) = match back {
            Back::By(turns) => (turns, 0),
            Back::Before(turn) => (0, turn),
        };
        let request = pb::RewindRequest {
            session,
            caller,
            turns,
            before_turn,
            keep_files,
        };
        Ok(self.daemon.rpc().rewind(request).await?.into_inner())
    }

    /// Copies the first `turns`, or all if that is zero.
    pub async fn fork(&self, name: &str, turns: u32) -> Result<Session> {
        let request = pb::ForkSessionRequest {
            session: self.id.clone(),
            name: name.into(),
            turns,
        };
        let reply = self.daemon.rpc().fork_session(request).await?;
        reply.into_inner().session.context("mmd sent no session")
    }

    pub async fn rename(&self, name: &str) -> Result<()> {
        let (session, name) = (self.id.clone(), name.into());
        let request = pb::RenameSessionRequest { session, name };
        self.daemon.rpc().rename_session(request).await?;
        Ok(())
    }

    /// Returns the id that the session had.
    pub async fn delete(&self) -> Result<String> {
        let session = self.id.clone();
        let request = pb::DeleteSessionRequest { session };
        let reply = self.daemon.rpc().delete_session(request).await?;
        Ok(reply.into_inner().id)
    }

    /// Deletes the session, and what the prompt's history has of it.
    pub async fn forget(&self) -> Result<()> {
        let id = self.delete().await?;
        history::forget(&id).context("cannot take its questions out of the history")
    }
}
