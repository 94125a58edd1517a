//! Gets replies out of the server: waits for a lease, makes room, and gets over what it can.

use std::{mem, sync::Arc};

use super::{
    cache_report::Expected,
    end::End,
    listen::{Heard, Listener, callable_tools},
    server_wait::ServerWait,
};
use crate::{
    agent::{
        compaction::{self, NoRoom},
        history::Trial,
        session_agent::Agent,
    },
    core::{
        calls::{Gathered, Stall},
        choice::Mode,
        context::notes,
        error::Result,
        event::{AnswerEnd, Event, Outcome, Question, Setup, Severity, ToolStyle},
    },
    models::{Demand, Failure, Lease, Model, Priority, Reservation},
};

/// The model's side of one turn.
pub(super) struct Replies<'a> {
    agent: &'a Agent,
    question: &'a Question,
    listener: Listener<'a>,
    /// As the latest lease found it.
    pub model: Model,
    pub reservation: Option<Reservation>,
    /// The model has made a call in this turn.
    called: bool,
    /// The model was nudged for its last reply.
    nudged: bool,
    /// The model has been told in this turn to do what it announced.
    prompted: bool,
    /// The last reply ran into the end of the window.
    crowded: bool,
}

/// Each kind of failure gets one more try.
#[derive(Default)]
struct Retried {
    broken: bool,
    pool_full: bool,
    overflow: bool,
    /// The size of a prompt that overflowed and the error, when that did not name the window.
    too_large: Option<(u32, String)>,
}

impl<'a> Replies<'a> {
    pub fn new(agent: &'a Agent, model: Model, question: &'a Question) -> Self {
        Self {
            agent,
            question,
            listener: Listener::new(agent, question),
            model,
            reservation: None,
            called: false,
            nudged: false,
            prompted: false,
            crowded: false,
        }
    }

    /// Holds the next reply to this, where the server can.
    pub fn demand(&mut self, demand: Option<Demand>) {
        self.listener.demand = demand;
    }

    pub fn forget_nudge(&mut self) {
        self.nudged = false;
    }

    /// The next reply's calls, or `None` if it was no reply and the model has been nudged.
    pub async fn next(&mut self) -> Result<Option<Vec<Gathered>>, End> {
        let mut wait = ServerWait::new(self.agent.log(), self.model.settings());
        let mut retried = Retried::default();
        loop {
            let priority = if retried.pool_full {
                Priority::Alone
            } else {
                Priority::Person
            };
            let mut lease = self.agent.acquire(&self.model, priority).await?;
            self.reservation = None;
            let heard = self.attempt(&mut lease, &retried, &mut wait).await?;
            self.model = Model::clone(&lease);
            match heard {
                Ok(heard) => return self.accept(heard, lease),
                Err(failure) => {
                    drop(lease);
                    self.recover(failure, &mut retried, &mut wait).await?;
                }
            }
        }
    }

    async fn attempt(
        &mut self,
        lease: &mut Lease,
        retried: &Retried,
        wait: &mut ServerWait<'_>,
    ) -> Result<Result<Heard, Failure>, End> {
        let agent = self.agent;
        agent.announce(lease);
        agent.warn(lease.probe().warnings.iter().cloned())?;
        if lease.probe().vision == Some(false) {
            let blind = format!("{} cannot see images", lease.name());
            if self.waits_on_image() {
                return Err(End::new(Outcome::Refused, blind));
            }
            if !agent.log().conversation().suspect_images().is_empty() {
                agent.warn([format!("{blind}, so they are left out")])?;
            }
        }
        if let Some((too_large, _)) = retried.too_large {
            lease.cap_window(too_large);
        }
        let (setup, warnings) = agent
            .workspace()
            .next_setup(lease, !self.question.no_tools)
            .await?;
        agent.warn(warnings)?;
        self.configure(setup)?;
        agent.restore_saved_questions()?;
        lease.restore(|| agent.log().conversation().prompt()).await;
        let crowded = mem::take(&mut self.crowded);
        let mut room = compaction::make_room(agent, lease, crowded).await;
        // The server may have been given more room since it last overflowed, and only it can say.
        if matches!(room, Err(NoRoom::Question(_)))
            && !retried.overflow
            && lease.doubt_window().await?
        {
            room = compaction::make_room(agent, lease, crowded).await;
        }
        let trial = match room {
            Ok(trial) => trial,
            Err(NoRoom::Question(message)) => {
                // A window that is only a guess would explain nothing.
                let said = retried.too_large.as_ref().map(|(_, said)| said);
                return Err(End::new(Outcome::Refused, said.unwrap_or(&message)));
            }
            Err(NoRoom::Server(failure)) => return Ok(Err(failure)),
            Err(NoRoom::Failed(error)) => return Err(error.into()),
        };

        let cached = agent.workspace().cached_on(lease);
        let (trial, heard) = self.send(lease, trial, retried, wait).await?;
        let expected = Expected::of(&cached, &trial.conversation, lease);
        // An overflow is the server's word that even the smaller prompt is too large.
        if matches!(heard, Ok(_) | Err(Failure::Overflow { .. })) {
            agent.commit(trial)?;
        }
        if let Ok(Heard::Answer(answer, _) | Heard::Stalled(answer, _)) = &heard {
            expected.compare(agent.log(), lease, &answer.usage)?;
        }
        Ok(heard)
    }

