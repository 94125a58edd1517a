//! The open session, its transcript, and the calls that the prompt has under way.

use std::{collections::VecDeque, mem, time::Duration};

use anyhow::Result;
use futures_util::FutureExt;
use mm_proto::v1::{CustomCommand, Decision, Outcome, Severity, event::Kind};

use super::{
    mentions,
    pending::{Lane, PendingCalls},
    seen::{Seen, is_failure},
};
use crate::{
    args::{ModeArg, Options},
    daemon::{Daemon, explain},
    item::Item,
    render::{
        menu::{Choice, Menu},
        safe,
        transcript::Transcript,
    },
    session::{Connection, Replay, SessionClient, SessionHandle, Update, open::Opened},
};

/// How much of an old session is drawn when it opens.
const REPLAYED_TURNS: u32 = 20;
/// How long leaving waits for a question that is on its way to the daemon.
const LEAVING: Duration = Duration::from_secs(3);

/// What to do once a call has ended, or the user has picked from a list.
pub type Then = Box<dyn FnOnce(&mut Chat)>;

pub fn then(apply: impl FnOnce(&mut Chat) + 'static) -> Then {
    Box::new(apply)
}

/// Acts on a line that the user has entered.
type LineHandler = fn(&mut Chat, &str);

/// A question for the user, with a list of answers.
pub struct Picker {
    pub title: String,
    pub menu: Menu<Then>,
}

/// Something that only the front end can do.
pub enum Effect {
    Ring,
    /// Put this text before the draft.
    GiveBack(String),
    /// Put this text in place of the draft.
    Recall(String),
    Pick(Picker),
    Copy(String),
    /// Empty the screen.
    Clear,
    Quit,
}

pub struct Chat {
    /// The client keeps each question's text, to give it back if the question is never asked.
    pub client: SessionClient<String>,
    /// Whether a person is there to answer approvals.
    pub attended: bool,
    pub mode: ModeArg,
    /// Whether `mode` is on screen. Questions then run in it, whatever the settings say by then.
    pub shows_mode: bool,
    /// How often the user has changed `mode`.
    pub(super) mode_changes: u32,
    pub seen: Seen,
    pub transcript: Transcript,
    pub custom_commands: Vec<CustomCommand>,
    pub effects: Vec<Effect>,
    pub pending: PendingCalls<Result<Then>>,
    /// Whether a call or one of this client's turns has failed.
    pub failed: bool,
    /// The name that the daemon made up for a session that this client started.
    made_up_name: Option<String>,
    /// Warnings from opening the session. They are shown below the replay, where the user looks.
    warnings: Vec<String>,
    /// Lines that wait for a move to another session.
    typed_ahead: VecDeque<(String, LineHandler)>,
}

impl Chat {
    pub fn new(daemon: &Daemon, opened: Opened, attended: bool) -> Self {
        Self {
            client: follow(daemon, &opened, attended),
            attended,
            mode: opened.mode,
            shows_mode: false,
            mode_changes: 0,
            seen: Seen::default(),
            transcript: Transcript::default(),
            custom_commands: Vec::new(),
            effects: Vec::new(),
            pending: PendingCalls::new(),
            failed: false,
            made_up_name: opened.unnamed.then_some(opened.session.name),
            warnings: opened.warnings,
            typed_ahead: VecDeque::new(),
        }
    }

    /// Leaves this session for another. A turn that runs in it goes on.
    pub fn attach(&mut self, opened: Opened) {
        self.discard_if_unused();
        self.client = follow(self.daemon(), &opened, self.attended);
        (self.mode, self.warnings) = (opened.mode, opened.warnings);
        self.made_up_name = opened.unnamed.then_some(opened.session.name);
        self.seen = Seen::default();
        self.transcript.restart();
    }

    /// Deletes a session that was only a place to open the prompt in, or `--continue` would find it.
    fn discard_if_unused(&mut self) -> bool {
        let client = &self.client;
        let unused = self.made_up_name.as_ref() == Some(&client.session.name)
            && client.connection == Connection::Live
            && client.own.is_empty()
            && client.session.clients.len() <= 1
            && !self.pending.is_asking()
            && !self.seen.used;
        if unused {
            self.call(Lane::Urgent, async |session| {
                let _ = session.delete().await;
                Ok(then(|_| ()))
            });
        }
        unused
    }

    pub fn daemon(&self) -> &Daemon {
        &self.client.handle.daemon
    }

