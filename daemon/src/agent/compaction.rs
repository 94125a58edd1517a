//! Keeps the prompt inside the window: asks for summaries, and picks the cheapest way to make room.

use std::sync::Arc;

use crate::{
    agent::work::{Belief, Trial, Work},
    core::{
        calls::{Reader, resembles_call},
        chat::Usage,
        context::{Budget, Conversation, notes, slices},
        error::{Error, Result},
        event::{Compacted, Event, Rewrite, Setup},
    },
    log::ActivityKind,
    models::{Failure, Piece, Request},
};

/// Tokens a second, until the server's own are known. Only their ratio matters.
const USUAL_SPEEDS: (f64, f64) = (500.0, 30.0);

/// Why a prompt cannot be sent.
pub enum NoRoom {
    /// The question alone is too large.
    Question(String),
    /// The server failed. That is no reason to give up history.
    Server(Failure),
    Failed(Error),
}

pub enum NoSummary {
    Server(Failure),
    /// The model made a call, or wrote one as text.
    Call,
    Unusable(&'static str),
    Failed(Error),
}

/// What a summary is for.
#[derive(Clone, Copy)]
pub struct Purpose<'a> {
    /// The window that the result has to suit.
    pub budget: Budget,
    pub focus: &'a str,
    pub background: bool,
}

/// Compacts in the foreground if the next prompt would not leave room for an answer. The caller
/// holds a permit. `crowded` says that an answer has just found the usual room too small.
///
/// A summary is logged at once. Whatever else makes room is left in the trial.
pub async fn make_room(work: &Work, crowded: bool) -> Result<Trial, NoRoom> {
    let mut trial = Trial::of(work.history());
    let is_tight = |budget: &Budget| crowded || trial.conversation.tokens() > budget.limit();
    let Some(budget) = work.budget().filter(is_tight) else {
        return Ok(trial);
    };
    let alone = trial.conversation.tokens_of_question_alone();
    if let Some(tokens) = alone.filter(|&tokens| tokens > budget.ceiling()) {
        return Err(NoRoom::Question(too_large(
            work,
            "the question, with instructions and tools, needs",
            tokens,
        )));
    }
    if work.settings.compaction {
        compact_now(work, budget, &mut trial).await?;
        // What has to stay word for word may be too much by itself.
        for last_resort in [Conversation::squeezed, Conversation::dropped] {
            let conversation = &trial.conversation;
            if conversation.tokens() > budget.ceiling()
                && let Some(rewrite) = last_resort(conversation, budget)
                && conversation.freed(&rewrite) > 0
            {
                trial.rewrite(rewrite);
            }
        }
    }
    let tokens = trial.conversation.tokens();
    if tokens <= budget.ceiling() {
        return Ok(trial);
    }
    let mut message = too_large(work, "the conversation needs", tokens);
    if !work.settings.compaction {
        message += ", run `mm compact`, or turn `compaction.enabled` on";
    }
    Err(match alone {
        Some(_) if work.settings.compaction => NoRoom::Question(message),
        _ => NoRoom::Failed(Error::Blocked(message)),
    })
}

fn too_large(work: &Work, what: &str, tokens: u32) -> String {
    let window = work.window.unwrap_or_default();
    let advice = match work.settings.context_window {
        Some(setting) if setting == window => "raise `context_window`",
        _ => work.route.server.provider().window_advice,
    };
    format!(
        "{what} about {tokens} tokens and room for an answer, but the window is {window}: {advice}"
    )
}

