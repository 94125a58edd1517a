//! Shows an editor the calls that the model is still writing.

use std::collections::BTreeMap;

use agent_client_protocol::v1::schema::{
    self as acp, SessionUpdate, ToolCallStatus, ToolCallUpdateFields,
};
use mm_proto::v1::{Action, CallDelta, ToolCall};

use super::tool_call::{describe, update};
use crate::{export::fenced, item::extend_output};

#[derive(Default)]
pub struct Writing {
    /// The editor's ids for the calls of this answer, by their index.
    ids: BTreeMap<u32, acp::ToolCallId>,
    /// The latest call's index, its argument, and the end of that argument's text.
    latest: (u32, String, String),
}

impl Writing {
    /// `last_event` makes the call's id unique in its session.
    pub fn push(&mut self, delta: &CallDelta, last_event: u64) -> SessionUpdate {
        let (index, argument, text) = &mut self.latest;
        if (*index, &*argument) != (delta.index, &delta.argument) {
            (*index, *argument, *text) = (delta.index, delta.argument.clone(), String::new());
        }
        extend_output(text, &delta.text);
        let id = acp::ToolCallId::new(format!("call-{last_event}-{index}"));
        let is_new = !self.ids.contains_key(index);
        let id = self.ids.entry(*index).or_insert(id).clone();
        let action = Action {
            tool: delta.tool.clone(),
            subject: delta.path.clone(),
            ..Action::default()
        };
        let content = (!text.is_empty()).then(|| fenced("", text).into());
        let call = describe(id, &action).content(Vec::from_iter(content));
        match is_new {
            true => SessionUpdate::ToolCall(call),
            false => SessionUpdate::ToolCallUpdate(call.into()),
        }
    }

    /// Pairs the model's ids of `calls` with the editor's, and fails what turned out to be no call.
    pub fn finish(
        &mut self,
        calls: &[ToolCall],
        updates: &mut Vec<SessionUpdate>,
    ) -> Vec<(String, acp::ToolCallId)> {
        let mut pairs = Vec::new();
        for (index, id) in std::mem::take(self).ids {
            let failed = ToolCallUpdateFields::new().status(ToolCallStatus::Failed);
            match calls.get(index as usize) {
                Some(call) => pairs.push((call.id.clone(), id)),
                None => updates.push(update(id, failed)),
            }
        }
        pairs
    }
}
