//! What a turn, a summary and a pre-read have in common: a session, settings and a model.

mod facts;
mod history;
mod services;
mod setup;
mod warmth;
mod workspace;

use std::sync::Arc;

pub use history::Trial;
pub use services::{Services, parse_rules};
pub use warmth::{Belief, Read, Warmth};
pub use workspace::Workspace;

use crate::{
    config::Settings,
    core::{chat::Prompt, context::Budget, error::Result},
    log::{ActivityKind, Log, Showing},
    models::{
        Load, Permit, Piece, Probe, Request, Ticket,
        resolve::{Route, Unrouted},
    },
    tools::Scope,
};

#[derive(Clone)]
pub struct Work {
    pub workspace: Arc<Workspace>,
    pub settings: Arc<Settings>,
    pub route: Route,
    pub probe: Arc<Probe>,
    pub window: Option<u32>,
}

impl Work {
    pub async fn open(
        workspace: &Arc<Workspace>,
        settings: &Arc<Settings>,
        load: Load,
    ) -> Result<Self, Unrouted> {
        let Services {
            backends, store, ..
        } = &*workspace.services;
        let last = workspace.log.read(|state| state.turns.last_setup.clone());
        let route = Route::find(backends, store, settings, last.as_deref()).await?;
        let probe = route.server.probe(&route.model, load).await;
        Ok(Self {
            workspace: workspace.clone(),
            settings: settings.clone(),
            window: route
                .window(store, settings, &probe)?
                .map(|(window, _)| window),
            route,
            probe,
        })
    }

    pub async fn probe_again(&mut self, load: Load) -> Result<()> {
        self.probe = self.route.server.probe(&self.route.model, load).await;
        let store = &self.workspace.services.store;
        let window = self.route.window(store, &self.settings, &self.probe)?;
        self.window = window.map(|(window, _)| window);
        Ok(())
    }

    pub fn learn_window(&self, window: u32) -> Result<()> {
        let store = &self.workspace.services.store;
        self.route
            .learn_window(store, &self.settings, &self.probe, window)
    }

    /// Forgets a window that only an earlier error vouches for. Returns whether there was one.
    pub async fn doubt_window(&mut self) -> Result<bool> {
        let store = &self.workspace.services.store;
        let forgot = self.probe.window.is_none() && self.route.forget_window(store)?;
        if forgot {
            self.probe_again(Load::Never).await?;
        }
        Ok(forgot)
    }

    pub fn log(&self) -> &Log {
        &self.workspace.log
    }

    /// Tells clients which model and window the session is headed for.
    pub fn announce(&self) {
        self.log().expect(&self.route.model, self.window);
    }

    pub fn budget(&self) -> Option<Budget> {
        self.window.map(|window| Budget { window })
    }

    pub fn scope(&self) -> Result<Scope> {
        let budget = self.budget().unwrap_or(Budget::ASSUMED);
        Ok(Scope {
            sees_images: self.probe.vision == Some(true),
            ..self.workspace.scope(&self.settings, budget)?
        })
    }

    /// Waits for the server as a person does, and says so if that means waiting for another.
    pub async fn enter_queue(&self, alone: bool) -> Permit {
        let ticket = Ticket {
            alone,
            ..self.ticket()
        };
        let detail = "waiting for another session to finish with the server";
        // Without another person ahead, it waits at most for a slice of reading ahead.
        let _reading = self.log().show(ActivityKind::Reading, false, "");
        let mut _showing = None;
        let show = || _showing = Some(self.log().show(ActivityKind::Waiting, false, detail));
        self.route.server.queue().enter(ticket, show).await
    }

    pub fn ticket(&self) -> Ticket {
        Ticket {
            owner: self.log().id.clone(),
            model: self.route.model.clone(),
            tokens: self.log().status().tokens,
            alone: false,
            parallel: self.settings.parallel,
            probe: self.probe.clone(),
        }
    }

    /// Whatever shows a session's history to a server begins here, so all of it is checked.
    pub fn request<'a>(&'a self, prompt: &'a Prompt) -> Result<Request<'a>> {
        self.check_destination()?;
        Ok(Request {
            model: &self.route.model,
            prompt,
            sampling: &self.settings.sampling,
            probe: &self.probe,
            reasoning: self.settings.think,
            max_tokens: None,
            forbid_calls: false,
            watchdog: self.settings.watchdog,
        })
    }

    pub fn show_progress(&self, showing: &Showing, piece: &Piece) {
        if let Piece::Progress {
            total,
            cached,
            processed,
            ms,
        } = *piece
        {
            let done = processed.saturating_sub(cached);
            let measured = (done > 0 && ms > 0.0).then(|| f64::from(done) * 1000.0 / ms);
            let usual = || {
                self.log()
                    .read(|state| state.conversation.gauge().read_speed())
            };
            showing.progress(done, total.saturating_sub(cached), measured.or_else(usual));
        }
    }
}
