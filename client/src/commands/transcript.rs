//! The commands that print a session: `show`, `watch`, `export` and `request`.

use anyhow::Result;
use mm_proto::v1::{FollowRequest, GetNextRequestRequest, Session, SessionState, Severity};
use tokio::signal::ctrl_c;

use super::Context;
use crate::{
    args::Target,
    export,
    follow::{Follower, history},
    item::Item,
    json,
    open::get_session,
    output::{self, note},
    render::{Output, Printer},
};

impl Context {
    pub async fn show(&self, target: Target) -> Result<()> {
        if self.json {
            return self.export(target).await;
        }
        let mut session = get_session(&self.daemon, &self.name(target).await?).await?;
        let mut follower = self.follower(&session, true);
        let mut printer = Printer::new(Output::stdout()).whole();
        while let Some(item) = follower.next().await? {
            printer.print(&item)?;
        }
        printer.finish()?;
        if session.state() == SessionState::NeedsConfirmation {
            session = self.live_session(&session.id).await?;
        }
        what_waits(&session).iter().for_each(|line| note(line));
        Ok(())
    }

    pub async fn watch(&self, target: Target) -> Result<()> {
        let session = get_session(&self.daemon, &self.name(target).await?).await?;
        let mut follower = self.follower(&session, false);
        if self.json {
            output::json(&json::session_line(&session))?;
            while let Some(item) = follower.next().await? {
                json::item(&item).iter().try_for_each(output::json)?;
            }
            return Ok(());
        }
        let mut printer = Printer::new(Output::stdout());
        let mut told = Vec::new();
        let mut interrupt = std::pin::pin!(ctrl_c());
        let outcome = loop {
            let item = tokio::select! {
                item = follower.next() => item,
                _ = &mut interrupt => Ok(None),
            };
            match item {
                Ok(Some(Item::Session(session))) => {
                    let waits = what_waits(&session);
                    for line in waits.iter().filter(|line| !told.contains(*line)) {
                        printer.notice(Severity::Info, line)?;
                    }
                    told = waits;
                }
                Ok(Some(Item::Disconnected)) => {
                    printer.notice(Severity::Warning, "mmd went away; waiting for it.")?;
                }
                Ok(Some(item)) => printer.print(&item)?,
                end => break end,
            }
        };
        printer.finish()?;
        outcome.map(drop)
    }

    pub async fn export(&self, target: Target) -> Result<()> {
        let session = get_session(&self.daemon, &self.name(target).await?).await?;
        let events = history(&self.daemon, &session.id).await?;
        output::exact(match self.json {
            true => export::json(&session, &events),
            false => export::markdown(&session, &events),
        })
    }

    pub async fn request(&self, target: Target) -> Result<()> {
        let request = GetNextRequestRequest {
            session: self.name(target).await?,
            caller: self.caller(),
        };
        let body = self
            .daemon
            .rpc()
            .get_next_request(request)
            .await?
            .into_inner()
            .body;
        output::exact(json::escape_controls(&(body + "\n")))
    }

    fn follower(&self, session: &Session, replay_only: bool) -> Follower {
        let request = FollowRequest {
            session: session.id.clone(),
            replay_only,
            ..FollowRequest::default()
        };
        Follower::new(self.daemon.clone(), request)
    }
}

/// What the log does not show: the queue, and what the session needs from a person.
fn what_waits(session: &Session) -> Vec<String> {
    let name = &session.name;
    let questions = session.queue.iter().map(|it| {
        let text = it
            .question
            .as_ref()
            .and_then(|question| question.text.lines().next());
        let state = if it.held { "is held" } else { "is queued" };
        format!("Turn {} {state}: {}", it.turn, text.unwrap_or_default())
    });
    let advice = match session.state() {
        SessionState::NeedsApproval => Some(format!(
            "Approval {} waits for `mm approve {name}` or `mm deny {name}`.",
            session.approval
        )),
        SessionState::NeedsConfirmation => Some(format!(
            "Held questions wait for `mm confirm {name}` or `mm cancel --queued {name}`."
        )),
        _ => None,
    };
    questions.chain(advice).collect()
}
