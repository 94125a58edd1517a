//! The commands that change a session as a whole, or its project's files.

use std::io::{self, IsTerminal};

use anyhow::Result;
use mm_proto::v1::{
    CompactRequest, DiffRequest, DiffResponse, Event, ForkSessionRequest, RedoRequest,
    RenameSessionRequest, UndoRequest, event::Kind,
};
use serde_json::json;

use super::Context;
use crate::{
    args::Target,
    exit::{self, Exit},
    item::Item,
    json,
    open::remove_session,
    output::{self, note},
    render::{Output, Printer, diff},
};

impl Context {
    pub async fn fork(&self, session: String, name: String, turns: Option<u32>) -> Result<()> {
        let request = ForkSessionRequest {
            session,
            name,
            turns: turns.unwrap_or(0),
        };
        let reply = self.daemon.rpc().fork_session(request).await?.into_inner();
        let copy = reply.session.unwrap_or_default();
        self.report(&json::session(&copy), &format!("Created {}.", copy.name))
    }

    pub async fn rename(&self, session: String, name: String) -> Result<()> {
        let (document, text) = (
            json!({"name": name}),
            format!("Renamed {session} to {name}."),
        );
        self.daemon
            .rpc()
            .rename_session(RenameSessionRequest { session, name })
            .await?;
        self.report(&document, &text)
    }

    /// One name that is wrong does not keep the others.
    pub async fn remove(&self, names: Vec<String>) -> Result<Exit> {
        let mut exit = Exit::Success;
        let mut removed = Vec::new();
        for name in names {
            match remove_session(&self.daemon, &name).await {
                Ok(()) => removed.push(name),
                Err(error) => exit = exit::report(error),
            }
        }
        if self.json {
            output::json(&json!({"removed": removed}))?;
        }
        Ok(exit)
    }

    pub async fn compact(&self, target: Target, focus: String) -> Result<()> {
        let request = CompactRequest {
            session: self.name(target).await?,
            caller: self.caller(),
            focus,
        };
        if io::stderr().is_terminal() {
            note("summarising, which takes as long as one answer");
        }
        let reply = self.daemon.rpc().compact(request).await?.into_inner();
        self.report_event(Kind::Compacted(reply.compacted.unwrap_or_default()))
    }

    pub async fn undo(&self, target: Target) -> Result<()> {
        let request = UndoRequest {
            session: self.name(target).await?,
            caller: self.caller(),
        };
        let reply = self.daemon.rpc().undo(request).await?.into_inner();
        self.report_event(Kind::Undone(reply.undone.unwrap_or_default()))
    }

    pub async fn redo(&self, target: Target) -> Result<()> {
        let request = RedoRequest {
            session: self.name(target).await?,
            caller: self.caller(),
        };
        let reply = self.daemon.rpc().redo(request).await?.into_inner();
        self.report_event(Kind::Redone(reply.redone.unwrap_or_default()))
    }

    pub async fn diff(&self, target: Target, turn: Option<u64>) -> Result<()> {
        let request = DiffRequest {
            session: self.name(target).await?,
            caller: self.caller(),
            turn: turn.unwrap_or(0),
            as_patch: !self.json && !io::stdout().is_terminal(),
        };
        let DiffResponse { diff, patch } = self.daemon.rpc().diff(request).await?.into_inner();
        if self.json {
            output::json(&json!({"diff": diff}))
        } else if diff.is_empty() && patch.is_empty() {
            note("no changes");
            Ok(())
        } else if io::stdout().is_terminal() {
            Ok(Output::stdout().lines(diff::lines(&diff))?)
        } else {
            output::exact([diff.into_bytes(), patch].concat())
        }
    }

    fn report_event(&self, kind: Kind) -> Result<()> {
        if self.json {
            return output::json(&json::body(&kind).1);
        }
        let event = Event {
            kind: Some(kind),
            ..Event::default()
        };
        Ok(Printer::new(Output::stdout())
            .whole()
            .print(&Item::Event(event))?)
    }
}
