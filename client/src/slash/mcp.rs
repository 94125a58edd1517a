//! `/mcp`.

use anyhow::Result;
use mm_proto::v1::McpServerReport;

use crate::{
    json::word,
    render::{
        safe,
        usage::{count, plural},
    },
    session::SessionHandle,
};

pub async fn report(session: &SessionHandle) -> Result<String> {
    let servers = session.mcp_servers().await?;
    Ok(match servers.is_empty() {
        true => "There is no MCP server. The setting `mcp` adds one.".into(),
        false => Vec::from_iter(servers.iter().map(entry)).join("\n"),
    })
}

fn entry(server: &McpServerReport) -> String {
    let (name, state) = (safe::line(&server.name), word(server.state().as_str_name()));
    let mut text = format!("{name}: {state}");
    if !server.tools.is_empty() {
        let (tools, tokens) = (plural(server.tools.len(), "tool"), count(server.tokens));
        text += &format!(" · {tools} · about {tokens} tokens");
    }
    if !server.problem.is_empty() {
        text += &format!("\n  {}", safe::line(&server.problem));
    }
    if server.outdated {
        text += "\n  This session began with other tools. /reload adopts these.";
    }
    text
}
