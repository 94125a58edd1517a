//! Has the server read the next prompt before the question is asked.
//!
//! A server notices a dropped request only between large batches, so the prompt goes out as a
//! growing prefix, each step short enough for a person to wait for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::policy;
use crate::{
    agent::session_agent::Agent,
    core::{
        chat::{Message, Prompt, Usage},
        context::slices::{self, MARKER},
        error::{Error, Result},
    },
    log::{ActivityKind, Showing},
    models::{Cached, Failure, Lease, Model, Priority, Read},
};

const SLICE_SECONDS: f64 = 0.25;
/// On a CPU, smaller slices cost much more time in all.
const SMALLEST_SLICE: f64 = 256.0;
/// Fewer new bytes than this are not worth a request of their own.
const NEGLIGIBLE_BYTES: usize = 96;
/// A request that keeps a person waiting this long is dropped. What it has read stays cached.
const STALLED: Duration = Duration::from_secs(60);

/// The prompt up to where the question, or the rest of the draft, will go.
struct Target<'a> {
    agent: &'a Agent,
    model: &'a Model,
    prompt: Prompt,
    /// The same as the template renders it, where the server offers that.
    text: Option<Arc<str>>,
    /// How much of that text comes before the question's notes and draft, which may yet change.
    settled: usize,
    tokens: u32,
}

/// Where reading has to begin, in bytes of the target.
enum Start {
    At(usize),
    /// The server may hold all of it, and a shorter prefix would make it drop the rest.
    Unsure,
}

/// When a request gives way to a person.
#[derive(Clone, Copy, PartialEq)]
enum Yields {
    AtItsEnd,
    ToOtherSessions,
}

/// `draft` is `None` if nobody is typing. Then it only makes up for a rewritten history.
pub(super) async fn run(
    agent: &Agent,
    model: &Model,
    draft: Option<String>,
    compacted: bool,
) -> Result<()> {
    let (workspace, log) = (agent.workspace(), agent.log());
    let reasoned = slices::droppable_reasoning(&log.conversation().prompt().messages).is_some();
    let moves_tools = model.template().is_some_and(|it| it.moves_tools);
    let is_mid_turn = log.conversation().has_open_calls();
    let is_rewritten =
        !is_mid_turn && (reasoned || moves_tools || log.gauge().last_count().is_none());
    if draft.is_none() && !compacted && !is_rewritten {
        return Ok(());
    }
    let shareable = |draft: &String| !draft.is_empty() && policy::against_drafts(model).is_none();
    let draft = draft.filter(shareable).unwrap_or_default();
    let conversation = workspace.next_conversation(model).await?;
    let (facts, _) = workspace.facts(model.settings(), true);
    let opening = match is_mid_turn {
        true => String::new(),
        false => conversation.preface(facts, workspace.budget()).0 + &draft,
    };
    let ending_in = |end: &str| match is_mid_turn {
        true => conversation.clone().with_result(end.into()),
        false => conversation.clone().with_question(opening.clone() + end),
    };
    let asked = ending_in(if draft.is_empty() { "." } else { "" });
    let (prompt, tokens) = (asked.prompt(), asked.tokens());
    if model.budget().is_some_and(|budget| tokens > budget.limit()) {
        return Ok(());
    }

    let lease = agent.acquire(model, Priority::Idle).await?;
    let mut text: Option<Arc<str>> = None;
    if lease.probe().exact && !prompt.messages.iter().any(|message| message.has_images()) {
        let rendered = lease
            .render(&lease.request(&ending_in(MARKER).prompt()))
            .await
            .ok();
        text = rendered.and_then(|text| Some(text[..text.rfind(MARKER)?].into()));
    }
    if let Some(text) = &text {
        lease.restore_text(text).await;
    }
    let settled = text
        .as_ref()
        .and_then(|text| text.strip_suffix(opening.trim_start()));
    let target = Target {
        settled: settled.map_or(0, str::len),
        agent,
        model,
        prompt,
        text,
        tokens,
    };
    let cached = workspace.cached_on(&lease);
    let held_turn = matches!(cached, Cached::Holds(_));
    let start = target.start(&lease, cached).await?;
    drop(lease);

    let usage = match start {
        Start::At(start) if target.len().saturating_sub(start) < NEGLIGIBLE_BYTES => return Ok(()),
        Start::At(start) => target.read_in_slices(start).await?,
        Start::Unsure => {
            let usage = target.read_whole().await?;
            let read = usage.read_tokens().map_or(0.0, f64::from);
            model
                .learn_habit(|habits| habits.drops_reasoning |= held_turn && read > SMALLEST_SLICE);
            usage
        }
    };
    if let Some(tokens) = usage
        .prompt_tokens
        .filter(|_| draft.is_empty() && !is_mid_turn)
    {
        log.counted_ahead(tokens);
    }
    Ok(())
}