    pub fn options(&mut self) -> &mut Options {
        &mut self.client.handle.daemon.options
    }

    pub fn is_running(&self) -> bool {
        self.client.session.turn != 0 || self.pending.is_asking()
    }

    /// Whether all that this client asked for has been done and shown.
    pub fn is_settled(&self) -> bool {
        self.client.connection == Connection::Live
            && self.pending.is_empty()
            && self.client.own.is_empty()
    }

    pub fn say(&mut self, text: &str) {
        self.transcript.say(text);
    }

    pub fn complain(&mut self, text: &str) {
        self.failed = true;
        self.transcript.notice(Severity::Error, text);
    }

    pub fn offer(&mut self, title: &str, choices: impl IntoIterator<Item = Choice<Then>>) {
        let (title, menu) = (safe::line(title), Menu::from_iter(choices));
        self.effects.push(Effect::Pick(Picker { title, menu }));
    }

    /// Starts a call. What it returns is applied to the chat, and an error is shown.
    pub fn call(
        &mut self,
        lane: Lane,
        call: impl AsyncFnOnce(SessionHandle) -> Result<Then> + 'static,
    ) {
        let (handle, moves) = (self.client.handle.clone(), lane == Lane::Move);
        self.pending.push(lane, async move {
            match call(handle).await {
                Err(error) if moves => Ok(then(|chat| {
                    chat.complain(&explain(error));
                    chat.give_back_typed();
                })),
                result => result,
            }
        });
    }

    /// Waits for one thing to happen, and takes it in. Cancel-safe.
    pub async fn advance(&mut self) -> Result<()> {
        // The log waits for Ask to return, so that a turn is known as ours before it can end.
        let (asking, before) = (self.pending.is_asking(), self.client.connection);
        tokio::select! {
            biased;
            Some(result) = self.pending.next() => self.apply(result),
            update = self.client.next(), if !asking => self.take(update?, before),
        }
        Ok(())
    }

    /// Lets questions that were just sent reach the daemon, and says how to come back.
    pub async fn leave(&mut self) {
        self.pending.stop_commands();
        self.drain().await;
        let running = self.is_running() || !self.client.own.is_empty();
        self.transcript.end_stream();
        if self.discard_if_unused() {
            self.drain().await;
        } else if self.attended {
            let state = if running { "The turn goes on. " } else { "" };
            let name = &self.client.session.name;
            self.say(&format!("{state}Come back with: mm -s {name}"));
        }
    }

