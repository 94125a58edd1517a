//! `mm ask`: one turn, for a person or a script.

mod approval;
mod input;
mod progress;
mod view;

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::OptionFuture;
use mm_proto::v1::{Outcome, TurnEnded, event::Kind};
use serde_json::json;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::Instant,
};

use self::{approval::ApprovalPrompt, view::View};
use crate::{
    args::{Args, Ask},
    daemon::{Daemon, explain},
    exit::{Exit, is_closed_pipe},
    item::Item,
    json,
    output::{self, note},
    session::{Replay, SessionClient, SessionHandle, open::open_from_flags},
    timer::at,
};

/// How long to wait for a daemon that went away, and for a cancelled turn to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// How the turn ended, as the `result` line says it.
#[derive(Clone)]
struct Verdict {
    outcome: String,
    message: String,
    exit: Exit,
}

/// The rest of the `result` line, which a failure reports too.
#[derive(Default)]
struct SessionOutput {
    session: Option<String>,
    final_message: String,
}

pub async fn run(args: &Args, ask: &Ask) -> Result<Exit> {
    let mut produced = SessionOutput::default();
    let verdict = match ask_and_follow(args, ask, &mut produced).await {
        Ok(verdict) => verdict,
        Err(error) if args.json && !is_closed_pipe(&error) => {
            let exit = Exit::of(&error);
            Verdict::new("failed", &explain(error), exit).noted()
        }
        Err(error) => return Err(error),
    };
    if args.json {
        output::json(&json!({
            "type": "result",
            "session": produced.session,
            "outcome": verdict.outcome,
            "text": produced.final_message,
            "message": verdict.message,
            "exit_code": verdict.exit as u8,
        }))?;
    }
    Ok(verdict.exit)
}

async fn ask_and_follow(args: &Args, ask: &Ask, produced: &mut SessionOutput) -> Result<Verdict> {
    let deadline = ask.timeout.and_then(|it| Instant::now().checked_add(it));
    let prepare = async {
        let purpose = input::purpose(args, ask)?;
        let schema = ask.schema.as_deref().map(input::schema).transpose()?;
        let question = input::question(ask).await?;
        let mut daemon = Daemon::connect(args).await?;
        (daemon.options.purpose, daemon.options.schema) = (purpose, schema);
        anyhow::Ok((question, open_from_flags(&daemon).await?, daemon))
    };
    let ((text, mut attachments), opened, daemon) = tokio::select! {
        prepared = prepare => prepared?,
        () = at(deadline) => return Ok(Verdict::timeout().noted()),
    };
    let session = opened.session;
    if !daemon.is_remote() {
        input::locate(&ask.files, &mut attachments, &session.directory)?;
    }
    produced.session = (!ask.ephemeral).then(|| session.name.clone());
    let view = View::open(args.json, ask.schema.is_some(), &session, &opened.warnings)?;
    let prompt = ApprovalPrompt::on_terminal().filter(|_| !args.json);
    let interrupts = signal(SignalKind::interrupt())?;
    let mut handle = SessionHandle::new(&daemon, &session.id);
    handle.can_approve = ask.detach || prompt.is_some();
    let number = match handle.ask(&text, attachments, false).await {
        // A question that is wrong must not leave an empty session for `--continue` to find.
        Err(error) if opened.unnamed && Exit::of(&error) == Exit::Usage => {
            produced.session = None;
            let _ = handle.delete().await;
            return Err(error);
        }
        asked => asked?,
    };
    if ask.detach {
        if !args.json {
            output::line(&session.name)?;
        }
        return Ok(Verdict::new("detached", "", Exit::Success));
    }
    let mut client = SessionClient::new(handle, session, Replay::OwnTurn(number));
    client.own.insert(number, ());
    let mut turn = Turn {
        client,
        number,
        prompt,
        view,
        stopped: None,
    };
    let verdict = turn.follow(interrupts, deadline).await;
    produced.final_message.clone_from(&turn.view.final_message);
    let closed = turn.view.close();
    if ask.ephemeral {
        // The daemon removes it once this client has gone. Asking first has it done by the exit.
        let _ = turn.client.handle.delete().await;
    }
    closed?;
    verdict
}

