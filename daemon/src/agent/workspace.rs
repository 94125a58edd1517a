//! What one session has while it is in memory. Nothing here writes to its log.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::services::{Services, parse_rules};
use crate::{
    config::{Environment, McpServer, Settings},
    core::{
        choice::Choice,
        context::Budget,
        error::{Error, Result},
    },
    files::path,
    log::Log,
    models::{Cached, Model, Origin, Unresolved},
    project::Checkpoints,
    tools::{Scope, Toolbox},
};

pub struct Workspace {
    services: Arc<Services>,
    log: Arc<Log>,
    toolbox: Toolbox,
    checkpoints: Checkpoints,
    editors_mcp_servers: Mutex<BTreeMap<String, McpServer>>,
    warnings_given: Mutex<Vec<String>>,
}

impl Workspace {
    pub fn new(services: Arc<Services>, log: Arc<Log>) -> Self {
        Self {
            toolbox: services.tools.toolbox(log.id(), log.directory()),
            checkpoints: services.vaults.checkpoints(log.id(), log.directory()),
            services,
            log,
            editors_mcp_servers: Mutex::default(),
            warnings_given: Mutex::default(),
        }
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn toolbox(&self) -> &Toolbox {
        &self.toolbox
    }

    pub fn checkpoints(&self) -> &Checkpoints {
        &self.checkpoints
    }

    /// This caller's settings, with the profile and model that the session has.
    pub fn settings(&self, environment: &Environment) -> Result<Settings> {
        self.settings_with(environment, &self.log.choice())
    }

    pub fn settings_with(&self, environment: &Environment, choice: &Choice) -> Result<Settings> {
        self.services
            .settings(environment, self.log.directory(), choice)
    }

    /// The model that these settings lead the session to, probed.
    pub async fn model(&self, settings: &Arc<Settings>) -> Result<Model, Unresolved> {
        self.resolve(settings, self.log.setup().is_none()).await
    }

    /// Like `model`, for one that the user has just named, and that may therefore be anywhere.
    pub async fn chosen_model(&self, settings: &Arc<Settings>) -> Result<Model, Unresolved> {
        self.resolve(settings, true).await
    }

    async fn resolve(&self, settings: &Arc<Settings>, released: bool) -> Result<Model, Unresolved> {
        let origin = self
            .log
            .last_setup()
            .map(|setup| Origin { setup, released });
        let mut model = self.services.models.resolve(settings, origin).await?;
        model.refresh().await?;
        Ok(model)
    }

    /// What that model's server has of the session.
    pub fn cached_on(&self, model: &Model) -> Cached {
        model.cached(self.log.id(), self.log.server_instance().as_deref())
    }

    /// For limits that are needed before the server is asked.
    pub fn budget(&self) -> Budget {
        self.log
            .window()
            .map_or(Budget::ASSUMED, |window| Budget { window })
    }

    pub fn add_mcp_servers(&self, servers: BTreeMap<String, McpServer>) {
        self.editors_mcp_servers.lock().extend(servers);
    }

    /// Those that the user has not had yet. From now on they count as given.
    pub fn new_warnings(&self, warnings: impl IntoIterator<Item = String>) -> Vec<String> {
        let mut given = self.warnings_given.lock();
        let known = given.len();
        for warning in warnings {
            if !given.contains(&warning) {
                given.push(warning);
            }
        }
        given[known..].to_vec()
    }

    /// Beside the session's saved output, which `read` opens unasked and `mm rm` deletes.
    pub(super) fn saved_questions(&self) -> PathBuf {
        let tools = path::real(&self.services.paths.data).join("tools");
        tools.join(self.log.id()).join("out/questions")
    }

    /// What tools may do for this model.
    pub(super) fn scope_of(&self, model: &Model) -> Result<Scope> {
        Ok(Scope {
            sees_images: model.probe().vision == Some(true),
            model_server: Some(model.server().url().clone()),
            ..self.scope(model.settings(), model.budget().unwrap_or(Budget::ASSUMED))?
        })
    }

    pub fn scope(&self, settings: &Settings, budget: Budget) -> Result<Scope> {
        let mut rules = self.services.project_rules(self.log.directory())?;
        rules.extend(self.log.granted_rules());
        rules.extend_from_slice(&settings.allow);
        let mut mcp = self.editors_mcp_servers.lock().clone();
        mcp.extend(settings.mcp.clone());
        // Each server gets its own key, which tools do not.
        for server in mcp.values_mut() {
            let variable = server.api_key_env.as_ref();
            server.key =
                variable.and_then(|variable| Some(settings.environment.get(variable)?.into()));
        }
        Ok(Scope {
            environment: settings.tool_environment(),
            mode: self.log.running_mode().unwrap_or(settings.mode),
            allow: parse_rules(&rules).map_err(Error::Blocked)?,
            sandbox: settings.sandbox.clone(),
            mcp,
            builtin: settings.tools.clone(),
            config_file: settings.user_file.clone(),
            user_directory: settings.user_directory.clone(),
            output_bytes: budget.output_bytes(),
            sees_images: false,
            model_server: None,
            requests: None,
        })
    }

    pub fn allow_always(&self, rules: &[String]) -> Result<()> {
        self.services
            .change_project_rules(self.log.directory(), rules, rules)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        self.services.models.session_closed(self.log.id());
    }
}