    async fn drain(&mut self) {
        let drain = async {
            while let Some(result) = self.pending.next().await {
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

    fn take(&mut self, Update { item, ended }: Update<String>, before: Connection) {
        let replaying = matches!(before, Connection::Opening | Connection::Replaying);
        if before == Connection::Opening && self.attended {
            self.transcript.banner(&self.client.session);
            if matches!(&item, Item::Event(first) if first.number > 1) {
                let name = &self.client.session.name;
                self.say(&format!("`mm show {name}` has the earlier turns."));
            }
        }
        self.transcript.push(&item);
        if let Some((event, kind)) = item.event() {
            if let (Kind::TurnEnded(end), Some(question)) = (kind, ended) {
                self.failed |= is_failure(end.outcome());
                self.offer_work(end.outcome());
                if matches!(end.outcome(), Outcome::Refused | Outcome::Withdrawn) {
                    self.effects.push(Effect::GiveBack(question));
                }
            }
            let rings = self.seen.take(event, kind, replaying);
            self.effects.extend(rings.then_some(Effect::Ring));
        } else if replaying && self.client.connection == Connection::Live {
            for warning in mem::take(&mut self.warnings) {
                self.transcript.notice(Severity::Warning, &warning);
            }
            self.preread(String::new());
            self.list_commands(Lane::Urgent, then(|_| ()));
        }
    }

    /// Fetches the user's own slash commands again, and then goes on with `next`.
    pub fn list_commands(&mut self, lane: Lane, next: Then) {
        let directory = self.client.session.directory.clone();
        self.call(lane, async move |session| {
            let commands = session.daemon.custom_commands(&directory).await?;
            Ok(then(|chat| {
                chat.custom_commands = commands;
                next(chat);
            }))
        });
    }

    /// Hands `line` to `handler`, as soon as no move to another session is under way.
    pub fn enter(&mut self, line: &str, handler: LineHandler) {
        self.typed_ahead.push_back((line.into(), handler));
        self.run_typed();
    }

    fn run_typed(&mut self) {
        while !self.pending.is_moving()
            && let Some((line, handler)) = self.typed_ahead.pop_front()
        {
            handler(self, &line);
        }
    }

    /// Unless another move is to come, the lines were meant for a session that will not open.
    fn give_back_typed(&mut self) {
        while !self.pending.is_moving()
            && let Some((line, _)) = self.typed_ahead.pop_back()
        {
            self.effects.push(Effect::GiveBack(line));
        }
    }

    /// Asks `text` with the files that it mentions.
    pub fn ask(&mut self, text: &str, steer: bool) {
        let (attachments, text) = (mentions::attachments(text), text.trim_end().to_owned());
        self.start_turn(text.clone(), async move |session| {
            session.ask(&text, attachments, steer).await
        });
    }

    /// `text` goes back to the user if the question is never asked.
    pub fn start_turn(
        &mut self,
        text: String,
        ask: impl AsyncFnOnce(SessionHandle) -> Result<u64> + 'static,
    ) {
        let shown = self.shows_mode.then_some(self.mode);
        self.call(Lane::Question, async move |mut session| {
            session.daemon.options.mode = shown.or(session.daemon.options.mode);
            let turn = match session.daemon.ensure_running().await {
                Ok(()) => ask(session).await,
                Err(error) => Err(error),
            };
            Ok(then(|chat| match turn {
                Ok(turn) => drop(chat.client.own.insert(turn, text)),
                Err(error) => {
                    chat.complain(&explain(error));
                    chat.effects.push(Effect::GiveBack(text));
                }
            }))
        });
    }

    /// The decision and the reason, if `line` answers an approval that waits.
    pub fn as_answer<'a>(&self, line: &'a str) -> Option<(Decision, &'a str)> {
        self.client.approval.as_ref()?.read(line)
    }

    pub fn answer(&mut self, decision: Decision, reason: &str) {
        let answered = self.client.answer(decision, reason.into());
        let done = answered.map(|result| result.map(|()| then(|_| ())));
        self.pending.push(Lane::Urgent, done);
    }

    /// Stops this client's command, or else what the session is doing. False if all is quiet.
    pub fn interrupt(&mut self) -> bool {
        let session = &self.client.session;
        let active = session.activity.as_ref().is_some_and(|it| !it.background);
        // A question that was sent a moment ago is not yet known to be running.
        let fresh = self.client.own.keys().any(|&it| it >= session.last_event);
        if self.pending.stop_command() {
            self.say("Stopped.");
            self.give_back_typed();
            // Outside a turn, what goes on is the compaction that the command began.
            if active && !self.is_running() {
                self.cancel(0);
            }
            return true;
        }
        let connected = self.client.connection != Connection::Lost;
        let busy = connected && (active || fresh || self.is_running());
        if busy {
            self.cancel(0);
        }
        busy
    }

    /// For a call that must not overtake a question on its way to the daemon.
    pub(super) fn lane_after_questions(&self) -> Lane {
        match self.pending.is_asking() {
            true => Lane::Question,
            false => Lane::Urgent,
        }
    }

    /// Stops a turn or withdraws it from the queue. Zero is the one that runs.
    pub fn cancel(&mut self, turn: u64) {
        self.call(self.lane_after_questions(), async move |session| {
            session.cancel(turn).await.map(|_| then(|_| ()))
        });
    }

    /// Lets the server read ahead, and learns of an edit to the `mode` setting.
    pub fn preread(&mut self, draft: String) {
        if !self.attended {
            return;
        }
        self.call(Lane::Urgent, async |session| {
            let mode = session.preread(draft).await;
            Ok(then(move |chat| {
                if let (Ok(mode), None) = (mode, chat.options().mode)
                    && chat.client.session.id == session.id
                {
                    chat.mode = mode.into();
                }
            }))
        });
    }
}

/// A script gets only what is new; a person also sees the latest turns.
fn follow(daemon: &Daemon, opened: &Opened, attended: bool) -> SessionClient<String> {
    let mut handle = SessionHandle::new(daemon, &opened.session.id);
    handle.can_approve = attended;
    let replay = match attended {
        true => Replay::LastTurns(REPLAYED_TURNS),
        false => Replay::After(opened.session.last_event),
    };
    let mut client = SessionClient::new(handle, opened.session.clone(), replay);
    // At the prompt, the user says whether a held question is still wanted.
    client.confirms_held = false;
    client
}
