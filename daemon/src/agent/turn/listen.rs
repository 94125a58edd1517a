//! Makes one model call and shows its answer as it comes.

use std::{sync::Arc, time::Instant};

use super::{
    server_wait::ServerWait,
    thinking::{Thinking, level_warning},
};
use crate::{
    agent::session_agent::Agent,
    core::{
        calls::{self, Gathered, Preview, Reader, Repetition, Shown, Stall},
        chat::ToolSpec,
        context::{Budget, Conversation},
        error::Error,
        event::{Answer, AnswerEnd, Question, Severity, ToolStyle},
    },
    log::{ActivityKind, Log},
    models::{Demand, Failure, Lease, Piece, Request},
};

pub(super) enum Heard {
    Answer(Box<Answer>, Vec<Gathered>),
    /// It has no call, and is no answer either.
    Stalled(Box<Answer>, Stall),
    /// The server's content filter ended it.
    Filtered(Box<Answer>),
    /// The call was dropped, for this reason.
    Runaway(&'static str),
}

pub(super) struct Listener<'a> {
    agent: &'a Agent,
    question: &'a Question,
    reached: bool,
    /// Holds for the next reply.
    pub demand: Option<Demand>,
}

pub(super) fn callable_tools(log: &Log, question: &Question) -> Arc<[ToolSpec]> {
    let setup = log.setup().filter(|_| !question.no_tools);
    let with_other_names = |saved: &ToolSpec| ToolSpec {
        other_names: crate::tools::other_names(&saved.name),
        ..saved.clone()
    };
    let saved = setup.iter().flat_map(|setup| setup.tools.iter());
    saved.map(with_other_names).collect()
}

impl<'a> Listener<'a> {
    pub fn new(agent: &'a Agent, question: &'a Question) -> Self {
        Self {
            agent,
            question,
            reached: false,
            demand: None,
        }
    }

    /// A server that has answered in this turn is worth waiting for.
    pub fn has_reached_server(&self) -> bool {
        self.reached
    }

    pub async fn listen(
        &mut self,
        lease: &Lease,
        conversation: &Conversation,
        wait: &mut ServerWait<'_>,
    ) -> Result<Result<Heard, Failure>, Error> {
        let prompt = conversation.prompt();
        let demand = self.demand_for(lease);
        let request = Request {
            forbid_calls: self.question.no_tools || self.wants_json(),
            demand: demand.as_ref(),
            ..lease.request(&prompt)
        };
        let log = self.agent.log();
        self.agent.warn(level_warning(log, lease, &request).await)?;
        let mut thinking = Thinking::new(log, lease);
        let heard = self.hear(lease, &request, wait, &mut thinking).await;
        if let Some(notice) = thinking.notice() {
            log.notice(Severity::Info, notice)?;
        }
        if let Err(failure) = &heard {
            tracing::info!(session = log.id(), status = failure.status(), "call failed");
            log.end_partial_answer(AnswerEnd::Discarded)?;
        }
        Ok(heard)
    }

    /// A server cannot require a call that it does not parse, so there a schema describes one.
    fn demand_for(&self, lease: &Lease) -> Option<Demand> {
        let Some(Demand::Call) = self.demand else {
            return self.demand.clone();
        };
        let log = self.agent.log();
        let tools = Some(callable_tools(log, self.question)).filter(|it| !it.is_empty())?;
        if log.setup()?.style == ToolStyle::Native && !lease.manner().calls_in_text {
            return Some(Demand::Call);
        }
        let is_read = lease.settings().recover_calls;
        is_read.then(|| Demand::Json(calls::call_schema(&tools).into()))
    }

    fn wants_json(&self) -> bool {
        matches!(self.demand, Some(Demand::Json(_)))
    }

