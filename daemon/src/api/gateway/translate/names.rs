//! The names that clients see for a server's models and for aliases, and what each one stands for.

use std::collections::{BTreeMap, HashSet};

use crate::core::provider::{self, Provider};

const LATEST: &str = ":latest";
/// The family of an alias, which has no engine of its own.
const NO_ENGINE: &str = "openaibase";

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// Always with a tag, since clients add one before they compare.
    pub name: String,
    /// The server's own name for it. `None` for an alias whose target is not served.
    pub id: Option<String>,
    pub family: &'static str,
}

/// Aliases first, so that one can take over a model's name.
pub struct Names(Vec<Model>);

impl Names {
    pub fn new(row: &Provider, ids: &[String], aliases: &BTreeMap<String, String>) -> Self {
        let target = |target: &String| match ids {
            [only] if row.names == provider::Names::AnyIfAlone => Some(only),
            _ => {
                let exact = ids.iter().find(|id| *id == target);
                exact.or_else(|| ids.iter().find(|id| row.same_model(id, target)))
            }
        };
        let aliases = aliases
            .iter()
            .map(|(name, to)| (name, target(to), NO_ENGINE));
        let served = ids.iter().map(|id| (id, Some(id), row.name));
        let models = aliases.chain(served).map(|(name, id, family)| Model {
            name: tagged(name),
            id: id.cloned(),
            family,
        });
        let mut seen = HashSet::new();
        Self(models.filter(|it| seen.insert(it.name.clone())).collect())
    }

    pub fn models(&self) -> &[Model] {
        &self.0
    }

    pub fn into_models(self) -> Vec<Model> {
        self.0
    }

    /// Exactly, with or without `:latest`. Failing that, in any letter case.
    pub fn find(&self, asked: &str) -> Option<Model> {
        let asked = tagged(asked);
        let exact = self.0.iter().find(|model| model.name == asked);
        let loose = || self.0.iter().find(|model| same_name(&model.name, &asked));
        exact.or_else(loose).cloned()
    }
}

pub fn same_name(one: &str, other: &str) -> bool {
    tagged(one).eq_ignore_ascii_case(&tagged(other))
}

fn tagged(name: &str) -> String {
    let last_part = name.rsplit('/').next().unwrap_or(name);
    let tag = if last_part.contains(':') { "" } else { LATEST };
    format!("{name}{tag}")
}
