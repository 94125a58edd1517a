//! The commands that print a session: `show`, `watch`, `export` and `request`.

use anyhow::Result;
use mm_proto::v1::{Session, SessionState, Severity};
use tokio::signal::ctrl_c;

use super::context::Context;
use crate::{
    args::Target,
    export,
    item::Item,
    json,
    output::{self, note},
    render::{Output, Printer},
    session::Replay,
};

impl Context {
    pub async fn show(&self, target: Target) -> Result<()> {
        if self.json {
            return self.export(target).await;
        }
        let handle = self.session(target).await?;
        let (mut session, mut follower) = (handle.get().await?, handle.follow(Replay::Only));
        let mut printer = Printer::new(Output::stdout()).whole();
        while let Some(item) = follower.next().await? {
            printer.print(&item)?;
        }
        printer.finish()?;
        if session.state() == SessionState::NeedsConfirmation {
            session = handle.get_with_queue().await?;
        }
        what_waits(&session).iter().for_each(|line| note(line));
        Ok(())
    }

    pub async fn watch(&self, target: Target) -> Result<()> {
        let handle = self.session(target).await?;
        let (session, mut follower) = (handle.get().await?, handle.follow(Replay::After(0)));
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
                Ok(Some(item)) => printer.print(&item)?,
                end => break end,
            }
        };
        printer.finish()?;
        outcome.map(drop)
    }

    pub async fn export(&self, target: Target) -> Result<()> {
        let handle = self.session(target).await?;
        let (session, events) = (handle.get().await?, handle.events().await?);
        output::exact(export::document(&session, &events, self.json))
    }

    pub async fn request(&self, target: Target) -> Result<()> {
        let body = self.session(target).await?.next_request().await?;
        output::exact(json::escape_controls(&(body + "\n")))
    }
}

/// What the log does not show: the queue, and what the session needs from a person.
fn what_waits(session: &Session) -> Vec<String> {
    let name = &session.name;
    let questions = session.queue.iter().map(|it| {
        let text = it.question.as_ref().and_then(|it| it.text.lines().next());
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
