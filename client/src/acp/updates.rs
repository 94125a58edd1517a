//! Turns a session's log into the updates that an editor draws.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{self as acp, SessionUpdate};
use mm_proto::v1::{Action, AnswerEnd, Event, Session, ToolStatus, event::Kind};

use super::tool_call;
use crate::{
    export::fenced,
    item::{Item, extend_output},
    render::undo,
};

#[derive(Default)]
pub struct Updates {
    /// The calls that have been announced and have not finished, by the model's id.
    calls: HashMap<String, Call>,
    title: String,
    usage: (u32, u32),
}

struct Call {
    id: acp::ToolCallId,
    output: String,
}

impl Updates {
    pub fn of(&mut self, item: &Item) -> Vec<SessionUpdate> {
        let mut updates = Vec::new();
        match item {
            Item::Event(event) => self.event(event, &mut updates),
            Item::Delta(delta) => {
                if !delta.reasoning.is_empty() {
                    updates.push(SessionUpdate::AgentThoughtChunk(chunk(&delta.reasoning)));
                }
                if !delta.text.is_empty() {
                    updates.push(message(&delta.text));
                }
            }
            Item::ToolOutput(output) => {
                if let Some(call) = self.calls.get_mut(&output.call_id) {
                    extend_output(&mut call.output, output);
                    let fields = acp::ToolCallUpdateFields::new()
                        .content(vec![fenced("", &call.output).into()]);
                    updates.push(update(call.id.clone(), fields));
                }
            }
            Item::Session(session) => self.session(session, &mut updates),
            Item::Disconnected => {}
        }
        updates
    }

    /// The call as the editor knows it, for a permission request.
    pub fn announced(&self, action: &Action) -> Option<acp::ToolCall> {
        let call = self.calls.get(&action.call_id)?;
        Some(tool_call::describe(call.id.clone(), action))
    }

    fn event(&mut self, event: &Event, updates: &mut Vec<SessionUpdate>) {
        let Some(kind) = &event.kind else { return };
        let mut announce = |action: &Option<Action>| {
            let action = action.clone().unwrap_or_default();
            let call = self.calls.entry(action.call_id.clone()).or_insert_with(|| {
                // Models use the same ids again, but editors need one for each call of a session.
                let id = acp::ToolCallId::new(format!("call-{}", event.number));
                updates.push(SessionUpdate::ToolCall(tool_call::describe(
                    id.clone(),
                    &action,
                )));
                Call {
                    id,
                    output: String::new(),
                }
            });
            (call.id.clone(), action)
        };
        let next = match kind {
            Kind::Asked(it) => {
                let text = it.question.as_ref().map_or("", |question| &question.text);
                SessionUpdate::UserMessageChunk(chunk(text))
            }
            Kind::Answer(it) if it.end() == AnswerEnd::Discarded => {
                aside("That answer broke off and was discarded.")
            }
            Kind::ApprovalAsked(it) => {
                announce(&it.action);
                return;
            }
            Kind::ToolStarted(it) => {
                let fields =
                    acp::ToolCallUpdateFields::new().status(acp::ToolCallStatus::InProgress);
                update(announce(&it.action).0, fields)
            }
            Kind::ToolFinished(it) => {
                let (id, action) = announce(&it.action);
                self.calls.remove(&action.call_id);
                let (status, mut content) = match it.status() {
                    ToolStatus::Ok => (
                        acp::ToolCallStatus::Completed,
                        tool_call::describe(id.clone(), &action).content,
                    ),
                    _ => (acp::ToolCallStatus::Failed, Vec::new()),
                };
                if content.is_empty() {
                    content.push(fenced("", &it.output).into());
                }
                update(
                    id,
                    acp::ToolCallUpdateFields::new()
                        .status(status)
                        .content(content),
                )
            }
            Kind::TurnEnded(it) if !it.message.is_empty() => aside(&it.message),
            Kind::Notice(it) => aside(&it.text),
            Kind::Compacted(it) if !it.background => aside(&format!(
                "Compacted from {} to {} tokens.",
                it.tokens_before, it.tokens_after
            )),
            Kind::CommandRan(it) => {
                let transcript = fenced("console", &format!("$ {}\n{}", it.command, it.output));
                SessionUpdate::UserMessageChunk(chunk(&transcript))
            }
            Kind::Undone(it) | Kind::Redone(it) => aside(&undo::text(it)),
            _ => return,
        };
        updates.push(next);
    }

    fn session(&mut self, session: &Session, updates: &mut Vec<SessionUpdate>) {
        if session.title != self.title {
            self.title.clone_from(&session.title);
            let info = acp::SessionInfoUpdate::new().title(session.title.clone());
            updates.push(SessionUpdate::SessionInfoUpdate(info));
        }
        let usage = (session.context_tokens, session.window);
        if session.window > 0 && usage != self.usage {
            self.usage = usage;
            updates.push(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(
                usage.0.into(),
                usage.1.into(),
            )));
        }
    }
}

pub fn message(text: &str) -> SessionUpdate {
    SessionUpdate::AgentMessageChunk(chunk(text))
}

/// Words of mm's own, set apart from the model's.
pub fn aside(text: &str) -> SessionUpdate {
    message(&format!("\n\n{}\n\n", crate::export::quoted(text)))
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}

fn update(id: acp::ToolCallId, fields: acp::ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id, fields))
}
