//! Turns a conversation into what is sent, and accounts for its size.

use std::sync::Arc;

use super::{Conversation, Entry, Kind, Weight};
use crate::core::{
    calls,
    chat::{Message, Prompt, ToolSpec},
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
        messages.extend(self.entries.chunk_by(both_results).map(|run| {
            let messages = Vec::from_iter(run.iter().map(|entry| entry.message.clone()));
            calls::without_calls(&messages, run[0].with_calls.as_deref())
        }));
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
