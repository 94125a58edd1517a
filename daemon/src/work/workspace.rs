//! What one session has while it is in memory.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Serialize};

use super::{Services, Warmth, parse_rules};
use crate::{
    config::{Environment, McpServer, Settings},
    context::Budget,
    error::{Error, Result},
    event::Severity,
    journal::Journal,
    project::Checkpoints,
    store::Memo,
    tools::{Scope, Toolbox},
};

pub struct Workspace {
    pub services: Arc<Services>,
    pub journal: Arc<Journal>,
    pub toolbox: Toolbox,
    pub checkpoints: Checkpoints,
    recollection: Mutex<Recollection>,
}

/// What is worth knowing about a session, but not worth storing.
#[derive(Default)]
pub struct Recollection {
    pub warmth: Warmth,
    /// The MCP servers that editors brought.
    pub mcp: BTreeMap<String, McpServer>,
    /// No summary is tried in the background before this many turns have ended.
    pub next_summary_turn: usize,
    pub failed_summaries: u32,
    warned: Vec<String>,
}

/// The rules that "always" has added for one directory.
#[derive(Default, Serialize, Deserialize)]
struct Allowed(Vec<String>);

impl Memo for Allowed {
    const KIND: &'static str = "allowed";
}

impl Workspace {
    pub fn new(services: Arc<Services>, journal: Journal) -> Self {
        let (id, directory) = (&journal.id, &journal.directory);
        Self {
            toolbox: services.tools.toolbox(id, directory),
            checkpoints: services.vaults.checkpoints(id, directory),
            services,
            journal: Arc::new(journal),
            recollection: Mutex::default(),
        }
    }

    /// This caller's settings, with the profile and model that the session has.
    pub fn settings(&self, environment: &Environment) -> Result<Settings> {
        let choice = self.journal.read(|state| state.ledger.choice.clone());
        self.services
            .settings(environment, &self.journal.directory, &choice)
    }

    /// For limits that are needed before the server is asked.
    pub fn budget(&self) -> Budget {
        let window = self.journal.status().window;
        window.map_or(Budget::ASSUMED, |window| Budget { window })
    }

    pub fn recollection(&self) -> MutexGuard<'_, Recollection> {
        self.recollection
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The warnings that the user has not had yet.
    pub fn unheard(&self, warnings: impl IntoIterator<Item = String>) -> Vec<String> {
        let warned = &mut self.recollection().warned;
        let heard = warned.len();
        for warning in warnings {
            if !warned.contains(&warning) {
                warned.push(warning);
            }
        }
        warned[heard..].to_vec()
    }

    /// Tells the user each of these once.
    pub fn warn(&self, warnings: impl IntoIterator<Item = String>) -> Result<()> {
        let mut unheard = self.unheard(warnings).into_iter();
        unheard.try_for_each(|warning| self.journal.notice(Severity::Warning, warning))
    }

    pub fn scope(&self, settings: &Settings, budget: Budget) -> Result<Scope> {
        let mut rules = self.allowed()?.0;
        rules.extend_from_slice(&settings.allow);
        let mut mcp = self.recollection().mcp.clone();
        mcp.extend(settings.mcp.clone());
        // Each server gets its own key, which tools do not.
        for server in mcp.values_mut() {
            let variable = server.api_key_env.as_ref();
            server.key =
                variable.and_then(|variable| Some(settings.environment.get(variable)?.into()));
        }
        Ok(Scope {
            environment: settings.tool_environment(),
            mode: settings.mode,
            allow: parse_rules(&rules).map_err(Error::Blocked)?,
            sandbox: settings.sandbox.clone(),
            mcp,
            builtin: settings.tools.clone(),
            config_file: settings.user_file.clone(),
            user_directory: settings.user_directory.clone(),
            output_bytes: budget.output_bytes(),
            sees_images: false,
        })
    }

    pub fn allow_always(&self, rules: &[String]) -> Result<()> {
        let mut allowed = self.allowed()?;
        allowed.0.retain(|rule| !rules.contains(rule));
        allowed.0.extend_from_slice(rules);
        let directory = self.journal.directory.to_string_lossy();
        self.services.store.remember(&directory, &allowed)
    }

    fn allowed(&self) -> Result<Allowed> {
        let directory = self.journal.directory.to_string_lossy();
        Ok(self.services.store.recall(&directory)?.unwrap_or_default())
    }
}
