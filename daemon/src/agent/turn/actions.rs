//! Runs the calls of one reply, asking the user where the mode says so.

use std::{future, pin::pin, time::Duration};

use tokio::time::{sleep, timeout};

use super::{End, Turn, changes, notify, rut::Depth};
use crate::{
    core::{
        calls::{self, Gathered},
        chat::Content,
        context::notes,
        error::Result,
        event::{self, Decision, Event, Outcome, Severity, ToolStatus, Verdict},
    },
    log::ActivityKind,
    tools::{Action, Approval, Output, Scope},
};

const CANNOT_APPROVE: &str = "it needs approval, and the client that asked cannot give any";
const SHORTEST_HOLD: Duration = Duration::from_secs(2);
/// Well below the time that a command may take.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

impl Turn<'_> {
    pub(super) async fn run_calls(&mut self, calls: Vec<Gathered>) -> Result<(), End> {
        let limit = self.work.settings.max_commands;
        let mut depth = Depth::Free;
        for gathered in calls {
            if self.calls == limit {
                let message = format!("stopped after {limit} tool calls, which is `max_commands`");
                return Err(End::new(Outcome::Limit, message));
            }
            self.calls += 1;
            let mut action = event::Action::of(&gathered.call);
            let (status, content) = self.run_call(&gathered, &mut action).await?;
            depth = self.rut.step(&gathered.call, &content.text);
            self.log().append(Event::ToolFinished {
                action,
                status,
                content,
            })?;
        }
        let problem = "the model keeps making the same call with the same result";
        match depth {
            Depth::Free => {}
            Depth::Entered => {
                self.rut.nudged();
                self.log()
                    .notice(Severity::Warning, format!("{problem}; reminding it"))?;
                self.log().append(Event::Nudged(notes::repeated_calls()))?;
            }
            Depth::Stuck => {
                let message = format!("stopped: {problem}, also after a reminder");
                return Err(End::new(Outcome::Limit, message));
            }
        }
        Ok(())
    }

    /// Fills in `shown` once the call is understood.
    async fn run_call(
        &mut self,
        gathered: &Gathered,
        shown: &mut event::Action,
    ) -> Result<(ToolStatus, Content)> {
        if self.question.no_tools {
            let reason = notes::denied("tools are off for this turn");
            return Ok((ToolStatus::Denied, reason.into()));
        }
        let scope = self.work.scope()?;
        let action = match self.prepare(gathered, &scope, shown).await {
            Ok(action) => action,
            Err(problem) => return Ok((ToolStatus::Failed, problem.into())),
        };
        if let Some(reason) = self.objection(&action, shown).await? {
            return Ok((ToolStatus::Denied, notes::denied(&reason).into()));
        }
        let mut output = self.perform(action, &scope, shown).await?;
        if let Some(outside) = output.outside.take().filter(|_| self.can_approve) {
            match self.objection(&outside, shown).await? {
                None => output = self.perform(outside, &scope, shown).await?,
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

    async fn prepare(
        &self,
        gathered: &Gathered,
        scope: &Scope,
        shown: &mut event::Action,
    ) -> Result<Action, String> {
        if let Some(problem) = &gathered.problem {
            return Err(problem.clone());
        }
        let call = match calls::normalise(&gathered.call, &self.tools())? {
            call if self.work.settings.recover_calls => call,
            call if call.name == gathered.call.name => gathered.call.clone(),
            call => return Err(format!("No such tool. Did you mean {}?", call.name)),
        };
        let action = self.work.workspace.toolbox.prepare(&call, scope).await?;
        *shown = event::Action {
            subject: action.subject.clone(),
            path: action.path.clone(),
            diff: action.diff.clone(),
            ..event::Action::of(&call)
        };
        Ok(action)
    }

    /// Why the action must not run, unless it may.
    async fn objection(
        &mut self,
        action: &Action,
        shown: &event::Action,
    ) -> Result<Option<String>> {
        let Some(Approval { reason, rules }) = &action.approval else {
            return Ok(None);
        };
        if !self.can_approve {
            let advice = format!(
                "{} was denied: {CANNOT_APPROVE} ({reason}). Use a terminal, --allow or --mode",
                shown.tool
            );
            self.log().notice(Severity::Warning, advice)?;
            return Ok(Some(CANNOT_APPROVE.into()));
        }
        // Nobody may be there to answer, so others get the server meanwhile.
        self.rest = None;
        let rules: Vec<_> = rules.iter().map(ToString::to_string).collect();
        let approval = self.log().append(Event::ApprovalAsked {
            action: shown.clone(),
            reason: reason.clone(),
            rules: rules.clone(),
        })?;
        notify::approval_needed(self.log(), &self.work.settings, shown);
        let verdict = self.verdict(approval).await?;
        if verdict.decision == Decision::Always {
            self.work.workspace.allow_always(&rules)?;
        }
        Ok((verdict.decision == Decision::Deny).then_some(verdict.reason))
    }

    async fn verdict(&self, approval: u64) -> Result<Verdict> {
        let log = self.log();
        let timeout = async {
            match self.work.settings.approval_timeout {
                Some(timeout) => sleep(timeout).await,
                None => future::pending().await,
            }
        };
        let unanswered = Verdict {
            decision: Decision::Deny,
            reason: "nobody answered the approval in time".into(),
            client: String::new(),
        };
        tokio::select! {
            biased;
            answered = log.until(|status| status.approval != Some(approval)) => answered?,
            () = timeout => {
                let verdict = unanswered.clone();
                log.append(Event::ApprovalAnswered { approval, verdict })?;
            }
        }
        let verdict = log.read(|state| state.turns.running.as_ref()?.verdict.clone());
        Ok(verdict.unwrap_or(unanswered))
    }

    async fn perform(
        &mut self,
        action: Action,
        scope: &Scope,
        shown: &event::Action,
    ) -> Result<Output> {
        let workspace = &self.work.workspace;
        let log = &workspace.log;
        let _showing = log.show(ActivityKind::RunningTool, false, &shown.tool);
        // Logged first: after a crash, a call with this event is marked and never run again.
        log.append(Event::ToolStarted {
            action: shown.clone(),
            count: self.calls,
            limit: self.work.settings.max_commands,
        })?;
        let (settings, may_write) = (&self.work.settings, action.may_write);
        if may_write
            && let Err(refusal) =
                changes::before_call(workspace, settings, action.path.clone()).await?
        {
            return Ok(Output {
                failed: true,
                ..refusal.into()
            });
        }
        let show = |text: &str| log.show_output(text);
        let mut running = pin!(workspace.toolbox.run(action, scope, &show));
        // The tool may itself be waiting for the server, as `mm ask` in a command does.
        let mut output = match timeout(self.worth_of_cache(), &mut running).await {
            Ok(output) => output,
            Err(_) => {
                self.rest = None;
                running.await
            }
        };
        if may_write {
            changes::record_changes(workspace, &settings.environment).await?;
        }
        for warning in output.warnings.drain(..) {
            log.notice(Severity::Warning, warning)?;
        }
        Ok(output)
    }

    /// How long others are kept waiting for a tool: about as long as reading the prompt again takes.
    fn worth_of_cache(&self) -> Duration {
        let seconds = self.log().read(|state| {
            let conversation = &state.conversation;
            Some(f64::from(conversation.tokens()) / conversation.gauge().read_speed()?)
        });
        let reading = Duration::try_from_secs_f64(seconds.unwrap_or(0.0));
        reading
            .unwrap_or_default()
            .clamp(SHORTEST_HOLD, LONGEST_HOLD)
    }
}
