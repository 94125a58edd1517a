//! Asks for summaries, and puts them in place of the older history.

use std::sync::Arc;

use crate::{
    agent::{history::Trial, session_agent::Agent},
    config::Environment,
    core::{
        calls::{Reader, resembles_call},
        chat::Usage,
        context::{Budget, Conversation, notes, pending::PendingSummary},
        error::{Error, Result},
        event::{Compacted, Event, Setup},
    },
    log::ActivityKind,
    models::{Cached, Failure, Lease, Model, Piece, Priority, Request},
};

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
    /// The user may have to wait while the new prompt is read, so less stays word for word.
    pub hurried: bool,
}

/// Summarises because the user asks for it. `budget` is that of the window that the result has to
/// suit, if it is not the present one.
pub async fn compact(
    agent: &Agent,
    environment: &Environment,
    budget: Option<Budget>,
    focus: &str,
) -> Result<Compacted> {
    if agent.log().setup().is_none() {
        return Err(Error::Blocked("there is nothing to compact yet".into()));
    }
    let settings = Arc::new(agent.workspace().settings(environment)?);
    let model = agent.workspace().model(&settings).await?;
    let lease = agent.acquire(&model, Priority::Person).await?;
    lease.restore(|| agent.log().conversation().prompt()).await;
    let purpose = Purpose {
        budget: budget.or(lease.budget()).unwrap_or(Budget::ASSUMED),
        focus,
        background: false,
        hurried: false,
    };
    agent.keep_summary(None);
    let summary = summarise(agent, &lease, purpose).await;
    summary.map_err(|no_summary| no_summary.into_error(&lease))
}

/// Replaces the older history with a summary. Dropping the future, like
/// any error, leaves the history as it was.
pub async fn summarise(
    agent: &Agent,
    lease: &Lease,
    purpose: Purpose<'_>,
) -> Result<Compacted, NoSummary> {
    let summary = finish_summary(agent, lease, purpose).await?;
    adopt(agent, lease, purpose, &summary).await
}

/// Has the model write what the session's pending summary lacks. If the future is dropped, what was
/// written so far stays pending.
pub async fn finish_summary(
    agent: &Agent,
    lease: &Lease,
    purpose: Purpose<'_>,
) -> Result<PendingSummary, NoSummary> {
    let history = agent.history().in_a_hurry(purpose.hurried);
    let begun = agent.pending_summary(&history, purpose.budget);
    if begun.is_finished {
        return Ok(begun);
    }
    history
        .summarised_by(purpose.budget, &begun)
        .ok_or(NoSummary::Unusable("there is too little history"))?;
    let summary = match ask_for_summary(agent, lease, purpose, begun, false).await {
        Err(NoSummary::Call) => {
            let anew = history.begin_summary(purpose.budget);
            ask_for_summary(agent, lease, purpose, anew, true).await
        }
        summary => summary,
    };
    agent.keep_summary(summary.as_ref().ok().cloned());
    summary
}

/// Logs the compaction for a finished summary.
pub async fn adopt(
    agent: &Agent,
    model: &Model,
    purpose: Purpose<'_>,
    summary: &PendingSummary,
) -> Result<Compacted, NoSummary> {
    let (budget, conversation) = (purpose.budget, agent.history().in_a_hurry(purpose.hurried));
    let rewrite = conversation.summarised_by(budget, summary);
    // What the user typed stays, so even a good summary may free nothing. Only idle work minds.
    let is_awaited = !purpose.background && conversation.is_condensed_by(budget, &summary.text);
    let rewrite = rewrite.filter(|rewrite| is_awaited || conversation.freed(rewrite) > 0);
    let Some(rewrite) = rewrite else {
        agent.keep_summary(None);
        return Err(NoSummary::Unusable("it would free no room"));
    };

    // The server reads the prompt anew anyway, so this is the time for new tools.
    if let Some(saved) = conversation.setup() {
        let (fresh, _) = agent.workspace().new_setup(model, saved.style).await?;
        // Only the user moves a session to another server.
        let setup = Setup {
            system: fresh.system.clone(),
            tools: fresh.tools.clone(),
            ..Setup::clone(saved)
        };
        if setup != **saved {
            agent.log().append(Event::Configured(Arc::new(setup)))?;
        }
    }
    Ok(agent.compact(rewrite, purpose.background)?)
}

/// Images that the server turns out to refuse are left out, here and from then on.
async fn ask_for_summary(
    agent: &Agent,
    lease: &Lease,
    purpose: Purpose<'_>,
    begun: PendingSummary,
    forbid_calls: bool,
) -> Result<PendingSummary, NoSummary> {
    let history = agent.history();
    let tokens = purpose.budget.summary();
    let with_request = |rest_of: &str| {
        let request = notes::summary_request(tokens, purpose.focus, forbid_calls, rest_of);
        let quoted = history.gauge().estimate_text(rest_of).min(tokens / 2);
        let asking = history.summary_request(own_budget(lease), tokens - quoted, &request);
        asking.ok_or(NoSummary::Unusable(
            "the request for it does not fit the window",
        ))
    };
    let mut asking = with_request("")?;
    let begun = begun.written_on(&asking);
    let mut is_prefilled = false;
    if !begun.text.is_empty() {
        asking = asking.with_begun_answer(&begun.text);
        is_prefilled = continues(lease, &asking, &begun.text).await;
        if !is_prefilled {
            asking = with_request(&begun.text)?;
        }
    }
    let asking = Trial::of(asking);
    let writing = Writing {
        purpose,
        begun: &begun,
        is_prefilled,
        forbid_calls,
    };
    let failure = match write_summary(agent, lease, &asking.conversation, writing).await {
        Err(NoSummary::Server(failure)) => failure,
        written => return written,
    };
    let again = matches!(failure, Failure::Broken(_)).then(|| asking.clone());
    for trial in again
        .into_iter()
        .chain(asking.without_images(lease, &failure))
    {
        match write_summary(agent, lease, &trial.conversation, writing).await {
            Err(NoSummary::Server(failure)) if failure.may_blame_content() => {}
            failed @ Err(NoSummary::Server(_) | NoSummary::Failed(_)) => return failed,
            written => {
                agent.commit(trial)?;
                return written;
            }
        }
    }
    Err(failure.into())
}

