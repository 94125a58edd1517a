//! One client's side of a session: what it has seen of the log, and what it asks of the daemon.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use mm_proto::v1::{
    ApproveRequest, AskRequest, Attachment, Caller, CancelRequest, CustomCommand, Decision,
    DeleteSessionRequest, FollowRequest, ListCommandsRequest, Mode, PrereadRequest, Session,
    Severity,
};
use tonic::Code;

use super::{
    mentions,
    menu::Picker,
    reports,
    seen::{Link, Seen},
    work::{Then, Work, then},
};
use crate::{
    args::Options,
    daemon::{Daemon, explain},
    follow::Follower,
    item::Item,
    open::Opened,
    render::transcript::Transcript,
};

/// How much of an old session is drawn when it opens.
const REPLAYED_TURNS: u32 = 20;
/// How long leaving waits for a question that is on its way to the daemon.
const LEAVING: Duration = Duration::from_secs(3);

/// Something that only the front end can do.
pub enum Effect {
    Ring,
    /// Return this text to the editor.
    GiveBack(String),
    Pick(Picker),
    Copy(String),
    Quit,
}

pub struct Chat {
    pub daemon: Daemon,
    pub options: Options,
    /// Whether a person is there to answer approvals.
    pub attended: bool,
    pub session: Session,
    pub mode: Mode,
    /// Whether `mode` is on screen. Questions then run in it, whatever the settings say by then.
    pub shows_mode: bool,
    pub seen: Seen,
    pub transcript: Transcript,
    pub custom_commands: Vec<CustomCommand>,
    pub effects: Vec<Effect>,
    pub work: Work,
    /// Whether a call or one of this client's turns has failed.
    pub failed: bool,
    follower: Follower,
    /// The name that the daemon made up for a session that this client started.
    unnamed: Option<String>,
    /// Shown below the replay, where they are seen.
    warnings: Vec<String>,
    /// Lines that wait for a move to another session, and whether each one steers.
    typed_ahead: VecDeque<(String, bool)>,
}

impl Chat {
    pub fn new(daemon: Daemon, options: Options, opened: Opened, attended: bool) -> Self {
        Self {
            follower: follow(&daemon, &opened.session, attended),
            unnamed: (options.session.is_none() && !options.latest)
                .then(|| opened.session.name.clone()),
            daemon,
            options,
            attended,
            session: opened.session,
            mode: opened.mode,
            seen: Seen::default(),
            transcript: Transcript::default(),
            custom_commands: Vec::new(),
            effects: Vec::new(),
            work: Work::default(),
            failed: false,
            warnings: opened.warnings,
            shows_mode: false,
            typed_ahead: VecDeque::new(),
        }
    }

    /// Leaves this session for another. A turn that runs in it goes on.
    pub fn attach(&mut self, opened: Opened, unnamed: bool) {
        self.discard_if_unused();
        let session = opened.session;
        (self.mode, self.warnings) = (opened.mode, opened.warnings);
        self.unnamed = unnamed.then(|| session.name.clone());
        self.follower = follow(&self.daemon, &session, self.attended);
        self.session = session;
        self.seen = Seen::default();
        self.transcript.restart();
    }

    /// Whether the session was only ever a place to open the prompt in.
    fn is_unused(&self) -> bool {
        self.unnamed.as_ref() == Some(&self.session.name)
            && self.seen.link == Link::Live
            && self.seen.own.is_empty()
            && !self.work.is_asking()
            && self.seen.last_event >= self.seen.awaited_event
            && !self.seen.used
            && self.session.clients.len() <= 1
    }

    /// An empty session would be what `--continue` finds next.
    fn discard_if_unused(&mut self) -> bool {
        let unused = self.is_unused();
        if unused {
            let request = DeleteSessionRequest {
                session: self.session.id.clone(),
            };
            let mut rpc = self.daemon.rpc();
            self.work
                .hint(async move { rpc.delete_session(request).await });
        }
        unused
    }

    pub fn caller(&self) -> Option<Caller> {
        Some(self.daemon.caller(&self.options.overrides()))
    }

    pub fn is_running(&self) -> bool {
        self.session.turn != 0 || self.work.is_asking()
    }

    /// Whether all that this client asked for has been done and shown.
    pub fn is_settled(&self) -> bool {
        self.seen.link == Link::Live
            && self.work.is_empty()
            && self.seen.own.is_empty()
            && self.seen.last_event >= self.seen.awaited_event
    }

