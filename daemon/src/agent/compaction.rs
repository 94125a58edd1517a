//! Keeps the prompt inside the window: asks for summaries, and picks the cheapest way to make room.

use std::sync::Arc;

use super::{history::Trial, session_agent::Agent};
use crate::{
    config::Environment,
    core::{
        calls::{Reader, resembles_call},
        chat::Usage,
        context::{Budget, Conversation, notes},
        error::{Error, Result},
        event::{Compacted, Event, Rewrite, Setup},
    },
    log::ActivityKind,
    models::{Cached, Failure, Lease, Model, Piece, Priority, Request},
};

/// Tokens a second, until the server's own are known. Only their ratio matters.
const USUAL_SPEEDS: (f64, f64) = (500.0, 30.0);

/// Why a prompt cannot be sent.
pub(super) enum NoRoom {
    /// The question alone is too large.
    Question(String),
    /// The server failed. That is no reason to give up history.
    Server(Failure),
    Failed(Error),
}

pub(super) enum NoSummary {
    Server(Failure),
    /// The model made a call, or wrote one as text.
    Call,
    Unusable(&'static str),
    Failed(Error),
}

/// What a summary is for.
#[derive(Clone, Copy)]
pub(super) struct Purpose<'a> {
    /// The window that the result has to suit.
    pub budget: Budget,
    pub focus: &'a str,
    pub background: bool,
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
    };
    let summary = summarise(agent, &lease, purpose).await;
    summary.map_err(|no_summary| no_summary.into_error(&lease))
}

/// Compacts in the foreground if the next prompt would not leave room for an answer.
/// `crowded` says that an answer has just found the usual room too small.
///
/// A summary is logged at once. Whatever else makes room is left in the trial.
pub(super) async fn make_room(
    agent: &Agent,
    lease: &Lease,
    crowded: bool,
) -> Result<Trial, NoRoom> {
    let mut trial = Trial::of(agent.history());
    let is_tight = |budget: &Budget| crowded || trial.conversation.tokens() > budget.limit();
    let Some(budget) = lease.budget().filter(is_tight) else {
        return Ok(trial);
    };
    let alone = trial.conversation.tokens_of_question_alone();
    if let Some(tokens) = alone.filter(|&tokens| tokens > budget.ceiling()) {
        return Err(NoRoom::Question(too_large(
            lease,
            "the question, with instructions and tools, needs",
            tokens,
        )));
    }
    if lease.settings().compaction {
        compact_now(agent, lease, budget, &mut trial).await?;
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
    let mut message = too_large(lease, "the conversation needs", tokens);
    if !lease.settings().compaction {
        message += ", run `mm compact`, or turn `compaction.enabled` on";
    }
    Err(match alone {
        Some(_) if lease.settings().compaction => NoRoom::Question(message),
        _ => NoRoom::Failed(Error::Blocked(message)),
    })
}

fn too_large(model: &Model, what: &str, tokens: u32) -> String {
    let window = model.window().unwrap_or_default();
    let advice = match model.settings().context_window {
        Some(setting) if setting == window => "raise `context_window`",
        _ => model.server().provider().window_advice,
    };
    format!(
        "{what} about {tokens} tokens and room for an answer, but the window is {window}: {advice}"
    )
}

async fn compact_now(
    agent: &Agent,
    lease: &Lease,
    budget: Budget,
    trial: &mut Trial,
) -> Result<(), NoRoom> {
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
    let problem = match summarise(agent, lease, purpose).await {
        Ok(_) => {
            *trial = Trial::of(agent.history());
            return Ok(());
        }
        Err(NoSummary::Server(failure)) if !matches!(failure, Failure::Overflow { .. }) => {
            return Err(NoRoom::Server(failure));
        }
        Err(NoSummary::Failed(error)) => return Err(error.into()),
        Err(other) => other.into_error(lease),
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

/// Replaces the older history with a summary. Dropping the future, like
/// any error, leaves the history as it was.
pub(super) async fn summarise(
    agent: &Agent,
    lease: &Lease,
    purpose: Purpose<'_>,
) -> Result<Compacted, NoSummary> {
    let budget = purpose.budget;
    agent
        .history()
        .summarised(budget, "")
        .ok_or(NoSummary::Unusable("there is too little history"))?;
    let summary = match ask_for_summary(agent, lease, purpose, false).await {
        Err(NoSummary::Call) => ask_for_summary(agent, lease, purpose, true).await,
        summary => summary,
    }?;
    let conversation = agent.history();
    let rewrite = conversation.summarised(budget, &summary);
    // What the user typed stays, so even a good summary may free nothing. Only idle work minds.
    let is_awaited = !purpose.background && conversation.is_condensed_by(budget, &summary);
    let rewrite = rewrite.filter(|rewrite| is_awaited || conversation.freed(rewrite) > 0);
    let rewrite = rewrite.ok_or(NoSummary::Unusable("it would free no room"))?;

    // The server reads the prompt anew anyway, so this is the time for new tools.
    if let Some(saved) = conversation.setup() {
        let (fresh, _) = agent.workspace().new_setup(lease, saved.style).await?;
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
    forbid_calls: bool,
) -> Result<String, NoSummary> {
    let tokens = purpose.budget.summary();
    let request = notes::summary_request(tokens, purpose.focus, forbid_calls);
    let asking = agent
        .history()
        .summary_request(own_budget(lease), tokens, &request);
    let asking = Trial::of(asking.ok_or(NoSummary::Unusable(
        "the request for it does not fit the window",
    ))?);
    let failure =
        match write_summary(agent, lease, &asking.conversation, purpose, forbid_calls).await {
            Err(NoSummary::Server(failure)) => failure,
            written => return written,
        };
    let again = matches!(failure, Failure::Broken(_)).then(|| asking.clone());
    for trial in again
        .into_iter()
        .chain(asking.without_images(lease, &failure))
    {
        match write_summary(agent, lease, &trial.conversation, purpose, forbid_calls).await {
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

fn own_budget(model: &Model) -> Budget {
    model.budget().unwrap_or(Budget { window: u32::MAX })
}

async fn write_summary(
    agent: &Agent,
    lease: &Lease,
    asking: &Conversation,
    purpose: Purpose<'_>,
    forbid_calls: bool,
) -> Result<String, NoSummary> {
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
    let request = Request {
        reasoning,
        max_tokens: Some(most.min(room)),
        forbid_calls,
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
                bytes += text.len();
                summary += &reader.text(&text).text;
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
    fn into_error(self, model: &Model) -> Error {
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

impl From<Error> for NoRoom {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