struct Turn {
    client: SessionClient<()>,
    number: u64,
    prompt: Option<ApprovalPrompt>,
    view: View,
    /// Why this client has cancelled the turn, if it has.
    stopped: Option<Verdict>,
}

impl Turn {
    async fn follow(
        &mut self,
        mut interrupts: Signal,
        mut deadline: Option<Instant>,
    ) -> Result<Verdict> {
        let mut lost_at = None;
        loop {
            let asking = self.prompt.as_mut().filter(|it| it.is_asking());
            let is_asking = asking.is_some();
            let reason = tokio::select! {
                update = self.client.next() => {
                    let item = update?.item;
                    lost_at = (item == Item::Disconnected).then(Instant::now);
                    match self.take(item)? {
                        Some(verdict) => return Ok(verdict),
                        None => continue,
                    }
                }
                Some(line) = OptionFuture::from(asking.map(ApprovalPrompt::line)) => {
                    self.answer(&line?).await?;
                    continue;
                }
                () = at(self.view.progress.next_frame), if !is_asking => {
                    self.view.progress.draw()?;
                    continue;
                }
                () = at(lost_at.map(|at| at + PATIENCE)) => bail!("mmd stopped during the turn"),
                () = at(deadline) => self.stopped.clone().unwrap_or_else(Verdict::timeout),
                _ = interrupts.recv() => Verdict::new("cancelled", "Cancelled.", Exit::Interrupted),
            };
            // Leaving cancels the turn too, so a second Ctrl-C need not wait for anything.
            if self.stopped.is_some() || lost_at.is_some() {
                return Ok(reason);
            }
            (self.stopped, deadline) = (Some(reason), Some(Instant::now() + PATIENCE));
            tokio::spawn(self.client.cancel_own());
        }
    }

    /// Shows an item if it belongs to this turn. Returns the verdict at the turn's end.
    fn take(&mut self, mut item: Item) -> Result<Option<Verdict>> {
        if item.turn().is_some_and(|turn| turn != self.number) {
            return Ok(None);
        }
        let mut verdict = None;
        if let Item::Event(event) = &mut item
            && let Some(Kind::TurnEnded(ended)) = &mut event.kind
        {
            let stopped = self
                .stopped
                .take()
                .filter(|_| ended.outcome() != Outcome::Completed);
            let verdict = verdict.insert(stopped.unwrap_or_else(|| Verdict::of(ended)));
            ended.message.clone_from(&verdict.message);
        }
        if let (Some(prompt), None) = (&mut self.prompt, &self.client.approval) {
            prompt.withdraw()?;
        }
        self.view.show(&item, self.number)?;
        if let Some((_, Kind::ApprovalAsked(_))) = item.event()
            && let (Some(prompt), Some(approval)) = (&mut self.prompt, &self.client.approval)
        {
            prompt.ask(approval)?;
        }
        Ok(verdict)
    }

    async fn answer(&mut self, line: &str) -> Result<()> {
        if let (Some(prompt), Some(approval)) = (&mut self.prompt, &self.client.approval) {
            match approval.read(line) {
                // If the call fails, the log shows why.
                Some((decision, reason)) => _ = self.client.answer(decision, reason.into()).await,
                None => prompt.ask(approval)?,
            }
        }
        Ok(())
    }
}

impl Verdict {
    fn new(outcome: &str, message: &str, exit: Exit) -> Self {
        Self {
            outcome: outcome.into(),
            message: message.into(),
            exit,
        }
    }

    fn timeout() -> Self {
        let message = "Reached the time limit of --timeout.";
        Self::new("timeout", message, Exit::Incomplete)
    }

    fn of(ended: &TurnEnded) -> Self {
        let exit = match ended.outcome() {
            Outcome::Completed if ended.denied_calls == 0 => Exit::Success,
            Outcome::Completed | Outcome::Limit => Exit::Incomplete,
            Outcome::Cancelled | Outcome::Withdrawn => Exit::Interrupted,
            Outcome::Failed | Outcome::Refused | Outcome::Interrupted | Outcome::Unspecified => {
                Exit::Failed
            }
        };
        let outcome = json::word(ended.outcome().as_str_name());
        Self::new(&outcome, &ended.message, exit)
    }

    /// Says the message on stderr, for when no transcript does.
    fn noted(self) -> Self {
        note(&self.message);
        self
    }
}