async fn compact_now(work: &Work, budget: Budget, trial: &mut Trial) -> Result<(), NoRoom> {
    let conversation = trial.conversation.clone();
    let Some(summarised) = conversation.summarised(budget, "") else {
        return Ok(());
    };
    let size_after = |rewrite: &Rewrite| conversation.rewritten(rewrite).tokens();
    let shortened = conversation
        .shortened(budget)
        .filter(|it| conversation.freed(it) > 0);
    if let Some(shortened) = &shortened
        && size_after(shortened) <= budget.limit() * 2 / 3
        && wait_per_token(&conversation, shortened, 0)
            <= wait_per_token(&conversation, &summarised, budget.summary())
    {
        trial.rewrite(shortened.clone());
        return Ok(());
    }
    // A summary would be longer than what it replaces.
    if conversation.freed(&summarised) <= budget.summary() {
        return Ok(());
    }
    let purpose = Purpose {
        budget,
        focus: "",
        background: false,
    };
    let problem = match summarise(work, purpose).await {
        Ok(_) => {
            *trial = Trial::of(work.history());
            return Ok(());
        }
        Err(NoSummary::Server(failure)) if !matches!(failure, Failure::Overflow { .. }) => {
            return Err(NoRoom::Server(failure));
        }
        Err(NoSummary::Failed(error)) => return Err(error.into()),
        Err(other) => other.into_error(work),
    };
    let shortened = shortened.filter(|it| size_after(it) <= budget.limit() * 3 / 4);
    let (rewrite, instead) = match (shortened, conversation.dropped(budget)) {
        (Some(shortened), _) => (shortened, "old tool output was shortened"),
        (None, Some(dropped)) => (dropped, "the oldest turns were dropped from the prompt"),
        (None, None) => return Ok(()),
    };
    trial.warn(format!("{problem}; {instead} instead"));
    trial.rewrite(rewrite);
    Ok(())
}

/// The seconds that the user waits for each token that a rewrite frees.
fn wait_per_token(conversation: &Conversation, rewrite: &Rewrite, summary_tokens: u32) -> f64 {
    let gauge = conversation.gauge();
    let speeds = gauge.read_speed().zip(gauge.write_speed());
    let (read_speed, write_speed) = speeds.unwrap_or(USUAL_SPEEDS);
    let reading = f64::from(conversation.reread(rewrite) + summary_tokens) / read_speed;
    let writing = f64::from(summary_tokens) / write_speed;
    let freed = conversation.freed(rewrite).saturating_sub(summary_tokens);
    (reading + writing) / f64::from(freed)
}

/// Replaces the older history with a summary. The caller holds a permit. Dropping the future, like
/// any error, leaves the history as it was.
pub async fn summarise(work: &Work, purpose: Purpose<'_>) -> Result<Compacted, NoSummary> {
    let budget = purpose.budget;
    work.history()
        .summarised(budget, "")
        .ok_or(NoSummary::Unusable("there is too little history"))?;
    let summary = match ask_for_summary(work, purpose, false).await {
        Err(NoSummary::Call) => ask_for_summary(work, purpose, true).await,
        summary => summary,
    }?;
    let conversation = work.history();
    let rewrite = conversation.summarised(budget, &summary);
    // What the user typed stays, so even a good summary may free nothing. Only idle work minds.
    let is_awaited = !purpose.background && conversation.is_condensed_by(budget, &summary);
    let rewrite = rewrite.filter(|rewrite| is_awaited || conversation.freed(rewrite) > 0);
    let rewrite = rewrite.ok_or(NoSummary::Unusable("it would free no room"))?;

    // The server reads the prompt anew anyway, so this is the time for new tools.
    if let Some(saved) = conversation.setup() {
        let (fresh, _) = work.new_setup(saved.style).await?;
        // Only the user moves a session to another server.
        let setup = Setup {
            system: fresh.system.clone(),
            tools: fresh.tools.clone(),
            ..Setup::clone(saved)
        };
        if setup != **saved {
            work.log().append(Event::Configured(Arc::new(setup)))?;
        }
    }
    Ok(work.compact(rewrite, purpose.background)?)
}

/// Images that the server turns out to refuse are left out, here and from then on.
async fn ask_for_summary(
    work: &Work,
    purpose: Purpose<'_>,
    forbid_calls: bool,
) -> Result<String, NoSummary> {
    let tokens = purpose.budget.summary();
    let request = notes::summary_request(tokens, purpose.focus, forbid_calls);
    let asking = work
        .history()
        .summary_request(own_budget(work), tokens, &request);
    let asking = Trial::of(asking.ok_or(NoSummary::Unusable(
        "the request for it does not fit the window",
    ))?);
    let failure = match write_summary(work, &asking.conversation, purpose, forbid_calls).await {
        Err(NoSummary::Server(failure)) => failure,
        written => return written,
    };
    let again = matches!(failure, Failure::Broken(_)).then(|| asking.clone());
    for trial in again
        .into_iter()
        .chain(work.without_images(&asking, &failure))
    {
        match write_summary(work, &trial.conversation, purpose, forbid_calls).await {
            Err(NoSummary::Server(failure)) if failure.may_blame_content() => {}
            failed @ Err(NoSummary::Server(_) | NoSummary::Failed(_)) => return failed,
            written => {
                work.commit(trial)?;
                return written;
            }
        }
    }
    Err(failure.into())
}