    /// If images may be why the server fails, asks again with fewer and fewer of them. Returns the
    /// trial that was answered, or else the first with its failure.
    async fn send(
        &mut self,
        lease: &Lease,
        trial: Trial,
        retried: &Retried,
        wait: &mut ServerWait<'_>,
    ) -> Result<(Trial, Result<Heard, Failure>)> {
        let heard = self
            .listener
            .listen(lease, &trial.conversation, wait)
            .await?;
        let fewer_images = match &heard {
            Err(Failure::Broken(_)) if !retried.broken => Vec::new(),
            Err(failure) if !self.refuses_question(failure) => trial.without_images(lease, failure),
            _ => Vec::new(),
        };
        for other in fewer_images {
            match self
                .listener
                .listen(lease, &other.conversation, wait)
                .await?
            {
                Ok(heard) => return Ok((other, Ok(heard))),
                Err(failure) if failure.may_blame_content() => {}
                Err(_) => break,
            }
        }
        Ok((trial, heard))
    }

    fn configure(&self, setup: Arc<Setup>) -> Result<()> {
        if self.agent.log().setup().as_ref() != Some(&setup) {
            self.agent.log().append(Event::Configured(setup))?;
        }
        Ok(())
    }

    fn accept(&mut self, heard: Heard, lease: Lease) -> Result<Option<Vec<Gathered>>, End> {
        let log = self.agent.log();
        self.crowded = matches!(&heard, Heard::Answer(answer, _) if answer.filled_window());
        let (problem, note) = match heard {
            Heard::Runaway(problem) => {
                // A server that requires a call lets no reply end without one.
                self.demand(None);
                log.end_partial_answer(AnswerEnd::Discarded)?;
                (problem, notes::runaway_reply())
            }
            Heard::Stalled(answer, Stall::Unreadable) => {
                log.append(Event::Answer(answer.discarded()))?;
                let tools = callable_tools(log, self.question);
                (
                    "the model wrote a call that cannot be read",
                    notes::unreadable_call(&tools),
                )
            }
            Heard::Stalled(answer, Stall::Announces) => {
                let calls = self.accept(Heard::Answer(answer, Vec::new()), lease)?;
                // A plan is meant to announce.
                let is_plan = log.running_mode() == Some(Mode::Plan);
                if is_plan || mem::replace(&mut self.prompted, true) {
                    return Ok(calls);
                }
                log.notice(
                    Severity::Info,
                    "the model only announced its next step; reminding it",
                )?;
                log.append(Event::Nudged(notes::announced_only()))?;
                return Ok(None);
            }
            Heard::Filtered(answer) => {
                log.append(Event::Answer(*answer))?;
                let message = "the server's content filter stopped the answer";
                return Err(End::new(Outcome::Limit, message));
            }
            Heard::Answer(answer, calls) if answer.text.trim().is_empty() && calls.is_empty() => {
                let problem = match answer.end {
                    AnswerEnd::Cut => "the model reached its token limit before it answered",
                    _ => "the model's reply was empty",
                };
                log.append(Event::Answer(answer.discarded()))?;
                let tools = callable_tools(log, self.question);
                let tools: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
                (problem, notes::empty_reply(&tools))
            }
            Heard::Answer(answer, calls) => {
                self.demand(None);
                let cut = answer.end == AnswerEnd::Cut && calls.is_empty();
                for (file, content) in log.conversation().new_files() {
                    self.agent.workspace().toolbox().note_seen(file, content);
                }
                log.append(Event::Answer(*answer))?;
                lease.has_answered(log.conversation().prompt());
                self.reservation = Some(lease.reserve());
                (self.called, self.nudged) = (true, false);
                if cut {
                    let limit = if self.crowded {
                        "the end of the window"
                    } else {
                        "the token limit"
                    };
                    let message =
                        format!("the answer was cut off at {limit}; say \"continue\" for the rest");
                    return Err(End::new(Outcome::Limit, message));
                }
                return Ok(Some(calls));
            }
        };
        if mem::replace(&mut self.nudged, true) {
            let message = format!("stopped: {problem}, also after a reminder");
            return Err(End::new(Outcome::Limit, message));
        }
        log.notice(Severity::Warning, format!("{problem}; reminding it"))?;
        log.append(Event::Nudged(note))?;
        self.reservation = Some(lease.reserve());
        Ok(None)
    }

