//! The tools of MCP servers.

mod connection;
mod name;
mod process;
mod result;
mod schema;
mod server;

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, anyhow, ensure};
use futures_util::future::join_all;
use serde_json::{Map, Value, value::RawValue};

use self::{name::full_name, server::Server};
pub use self::{
    name::{mcp_prefix, mcp_server_of},
    server::{Health, Servers},
};
use super::{Action, CallContext, policy};
use crate::{
    config::McpServer,
    core::chat::{
        Call, ToolSpec,
        arguments::{Arguments, is_integer},
    },
};

const MAX_INSTRUCTION_BYTES: usize = 4 << 10;

/// Every server's tools as last listed, and warnings. Starts the servers that are not running.
pub async fn specs(context: &CallContext) -> (Vec<ToolSpec>, Vec<String>) {
    let lists = context.scope.mcp.iter().map(|(name, config)| async move {
        let server = server(name, config, context);
        let (mut tools, mut problem) = server.list().await;
        let is_listed = |wanted: &&String| tools.iter().any(|tool| tool.name == **wanted);
        if let Some(unknown) = config.tools.iter().flatten().find(|t| !is_listed(t)) {
            problem.get_or_insert(format!("it has no tool `{unknown}`"));
        }
        tools.retain(|tool| is_offered(tool, config));
        let mut problems = Vec::from_iter(problem);
        let tools = fit_for_models(name, tools, &mut problems);
        if server.instructions().len() > MAX_INSTRUCTION_BYTES {
            problems.push("the model gets only the first 4 KiB of its instructions".into());
        }
        let named = problems.iter().map(|it| format!("MCP server {name}: {it}"));
        (tools, named.collect::<Vec<_>>())
    });
    let (specs, warnings): (Vec<_>, Vec<_>) = join_all(lists).await.into_iter().unzip();
    (specs.concat(), warnings.concat())
}

/// What the servers of these tools say about using them, as paragraphs for the system prompt.
pub fn instructions(tools: &[ToolSpec], context: &CallContext) -> String {
    let paragraph = |(name, config): (&String, &McpServer)| {
        let prefix = full_name(name, "");
        tools.iter().find(|tool| tool.name.starts_with(&prefix))?;
        let text = server(name, config, context).instructions();
        let text = &text[..text.floor_char_boundary(MAX_INSTRUCTION_BYTES)];
        (!text.is_empty()).then(|| format!("\n\nThe server of the {prefix} tools says:\n{text}"))
    };
    context.scope.mcp.iter().filter_map(paragraph).collect()
}

/// Gives each tool its full name and a schema that model servers take, or says why it is left out.
fn fit_for_models(server: &str, tools: Vec<ToolSpec>, problems: &mut Vec<String>) -> Vec<ToolSpec> {
    let (mut fit, mut names) = (Vec::new(), HashSet::new());
    for tool in tools {
        let name = full_name(server, &tool.name);
        let parameters = match names.insert(name.clone()) {
            true => schema::mend(&tool.parameters),
            false => Err(anyhow!("another tool is offered as {name}")),
        };
        match parameters {
            Ok(parameters) => fit.push(ToolSpec {
                name,
                parameters,
                ..tool
            }),
            Err(why) => problems.push(format!("the tool `{}` was left out: {why}", tool.name)),
        }
    }
    fit
}

/// How each server is, by name.
pub async fn health(context: &CallContext) -> Vec<(String, Health)> {
    let checks = context.scope.mcp.iter().map(|(name, config)| async move {
        (name.clone(), server(name, config, context).check().await)
    });
    join_all(checks).await
}

pub fn prepare(call: &Call, context: &CallContext) -> anyhow::Result<Action> {
    let find = |(name, config): (&String, &McpServer)| {
        let server = server(name, config, context);
        let mut tools = server.remembered()?.into_iter();
        let tool =
            tools.find(|it| is_offered(it, config) && full_name(name, &it.name) == call.name)?;
        Some((format!("MCP server {name}"), server, tool.name))
    };
    let found = context.scope.mcp.iter().find_map(find);
    let (label, server, tool) = found.with_context(|| format!("No tool {}.", call.name))?;
    let arguments = parse(&call.arguments).context("Wrong arguments")?;
    let subject = serde_json::to_string(&arguments)?;
    let reason = "MCP tools run outside the sandbox";
    let approval = policy::for_tool(&call.name, reason, &context.scope);
    Ok(Action::new(subject, approval, |context, _| {
        Box::pin(async move {
            // A call is never repeated, since it may have had its effect before the server died.
            let call = async { server.connect().await?.call(tool, arguments).await };
            Ok(result::to_output(call.await.context(label)?, context))
        })
    }))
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

fn server(name: &str, config: &McpServer, context: &CallContext) -> Arc<Server> {
    let servers = &context.session.shared.mcp;
    servers.get(name, config, &context.project, &context.scope.environment)
}

fn is_offered(tool: &ToolSpec, config: &McpServer) -> bool {
    (config.tools.as_ref()).is_none_or(|names| names.contains(&tool.name))
}