    async fn hear(
        &mut self,
        lease: &Lease,
        request: &Request<'_>,
        wait: &mut ServerWait<'_>,
        thinking: &mut Thinking<'_>,
    ) -> Result<Heard, Failure> {
        let (log, presence) = (self.agent.log(), self.agent.log().presence());
        let mut reader = Reader::new(
            callable_tools(log, self.question),
            lease.settings().recover_calls && !self.wants_json(),
        );
        let mut preview = Preview::new(callable_tools(log, self.question));
        let sent = Instant::now();
        let reading = || presence.show(ActivityKind::Reading, false, "");
        let showing = (!wait.is_waiting()).then(reading);
        let stream = lease.chat(request).await;
        self.reached |= matches!(
            stream,
            Ok(_) | Err(Failure::Loading(_) | Failure::Broken(_))
        );
        let mut stream = stream?;
        wait.end();
        let showing = showing.unwrap_or_else(reading);

        let mut guard = Guard::new(lease.budget());
        let mut first_output = None;
        let mut reasoning_field = None;
        let (finish, mut usage) = loop {
            let piece = tokio::select! {
                biased;
                why = thinking.must_stop() => Err(why),
                piece = stream.next() => Ok(piece?),
            };
            let piece = match piece {
                Ok(piece) => piece,
                Err(_) if thinking.has_stopped() => {
                    return Ok(Heard::Runaway("the model went on reasoning"));
                }
                Err(why) => {
                    drop(stream);
                    let is_apart = reasoning_field.is_some();
                    if !is_apart {
                        presence.show_delta("", &reader.end_reasoning().reasoning);
                    }
                    stream = thinking.stop(why, lease, request, is_apart).await?;
                    continue;
                }
            };
            let bytes = piece.bytes();
            let problem = match piece {
                Piece::Done { finish, usage } => break (finish, usage),
                progress @ Piece::Progress { .. } => {
                    self.agent.show_progress(&showing, &progress);
                    continue;
                }
                Piece::Text(text) => {
                    let shown = reader.text(&text);
                    thinking.count(
                        &shown.reasoning,
                        !text.trim().is_empty() && !reader.is_reasoning(),
                    );
                    presence.show_delta(&shown.text, &shown.reasoning);
                    guard.check(bytes, &[&shown.text, &shown.reasoning])
                }
                Piece::Reasoning(field, text) => {
                    reasoning_field = Some(field);
                    reader.reasoning(&text);
                    thinking.count(&text, false);
                    presence.show_delta("", &text);
                    guard.check(bytes, &[&text])
                }
                Piece::Call(fragment) => {
                    thinking.count("", true);
                    reader.fragment(fragment);
                    guard.check(bytes, &[])
                }
            };
            if let Some(problem) = problem {
                return Ok(Heard::Runaway(problem));
            }
            presence.show_call(preview.advance(&reader.unsorted()));
            first_output.get_or_insert_with(|| {
                showing.becomes(ActivityKind::Writing);
                Instant::now()
            });
        };

        thinking.correct(&mut usage);
        // Ollama sends a tool call whole, so only text can be timed from outside.
        if let Some(first) = first_output.filter(|_| !presence.partial_answer().is_empty()) {
            usage
                .read_ms
                .get_or_insert((first - sent).as_secs_f64() * 1000.0);
            usage
                .write_ms
                .get_or_insert(first.elapsed().as_secs_f64() * 1000.0);
        }
        let filtered = finish == "content_filter";
        let cut = filtered || finish == "length";
        let next_event = log.last_event() + 1;
        let finished = reader.finish(cut, &format!("call{next_event}"));
        let shown = presence.partial_answer();
        let Shown { text, reasoning } = finished.whole(&shown.text, &shown.reasoning);
        let answer = Answer {
            written: (finished.written != text).then_some(finished.written),
            text,
            reasoning,
            reasoning_as_text: finished.reasoning_as_text,
            reasoning_field,
            recovered: finished.recovered,
            calls: finished.calls.iter().map(|it| it.call.clone()).collect(),
            usage,
            window: lease.window(),
            effort: request.effort,
            server_instance: lease.probe().instance.clone(),
            end: if cut {
                AnswerEnd::Cut
            } else {
                AnswerEnd::Complete
            },
        };
        Ok(match finished.stall {
            _ if filtered => Heard::Filtered(Box::new(answer)),
            Some(stall) => Heard::Stalled(Box::new(answer), stall),
            None => Heard::Answer(Box::new(answer), finished.calls),
        })
    }
}

/// Notices an answer that will not end.
struct Guard {
    bytes_left: usize,
    repetition: Repetition,
}

impl Guard {
    fn new(budget: Option<Budget>) -> Self {
        Self {
            bytes_left: budget.unwrap_or(Budget { window: u32::MAX }).answer_bytes(),
            repetition: Repetition::default(),
        }
    }

    /// Only prose is checked for repetition: a file that the model writes may well repeat itself.
    fn check(&mut self, bytes: usize, prose: &[&str]) -> Option<&'static str> {
        if prose.iter().any(|text| self.repetition.push(text)) {
            return Some("the model kept repeating itself");
        }
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        (self.bytes_left == 0).then_some("the model's reply ran on without an end")
    }
}
