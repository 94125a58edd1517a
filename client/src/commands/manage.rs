//! The commands that change a session as a whole, or its project's files.

use std::io::{self, IsTerminal};

use anyhow::Result;
use mm_proto::v1::{DiffResponse, Event, event::Kind};
use serde_json::json;

use super::context::Context;
use crate::{
    args::Target,
    exit::{self, Exit},
    item::Item,
    json,
    output::{self, note},
    render::{Output, Printer, diff},
    session::{Back, SessionHandle},
};

impl Context {
    pub async fn fork(&self, old: &str, new: &str, turns: Option<u32>) -> Result<()> {
        let original = SessionHandle::new(&self.daemon, old);
        let copy = original.fork(new, turns.unwrap_or(0)).await?;
        self.report(&json::session(&copy), &format!("Created {}.", copy.name))
    }

    pub async fn rename(&self, old: &str, new: &str) -> Result<()> {
        SessionHandle::new(&self.daemon, old).rename(new).await?;
        self.report(&json!({"name": new}), &format!("Renamed {old} to {new}."))
    }

    /// One name that is wrong does not keep the others.
    pub async fn remove(&self, names: Vec<String>) -> Result<Exit> {
        let mut exit = Exit::Success;
        let mut removed = Vec::new();
        for name in names {
            match SessionHandle::new(&self.daemon, &name).forget().await {
                Ok(()) => removed.push(name),
                Err(error) => exit = exit::report(error),
            }
        }
        if self.json {
            output::json(&json!({"removed": removed}))?;
        }
        Ok(exit)
    }

    pub async fn compact(&self, target: Target, focus: &str) -> Result<()> {
        let session = self.session(target).await?;
        if io::stderr().is_terminal() {
            note("summarising, which takes as long as one answer");
        }
        self.report_event(Kind::Compacted(session.compact(focus).await?))
    }

    pub async fn undo(&self, target: Target) -> Result<()> {
        self.report_event(Kind::Undone(self.session(target).await?.undo().await?))
    }

    pub async fn redo(&self, target: Target) -> Result<()> {
        self.report_event(Kind::Redone(self.session(target).await?.redo().await?))
    }

    pub async fn rewind(&self, target: Target, turns: u32, keep_files: bool) -> Result<()> {
        let session = self.session(target).await?;
        let reply = session.rewind(Back::By(turns), keep_files).await?;
        let rewound = Kind::Rewound(reply.rewound.unwrap_or_default());
        let undone = reply.undone.into_iter().map(Kind::Undone);
        if !self.json {
            return undone
                .chain([rewound])
                .try_for_each(|it| self.report_event(it));
        }
        let mut document = json::result(&rewound);
        document["undone"] = undone.map(|it| json::result(&it)).collect();
        output::json(&document)
    }

    pub async fn diff(&self, target: Target, turn: Option<u64>) -> Result<()> {
        let session = self.session(target).await?;
        let as_patch = !self.json && !io::stdout().is_terminal();
        let DiffResponse { diff, patch } = session.diff(turn.unwrap_or(0), as_patch).await?;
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
            return output::json(&json::result(&kind));
        }
        let event = Event {
            kind: Some(kind),
            ..Event::default()
        };
        let mut printer = Printer::new(Output::stdout()).whole();
        Ok(printer.print(&Item::Event(event))?)
    }
}
