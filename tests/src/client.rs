//! The gRPC API as tests use it. Helpers panic on failure; `rpc` gives the plain calls.

use std::path::PathBuf;

use mm_proto::{
    MAX_MESSAGE_BYTES,
    v1::{
        self, AskRequest, Caller, Decision, Event, FollowRequest, FollowResponse,
        agent_service_client::AgentServiceClient, event::Kind, follow_response::Item,
    },
};
use tonic::{
    Status, Streaming,
    transport::{Channel, Endpoint},
};

use crate::{DEADLINE, Transcript};

pub type Rpc = AgentServiceClient<Channel>;

#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    pub caller: Caller,
}

#[derive(Clone)]
pub struct Session {
    pub client: Client,
    /// The id, which works wherever a request names a session.
    pub id: String,
}

/// A Follow stream that remembers what came, and checks that events have no gap or repeat.
pub struct Follower {
    stream: Streaming<FollowResponse>,
    pub events: Transcript,
    /// All deltas so far.
    pub text: String,
    pub reasoning: String,
}

impl Client {
    pub fn new(socket: PathBuf, caller: Caller) -> Self {
        Self { socket, caller }
    }

    /// A new connection, made at its first call.
    pub fn channel(&self) -> Channel {
        let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket.display()));
        endpoint.expect("a path").timeout(DEADLINE).connect_lazy()
    }

    pub fn rpc(&self) -> Rpc {
        Rpc::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn status(&self) -> v1::StatusResponse {
        let response = self.rpc().status(v1::StatusRequest {}).await;
        response.expect("Status").into_inner()
    }

    /// Opens or creates a session.
    pub async fn session(&self, name: &str) -> Session {
        let created = self.create(name).await.expect("CreateSession");
        Session {
            client: self.clone(),
            id: created.session.expect("a model is set").id,
        }
    }

    pub async fn create(&self, name: &str) -> Result<v1::CreateSessionResponse, Status> {
        let request = v1::CreateSessionRequest {
            caller: Some(self.caller.clone()),
            name: name.into(),
            ..Default::default()
        };
        Ok(self.rpc().create_session(request).await?.into_inner())
    }

    pub async fn sessions(&self) -> Vec<v1::Session> {
        let request = v1::ListSessionsRequest::default();
        let response = self.rpc().list_sessions(request).await;
        response.expect("ListSessions").into_inner().sessions
    }
}

impl Session {
    pub fn rpc(&self) -> Rpc {
        self.client.rpc()
    }

    pub fn caller(&self) -> Option<Caller> {
        Some(self.client.caller.clone())
    }

    /// A question to adjust and `send`. Its sender cannot approve.
    pub fn question(&self, text: &str) -> AskRequest {
        AskRequest {
            session: self.id.clone(),
            caller: self.caller(),
            text: text.into(),
            ..Default::default()
        }
    }

    /// Returns the turn's number at once.
    pub async fn send(&self, question: AskRequest) -> u64 {
        let response = self.rpc().ask(question).await;
        response.expect("Ask").into_inner().turn
    }

    /// Asks as one who can approve, and returns the turn's number at once.
    pub async fn ask(&self, text: &str) -> u64 {
        let mut question = self.question(text);
        question.can_approve = true;
        self.send(question).await
    }

    /// Asks as one who cannot approve, and waits for the turn's end.
    pub async fn turn(&self, text: &str) -> Transcript {
        self.finish(self.send(self.question(text)).await).await
    }

    /// Waits for a turn's end, and returns its events.
    pub async fn finish(&self, turn: u64) -> Transcript {
        let mut request = self.following();
        request.after = turn - 1;
        self.follow_with(request).await.turn(turn).await
    }

    /// A request to adjust for `follow_with`.
    pub fn following(&self) -> FollowRequest {
        FollowRequest {
            session: self.id.clone(),
            client_name: self.client.caller.name.clone(),
            ..Default::default()
        }
    }

    /// Follows from the first event.
    pub async fn follow(&self) -> Follower {
        self.follow_with(self.following()).await
    }

    pub async fn follow_with(&self, request: FollowRequest) -> Follower {
        let response = self.rpc().follow(request).await;
        Follower {
            stream: response.expect("Follow").into_inner(),
            events: Transcript::default(),
            text: String::new(),
            reasoning: String::new(),
        }
    }

    /// The whole log as it stands.
    pub async fn log(&self) -> Transcript {
        let mut request = self.following();
        request.replay_only = true;
        self.follow_with(request).await.rest().await
    }

    pub async fn describe(&self) -> v1::Session {
        let session = self.id.clone();
        let request = v1::GetSessionRequest { session };
        let response = self.rpc().get_session(request).await.expect("GetSession");
        response.into_inner().session.expect("a session")
    }

    /// Waits until it has no job left, idle work included.
    pub async fn settled(&self) {
        self.follow().await.state(|state| !state.working).await;
    }

    pub async fn approve(&self, approval: u64, decision: Decision) -> Result<(), Status> {
        let request = v1::ApproveRequest {
            session: self.id.clone(),
            approval,
            decision: decision.into(),
            reason: String::new(),
            client_name: self.client.caller.name.clone(),
        };
        self.rpc().approve(request).await.map(drop)
    }

