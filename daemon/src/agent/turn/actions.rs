//! Runs the calls of one reply, asking the user where the mode says so.

use std::{pin::pin, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    check::{self, Check},
    end::End,
    listen::callable_tools,
    loops::{Looping, Loops},
    notify,
};
use crate::{
    agent::{idle, session_agent::Agent},
    core::{
        calls::{self, Gathered},
        chat::Content,
        choice::Mode,
        context::notes,
        error::Result,
        event::{self, Decision, Event, Outcome, Question, Severity, ToolStatus, Verdict},
    },
    log::{ActivityKind, Writer},
    models::{Model, Reservation},
    tools::{Action, Approval, Output, Request, Scope, TASK},
};

const CANNOT_APPROVE: &str = "it needs approval, and the client that asked cannot give any";
const SHORTEST_HOLD: Duration = Duration::from_secs(2);
/// Well below the time that a command may take.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// The tools' side of one turn.
pub(super) struct Actions<'a> {
    agent: &'a Agent,
    question: &'a Question,
    can_approve: bool,
    calls: u32,
    loops: Loops,
    check: Check,
}

#[derive(Clone, Copy)]
enum Order<'a> {
    Model(&'a Gathered),
    /// The command of the `check` setting.
    Check(&'a str),
}

/// A call of `task` that has started, and gets its result once the sub-task is done.
pub(super) struct Subtask {
    pub action: event::Action,
    /// What the model is told as it begins.
    pub opening: String,
}

/// One call on its way from the model to its result.
struct Attempt<'a> {
    actions: &'a Actions<'a>,
    model: &'a Model,
    reservation: &'a mut Option<Reservation>,
    /// Filled in once the call is understood.
    shown: event::Action,
}

enum Ruling {
    Allowed,
    Denied(String),
    ModeChanged,
}

impl<'a> Actions<'a> {
    pub fn new(agent: &'a Agent, question: &'a Question, can_approve: bool) -> Self {
        Self {
            agent,
            question,
            can_approve,
            calls: 0,
            loops: Loops::default(),
            check: Check::default(),
        }
    }

    pub fn forget_loops(&mut self) {
        self.loops = Loops::default();
    }

    /// Gives up the reservation where others should not have to wait. Stops at a sub-task, and
    /// returns it with the calls after it.
    pub async fn run(
        &mut self,
        calls: Vec<Gathered>,
        model: &Model,
        reservation: &mut Option<Reservation>,
    ) -> Result<Option<(Subtask, Vec<Gathered>)>, End> {
        let log = self.agent.log();
        let limit = model.settings().max_commands;
        let mut looping = Looping::No;
        let tools = callable_tools(log, self.question);
        (self.check).begin_step(model.settings().check.as_deref(), &calls, &tools);
        let mut calls = calls.into_iter();
        while let Some(gathered) = calls.next() {
            if self.calls == limit {
                let message = format!("stopped after {limit} tool calls, which is `max_commands`");
                return Err(End::new(Outcome::Limit, message));
            }
            self.calls += 1;
            let mut attempt = Attempt {
                actions: self,
                model,
                reservation,
                shown: event::Action::of(&gathered.call),
            };
            let (mut status, mut content) = attempt.run(&gathered).await?;
            let action = attempt.shown;
            if action.tool == TASK && status == ToolStatus::Ok {
                if log.subtask_since().is_none() {
                    let opening = content.text;
                    return Ok(Some((Subtask { action, opening }, calls.collect())));
                }
                (status, content) = (ToolStatus::Failed, notes::NESTED_SUBTASK.to_owned().into());
            }
            content.text += &self.run_check(&action, status, model, reservation).await?;
            looping = self.loops.step(&gathered.call, &content.text);
            log.append(Event::ToolFinished {
                action,
                status,
                content,
            })?;
        }
        self.agent.report_ended_jobs()?;
        let problem = "the model keeps making the same call with the same result";
        match looping {
            Looping::No => {}
            Looping::Begun => {
                self.loops.nudged();
                log.notice(Severity::Warning, format!("{problem}; reminding it"))?;
                log.append(Event::Nudged(notes::repeated_calls()))?;
            }
            Looping::Still => {
                let message = format!("stopped: {problem}, also after a reminder");
                return Err(End::new(Outcome::Limit, message));
            }
        }
        Ok(None)
    }

