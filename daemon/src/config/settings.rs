//! Adds up flags, variables and files into the settings of one caller.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Map, Value};
use tokio::task::block_in_place;

use super::{
    Engine, Environment, Gateway, Layer, McpFile, McpServer, ProjectFile, Sandbox, ServerSettings,
    file, server::Setter,
};
use crate::core::{
    choice::{Choice, Mode},
    error::{Error, Result},
    think::{Effort, Think},
};

/// Knows which project files the user has accepted.
pub trait Trust {
    fn trusts(&self, file: &ProjectFile) -> Result<bool>;
}

/// `config/schema.rs` says what each key means.
#[derive(Clone)]
pub struct Settings {
    pub profile: Option<String>,
    pub profiles: Vec<String>,
    pub server: ServerSettings,
    pub model: Option<String>,
    pub context_window: Option<u32>,
    pub sampling: Map<String, Value>,
    pub mode: Mode,
    pub think: bool,
    pub effort: Option<Effort>,
    /// Zero for no limit.
    pub think_budget: u32,
    pub watchdog: Option<Duration>,
    pub server_wait: Duration,
    pub max_commands: u32,
    pub parallel: Option<u32>,
    pub preread: Option<bool>,
    pub compaction: bool,
    pub background_compaction: Option<bool>,
    pub compaction_idle: Duration,
    pub compaction_threshold: Option<f64>,
    pub approval_timeout: Option<Duration>,
    pub notify: Option<String>,
    pub check: Option<String>,
    pub system_prompt: Option<String>,
    pub tools: Option<Vec<String>>,
    pub recover_calls: bool,
    pub checkpoints: bool,
    pub allow: Vec<String>,
    pub sandbox: Sandbox,
    pub mcp: BTreeMap<String, McpServer>,
    pub gateway: Gateway,
    pub engine: Engine,

    /// The caller's directory, if it has one.
    pub project: Option<PathBuf>,
    pub environment: Environment,
    /// Every variable that holds a key, whichever profile it belongs to. Tools get none of them.
    key_variables: Vec<String>,
    pub user_file: PathBuf,
    pub user_directory: PathBuf,
    /// Where the keys that `mm doctor` reports came from.
    pub sources: BTreeMap<&'static str, String>,
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads the files anew, so that an edit needs no restart.
    pub fn load(
        environment: &Environment,
        project: Option<(&Path, &dyn Trust)>,
        choice: &Choice,
    ) -> Result<Self> {
        block_in_place(|| Self::read(environment, project, choice))
    }

    fn read(
        environment: &Environment,
        project: Option<(&Path, &dyn Trust)>,
        choice: &Choice,
    ) -> Result<Self> {
        let mut settings = Self::defaults(environment);
        let user = file::user_layer(environment)?;
        settings.gateway = user.gateway.clone().unwrap_or_default();
        settings.engine = user.engine.clone().unwrap_or_default();
        settings.project = project.map(|(directory, _)| directory.to_owned());
        let mut files = vec![(settings.user_file.clone(), user)];
        if let Some((directory, trust)) = project {
            files.extend(settings.project_layer(directory, trust)?);
        }
        settings.apply_files(&files, choice.profile.as_deref())?;
        settings.apply_run(choice)?;
        if let Some((directory, trust)) = project
            && let Err(error) = settings.add_mcp_file(directory, trust)
        {
            settings
                .warnings
                .push(format!("{error}; the file is ignored"));
        }
        Ok(settings)
    }

    /// Takes over the flags that belong to a turn rather than to the session.
    pub fn adopt(&mut self, mode: Option<Mode>, think: Option<Think>) {
        if let Some(mode) = mode {
            self.mode = mode;
            self.sources.insert("mode", "flag".into());
        }
        self.set_think(think);
    }

    /// Turning reasoning on or off keeps the level that was set before.
    fn set_think(&mut self, think: Option<Think>) {
        self.think = think.map_or(self.think, |it| it != Think::Off);
        if let Some(Think::At(effort)) = think {
            self.effort = Some(effort);
        }
    }

    /// The caller's environment, without the keys.
    pub fn tool_environment(&self) -> Environment {
        self.environment.without(&self.key_variables)
    }

    pub fn source(&self, key: &str) -> &str {
        self.sources.get(key).map_or("default", String::as_str)
    }

