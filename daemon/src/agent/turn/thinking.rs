//! Bounds the reasoning of one step, and ends it when the user wants an answer now.

use std::future;

use tokio::sync::watch;

use crate::{
    core::{chat::Usage, context::slices::common_prefix},
    log::Log,
    models::{Failure, Lease, Request, Stream},
};

const BYTES_A_TOKEN: usize = 4;
/// A few tokens, such as halves of a character, arrive in no piece of their own.
const UNSEEN_SHARE: usize = 50;
/// How far a server that was given the budget may seem to overrun it before mm steps in.
const GRACE_TOKENS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    Budget,
    User,
}

pub(super) struct Thinking<'a> {
    log: &'a Log,
    budget: Option<usize>,
    /// Whether the request told the server the budget.
    is_enforced: bool,
    pieces: usize,
    bytes: usize,
    /// Held for as long as the model reasons.
    answer_now: Option<watch::Receiver<()>>,
    /// Why mm has ended the reasoning, and about how many tokens it had.
    stopped: Option<(Stop, usize)>,
}

impl<'a> Thinking<'a> {
    pub fn new(log: &'a Log, lease: &Lease) -> Self {
        let budget = lease.think_budget();
        Self {
            log,
            budget: budget.map(|tokens| tokens as usize),
            is_enforced: lease.server().provider().budget_key.is_some() && lease.settings().think,
            pieces: 0,
            bytes: 0,
            answer_now: None,
            stopped: None,
        }
    }

    /// Takes what one piece added to the reasoning, and whether it added to the answer.
    pub fn count(&mut self, reasoning: &str, answers: bool) {
        if !reasoning.is_empty() {
            (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + reasoning.len());
            self.answer_now
                .get_or_insert_with(|| self.log.reasoning_begins());
        }
        if answers {
            self.answer_now = None;
        }
    }

    /// Resolves once reasoning that is under way is to end.
    pub async fn must_stop(&mut self) -> Stop {
        let limit = self.budget.map(|budget| match self.is_enforced {
            true => budget + budget / 2 + GRACE_TOKENS,
            false => budget,
        });
        let is_over = limit.is_some_and(|limit| self.tokens() >= limit);
        match &mut self.answer_now {
            Some(_) if is_over => Stop::Budget,
            Some(asked) => asked.changed().await.map_or(Stop::Budget, |()| Stop::User),
            None => future::pending().await,
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// Opens the request for the answer. Drop the first stream before. `is_apart` says that the
    /// server sent the reasoning in a field of its own, and so knows how the template closes it.
    pub async fn stop(
        &mut self,
        why: Stop,
        lease: &Lease,
        request: &Request<'_>,
        is_apart: bool,
    ) -> Result<Stream, Failure> {
        self.stopped = Some((why, self.tokens()));
        (self.pieces, self.bytes, self.answer_now) = (0, 0, None);
        let reasoning = self.log.presence().partial_answer().reasoning;
        if is_apart && let Some(stream) = lease.continue_after(request, &reasoning).await? {
            return Ok(stream);
        }
        // The quote leaves half of what is free in the window for the answer.
        let free = lease
            .window()
            .unwrap_or(u32::MAX)
            .saturating_sub(self.log.tokens());
        let start = reasoning
            .len()
            .saturating_sub(free as usize / 2 * BYTES_A_TOKEN);
        let end = &reasoning[reasoning.ceil_char_boundary(start)..];
        lease.ask_after(request, end).await
    }

    /// The second request counted the reasoning as a part of its prompt.
    pub fn correct(&self, usage: &mut Usage) {
        let Some((_, tokens)) = self.stopped else {
            return;
        };
        let tokens = tokens as u32;
        let prompt_tokens = usage.prompt_tokens.map(|it| it.saturating_sub(tokens));
        *usage = Usage {
            prompt_tokens,
            cached_tokens: usage.cached_tokens.min(prompt_tokens),
            completion_tokens: usage.completion_tokens.map(|it| it.saturating_add(tokens)),
            ..Usage::default()
        };
    }

    /// What to tell the user, if the reasoning was cut short by anybody.
    pub fn notice(&self) -> Option<String> {
        let reached =
            |budget: &usize| self.is_enforced && self.pieces + budget / UNSEEN_SHARE + 1 >= *budget;
        let budget = match self.stopped {
            Some((Stop::User, _)) => return Some("the reasoning was ended, to answer now".into()),
            Some((Stop::Budget, _)) => self.budget?,
            None => self
                .budget
                .filter(|budget| self.pieces > 0 && reached(budget))?,
        };
        Some(format!(
            "the reasoning was ended at its budget of {budget} tokens; `think_budget` sets that"
        ))
    }

    /// A piece holds a token at least, and some servers put several in one.
    fn tokens(&self) -> usize {
        self.pieces.max(self.bytes / BYTES_A_TOKEN)
    }
}

/// A warning about a level of reasoning that differs from that of the last answer. Templates tend
/// to write the level at the top of the prompt.
pub(super) async fn level_warning(
    log: &Log,
    lease: &Lease,
    request: &Request<'_>,
) -> Option<String> {
    let last = log.last_effort();
    let earlier = last.flatten();
    if earlier == request.effort || !request.reasoning {
        return None;
    }
    let mut effect = "may rewrite";
    if lease.probe().exact {
        let before = Request {
            effort: earlier,
            ..*request
        };
        let before = lease.render(&before).await.ok()?;
        let now = lease.render(request).await.ok()?;
        if before == now {
            let text = "this level of reasoning changes nothing in the model's template; `think_budget` bounds a step";
            return request.effort.map(|_| text.into());
        }
        effect = (common_prefix(&before, &now) < before.len() / 2).then_some("rewrites")?;
    }
    last.map(|_| {
        format!("another level of reasoning {effect} the start of the prompt, which the server then reads again")
    })
}
