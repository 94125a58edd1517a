//! All that mm knows of a built-in tool.
//!
//! A session keeps the schema that it began with, and its calls are bound to today's descriptor.
//! So a tool or parameter that is renamed keeps its old name among its other names, and a parameter
//! that leaves the schema becomes unlisted.

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::parameter::{self, Parameter, Role};
use crate::{
    core::chat::ToolSpec,
    tools::{Action, CallContext, Matching},
};

pub struct Descriptor {
    pub name: &'static str,
    /// In lower case and without `_`, with spaces between them.
    pub other_names: &'static str,
    /// Every token of it, and of the listed parameters, is read in every session.
    pub description: &'static str,
    pub parameters: &'static [Parameter],
    pub rules: Matching,
    /// Checks a call's JSON arguments and changes nothing. It may block.
    pub prepare: fn(&str, &CallContext) -> anyhow::Result<Action>,
}

impl Descriptor {
    /// Whether the settings mean this tool by that name.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// Uses each argument, or refuses it by name. The error is for the model.
    pub fn bind<T: DeserializeOwned>(&self, arguments: &str) -> anyhow::Result<T> {
        let bound = parameter::bind(arguments, self.parameters);
        let bound = bound.and_then(|bound| Ok(serde_json::from_value(bound)?));
        bound.map_err(|error| anyhow!("Wrong arguments: {error}. Nothing was done."))
    }

    pub fn spec(&self) -> ToolSpec {
        let listed = || {
            self.parameters
                .iter()
                .filter(|it| it.role != Role::Unlisted)
        };
        let property = |it: &Parameter| (it.name.into(), json!({"type": it.json_type()}));
        let required = listed().filter(|it| it.role == Role::Required);
        ToolSpec {
            name: self.name.into(),
            other_names: "",
            description: self.description.into(),
            parameters: json!({
                "type": "object",
                "properties": Map::from_iter(listed().map(property)),
                "required": Value::from_iter(required.map(|it| it.name)),
            }),
        }
    }
}
