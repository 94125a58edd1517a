//! The built-in tools, one in each file, and their helpers.

mod bash;
mod edit;
mod read;
mod search;
mod task;
mod write;

mod attend;
mod change;
mod descriptor;
mod excerpt;
mod misspelt;
mod page;
mod parameter;
mod pipe_reader;
mod placeholder;
mod replace;
mod start_up;

use anyhow::bail;

pub use self::bash::ShellCommand;
use self::descriptor::Descriptor;
pub use self::task::TASK;
use super::{Action, CallContext, Matching, Rule, Scope, mcp_server_of, sandbox::network};
use crate::core::chat::{Call, arguments::is_among};

const ALL: &[Descriptor] = &[
    bash::TOOL,
    edit::TOOL,
    read::TOOL,
    search::TOOL,
    task::TOOL,
    write::TOOL,
];

pub fn offered(scope: &Scope) -> impl Iterator<Item = &'static Descriptor> {
    let wanted = scope.builtin.as_ref();
    ALL.iter().filter(move |tool| match wanted {
        Some(names) => names.iter().any(|name| tool.is_named(name)),
        None => tool.name != TASK,
    })
}

/// A warning for each name in the `tools` setting that is no tool's.
pub fn unknown_names(scope: &Scope) -> impl Iterator<Item = String> {
    let known = Vec::from_iter(ALL.iter().map(|tool| tool.name)).join(", ");
    (scope.builtin.iter().flatten())
        .filter(|name| !ALL.iter().any(|tool| tool.is_named(name)))
        .map(move |name| format!("tools: `{name}` is not one of {known}"))
}

/// What models call the tool of this name in other agents.
pub fn other_names(name: &str) -> &'static str {
    let tool = ALL.iter().find(|tool| tool.name == name);
    tool.map_or("", |tool| tool.other_names)
}

pub fn parse_rule(text: &str) -> Result<Rule, String> {
    Rule::parse(text, |name| {
        let builtin = ALL.iter().find(|tool| tool.is_named(name));
        let goes_by_name = name == network::RULE || mcp_server_of(name).is_some();
        (builtin.map(|tool| tool.rules)).or(goes_by_name.then_some(Matching::Name))
    })
}

/// The call follows the schema that its session saved, which may have an earlier name of the tool.
pub fn prepare(call: &Call, context: &CallContext) -> anyhow::Result<Action> {
    let is_meant = |it: &&Descriptor| it.name == call.name || is_among(&call.name, it.other_names);
    let Some(tool) = offered(&context.scope).find(is_meant) else {
        let offered: Vec<_> = offered(&context.scope).map(|tool| tool.name).collect();
        bail!("No tool {}. Tools: {}.", call.name, offered.join(", "));
    };
    (tool.prepare)(&call.arguments, context)
}