    /// Runs the `check` setting inside a call that has just ended, if it is due. Returns its report.
    async fn run_check(
        &mut self,
        call: &event::Action,
        status: ToolStatus,
        model: &Model,
        reservation: &mut Option<Reservation>,
    ) -> Result<String> {
        let Some(command) = self.check.after_call(&call.tool, status).map(String::from) else {
            return Ok(String::new());
        };
        let mut attempt = Attempt {
            actions: self,
            model,
            reservation,
            shown: event::Action {
                call_id: call.call_id.clone(),
                tool: "bash".into(),
                subject: command.clone(),
                ..event::Action::default()
            },
        };
        let (status, output) = attempt.carry_out(Order::Check(&command)).await?;
        self.check.report(self.agent.log(), status, &output.text)
    }
}

impl<'a> Attempt<'a> {
    async fn run(&mut self, gathered: &Gathered) -> Result<(ToolStatus, Content)> {
        if self.actions.question.no_tools {
            let reason = notes::denied("tools are off for this turn");
            return Ok((ToolStatus::Denied, reason.into()));
        }
        self.carry_out(Order::Model(gathered)).await
    }

    async fn carry_out(&mut self, order: Order<'_>) -> Result<(ToolStatus, Content)> {
        let (action, scope) = loop {
            let scope = self.actions.agent.workspace().scope_of(self.model)?;
            let prepared = match order {
                Order::Model(gathered) => self.prepare(gathered, &scope).await,
                Order::Check(command) => check::prepare(command, self.actions.agent, &scope).await,
            };
            let action = match prepared {
                Ok(action) => action,
                Err(problem) => return Ok((ToolStatus::Failed, problem.into())),
            };
            match self.ruling(&action, scope.mode).await? {
                Ruling::Allowed => break (action, scope),
                Ruling::Denied(reason) => {
                    return Ok((ToolStatus::Denied, notes::denied(&reason).into()));
                }
                // The mode also decides how a call runs, so it is prepared again.
                Ruling::ModeChanged => {}
            }
        };
        let mut output = self.perform(action, &scope).await?;
        if let Some(outside) = output.outside.take().filter(|_| self.actions.can_approve) {
            match self.objection(&outside).await? {
                None => output = self.perform(outside, &scope).await?,
                Some(reason) => output.content.text += &notes::kept_in_sandbox(&reason),
            }
        }
        let status = if output.failed {
            ToolStatus::Failed
        } else {
            ToolStatus::Ok
        };
        Ok((status, output.content))
    }

    async fn prepare(&mut self, gathered: &Gathered, scope: &Scope) -> Result<Action, String> {
        if let Some(problem) = &gathered.problem {
            return Err(problem.clone());
        }
        let call = match calls::normalise(
            &gathered.call,
            &callable_tools(self.log(), self.actions.question),
        )? {
            call if self.model.settings().recover_calls => call,
            call if call.name == gathered.call.name => gathered.call.clone(),
            call => return Err(format!("No such tool. Did you mean {}?", call.name)),
        };
        let action = self
            .actions
            .agent
            .workspace()
            .toolbox()
            .prepare(call.clone(), scope)
            .await?;
        self.shown = event::Action {
            subject: action.subject.clone(),
            path: action.path.clone(),
            diff: action.diff.clone(),
            ..event::Action::of(&call)
        };
        Ok(action)
    }

    /// Why the action that a call goes on with must not run, unless it may.
    async fn objection(&mut self, action: &Action) -> Result<Option<String>> {
        loop {
            let mode = self.log().running_mode().unwrap_or_default();
            match self.ruling(action, mode).await? {
                Ruling::Allowed => return Ok(None),
                Ruling::Denied(reason) => return Ok(Some(reason)),
                Ruling::ModeChanged => {}
            }
        }
    }