    pub async fn set_mode(&self, mode: v1::Mode) -> bool {
        let request = v1::SetModeRequest {
            session: self.id.clone(),
            mode: mode.into(),
            client_name: self.client.caller.name.clone(),
        };
        let response = self.rpc().set_mode(request).await;
        response.expect("SetMode").into_inner().changed
    }

    /// Zero means the running turn. False if there was nothing to stop.
    pub async fn cancel(&self, turn: u64) -> bool {
        let session = self.id.clone();
        let response = self.rpc().cancel(v1::CancelRequest { session, turn }).await;
        response.expect("Cancel").into_inner().cancelled
    }

    /// Releases every question that a restart has held.
    pub async fn confirm(&self) -> Result<(), Status> {
        let request = v1::ConfirmRequest {
            session: self.id.clone(),
            caller: self.caller(),
            ..Default::default()
        };
        self.rpc().confirm(request).await.map(drop)
    }

    pub async fn compact(&self, focus: &str) -> Result<v1::Compacted, Status> {
        let request = v1::CompactRequest {
            session: self.id.clone(),
            caller: self.caller(),
            focus: focus.into(),
        };
        let response = self.rpc().compact(request).await?.into_inner();
        Ok(response.compacted.expect("a compaction"))
    }

    pub async fn preread(&self, draft: &str) {
        let request = v1::PrereadRequest {
            session: self.id.clone(),
            caller: self.caller(),
            draft: draft.into(),
            ..Default::default()
        };
        self.rpc().preread(request).await.expect("Preread");
    }

    /// Copies this many turns, or all for zero.
    pub async fn fork(&self, name: &str, turns: u32) -> Result<Self, Status> {
        let request = v1::ForkSessionRequest {
            session: self.id.clone(),
            name: name.into(),
            turns,
        };
        let response = self.rpc().fork_session(request).await?.into_inner();
        Ok(Self {
            client: self.client.clone(),
            id: response.session.expect("a session").id,
        })
    }

    pub async fn undo(&self) -> Result<v1::Undone, Status> {
        let request = v1::UndoRequest {
            session: self.id.clone(),
            caller: self.caller(),
        };
        let response = self.rpc().undo(request).await?.into_inner();
        Ok(response.undone.expect("an undo"))
    }

    pub async fn delete(&self) {
        let session = self.id.clone();
        let request = v1::DeleteSessionRequest { session };
        let response = self.rpc().delete_session(request).await;
        response.expect("DeleteSession");
    }
}

impl Follower {
    /// `None` once the stream has ended, in good order or not.
    pub async fn next(&mut self) -> Option<Item> {
        let message = tokio::time::timeout(DEADLINE, self.stream.message()).await;
        let message = message.unwrap_or_else(|_| panic!("silence after {:#?}", self.events));
        let item = message.ok()??.item?;
        match &item {
            Item::Event(event) => {
                if let Some(last) = self.events.last() {
                    assert_eq!(event.number, last.number + 1, "a gap or a repeat");
                }
                self.events.0.push(event.clone());
            }
            Item::Delta(delta) => {
                self.text += &delta.text;
                self.reasoning += &delta.reasoning;
            }
            Item::CallDelta(_) | Item::ToolOutput(_) | Item::Session(_) => {}
        }
        Some(item)
    }

    /// Reads on until `pick` takes an item.
    pub async fn until<T>(&mut self, mut pick: impl FnMut(Item) -> Option<T>) -> T {
        while let Some(item) = self.next().await {
            if let Some(picked) = pick(item) {
                return picked;
            }
        }
        panic!("the stream ended after {:#?}", self.events);
    }

    /// The next event of a wanted kind.
    pub async fn event(&mut self, wanted: impl Fn(&Kind) -> bool) -> Event {
        self.until(|item| match item {
            Item::Event(event) if event.kind.as_ref().is_some_and(&wanted) => Some(event),
            _ => None,
        })
        .await
    }

    /// The next update that shows the session in a wanted state.
    pub async fn state(&mut self, wanted: impl Fn(&v1::Session) -> bool) -> v1::Session {
        self.until(|item| match item {
            Item::Session(session) if wanted(&session) => Some(session),
            _ => None,
        })
        .await
    }

    /// The next approval: its number, and what it asks.
    pub async fn approval(&mut self) -> (u64, v1::ApprovalAsked) {
        self.until(|item| match item {
            Item::Event(Event {
                number,
                kind: Some(Kind::ApprovalAsked(asked)),
                ..
            }) => Some((number, asked)),
            _ => None,
        })
        .await
    }

    /// Reads on until the deltas hold `text`.
    pub async fn streamed(&mut self, text: &str) {
        while !self.text.contains(text) {
            self.until(|_| Some(())).await;
        }
    }

    /// Reads on until a turn has ended, and returns its events.
    pub async fn turn(&mut self, turn: u64) -> Transcript {
        while self.events.of_turn(turn).endings().is_empty() {
            self.event(|kind| matches!(kind, Kind::TurnEnded(_))).await;
        }
        self.events.of_turn(turn)
    }

    /// Reads to the end of the stream, and returns every event.
    pub async fn rest(mut self) -> Transcript {
        while self.next().await.is_some() {}
        self.events
    }
}