    fn defaults(environment: &Environment) -> Self {
        Self {
            profile: None,
            profiles: Vec::new(),
            server: ServerSettings::default(),
            model: None,
            context_window: None,
            sampling: Map::new(),
            mode: Mode::default(),
            think: true,
            effort: None,
            think_budget: 4096,
            watchdog: None,
            server_wait: Duration::from_secs(300),
            max_commands: 500,
            parallel: None,
            preread: None,
            compaction: true,
            background_compaction: None,
            compaction_idle: Duration::from_millis(300),
            compaction_threshold: None,
            approval_timeout: None,
            notify: None,
            check: None,
            system_prompt: None,
            tools: None,
            recover_calls: true,
            checkpoints: true,
            allow: Vec::new(),
            sandbox: Sandbox::default(),
            mcp: BTreeMap::new(),
            gateway: Gateway::default(),
            engine: Engine::default(),
            project: None,
            environment: environment.clone(),
            key_variables: Vec::new(),
            user_file: file::user_path(environment),
            user_directory: file::user_directory(environment),
            sources: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    fn project_layer(
        &mut self,
        directory: &Path,
        trust: &dyn Trust,
    ) -> Result<Option<(PathBuf, Layer)>> {
        // Trust is bound to the text, so a file that cannot be read has none.
        let unreadable = |error| self.warnings.push(format!("{error}; the file is ignored"));
        let Ok(Some(file)) = ProjectFile::find(directory).map_err(unreadable) else {
            return Ok(None);
        };
        let (layer, warning) = match trust.trusts(&file)? {
            true => (file.trusted_layer()?, None),
            false => file.untrusted_layer(),
        };
        self.warnings.extend(warning);
        Ok(Some((file.path, layer)))
    }

    fn add_mcp_file(&mut self, directory: &Path, trust: &dyn Trust) -> Result<()> {
        if let Some(file) = McpFile::find(directory)? {
            let (is_trusted, environment) = (trust.trusts(&file.0)?, self.tool_environment());
            let warnings = file.add_to(&mut self.mcp, is_trusted, &environment)?;
            self.warnings.extend(warnings);
        }
        Ok(())
    }

    fn apply_files(&mut self, files: &[(PathBuf, Layer)], flag: Option<&str>) -> Result<()> {
        for (_, layer) in files {
            self.profiles.extend(layer.profiles.keys().cloned());
            let layers = layer.profiles.values().chain([layer]);
            let variables = layers.flat_map(Layer::key_variables);
            self.key_variables.extend(variables.map(str::to_owned));
        }
        self.profiles.sort();
        self.profiles.dedup();

        let default = files.iter().rev().find_map(|(_, l)| l.profile.as_deref());
        let name = flag.or(default).filter(|name| !name.is_empty());
        if let Some(name) = name.filter(|name| !self.profiles.iter().any(|known| known == name)) {
            return Err(Error::Blocked(format!(
                "no profile is named {name:?}: add it under `profiles` in {}",
                self.user_file.display()
            )));
        }
        self.profile = name.map(str::to_owned);

        let mut layers = Vec::new();
        for (path, layer) in files {
            let path = path.display();
            layers.push((false, path.to_string(), layer));
            if let Some((name, profile)) = name.and_then(|n| layer.profiles.get_key_value(n)) {
                layers.push((true, format!("profile {name} in {path}"), profile));
            }
        }
        // A profile that a flag picks beats the top level of both files.
        if name != default {
            layers.sort_by_key(|&(is_profile, ..)| is_profile);
        }
        for (_, source, layer) in layers {
            self.apply(layer, Setter::File, &source)?;
        }
        Ok(())
    }

    fn apply_run(&mut self, choice: &Choice) -> Result<()> {
        let variable = |name| self.environment.get(name).map(str::to_owned);
        let mode = variable("MM_MODE").map(|mode| mode.parse()).transpose();
        let variables = Layer {
            provider: variable("MM_PROVIDER"),
            base_url: variable("MM_BASE_URL"),
            model: variable("MM_MODEL"),
            mode: mode.map_err(|problem| Error::Blocked(format!("MM_MODE: {problem}")))?,
            ..Layer::default()
        };
        let flags = Layer {
            provider: choice.provider.clone(),
            base_url: choice.base_url.clone(),
            model: choice.model.clone(),
            ..Layer::default()
        };
        self.apply(&variables, Setter::Run, "environment")?;
        self.apply(&flags, Setter::Run, "flag")?;

        let named_for_this_run = variables.base_url.is_some() || flags.base_url.is_some();
        if let Some(provider) = self.server.provider
            && let Some(name) = provider.host_variable
            && let Some(host) = self.environment.get(name)
            && !(named_for_this_run && self.server.base_url.is_some())
        {
            let url = provider.url_from_host(host);
            let url = url.map_err(|problem| Error::Blocked(format!("{name}: {problem}")))?;
            self.server.set_url(url.as_str(), Setter::Host);
            self.sources.insert("base_url", name.into());
        }
        Ok(())
    }

    fn apply(&mut self, layer: &Layer, setter: Setter, source: &str) -> Result<()> {
        let server = self.server.apply(layer, setter);
        server.map_err(|problem| Error::Blocked(format!("{source}: {problem}")))?;
        if self.server.base_url.is_none() {
            self.sources.remove("base_url");
        }

        replace(&mut self.model, &layer.model);
        replace(&mut self.context_window, &layer.context_window);
        replace(&mut self.watchdog, &layer.watchdog);
        replace(&mut self.parallel, &layer.parallel);
        replace(&mut self.preread, &layer.preread);
        replace(&mut self.approval_timeout, &layer.approval_timeout);
        replace(&mut self.notify, &layer.notify);
        replace(&mut self.check, &layer.check);
        replace(&mut self.system_prompt, &layer.system_prompt);
        replace(&mut self.tools, &layer.tools);
        replace(&mut self.sandbox.network, &layer.sandbox.network);
        self.mode = layer.mode.unwrap_or(self.mode);
        self.set_think(layer.think);
        self.think_budget = layer.think_budget.unwrap_or(self.think_budget);
        self.server_wait = layer.server_wait.unwrap_or(self.server_wait);
        self.max_commands = layer.max_commands.unwrap_or(self.max_commands);
        self.recover_calls = layer.recover_calls.unwrap_or(self.recover_calls);
        self.checkpoints = layer.checkpoints.unwrap_or(self.checkpoints);

        let compaction = &layer.compaction;
        self.compaction = compaction.enabled.unwrap_or(self.compaction);
        self.compaction_idle = compaction.idle.unwrap_or(self.compaction_idle);
        replace(&mut self.background_compaction, &compaction.background);
        replace(&mut self.compaction_threshold, &compaction.threshold);

        self.sampling.extend(layer.sampling.clone());
        self.mcp.extend(layer.mcp.clone());
        self.allow.extend_from_slice(&layer.allow);
        let writable = &layer.sandbox.writable;
        self.sandbox.writable.extend_from_slice(writable);
        self.sandbox.ports.extend_from_slice(&layer.sandbox.ports);
        self.sandbox.env.extend_from_slice(&layer.sandbox.env);

        let reported = [
            ("provider", layer.provider.is_some()),
            ("base_url", layer.base_url.is_some()),
            ("model", layer.model.is_some()),
            ("api_key_env", layer.api_key_env.is_some()),
            ("context_window", layer.context_window.is_some()),
            ("mode", layer.mode.is_some()),
        ];
        for (key, _) in reported.into_iter().filter(|&(_, set)| set) {
            self.sources.insert(key, source.to_owned());
        }
        Ok(())
    }
}

fn replace<T: Clone>(setting: &mut Option<T>, stronger: &Option<T>) {
    if stronger.is_some() {
        setting.clone_from(stronger);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const USER: &str = "{provider: llamacpp, base_url: 'http://a/v1', api_key_env: KEY, model: m,
        profiles: {laptop: {provider: ollama}, cold: {model: p, sampling: {temperature: 0}}}}";

    struct Everything;

    impl Trust for Everything {
        fn trusts(&self, _: &ProjectFile) -> Result<bool> {
            Ok(true)
        }
    }

    /// The URL, the key's variable and the model.
    fn check(project: &str, variables: &[(&str, &str)], profile: Option<&str>) -> String {
        let directory = tempfile::tempdir().unwrap();
        let user = directory.path().join("config.yaml");
        fs::write(&user, format!("\u{feff}{USER}")).unwrap();
        fs::write(directory.path().join("mm.yaml"), project).unwrap();
        let file = [("MM_CONFIG", user.to_str().unwrap())];
        let environment = variables.iter().copied().chain(file).collect();
        let choice = Choice {
            profile: profile.map(str::to_owned),
            ..Choice::default()
        };
        let project = Some((directory.path(), &Everything as &dyn Trust));
        let Settings { server, model, .. } =
            Settings::load(&environment, project, &choice).unwrap();
        let parts = [server.base_url, server.api_key_env, model];
        parts.map(|part| part.unwrap_or("-".into())).join(" ")
    }

    #[test]
    fn stronger_layers_win() {
        assert_eq!(check("", &[], None), "http://a/v1 KEY m");
        assert_eq!(check("model: j", &[], None), "http://a/v1 KEY j");
        assert_eq!(check("model: j", &[], Some("cold")), "http://a/v1 KEY p");
        let model = [("MM_MODEL", "e")];
        assert_eq!(check("model: j", &model, Some("cold")), "http://a/v1 KEY e");
    }

    #[test]
    fn a_key_stays_with_its_server() {
        assert_eq!(check("base_url: http://b/v1", &[], None), "http://b/v1 - m");
        assert_eq!(check("fallback: http://b/v1", &[], None), "http://a/v1 - m");
        assert_eq!(check("", &[], Some("laptop")), "- - m");
        let elsewhere = [("MM_BASE_URL", "http://b/v1")];
        assert_eq!(check("", &elsewhere, None), "http://b/v1 - m");
        let own_key = "{provider: ollama, api_key_env: OWN}";
        assert_eq!(check(own_key, &elsewhere, None), "http://b/v1 - m");
        let host = [("OLLAMA_HOST", "b")];
        assert_eq!(check(own_key, &host, None), "http://b:11434/v1 OWN m");
        let same = [("MM_BASE_URL", "http://a:80/v1/")];
        assert_eq!(check("", &same, None), "http://a:80/v1/ KEY m");
    }

    #[test]
    fn a_host_variable_counts_only_for_its_provider() {
        let host = [("OLLAMA_HOST", "box")];
        assert_eq!(check("", &host, None), "http://a/v1 KEY m");
        assert_eq!(check("", &host, Some("laptop")), "http://box:11434/v1 - m");
    }
}