    pub fn owns(&self, turn: u64) -> bool {
        self.seen.own.contains_key(&turn)
    }

    pub fn say(&mut self, text: &str) {
        self.transcript.notice(Severity::Info, text);
    }

    pub fn complain(&mut self, text: &str) {
        self.failed = true;
        self.transcript.notice(Severity::Error, text);
    }

    /// Waits for one thing to happen, and takes it in. Cancel-safe.
    pub async fn advance(&mut self) -> Result<()> {
        // The log waits for Ask to return, so that a turn is known as ours before it can end.
        let asking = self.work.is_asking();
        tokio::select! {
            biased;
            result = self.work.next() => self.apply(result),
            item = self.follower.next(), if !asking => item?.into_iter().for_each(|item| self.take(item)),
        }
        Ok(())
    }

    /// Lets questions that were just sent reach the daemon, and says how to come back.
    pub async fn leave(&mut self) {
        self.work.stop_commands();
        self.drain().await;
        let running = self.is_running() || !self.seen.own.is_empty();
        self.transcript.end_stream();
        if self.discard_if_unused() {
            self.drain().await;
        } else if self.attended {
            let state = if running { "The turn goes on. " } else { "" };
            self.say(&format!(
                "{state}Come back with: mm -s {}",
                self.session.name
            ));
        }
    }

    async fn drain(&mut self) {
        let drain = async {
            while !self.work.is_empty() {
                let result = self.work.next().await;
                self.apply(result);
            }
        };
        let _ = tokio::time::timeout(LEAVING, drain).await;
    }

    fn apply(&mut self, result: Result<Then>) {
        match result {
            Ok(then) => then(self),
            Err(error) => self.complain(&explain(error)),
        }
        self.run_typed();
    }

    fn take(&mut self, item: Item) {
        if self.seen.link == Link::Opening {
            self.seen.link = Link::Replaying;
            self.greet(&item);
        }
        self.transcript.push(&item);
        match item {
            Item::Event(event) => {
                let news = self.seen.take(event);
                self.failed |= news.failed;
                self.effects.extend(news.returned.map(Effect::GiveBack));
                self.effects.extend(news.ring.then_some(Effect::Ring));
            }
            Item::Session(session) => {
                self.session = session;
                if std::mem::replace(&mut self.seen.link, Link::Live) == Link::Replaying {
                    self.caught_up();
                }
            }
            Item::Disconnected if self.seen.link == Link::Live => self.seen.link = Link::Lost,
            Item::Disconnected | Item::Delta(_) | Item::ToolOutput(_) => {}
        }
    }

    fn greet(&mut self, first: &Item) {
        if !self.attended {
            return;
        }
        self.transcript.block(reports::banner(
            &self.session,
            self.transcript.frame.columns,
        ));
        if matches!(first, Item::Event(event) if event.number > 1) {
            self.say(&format!(
                "`mm show {}` has the earlier turns.",
                self.session.name
            ));
        }
    }

    fn caught_up(&mut self) {
        for warning in std::mem::take(&mut self.warnings) {
            self.transcript.notice(Severity::Warning, &warning);
        }
        self.preread(String::new());
        self.work.urgent(self.list_commands());
    }

    pub fn list_commands(&self) -> impl Future<Output = Result<Then>> + use<> {
        let (mut rpc, mut caller) = (self.daemon.rpc(), self.caller());
        caller
            .iter_mut()
            .for_each(|caller| caller.directory.clone_from(&self.session.directory));
        async move {
            let reply = rpc.list_commands(ListCommandsRequest { caller }).await?;
            then(|chat| chat.custom_commands = reply.into_inner().commands)
        }
    }

    /// Acts on what the user has entered: an answer to an approval, a command or a question.
    pub fn submit(&mut self, line: &str) {
        let answer = self
            .seen
            .approval
            .as_ref()
            .and_then(|approval| approval.read(line));
        if let Some((decision, reason)) = answer {
            self.approve(decision, reason);
        } else if !line.trim().is_empty() {
            self.typed_ahead.push_back((line.into(), false));
            self.run_typed();
        }
    }

    pub fn steer(&mut self, text: &str) {
        self.typed_ahead.push_back((text.into(), true));
        self.run_typed();
    }

    /// Unless another move is to come, the lines were meant for a session that will not open.
    pub fn give_back_typed(&mut self) {
        if !self.work.is_moving() {
            let lines = self.typed_ahead.drain(..).rev();
            self.effects
                .extend(lines.map(|(line, _)| Effect::GiveBack(line)));
        }
    }

