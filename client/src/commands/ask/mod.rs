//! `mm ask`: one turn, for a person or a script.

mod approval;
mod input;
mod progress;
mod view;

use std::{pin::pin, time::Duration};

use anyhow::{Result, bail};
use futures_util::{
    FutureExt,
    future::{Fuse, OptionFuture},
};
use mm_proto::v1::{
    AskRequest, CancelRequest, Event, FollowRequest, Outcome, TurnEnded, event::Kind,
};
use serde_json::json;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep_until},
};

use self::{approval::Approvals, view::View};
use super::Context;
use crate::{
    args::{Args, Ask},
    daemon::explain,
    exit::{Exit, is_closed_pipe},
    follow::{Follower, confirm_if_held},
    item::Item,
    json,
    open::open_session,
    output::{self, note},
    timer::at,
};

/// How long to wait for a daemon that went away, and for a cancelled turn to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the `result` line says.
struct Verdict {
    outcome: String,
    message: String,
    exit: Exit,
}

#[derive(Default)]
struct Findings {
    session: Option<String>,
    /// The model's final message.
    text: String,
}

/// Why this client ends its turn early.
#[derive(Clone, Copy)]
enum Stop {
    Interrupt,
    Timeout,
}

pub async fn run(args: &Args, ask: &Ask) -> Result<Exit> {
    let mut findings = Findings::default();
    let verdict = match ask_and_follow(args, ask, &mut findings).await {
        Ok(verdict) => verdict,
        Err(error) if args.json && !is_closed_pipe(&error) => {
            let exit = Exit::of(&error);
            let verdict = Verdict::new("failed", &explain(error), exit);
            note(&verdict.message);
            verdict
        }
        Err(error) => return Err(error),
    };
    if args.json {
        output::json(&json!({
            "type": "result",
            "session": findings.session,
            "outcome": verdict.outcome,
            "text": findings.text,
            "message": verdict.message,
            "exit_code": verdict.exit as u8,
        }))?;
    }
    Ok(verdict.exit)
}

async fn ask_and_follow(args: &Args, ask: &Ask, findings: &mut Findings) -> Result<Verdict> {
    let deadline = ask
        .timeout
        .and_then(|timeout| Instant::now().checked_add(timeout));
    let prepare = async {
        let question = input::question(ask).await?;
        let context = Context::connect(args).await?;
        let opened = open_session(&context.daemon, &context.options).await?;
        anyhow::Ok((question, context, opened))
    };
    let ((text, mut attachments), context, opened) = tokio::select! {
        prepared = prepare => prepared?,
        () = at(deadline) => return Ok(Stop::Timeout.announce()),
    };
    let session = opened.session;
    if !context.daemon.is_remote() {
        input::locate(&ask.files, &mut attachments, &session.directory)?;
    }
    findings.session = Some(session.name.clone());
    let mut view = View::open(args.json, &session, &opened.warnings)?;
    let approvals = Approvals::on_terminal().filter(|_| !args.json);
    let interrupts = signal(SignalKind::interrupt())?;
    let request = AskRequest {
        attachments,
        can_approve: ask.detach || approvals.is_some(),
        ..context.options.question(&context.daemon, &session.id, text)
    };
    let number = context.daemon.rpc().ask(request).await?.into_inner().turn;
    if ask.detach {
        if !args.json {
            output::line(&session.name)?;
        }
        return Ok(Verdict::new("detached", "", Exit::Success));
    }
    let mut turn = Turn {
        context,
        session: session.id,
        number,
        approvals,
        view: &mut view,
        text: &mut findings.text,
    };
    let verdict = turn.follow(interrupts, deadline).await;
    view.close(&findings.text)?;
    verdict
}

struct Turn<'a> {
    context: Context,
    session: String,
    number: u64,
    approvals: Option<Approvals>,
    view: &'a mut View,
    text: &'a mut String,
}

