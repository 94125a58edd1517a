//! What the daemon has once.

use std::{path::Path, sync::Arc};

use mm_proto::paths::Paths;

use crate::{
    config::{Environment, Settings},
    core::{
        choice::Choice,
        error::{Error, Result},
    },
    models::Models,
    project::Vaults,
    store::Store,
    tools::{Rule, Tools, parse_rule},
};

pub struct Services {
    pub paths: Paths,
    pub store: Arc<Store>,
    pub models: Arc<Models>,
    pub tools: Tools,
    pub vaults: Vaults,
}

impl Services {
    pub fn settings(
        &self,
        environment: &Environment,
        directory: &Path,
        choice: &Choice,
    ) -> Result<Settings> {
        let settings = Settings::load(environment, Some((directory, &*self.store)), choice)?;
        parse_rules(&settings.allow).map_err(Error::Blocked)?;
        Ok(settings)
    }
}

pub fn parse_rules(rules: &[String]) -> Result<Vec<Rule>, String> {
    let parse = |rule: &String| parse_rule(rule).map_err(|why| format!("allow {rule:?}: {why}"));
    rules.iter().map(parse).collect()
}