/// Whether the server goes on with the answer that ends this conversation, as llama-server can.
async fn continues(lease: &Lease, asking: &Conversation, begun: &str) -> bool {
    let prompt = asking.prompt();
    let request = Request {
        reasoning: false,
        ..lease.request(&prompt)
    };
    lease.probe().exact && (lease.render(&request).await).is_ok_and(|text| text.ends_with(begun))
}

fn own_budget(model: &Model) -> Budget {
    model.budget().unwrap_or(Budget { window: u32::MAX })
}

/// One request for a summary, or for the rest of one.
#[derive(Clone, Copy)]
struct Writing<'a> {
    purpose: Purpose<'a>,
    begun: &'a PendingSummary,
    /// The prompt ends in what was begun, so the model goes on in the middle of a word if need be.
    is_prefilled: bool,
    forbid_calls: bool,
}

async fn write_summary(
    agent: &Agent,
    lease: &Lease,
    asking: &Conversation,
    writing: Writing<'_>,
) -> Result<PendingSummary, NoSummary> {
    let (purpose, begun) = (writing.purpose, writing.begun);
    let prompt = &asking.prompt();
    let request = lease.request(prompt);
    let room = own_budget(lease).window.saturating_sub(asking.tokens());
    let showing =
        agent
            .log()
            .presence()
            .show(ActivityKind::Compacting, purpose.background, "summarising");
    let warm = matches!(agent.workspace().cached_on(lease), Cached::Holds(_));
    let reasoning = lease.settings().think && switch_rewrites_prefix(lease);
    let most = purpose.budget.summary() * if reasoning { 16 } else { 3 };
    let most = most.saturating_sub(asking.gauge().estimate_text(&begun.text));
    let request = Request {
        reasoning,
        max_tokens: Some(most.max(1).min(room)),
        forbid_calls: writing.forbid_calls,
        ..request
    };
    let mut stream = lease.chat(&request).await?;
    // Without tools it only sets the reasoning apart.
    let mut reader = Reader::new(Arc::default(), false);
    let (mut summary, mut bytes) = (String::new(), 0);
    let (finish, usage) = loop {
        match stream.next().await? {
            Piece::Done { finish, usage } => break (finish, usage),
            progress @ Piece::Progress { .. } => agent.show_progress(&showing, &progress),
            Piece::Text(text) => {
                if summary.is_empty() {
                    showing.says("writing the summary");
                }
                bytes += text.len();
                summary += &reader.text(&text).text;
                let longer = begun.followed_by(&summary, writing.is_prefilled);
                if longer.text.len() > begun.text.len() {
                    agent.keep_summary(Some(longer));
                }
            }
            Piece::Reasoning(_, text) => {
                bytes += text.len();
                reader.reasoning(&text);
            }
            Piece::Call(_) => return Err(NoSummary::Call),
        }
        if bytes > purpose.budget.answer_bytes() {
            return Err(NoSummary::Unusable("the model did not finish it"));
        }
    };
    if warm && !reasoning && lease.settings().think && read_most(&usage) {
        lease.learn_habit(|habits| habits.switch_rewrites_prefix = true);
    }
    let summary = reader.finish(false, "").whole(&summary, "").text;
    let tools = asking.setup().map_or(&[][..], |setup| &setup.tools);
    let mut summary = begun.followed_by(&summary, writing.is_prefilled);
    summary.is_finished = true;
    match &*summary.text {
        text if finish == "tool_calls" || resembles_call(text, tools) => Err(NoSummary::Call),
        _ if matches!(&*finish, "length" | "content_filter") => {
            Err(NoSummary::Unusable("the model did not finish it"))
        }
        "" => Err(NoSummary::Unusable("the model wrote none")),
        _ => Ok(summary),
    }
}

/// Some templates say in the system text whether to reason. Turning it off would cost the cache.
fn switch_rewrites_prefix(model: &Model) -> bool {
    let rendered = model.template().map(|it| it.switch_rewrites_prefix);
    rendered.unwrap_or(model.habits().switch_rewrites_prefix)
}

fn read_most(usage: &Usage) -> bool {
    usage
        .read_tokens()
        .zip(usage.cached_tokens)
        .is_some_and(|(read, cached)| read > 4 * cached)
}

impl NoSummary {
    pub fn into_error(self, model: &Model) -> Error {
        match self {
            Self::Server(failure) => {
                Error::Unavailable(format!("no summary: {}", model.explain(&failure)))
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
