//! What a session would send next: its size by part, and the request itself.

use mm_proto::v1 as pb;

use crate::{agent::idle, core::error::Result, models::Model, session::Session, tools};

pub async fn parts(session: &Session, model: &Model) -> Result<pb::GetContextResponse> {
    let conversation = session.workspace().next_conversation(model).await?;
    let parts = conversation.parts(|tool| match tools::mcp_server_of(&tool.name) {
        Some(server) => format!("MCP {server}"),
        None => "built-in tools".into(),
    });
    let parts = parts
        .into_iter()
        .map(|(name, tokens)| pb::ContextPart { name, tokens });
    Ok(pb::GetContextResponse {
        window: model.window().unwrap_or(0),
        tokens: conversation.tokens(),
        compacts_at: idle::threshold(session.log(), model).unwrap_or(0),
        parts: parts.collect(),
    })
}

pub async fn next_request(session: &Session, model: &Model) -> Result<pb::GetNextRequestResponse> {
    let prompt = session.workspace().next_conversation(model).await?.prompt();
    let body = model.body(&model.request(&prompt)).to_string();
    Ok(pb::GetNextRequestResponse { body })
}
