//! What the simulator needs to know about a chat request.

use mm_tests::{
    Dialect,
    template::{Written, content, list},
};
use serde_json::Value;

pub struct Chat<'a>(pub &'a Value);

impl Chat<'_> {
    /// The peers say so in a system prompt of its own, and mm at the end of its live prompt.
    pub fn asks_for_summary(&self) -> bool {
        let has =
            |message: Option<&Value>, words| message.is_some_and(|m| content(m).contains(words));
        let last_asking = self.messages().iter().rfind(|it| it["role"] != "assistant");
        has(self.messages().first(), "You are a context summarization")
            || has(last_asking, "Summarise this conversation")
    }

    /// The start of an answer, if the request ends in one.
    pub fn begun(&self) -> String {
        let last = self.messages().last();
        last.filter(|it| it["role"] == "assistant")
            .map_or_else(String::new, content)
    }

    pub fn result_of(&self, call_id: &str) -> Option<String> {
        let result = self
            .messages()
            .iter()
            .find(|message| message["tool_call_id"] == call_id);
        result.map(content)
    }

    /// The length of the conversation, without system prompt, tools and reasoning.
    pub fn history_bytes(&self) -> usize {
        let history = self
            .messages()
            .iter()
            .filter(|message| message["role"] != "system");
        let history = history.map(|message| Written {
            reasoning: String::new(),
            ..Written::from_message(message, Dialect::LlamaCpp)
        });
        history.map(|written| written.render().len()).sum()
    }

    fn messages(&self) -> &[Value] {
        list(&self.0["messages"])
    }
}
