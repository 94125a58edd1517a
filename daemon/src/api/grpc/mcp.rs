//! How a session's MCP servers are, and what they cost.

use mm_proto::v1::{McpServerReport, McpServerState};

use crate::{
    agent::Workspace,
    config::Environment,
    core::{chat::ToolSpec, error::Result},
    tools::{Health, mcp_prefix, mcp_server_of},
};

pub async fn reports(
    workspace: &Workspace,
    environment: &Environment,
) -> Result<Vec<McpServerReport>> {
    let scope = workspace.scope(&workspace.settings(environment)?, workspace.budget())?;
    let servers = workspace.toolbox().mcp_health(&scope).await;
    let (listed, _) = workspace.toolbox().specs(&scope).await;
    let (gauge, setup) = (workspace.log().gauge(), workspace.log().setup());
    let reports = servers.into_iter().map(|(name, health)| {
        let prefix = mcp_prefix(&name);
        let is_own = |tool: &&ToolSpec| mcp_server_of(&tool.name) == Some(&*prefix);
        let names = |all: &[ToolSpec]| {
            Vec::from_iter(all.iter().filter(is_own).map(|tool| tool.name.clone()))
        };
        let cost = |tool: &ToolSpec| gauge.estimate_text(&tool.to_wire().to_string());
        let (state, problem) = match health {
            Health::Connected => (McpServerState::Connected, String::new()),
            Health::Starting => (McpServerState::Starting, String::new()),
            Health::Failed(problem) => (McpServerState::Failed, problem),
        };
        let tools = names(&listed);
        McpServerReport {
            name,
            state: state.into(),
            problem,
            tokens: listed.iter().filter(is_own).map(cost).sum(),
            outdated: setup.as_ref().is_some_and(|it| names(&it.tools) != tools),
            tools,
        }
    });
    Ok(reports.collect())
}