impl Target<'_> {
    fn len(&self) -> usize {
        match &self.text {
            Some(text) => text.len(),
            None => slices::length(&self.prompt.messages),
        }
    }

    async fn start(&self, lease: &Lease, cached: Cached) -> Result<Start> {
        if let Cached::Holds(Read::Messages(read)) = &cached
            && let Some(rewritten) = self.rewritten_from(lease, read).await
        {
            return Ok(Start::At(rewritten));
        }
        let is_first = self.prompt.messages.len() <= 2;
        let shared = match (cached, &self.text) {
            (Cached::Holds(Read::Text(read)), Some(text)) => {
                return Ok(Start::At(slices::common_prefix(&read, text)));
            }
            (Cached::Holds(Read::Messages(read)), _) => match self.shared_with(&read) {
                Some(shared) => shared,
                None => return Ok(Start::Unsure),
            },
            // Sessions share their system prompt and tools.
            (Cached::Displaced, _) if is_first => slices::length(&self.prompt.messages[..1]),
            (Cached::Unknown, _) if is_first => 0,
            (Cached::Lost, _) => 0,
            (Cached::Displaced, _) if !lease.probe().keeps_prompts => 0,
            _ => return Ok(Start::Unsure),
        };
        let Some(text) = self.text.as_ref().filter(|_| shared > 0) else {
            return Ok(Start::At(shared));
        };
        let prefix = slices::prefix(&self.prompt, shared);
        let rendered = lease.render(&lease.request(&prefix)).await;
        let rendered = rendered.map_err(|failure| unavailable(&failure))?;
        Ok(Start::At(slices::common_prefix(&rendered, text)))
    }

    /// Where the target departs from the request that got the last answer, if it does. A question
    /// makes some templates move the tools, or take something out of the turn before it.
    async fn rewritten_from(&self, lease: &Lease, answered: &Prompt) -> Option<usize> {
        let (text, mut asked) = (self.text.as_ref()?, answered.clone());
        asked
            .messages
            .pop_if(|last| matches!(**last, Message::Assistant(_)));
        let sent = lease.render(&lease.request(&asked)).await.ok()?;
        Some(slices::common_prefix(&sent, text)).filter(|&shared| shared < sent.len())
    }

    /// How much of the target a server that read this prompt still has, in bytes of messages.
    fn shared_with(&self, read: &Prompt) -> Option<usize> {
        if read.tools != self.prompt.tools {
            return Some(0);
        }
        let shared = slices::shared_length(&read.messages, &self.prompt.messages);
        let Some((index, reasoning)) = slices::droppable_reasoning(&read.messages) else {
            return Some(shared);
        };
        let dropped = match &self.text {
            Some(text) => !text.contains(reasoning.trim()),
            None if self.model.habits().drops_reasoning => true,
            None => return None,
        };
        let before = slices::length(&read.messages[..index]);
        Some(if dropped { shared.min(before) } else { shared })
    }

    async fn read_in_slices(&self, start: usize) -> Result<Usage> {
        let showing = self.show_reading();
        let mut speed = self.agent.log().gauge().read_speed();
        let mut tokens_per_byte = f64::from(self.tokens) / self.len() as f64;
        let mut done = start;
        loop {
            if self.text.is_none() && self.model.habits().rereads_slices {
                return self.read_whole().await;
            }
            let tokens = |bytes: usize| (bytes as f64 * tokens_per_byte) as u32;
            showing.progress(tokens(done - start), tokens(self.len() - start), speed);
            let slice = (speed.unwrap_or(0.0) * SLICE_SECONDS).max(SMALLEST_SLICE);
            let end = self.boundary(done + (slice / tokens_per_byte) as usize);
            let sent = Instant::now();
            let usage = self.read(end, Yields::AtItsEnd).await?;
            if end == self.len() {
                return Ok(usage);
            }
            let new = f64::from(tokens(end - done));
            let read = usage.read_tokens().map_or(new, f64::from);
            let seconds = usage
                .read_ms
                .map_or_else(|| sent.elapsed().as_secs_f64(), |ms| ms / 1e3);
            // The first slice may have to go back to a checkpoint. Later ones should not.
            if done > start && read > new * 1.5 + SMALLEST_SLICE / 2.0 {
                self.model
                    .learn_habit(|habits| habits.rereads_slices = true);
            }
            if read >= SMALLEST_SLICE / 2.0 && seconds > 0.0 {
                speed = Some(read / seconds);
            }
            if let (Some(_), Some(counted @ 1..)) = (&self.text, usage.prompt_tokens) {
                tokens_per_byte = f64::from(counted) / end as f64;
            }
            done = end;
        }
    }

    /// All that is left in one request, which may take long.
    async fn read_whole(&self) -> Result<Usage> {
        let _showing = self.show_reading();
        self.read(self.len(), Yields::ToOtherSessions).await
    }

    /// The request runs on even if this future is dropped. Hanging up would free nothing, and a
    /// question sent meanwhile would land on another slot, which has nothing cached.
    async fn read(&self, end: usize, yields: Yields) -> Result<Usage> {
        let lease = self.agent.acquire(self.model, Priority::Idle).await?;
        let read = self.up_to(end);
        let settled = self
            .text
            .as_ref()
            .map(|text| text[..end.min(self.settled)].to_owned());
        let reading = tokio::spawn(async move {
            let outstayed = async {
                // This session's own question needs that very reading.
                let by_own_question = lease.wanted().await;
                if by_own_question || yields == Yields::AtItsEnd {
                    sleep(lease.settings().watchdog.unwrap_or(STALLED)).await;
                }
            };
            tokio::select! {
                usage = lease.read(read) => {
                    let usage = usage.map_err(|failure| unavailable(&failure))?;
                    settled.into_iter().for_each(|text| lease.may_resume_from(text));
                    Ok(usage)
                }
                () = outstayed => Err(Error::displaced()),
            }
        });
        reading.await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    fn show_reading(&self) -> Showing<'_> {
        let presence = self.agent.log().presence();
        presence.show(ActivityKind::Reading, true, "reading ahead")
    }

    /// Leaves no remainder that is too small for a slice of its own.
    fn boundary(&self, near: usize) -> usize {
        match &self.text {
            _ if near + NEGLIGIBLE_BYTES >= self.len() => self.len(),
            Some(text) => slices::text_boundary(text, near),
            None => near,
        }
    }

    fn up_to(&self, end: usize) -> Read {
        match &self.text {
            Some(text) => Read::Text(text[..end].into()),
            None => Read::Messages(slices::prefix(&self.prompt, end)),
        }
    }
}

fn unavailable(failure: &Failure) -> Error {
    Error::Unavailable(failure.to_string())
}
