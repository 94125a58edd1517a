//! Turns a conversation into what is sent, and accounts for its size.

use std::sync::Arc;

use super::{Conversation, Entry, Kind, Weight};
use crate::core::{
    calls,
    chat::{Content, Message, Prompt, Reply, ToolSpec},
    event::ToolStyle,
};

impl Conversation {
    pub fn prompt(&self) -> Prompt {
        let Some(setup) = &self.setup else {
            return Prompt::default();
        };
        let mut messages = vec![Arc::new(Message::System(setup.system.clone()))];
        if setup.style == ToolStyle::Native {
            messages.extend(self.entries.iter().map(|entry| entry.message.clone()));
            let tools = setup.tools.clone();
            return Prompt { messages, tools };
        }
        let both_results = |a: &Entry, b: &Entry| a.kind == Kind::Result && b.kind == a.kind;
        messages.extend(self.entries.chunk_by(both_results).map(as_text));
        let tools = Arc::default();
        Prompt { messages, tools }
    }

    /// Estimated tokens by kind of content. `group` names the part that a tool counts towards.
    pub fn parts(&self, group: impl Fn(&ToolSpec) -> String) -> Vec<(String, u32)> {
        let mut parts: Vec<(String, Weight)> = Vec::new();
        let mut add = |name: &str, weight| match parts.iter_mut().find(|(part, _)| part == name) {
            Some((_, total)) => *total = *total + weight,
            None => parts.push((name.to_owned(), weight)),
        };
        if let Some(setup) = &self.setup {
            let mut system = Weight::of_text(&setup.system);
            for tool in setup.tools.iter() {
                add(&group(tool), Weight::of_tool(tool));
                if setup.style == ToolStyle::Text {
                    system = system - Weight::of_tool(tool);
                }
            }
            add("system prompt", system);
        }
        for entry in &self.entries {
            let name = match entry.kind {
                Kind::Opening => "summary",
                Kind::Question | Kind::Aside => "questions and notes",
                Kind::Answer | Kind::Bridge => "answers",
                Kind::Result => "tool results",
            };
            add(name, entry.weight);
        }
        // Scaled so that the parts add up to the counted size.
        let scale = f64::from(self.tokens()) / f64::from(self.gauge.estimate(self.weight()).max(1));
        let tokens = |weight| (f64::from(self.gauge.estimate(weight)) * scale) as u32;
        let parts = parts.into_iter();
        parts.map(|(name, weight)| (name, tokens(weight))).collect()
    }
}

/// One entry, or a run of results, for a template that knows neither calls nor results.
fn as_text(group: &[Entry]) -> Arc<Message> {
    let first = &group[0];
    match &*first.message {
        Message::Assistant(reply) if !reply.calls.is_empty() => {
            let calls = reply.calls.iter().map(calls::as_text);
            let spelled = || reply.text.clone() + &calls.collect::<Vec<_>>().join("\n");
            let written = first.with_calls.as_deref();
            Arc::new(Message::Assistant(Reply {
                text: written.map_or_else(spelled, str::to_owned),
                reasoning: reply.reasoning.clone(),
                calls: Vec::new(),
            }))
        }
        Message::Tool { .. } => {
            let mut all = Content::default();
            for content in group.iter().filter_map(|entry| entry.message.content()) {
                all.text += &format!("<tool_response>\n{}\n</tool_response>\n", content.text);
                all.images.extend_from_slice(&content.images);
            }
            Arc::new(Message::User(all))
        }
        _ => first.message.clone(),
    }
}
