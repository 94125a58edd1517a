//! Gets one reply out of the server: waits for its turn, makes room, and gets over what it can.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{End, Turn, cache_report, listen::Heard, warn};
use crate::{
    agent::{
        compaction::{self, NoRoom},
        work::{Read, Trial},
    },
    config::Settings,
    core::{
        calls::Gathered,
        context::notes,
        error::Result,
        event::{AnswerEnd, Event, Outcome, Setup, Severity, ToolStyle},
    },
    log::{ActivityKind, Log, Showing},
    models::{Failure, Load},
};

/// Each kind of failure gets one more try.
#[derive(Default)]
struct Retried {
    broken: bool,
    pool_full: bool,
    overflow: bool,
    /// The size of a prompt that overflowed and the error, when that did not name the window.
    too_large: Option<(u32, String)>,
}

impl Turn<'_> {
    /// The reply's calls, or `None` if it was no reply and the model has been nudged.
    pub(super) async fn reply(&mut self) -> Result<Option<Vec<Gathered>>, End> {
        let workspace = self.work.workspace.clone();
        let mut patience = Patience::new(&workspace.log, &self.work.settings);
        let mut retried = Retried::default();
        loop {
            let failure = match self.attempt(&retried, &mut patience).await? {
                Ok(heard) => return self.accept(heard),
                Err(failure) => failure,
            };
            self.recover(failure, &mut retried, &mut patience).await?;
        }
    }

    async fn attempt(
        &mut self,
        retried: &Retried,
        patience: &mut Patience<'_>,
    ) -> Result<Result<Heard, Failure>, End> {
        let displaced = self.work.is_displaced();
        let permit = self.work.enter_queue(retried.pool_full).await;
        self.rest = None;
        self.probe().await?;
        if self.work.probe.vision == Some(false) && self.waits_on_image() {
            let message = format!("{} cannot see images", self.work.route.model);
            return Err(End::new(Outcome::Refused, message));
        }
        if self.work.probe.vision == Some(false) && self.has_images() {
            let model = &self.work.route.model;
            warn(
                &self.work.workspace,
                [format!("{model} cannot see images, so they are left out")],
            )?;
        }
        if let Some((too_large, _)) = retried.too_large {
            let window = self.work.window.unwrap_or(too_large);
            self.work.window = Some(window.min(too_large));
        }
        let (setup, warnings) = self.work.next_setup(!self.question.no_tools).await?;
        warn(&self.work.workspace, warnings)?;
        self.configure(setup)?;
        self.work.restore_saved_questions()?;
        let crowded = mem::take(&mut self.crowded);
        let mut room = compaction::make_room(&self.work, crowded).await;
        // The server may have been given more room since it last overflowed, and only it can say.
        if matches!(room, Err(NoRoom::Question(_)))
            && !retried.overflow
            && self.work.doubt_window().await?
        {
            room = compaction::make_room(&self.work, crowded).await;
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

        let (trial, heard) = self.send(trial, retried, patience).await?;
        let expected = cache_report::Expected::of(&self.work, &trial.conversation, displaced);
        // An overflow is the server's word that even the smaller prompt is too large.
        if matches!(heard, Ok(_) | Err(Failure::Overflow { .. })) {
            self.work.commit(trial)?;
        }
        if let Ok(Heard::Answer(answer, _)) = &heard {
            self.rest = Some(permit.rest());
            expected.compare(&self.work, &answer.usage)?;
        }
        Ok(heard)
    }

    /// If images may be why the server fails, asks again with fewer and fewer of them. Returns the
    /// trial that was answered, or else the first with its failure.
    async fn send(
        &mut self,
        trial: Trial,
        retried: &Retried,
        patience: &mut Patience<'_>,
    ) -> Result<(Trial, Result<Heard, Failure>)> {
        let heard = self.listen(&trial.conversation.prompt(), patience).await?;
        let fewer_images = match &heard {
            Err(Failure::Broken(_)) if !retried.broken => Vec::new(),
            Err(failure) if !self.refuses_question(failure) => {
                self.work.without_images(&trial, failure)
            }
            _ => Vec::new(),
        };
        for other in fewer_images {
            match self.listen(&other.conversation.prompt(), patience).await? {
                Ok(heard) => return Ok((other, Ok(heard))),
                Err(failure) if failure.may_blame_content() => {}
                Err(_) => break,
            }
        }
        Ok((trial, heard))
    }

    async fn probe(&mut self) -> Result<()> {
        let workspace = self.work.workspace.clone();
        let loads = self.work.probe.reachable && !self.work.probe.loaded;
        let detail = "waiting for the server to load the model";
        let showing = loads.then(|| workspace.log.show(ActivityKind::Waiting, false, detail));
        self.work.probe_again(Load::Always).await?;
        drop(showing);
        self.work.announce();
        warn(&workspace, self.work.probe.warnings.iter().cloned())
    }

    fn configure(&self, setup: Arc<Setup>) -> Result<()> {
        if self
            .log()
            .read(|state| state.conversation.setup() != Some(&setup))
        {
            self.log().append(Event::Configured(setup))?;
        }
        Ok(())
    }

    fn accept(&mut self, heard: Heard) -> Result<Option<Vec<Gathered>>, End> {
        let log = self.work.log();
        self.crowded = matches!(&heard, Heard::Answer(answer, _) if answer.filled_window());
        let (problem, note) = match heard {
            Heard::Runaway(problem) => {
                log.end_partial_answer(AnswerEnd::Discarded)?;
                (problem, notes::runaway_reply())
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
                let tools = self.tools();
                let tools: Vec<_> = tools.iter().map(|tool| &*tool.name).collect();
                (problem, notes::empty_reply(&tools))
            }
            Heard::Answer(answer, calls) => {
                let cut = answer.end == AnswerEnd::Cut && calls.is_empty();
                let files: Vec<_> =
                    log.read(|state| state.conversation.new_files().cloned().collect());
                for (file, content) in &files {
                    self.work.workspace.toolbox.note_seen(file, content);
                }
                log.append(Event::Answer(*answer))?;
                let prompt = log.read(|state| state.conversation.prompt());
                self.work.server_has_read(Read::Messages(prompt));
                self.nudged = false;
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
        Ok(None)
    }

    /// Returns if the call should be made again.
    async fn recover(
        &mut self,
        failure: Failure,
        retried: &mut Retried,
        patience: &mut Patience<'_>,
    ) -> Result<(), End> {
        let explained = self.work.route.explain(&failure);
        let first = |tried: &mut bool| !mem::replace(tried, true);
        let notice = match failure {
            Failure::Loading(words) => return patience.wait(&words, || explained).await,
            Failure::Unreachable(_) if self.reached => {
                return patience.wait("it has gone away", || explained).await;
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
            Failure::NoTools(_) if self.style() == Some(ToolStyle::Native) => {
                let (setup, _) = self.work.new_setup(ToolStyle::Text).await?;
                self.configure(setup)?;
                "the model's template cannot carry tools, so the system prompt describes them"
                    .into()
            }
            _ if self.refuses_question(&failure) => {
                return Err(End::new(Outcome::Refused, explained));
            }
            _ => return Err(End::new(Outcome::Failed, explained)),
        };
        Ok(self.log().notice(Severity::Warning, notice)?)
    }

    /// Returns the size of the prompt if the error says only that it was too large.
    fn learn_window(&mut self, failure: &Failure) -> Result<Option<u32>> {
        let (window, prompt_tokens) = match *failure {
            Failure::Overflow {
                window,
                prompt_tokens,
                ..
            } => (window, prompt_tokens),
            _ => (None, None),
        };
        if let Some(tokens) = prompt_tokens {
            self.log().counted(tokens);
        }
        self.work.route.server.forget(&self.work.route.model);
        if let Some(window) = window {
            self.work.learn_window(window)?;
        }
        // Without both numbers the estimate may still be too low, and nothing would change.
        let tokens = self.log().status().tokens;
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
        self.calls == 0 && !self.question.content.images.is_empty()
    }

    fn has_images(&self) -> bool {
        self.log()
            .read(|state| !state.conversation.suspect_images().is_empty())
    }

    fn style(&self) -> Option<ToolStyle> {
        self.log()
            .read(|state| Some(state.conversation.setup()?.style))
    }
}

/// Waits visibly for a server that is away, for `server_wait` in all.
pub(super) struct Patience<'a> {
    log: &'a Log,
    limit: Duration,
    waiting: Option<(Instant, Showing<'a>)>,
}

impl<'a> Patience<'a> {
    pub fn new(log: &'a Log, settings: &Settings) -> Self {
        Self {
            log,
            limit: settings.server_wait,
            waiting: None,
        }
    }

    pub async fn wait(&mut self, why: &str, give_up: impl FnOnce() -> String) -> Result<(), End> {
        let (since, _) = self.waiting.get_or_insert_with(|| {
            let detail = format!("waiting for the server: {why}");
            (
                Instant::now(),
                self.log.show(ActivityKind::Waiting, false, &detail),
            )
        });
        let waited = since.elapsed();
        if waited >= self.limit {
            return Err(End::new(Outcome::Failed, give_up()));
        }
        sleep((waited / 4).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        Ok(())
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// The server is back.
    pub fn end(&mut self) {
        self.waiting = None;
    }
}
