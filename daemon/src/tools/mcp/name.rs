//! The names under which the tools of MCP servers are offered: `SERVER__TOOL`.

const SEPARATOR: &str = "__";

/// The server that offers a tool, unless the tool is built in.
pub fn mcp_server_of(tool: &str) -> Option<&str> {
    tool.split_once(SEPARATOR).map(|(server, _)| server)
}

/// Made of the characters that every model server accepts in a name.
pub fn full_name(server: &str, tool: &str) -> String {
    let is_other = |c: char| !c.is_ascii_alphanumeric() && c != '-';
    let words: Vec<_> = server.split(is_other).filter(|w| !w.is_empty()).collect();
    let (server, tool) = (words.join("_"), tool.replace(is_other, "_"));
    format!("{server}{SEPARATOR}{tool}")
}

/// What [`mcp_server_of`] gives for this server's tools.
pub fn mcp_prefix(server: &str) -> String {
    let name = full_name(server, "tool");
    mcp_server_of(&name).unwrap_or_default().into()
}
