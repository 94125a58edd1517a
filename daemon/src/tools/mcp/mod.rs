//! The tools of MCP servers, offered as `SERVER__TOOL`.

mod connection;
mod process;
mod result;
mod server;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use serde_json::{Map, Value, value::RawValue};

use self::server::Listed;
pub use self::server::Servers;
use super::{Action, Output, Scope, Work, policy, workspace::Workspace};
use crate::{
    config::McpServer,
    core::chat::{
        Call, ToolSpec,
        arguments::{Arguments, is_integer},
    },
};

const SEPARATOR: &str = "__";

#[derive(Debug)]
pub struct Job {
    server: String,
    tool: String,
    arguments: Map<String, Value>,
}

/// The server that offers a tool, unless the tool is built in.
pub fn mcp_server_of(tool: &str) -> Option<&str> {
    tool.split_once(SEPARATOR).map(|(server, _)| server)
}

/// Every server's tools as last listed, and warnings. Starts the servers that are not running.
pub async fn specs(workspace: &Workspace, scope: &Scope) -> (Vec<ToolSpec>, Vec<String>) {
    let lists = scope.mcp.iter().map(|(name, config)| async move {
        let server = workspace.shared.mcp.get(name, config, workspace, scope);
        let (tools, mut problem) = server.list().await;
        let is_listed = |wanted: &&String| tools.iter().any(|tool| tool.name == **wanted);
        if let Some(unknown) = config.tools.iter().flatten().find(|t| !is_listed(t)) {
            problem.get_or_insert(format!("it has no tool `{unknown}`"));
        }
        let specs: Vec<_> = offered(config, tools).map(|t| spec(name, t)).collect();
        (
            specs,
            problem.map(|text| format!("MCP server {name}: {text}")),
        )
    });
    let (specs, warnings): (Vec<_>, Vec<_>) = join_all(lists).await.into_iter().unzip();
    (specs.concat(), warnings.into_iter().flatten().collect())
}

pub fn prepare(call: &Call, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Action> {
    let find = |(name, config): (&String, &McpServer)| {
        let server = workspace.shared.mcp.get(name, config, workspace, scope);
        let mut tools = offered(config, server.remembered()?);
        let tool = tools.find(|tool| full_name(name, &tool.name) == call.name)?;
        Some((name.clone(), tool.name))
    };
    let found = scope.mcp.iter().find_map(find);
    let (server, tool) = found.with_context(|| format!("No tool {}.", call.name))?;
    let arguments = parse(&call.arguments).context("Wrong arguments")?;
    Ok(Action {
        subject: serde_json::to_string(&arguments)?,
        path: None,
        diff: None,
        may_write: true,
        approval: policy::for_mcp(&call.name, scope),
        work: Work::Mcp(Job {
            server,
            tool,
            arguments,
        }),
    })
}

/// Refuses what would not reach the server as the model wrote it.
fn parse(json: &str) -> anyhow::Result<Map<String, Value>> {
    let arguments: Map<String, Value> = serde_json::from_str(json)?;
    let Arguments(written) = serde_json::from_str(json)?;
    for (name, value) in written {
        ensure!(
            !has_huge_integer(&value),
            "`{name}` holds a whole number beyond 64 bits, which would be rounded."
        );
        let value: Value = serde_json::from_str(value.get())?;
        ensure!(arguments[&name] == value, "`{name}` is given twice.");
    }
    Ok(arguments)
}

fn has_huge_integer(value: &RawValue) -> bool {
    let json = value.get();
    if let Ok(Arguments(members)) = serde_json::from_str(json) {
        members.iter().any(|(_, value)| has_huge_integer(value))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        items.into_iter().any(has_huge_integer)
    } else {
        is_integer(value) && json.parse::<i64>().is_err() && json.parse::<u64>().is_err()
    }
}

impl Job {
    pub async fn run(self, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Output> {
        let name = &self.server;
        let config = scope.mcp.get(name).context("The server is gone")?;
        let server = workspace.shared.mcp.get(name, config, workspace, scope);
        let result = server.call(self.tool, self.arguments).await;
        let result = result.with_context(|| format!("MCP server {name}"))?;
        Ok(result::to_output(result, workspace, scope))
    }
}

fn offered(config: &McpServer, tools: Vec<Listed>) -> impl Iterator<Item = Listed> {
    let allowed = config.tools.as_ref();
    let is_allowed = move |tool: &Listed| allowed.is_none_or(|names| names.contains(&tool.name));
    tools.into_iter().filter(is_allowed)
}

fn spec(server: &str, mut tool: Listed) -> ToolSpec {
    tool.schema.shift_remove("$schema");
    // A server's own order of keys may differ from one start to the next.
    let mut parameters = Value::Object(tool.schema);
    parameters.sort_all_objects();
    ToolSpec {
        name: full_name(server, &tool.name),
        description: tool.description,
        parameters,
    }
}

/// Made of the characters that every model server accepts in a name.
fn full_name(server: &str, tool: &str) -> String {
    let is_other = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let words: Vec<_> = server.split(is_other).filter(|w| !w.is_empty()).collect();
    let (server, tool) = (words.join("_"), tool.replace(is_other, "_"));
    format!("{server}{SEPARATOR}{tool}")
}
