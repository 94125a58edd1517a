//! What the daemon does while the user thinks: read ahead, summarise, and read ahead again.
//!
//! A question ends it by dropping its future. Its failures are silent, since the next turn does in
//! the foreground whatever is left undone.

pub mod manners;
mod preread;

use std::sync::Arc;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    agent::{
        compaction::{self, Purpose},
        work::{Work, Workspace},
    },
    config::Settings,
    core::{context::Budget, error::Error},
    log::ActivityKind,
    models::{Load, Permit},
};

/// What the latest client would like to have ready.
#[derive(Clone)]
pub struct Wish {
    pub settings: Arc<Settings>,
    /// What a person at the prompt has typed so far. `None` if the work just follows a turn.
    pub draft: Option<String>,
}

/// Returns once the work is done.
pub async fn run(workspace: Arc<Workspace>, wishes: watch::Receiver<Wish>) {
    if let Err(error) = serve(&workspace, wishes).await {
        tracing::debug!(
            session = workspace.log.id,
            kind = error.kind(),
            "idle work stopped"
        );
    }
}

async fn serve(workspace: &Arc<Workspace>, mut wishes: watch::Receiver<Wish>) -> Result<(), Error> {
    let quiet = Instant::now() + wishes.borrow().settings.compaction_idle;
    let mut compacted = false;
    loop {
        let Wish { settings, draft } = wishes.borrow_and_update().clone();
        let mut work = Work::open(workspace, &settings, Load::Never).await?;
        work.announce();
        let queue = work.route.server.queue();
        if draft.is_some() {
            queue.touch(&workspace.log.id);
        }
        let prereads = manners::against_preread(&settings, &work.route).is_none();
        if prereads && draft.is_some() {
            // The server may have restarted or unloaded the model a moment ago.
            work.route.server.forget(&work.route.model);
            work.probe_again(Load::Never).await?;
            if !work.probe.loaded {
                load(&mut work).await?;
            }
        }
        if !work.probe.loaded {
            return Ok(());
        }
        if prereads {
            // A draft that follows this history would be read again after the summary.
            let draft = draft.filter(|_| due(&work).is_none());
            let draft = draft.map(|text| manners::shareable_draft(&work, text));
            preread::run(&work, draft, compacted).await?;
        }
        if let Some(budget) = due(&work) {
            tokio::select! {
                Ok(()) = wishes.changed() => {}
                () = sleep_until(quiet) => compacted = summarise(&mut work, budget).await?,
            }
        } else if !wishes.has_changed().unwrap_or(false) {
            return Ok(());
        }
    }
}

/// The size from which this session is summarised while idle, if it ever is.
pub fn threshold(work: &Work) -> Option<u32> {
    let budget = work.budget()?;
    if manners::against_summaries(&work.settings, &work.route).is_some() {
        return None;
    }
    let typical_turn = work
        .log()
        .read(|state| state.conversation.gauge().typical_turn());
    Some(budget.idle_threshold(typical_turn, work.settings.compaction_threshold))
}

fn due(work: &Work) -> Option<Budget> {
    let large = work.log().status().tokens > threshold(work)?;
    let (turns, started) = work.log().read(|state| {
        (
            state.turns.finished.len(),
            state.conversation.setup().is_some(),
        )
    });
    let rested = turns >= work.workspace.recollection().next_summary_turn;
    work.budget().filter(|_| large && started && rested)
}

/// Returns whether it made one.
async fn summarise(work: &mut Work, budget: Budget) -> Result<bool, Error> {
    work.probe_again(Load::Never).await?;
    let permit = take_server(work).await?;
    let purpose = Purpose {
        budget,
        focus: "",
        background: true,
    };
    let summary = tokio::select! {
        summary = compaction::summarise(work, purpose) => summary,
        () = permit.wanted() => return Err(displaced()),
    };
    // Never twice between two turns, and after each failure twice as many turns later.
    let turns = work.log().read(|state| state.turns.finished.len());
    let mut recollection = work.workspace.recollection();
    recollection.failed_summaries = if summary.is_ok() {
        0
    } else {
        recollection.failed_summaries + 1
    };
    recollection.next_summary_turn = turns + (1 << recollection.failed_summaries.min(10));
    Ok(summary.is_ok())
}

async fn load(work: &mut Work) -> Result<(), Error> {
    let log = work.workspace.log.clone();
    let _showing = log.show(ActivityKind::Waiting, true, "loading the model");
    work.probe_again(Load::IfNoOther).await?;
    work.announce();
    work.server_has_read_nothing();
    Ok(())
}

/// Waits until nobody needs the server, as long as this session is the one touched last.
async fn take_server(work: &Work) -> Result<Permit, Error> {
    let queue = work.route.server.queue();
    while work.probe.loaded && queue.touched_last(&work.log().id) {
        match queue.enter_background(work.ticket()) {
            Some(permit) => return Ok(permit),
            None => queue.vacant().await,
        }
    }
    Err(displaced())
}

fn displaced() -> Error {
    Error::Unavailable("the server has other work".into())
}