    /// Returns if the call should be made again.
    async fn recover(
        &mut self,
        failure: Failure,
        retried: &mut Retried,
        wait: &mut ServerWait<'_>,
    ) -> Result<(), End> {
        let explained = self.model.explain(&failure);
        let first = |tried: &mut bool| !mem::replace(tried, true);
        let style = self.agent.log().setup().map(|setup| setup.style);
        let notice = match failure {
            Failure::Loading(words) => return wait.pause(&words, || explained).await,
            Failure::Unreachable(_) if self.listener.has_reached_server() => {
                return wait.pause("it has gone away", || explained).await;
            }
            Failure::Broken(_) if first(&mut retried.broken) => {
                format!("the answer broke off ({explained}); asking again")
            }
            Failure::PoolFull(_) if first(&mut retried.pool_full) => {
                "the server ran out of room; asking again alone".into()
            }
            Failure::Overflow { .. } | Failure::PoolFull(_) if first(&mut retried.overflow) => {
                retried.too_large = self.learn_window(&failure)?.zip(Some(explained));
                "the prompt did not fit the server's window".into()
            }
            Failure::Refused { .. } | Failure::NoTools(_) if self.listener.demand.is_some() => {
                self.demand(None);
                format!("the server would not constrain the reply ({explained}); asking without")
            }
            Failure::NoTools(_) if style == Some(ToolStyle::Native) => {
                let (setup, _) = self
                    .agent
                    .workspace()
                    .new_setup(&self.model, ToolStyle::Text)
                    .await?;
                self.configure(setup)?;
                "the model's template cannot carry tools, so the system prompt describes them"
                    .into()
            }
            _ if self.refuses_question(&failure) => {
                return Err(End::new(Outcome::Refused, explained));
            }
            _ => return Err(End::new(Outcome::Failed, explained)),
        };
        Ok(self.agent.log().notice(Severity::Warning, notice)?)
    }

    /// Returns the size of the prompt if the error says only that it was too large.
    fn learn_window(&self, failure: &Failure) -> Result<Option<u32>> {
        let (window, prompt_tokens) = match *failure {
            Failure::Overflow {
                window,
                prompt_tokens,
                ..
            } => (window, prompt_tokens),
            _ => (None, None),
        };
        if let Some(tokens) = prompt_tokens.filter(|&it| it > self.agent.log().tokens()) {
            self.agent.log().counted(tokens);
        }
        self.model.expire_probe();
        if let Some(window) = window {
            self.model.learn_window(window)?;
        }
        // Without both numbers the estimate may still be too low, and nothing would change.
        let tokens = self.agent.log().tokens();
        Ok(window
            .is_none_or(|window| tokens < window)
            .then_some(tokens))
    }

    /// A question is about its image, so it goes back to the user rather than on without it.
    fn refuses_question(&self, failure: &Failure) -> bool {
        let Failure::Refused { status, message } = failure else {
            return false;
        };
        let blames_request = *status < 500 || message.to_lowercase().contains("image");
        self.waits_on_image() && failure.may_blame_content() && blames_request
    }

    /// Whether the question has an image, and no answer yet.
    fn waits_on_image(&self) -> bool {
        !self.called && !self.question.content.images.is_empty()
    }
}