impl Turn<'_> {
    async fn follow(
        &mut self,
        mut interrupts: Signal,
        deadline: Option<Instant>,
    ) -> Result<Verdict> {
        let daemon = self.context.daemon.clone();
        let request = FollowRequest {
            session: self.session.clone(),
            after: self.number - 1,
            cancel_turn_on_close: self.number,
            ..FollowRequest::default()
        };
        let mut follower = Follower::new(daemon.clone(), request);
        let mut lost_at = None;
        let mut stop = None;
        let mut cancelling = pin!(Fuse::terminated());
        loop {
            let asking = self.approvals.as_ref().is_some_and(Approvals::is_asking);
            let reason = tokio::select! {
                item = follower.next() => {
                    let Some(item) = item? else { bail!("the session's log ended early") };
                    lost_at = (item == Item::Disconnected).then(Instant::now);
                    match (self.take(item, stop).await?, stop) {
                        (Some(ended), Some(stop)) if ended.outcome() != Outcome::Completed => return Ok(Stop::verdict(stop)),
                        (Some(ended), _) => return Ok(Verdict::of(&ended)),
                        (None, _) => continue,
                    }
                }
                Some(answer) = OptionFuture::from(self.approvals.as_mut().map(Approvals::answer)), if asking => {
                    if let Some(answer) = answer? {
                        approval::send(&daemon, &self.session, answer).await;
                    }
                    continue;
                }
                () = self.view.next_frame(), if !asking => {
                    self.view.draw()?;
                    continue;
                }
                () = at(lost_at.map(|at| at + PATIENCE)) => bail!("mmd stopped during the turn"),
                () = &mut cancelling => return Ok(stop.unwrap_or(Stop::Interrupt).verdict()),
                () = at(deadline), if stop.is_none() => Stop::Timeout,
                _ = interrupts.recv() => Stop::Interrupt,
            };
            // Leaving cancels the turn too, so a second Ctrl-C need not wait for anything.
            if stop.replace(reason).is_some() || lost_at.is_some() {
                return Ok(reason.verdict());
            }
            let request = CancelRequest {
                session: self.session.clone(),
                turn: self.number,
            };
            let mut rpc = daemon.rpc();
            cancelling.set(
                async move {
                    let end = Instant::now() + PATIENCE;
                    let _ = tokio::time::timeout_at(end, rpc.cancel(request)).await;
                    sleep_until(end).await;
                }
                .fuse(),
            );
        }
    }

    /// Shows an item if it belongs to this turn, and returns the turn's end.
    async fn take(&mut self, mut item: Item, stop: Option<Stop>) -> Result<Option<TurnEnded>> {
        let turn = match &item {
            Item::Event(it) => it.turn,
            Item::Delta(it) => it.turn,
            Item::ToolOutput(it) => it.turn,
            Item::Disconnected => self.number,
            Item::Session(session) => {
                let Context {
                    daemon, options, ..
                } = &self.context;
                confirm_if_held(
                    daemon,
                    options,
                    session,
                    self.number,
                    self.approvals.is_some(),
                )
                .await;
                self.view.progress(session, self.number)?;
                return Ok(None);
            }
        };
        if turn != self.number {
            return Ok(None);
        }
        if let Item::Event(Event {
            kind: Some(kind), ..
        }) = &mut item
        {
            match kind {
                Kind::Answer(answer) => {
                    *self.text = if view::is_final(answer) {
                        answer.text.clone()
                    } else {
                        String::new()
                    };
                }
                Kind::TurnEnded(ended) => {
                    if let Some(stop) = stop.filter(|_| ended.outcome() != Outcome::Completed) {
                        ended.message = stop.verdict().message;
                    }
                }
                _ => {}
            }
            if let (Kind::ApprovalAnswered(_) | Kind::TurnEnded(_), Some(approvals)) =
                (kind, &mut self.approvals)
            {
                approvals.withdraw()?;
            }
        }
        self.view.show(&item)?;
        let Item::Event(event) = item else {
            return Ok(None);
        };
        match (event.kind, &mut self.approvals) {
            (Some(Kind::ApprovalAsked(asked)), Some(approvals)) => {
                approvals.ask(event.number, asked)?;
            }
            (Some(Kind::TurnEnded(ended)), _) => return Ok(Some(ended)),
            _ => {}
        }
        Ok(None)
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

    fn of(ended: &TurnEnded) -> Self {
        let exit = match ended.outcome() {
            Outcome::Completed if ended.denied_calls == 0 => Exit::Success,
            Outcome::Completed | Outcome::Limit => Exit::Incomplete,
            Outcome::Cancelled | Outcome::Withdrawn => Exit::Interrupted,
            Outcome::Failed | Outcome::Refused | Outcome::Interrupted | Outcome::Unspecified => {
                Exit::Failed
            }
        };
        Self::new(
            &json::word(ended.outcome().as_str_name()),
            &ended.message,
            exit,
        )
    }
}

impl Stop {
    fn verdict(self) -> Verdict {
        match self {
            Self::Interrupt => Verdict::new("cancelled", "Cancelled.", Exit::Interrupted),
            Self::Timeout => Verdict::new(
                "timeout",
                "Reached the time limit of --timeout.",
                Exit::Incomplete,
            ),
        }
    }

    /// For when no turn is there to say it.
    fn announce(self) -> Verdict {
        let verdict = self.verdict();
        note(&verdict.message);
        verdict
    }
}
