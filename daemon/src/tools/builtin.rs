//! The built-in tools as the model is told of them. Every token here is read in every session.

use serde_json::{Map, Value, json};

use super::{
    Action, Scope, bash, change,
    parameter::{
        Kind::{Count, Flag, Milliseconds, Only, Text},
        Parameter,
        Role::{Optional, Required, Unlisted},
        bind,
    },
    read, search,
    workspace::Workspace,
};
use crate::core::chat::ToolSpec;

pub struct Builtin {
    pub name: &'static str,
    pub description: &'static str,
    pub parameters: &'static [Parameter],
    /// Is given the call's arguments, and the parameters above.
    pub prepare: fn(&str, &[Parameter], &Workspace, &Scope) -> anyhow::Result<Action>,
}

const BASH: Builtin = Builtin {
    name: "bash",
    description: "Run a shell command. timeout is in seconds.",
    parameters: &[
        Required.of("command", Text, "commandline"),
        Optional.of("timeout", Count, "timeoutseconds timeoutsecs timeoutsec"),
        Optional.of("background", Flag, "runinbackground isbackground"),
        Unlisted.of("timeout_ms", Milliseconds("timeout"), ""),
        Unlisted.of(
            "workdir",
            Text,
            "cwd dir directory dirpath folder path workingdir workingdirectory",
        ),
        Unlisted.of(
            "requires_approval",
            Only("false"),
            "requireuserapproval withescalatedpermissions dangerouslydisablesandbox",
        ),
    ],
    prepare: |given, known, workspace, scope| bash::prepare(bind(given, known)?, workspace, scope),
};

static BUILTINS: [Builtin; 5] = [BASH, change::EDIT, read::TOOL, search::TOOL, change::WRITE];

impl Builtin {
    fn spec(&self) -> ToolSpec {
        let listed = || self.parameters.iter().filter(|it| it.role != Unlisted);
        let property = |it: &Parameter| (it.name.into(), json!({"type": it.json_type()}));
        let required = listed().filter(|it| it.role == Required);
        ToolSpec {
            name: self.name.into(),
            description: self.description.into(),
            parameters: json!({
                "type": "object",
                "properties": Map::from_iter(listed().map(property)),
                "required": Value::from_iter(required.map(|it| it.name)),
            }),
        }
    }
}

pub fn offered(scope: &Scope) -> impl Iterator<Item = &'static Builtin> {
    let is_offered = |tool: &&Builtin| {
        let names = scope.builtin.as_ref();
        names.is_none_or(|names| names.iter().any(|n| n.eq_ignore_ascii_case(tool.name)))
    };
    BUILTINS.iter().filter(is_offered)
}

pub fn specs(scope: &Scope) -> impl Iterator<Item = ToolSpec> {
    offered(scope).map(Builtin::spec)
}

/// A warning for each name in the `tools` setting that is no tool's.
pub fn unknown_names(scope: &Scope) -> impl Iterator<Item = String> {
    let known = BUILTINS.each_ref().map(|tool| tool.name);
    (scope.builtin.iter().flatten())
        .filter(move |name| !known.iter().any(|n| n.eq_ignore_ascii_case(name)))
        .map(move |name| format!("tools: `{name}` is not one of {}", known.join(", ")))
}