fn own_budget(work: &Work) -> Budget {
    work.budget().unwrap_or(Budget { window: u32::MAX })
}

async fn write_summary(
    work: &Work,
    asking: &Conversation,
    purpose: Purpose<'_>,
    forbid_calls: bool,
) -> Result<String, NoSummary> {
    let prompt = &asking.prompt();
    let request = work.request(prompt)?;
    let room = own_budget(work).window.saturating_sub(asking.tokens());
    let showing = work
        .log()
        .show(ActivityKind::Compacting, purpose.background, "summarising");
    let warm = matches!(work.belief(), Belief::Holds(_));
    let reasoning = work.settings.think && switch_rewrites_prefix(work, request).await;
    let most = purpose.budget.summary() * if reasoning { 16 } else { 3 };
    let request = Request {
        reasoning,
        max_tokens: Some(most.min(room)),
        forbid_calls,
        ..request
    };
    let mut stream = work.route.server.chat(&request).await?;
    // Without tools it only sets the reasoning apart.
    let mut reader = Reader::new(Arc::default(), false);
    let (mut summary, mut bytes) = (String::new(), 0);
    let (finish, usage) = loop {
        match stream.next().await? {
            Piece::Done { finish, usage } => break (finish, usage),
            progress @ Piece::Progress { .. } => work.show_progress(&showing, &progress),
            Piece::Text(text) => {
                bytes += text.len();
                summary += &reader.text(&text).text;
            }
            Piece::Reasoning(_, text) => bytes += text.len(),
            Piece::Call(_) => return Err(NoSummary::Call),
        }
        if bytes > purpose.budget.answer_bytes() {
            return Err(NoSummary::Unusable("the model did not finish it"));
        }
    };
    if warm && !reasoning && work.settings.think && !work.probe.exact && read_most(&usage) {
        work.workspace.recollection().warmth.switch_rewrites_prefix = true;
    }
    summary += &reader.finish(false, "").rest.text;
    let tools = asking.setup().map_or(&[][..], |setup| &setup.tools);
    match summary.trim() {
        text if finish == "tool_calls" || resembles_call(text, tools) => Err(NoSummary::Call),
        _ if matches!(&*finish, "length" | "content_filter") => {
            Err(NoSummary::Unusable("the model did not finish it"))
        }
        "" => Err(NoSummary::Unusable("the model wrote none")),
        summary => Ok(summary.to_owned()),
    }
}

/// Some templates say in the system text whether to reason. Turning it off would cost the cache.
async fn switch_rewrites_prefix(work: &Work, request: Request<'_>) -> bool {
    if !work.probe.exact {
        return work.workspace.recollection().warmth.switch_rewrites_prefix;
    }
    let render = async |reasoning| {
        let request = Request {
            reasoning,
            ..request
        };
        work.route.server.render(&request).await
    };
    match (render(true).await, render(false).await) {
        (Ok(on), Ok(off)) => slices::common_prefix(&on, &off) < on.len() / 2,
        _ => false,
    }
}

fn read_most(usage: &Usage) -> bool {
    usage
        .read_tokens()
        .zip(usage.cached_tokens)
        .is_some_and(|(read, cached)| read > 4 * cached)
}

impl NoSummary {
    pub fn into_error(self, work: &Work) -> Error {
        match self {
            Self::Server(failure) => {
                Error::Unavailable(format!("no summary: {}", work.route.explain(&failure)))
            }
            Self::Call => Error::Blocked("no summary: the model called a tool instead".into()),
            Self::Unusable(reason) => Error::Blocked(format!("no summary: {reason}")),
            Self::Failed(error) => error,
        }
    }
}

impl From<Failure> for NoSummary {
    fn from(failure: Failure) -> Self {
        Self::Server(failure)
    }
}

impl From<Error> for NoSummary {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Error> for NoRoom {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