    fn run_typed(&mut self) {
        while !self.work.is_moving()
            && let Some((line, steer)) = self.typed_ahead.pop_front()
        {
            if steer || !self.command(line.trim()) {
                self.ask(&line, mentions::attachments(&line), steer);
            }
        }
    }

    pub fn ask(&mut self, text: &str, attachments: Vec<Attachment>, steer: bool) {
        let text = text.trim_end().to_owned();
        let daemon = self.daemon.clone();
        let options = match self.shows_mode {
            true => &self.options.in_mode(self.mode),
            false => &self.options,
        };
        let request = AskRequest {
            attachments,
            can_approve: self.attended,
            steer,
            ..options.question(&daemon, &self.session.id, text.clone())
        };
        self.work.question(async move {
            let sent = async {
                daemon.ensure_running().await?;
                anyhow::Ok(daemon.rpc().ask(request).await?.into_inner().turn)
            };
            let turn = sent.await;
            then(|chat| match turn {
                Ok(turn) => drop(chat.seen.own.insert(turn, text)),
                Err(error) => {
                    chat.complain(&explain(error));
                    chat.effects.push(Effect::GiveBack(text));
                }
            })
        });
    }

    pub fn approve(&mut self, decision: Decision, reason: &str) {
        let Some(approval) = &self.seen.approval else {
            return;
        };
        let request = ApproveRequest {
            session: self.session.id.clone(),
            approval: approval.number,
            decision: decision.into(),
            reason: reason.into(),
            client_name: self.daemon.name().into(),
        };
        let mut rpc = self.daemon.rpc();
        self.work.urgent(async move {
            match rpc.approve(request).await {
                // Another client was first, and the transcript says what it answered.
                Err(status) if status.code() != Code::FailedPrecondition => Err(status.into()),
                _ => then(|_| ()),
            }
        });
    }

    /// Stops this client's command, or else what the session is doing. False if all is quiet.
    pub fn interrupt(&mut self) -> bool {
        let activity = self.session.activity.as_ref();
        let active = activity.is_some_and(|activity| !activity.background);
        if self.work.stop_command() {
            self.say("Stopped.");
            self.give_back_typed();
            // Outside a turn, what goes on is the compaction that the command began.
            if active && !self.is_running() {
                self.cancel(0);
            }
            return true;
        }
        // A question that was sent a moment ago is not yet known to be running.
        let fresh = self
            .seen
            .own
            .range(self.session.last_event..)
            .next()
            .is_some();
        let busy = (active || fresh || self.is_running()) && self.seen.link != Link::Lost;
        if busy {
            self.cancel(0);
        }
        busy
    }

    /// Stops a turn or withdraws it from the queue. Zero is the one that runs.
    pub fn cancel(&mut self, turn: u64) {
        let request = CancelRequest {
            session: self.session.id.clone(),
            turn,
        };
        let mut rpc = self.daemon.rpc();
        let call = async move {
            rpc.cancel(request).await?;
            then(|_| ())
        };
        if self.work.is_asking() {
            self.work.question(call);
        } else {
            self.work.urgent(call);
        }
    }

    /// Lets the server read ahead, and learns of an edit to the `mode` setting.
    pub fn preread(&mut self, draft: String) {
        if !self.attended {
            return;
        }
        let request = PrereadRequest {
            session: self.session.id.clone(),
            caller: self.caller(),
            draft,
            no_reasoning: self.options.no_reasoning(),
        };
        let mut rpc = self.daemon.rpc();
        self.work.urgent(async move {
            let session = request.session.clone();
            let reply = rpc.preread(request).await;
            then(move |chat| {
                if let (Ok(mode), None) = (reply.map(|it| it.get_ref().mode()), chat.options.mode)
                    && mode != Mode::Unspecified
                    && chat.session.id == session
                {
                    chat.mode = mode;
                }
            })
        });
    }
}

/// A script gets only what is new; a person also sees the latest turns.
fn follow(daemon: &Daemon, session: &Session, attended: bool) -> Follower {
    let mut request = FollowRequest {
        session: session.id.clone(),
        ..FollowRequest::default()
    };
    if attended {
        request.last_turns = REPLAYED_TURNS;
    } else {
        request.after = session.last_event;
    }
    Follower::new(daemon.clone(), request)
}
