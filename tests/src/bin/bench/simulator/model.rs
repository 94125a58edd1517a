//! What the simulated model says: the next step of the script, or a summary.

use mm_tests::{
    Dialect,
    template::{Written, tokens},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::chat::Chat;
use crate::{
    agents::{Call, Name},
    filler::Filler,
};

const SUMMARY_TOKENS: u32 = 500;

/// One answer of the model.
#[derive(Clone, Debug)]
pub struct Step {
    pub reasoning: String,
    pub text: String,
    pub call: Option<Call>,
    /// What the call prints, if that is the same for every agent.
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// A step of the script that calls a tool.
    Call,
    /// The last step of a turn.
    Answer,
    Summary,
    Preread,
    /// The agent prompts the model although the question has been answered.
    #[default]
    Unasked,
}

#[derive(Default)]
pub struct Reply {
    pub purpose: Purpose,
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<Value>,
    /// The tokens of the question or tool output that it answers.
    pub input: usize,
    /// Whether the agent left out some of the last tool output.
    pub output_cut: bool,
}

impl Reply {
    pub fn plain(purpose: Purpose, text: impl Into<String>) -> Self {
        Self {
            purpose,
            text: text.into(),
            ..Self::default()
        }
    }

    pub fn written(&self) -> String {
        let message = json!({"reasoning_content": self.reasoning, "content": self.text, "tool_calls": self.calls});
        Written::from_message(&message, Dialect::LlamaCpp).render()
    }
}

pub struct Model {
    agent: Name,
    question: String,
    steps: Vec<Step>,
    done: usize,
    calls_made: usize,
    filler: Filler,
}

impl Model {
    pub fn new(agent: Name) -> Self {
        let filler = Filler::new(0);
        Self {
            agent,
            question: String::new(),
            steps: Vec::new(),
            done: 0,
            calls_made: 0,
            filler,
        }
    }

    pub fn expect(&mut self, question: &str, steps: &[Step]) {
        (self.question, self.steps, self.done) = (question.into(), steps.into(), 0);
    }

    pub fn reply(&mut self, chat: &Chat, prompt: &str) -> Reply {
        if chat.asks_for_summary() {
            let begun = tokens(&chat.begun()) as u32;
            let rest = SUMMARY_TOKENS.saturating_sub(begun).max(1);
            let gap = if begun > 0 { " " } else { "" };
            let text = gap.to_owned() + &self.filler.prose(rest..rest);
            return Reply::plain(Purpose::Summary, text);
        }
        let asked = self.done > 0 || prompt.contains(&self.question);
        let Some(step) = self.steps.get(self.done).filter(|_| asked) else {
            return Reply::plain(Purpose::Unasked, "There is nothing left to do.");
        };
        let mut reply = Reply::plain(Purpose::Answer, &step.text);
        reply.reasoning.clone_from(&step.reasoning);
        if let Some(call) = &step.call {
            let (name, arguments) = call.for_agent(self.agent);
            let function = json!({"name": name, "arguments": arguments.to_string()});
            let id = call_id(self.calls_made + 1);
            reply
                .calls
                .push(json!({"index": 0, "id": id, "type": "function", "function": function}));
            reply.purpose = Purpose::Call;
        }
        reply.input = match self.done.checked_sub(1) {
            None => tokens(&self.question),
            Some(last) => {
                let output = &self.steps[last].output;
                let sent = chat
                    .result_of(&call_id(self.calls_made))
                    .unwrap_or_default();
                reply.output_cut = !output.lines().all(|line| sent.contains(line.trim()));
                tokens(&sent)
            }
        };
        reply
    }

    /// Moves on in the script, once a reply has been written to its end.
    pub fn delivered(&mut self, reply: &Reply) {
        self.done += usize::from(matches!(reply.purpose, Purpose::Call | Purpose::Answer));
        self.calls_made += reply.calls.len();
    }
}

fn call_id(number: usize) -> String {
    format!("call_{number}")
}