    /// Judges the action in this mode, and asks the user if it needs that.
    async fn ruling(&mut self, action: &Action, mode: Mode) -> Result<Ruling> {
        if self.log().running_mode().is_some_and(|now| now != mode) {
            return Ok(Ruling::ModeChanged);
        }
        if mode == Mode::Plan && action.may_write {
            return Ok(Ruling::Denied(notes::PLANNING.into()));
        }
        let approval = action.approval.as_ref().filter(|_| mode != Mode::Full);
        let Some(Approval { reason, rules }) = approval else {
            return Ok(Ruling::Allowed);
        };
        if !self.actions.can_approve {
            let advice = format!(
                "{} was denied: {CANNOT_APPROVE} ({reason}). Use a terminal, --allow or --mode",
                self.shown.tool
            );
            self.log().notice(Severity::Warning, advice)?;
            return Ok(Ruling::Denied(CANNOT_APPROVE.into()));
        }
        // Nobody may be there to answer, so others get the server meanwhile.
        *self.reservation = None;
        let rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
        let approval = self.log().append(Event::ApprovalAsked {
            action: self.shown.clone(),
            reason: reason.clone(),
            rules: rules.clone(),
        })?;
        notify::approval_needed(self.log(), self.model.settings(), &self.shown);
        let verdict = tokio::select! {
            biased;
            verdict = self.verdict(approval) => verdict?,
            never = idle::during_approval(self.actions.agent, self.model.settings()) => never,
        };
        if verdict.decision == Decision::Always {
            self.actions.agent.workspace().allow_always(&rules)?;
        }
        Ok(match verdict.decision {
            Decision::Once | Decision::Session | Decision::Always => Ruling::Allowed,
            Decision::Deny => Ruling::Denied(verdict.reason),
            Decision::Withdrawn => Ruling::ModeChanged,
        })
    }

    async fn verdict(&self, approval: u64) -> Result<Verdict> {
        let log = self.log();
        let unanswered = Verdict {
            decision: Decision::Deny,
            reason: "nobody answered the approval in time".into(),
            client: String::new(),
        };
        let limit = self
            .model
            .settings()
            .approval_timeout
            .unwrap_or(Duration::MAX);
        if let Ok(Some(verdict)) = timeout(limit, log.verdict()).await {
            return Ok(verdict);
        }
        let verdict = unanswered.clone();
        log.append(Event::ApprovalAnswered { approval, verdict })?;
        Ok(unanswered)
    }

    async fn perform(&mut self, action: Action, scope: &Scope) -> Result<Output> {
        let (agent, log) = (self.actions.agent, self.log());
        let _showing = log
            .presence()
            .show(ActivityKind::RunningTool, false, &self.shown.tool);
        // Logged first: after a crash, a call with this event is marked and never run again.
        let started = log.append(Event::ToolStarted {
            action: self.shown.clone(),
            count: self.actions.calls,
            limit: self.model.settings().max_commands,
        })?;
        let (settings, may_write) = (self.model.settings(), action.may_write);
        if may_write && let Err(refusal) = agent.before_call(settings, action.path.clone()).await? {
            return Ok(Output {
                failed: true,
                ..refusal.into()
            });
        }
        let show = |text: &str| log.presence().show_output(text);
        let (requests, mut requested) = mpsc::channel(1);
        let scope = &Scope {
            requests: Some(requests),
            ..scope.clone()
        };
        let mut running = pin!(agent.workspace().toolbox().run(action, scope, &show));
        let mut hold = pin!(sleep(worth_of_cache(log)));
        let mut output = loop {
            tokio::select! {
                output = &mut running => break output,
                // The tool may itself be waiting for the server, as `mm ask` in a command does.
                () = &mut hold, if self.reservation.is_some() => *self.reservation = None,
                Some(Request { reason, rules, answer }) = requested.recv() => {
                    let rest = Action::going_on(Approval { reason, rules }, may_write);
                    _ = answer.send(self.objection(&rest).await?);
                }
            }
        };
        if may_write {
            agent.record_changes(&settings.environment).await?;
        }
        if may_write && self.shown.path.is_none() {
            let changes = agent.changes_of_call(started, &settings.environment).await;
            self.shown.changes = changes.or(self.shown.changes.take());
        }
        self.shown.lines = output.lines;
        for warning in output.warnings.drain(..) {
            log.notice(Severity::Warning, warning)?;
        }
        Ok(output)
    }

    fn log(&self) -> &'a Writer {
        self.actions.agent.log()
    }
}

/// How long others are kept waiting for a tool: about as long as reading the prompt again takes.
pub(super) fn worth_of_cache(log: &Writer) -> Duration {
    let speed = log.gauge().read_speed();
    let seconds = speed.map_or(0.0, |speed| f64::from(log.tokens()) / speed);
    let reading = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    reading.clamp(SHORTEST_HOLD, LONGEST_HOLD)
}
