//! An agent's run as the text that a model reads and writes.

use std::ops::Range;

use serde::Deserialize;
use serde_json::{Map, Value, json};

pub type Token = u32;

/// A question, or one step of the model.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub question: Option<String>,
    pub reasoning: Option<String>,
    pub text: Option<String>,
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Call {
    pub name: String,
    pub arguments: Map<String, Value>,
    pub output: String,
}

/// How a model writes a call. JSON escapes what it quotes, so less of it repeats what was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    Json,
    Xml,
}

/// What the model reads before a step, and what it then writes.
#[derive(Debug, PartialEq)]
pub struct Exchange {
    pub read: String,
    pub written: String,
}

#[derive(Clone, Debug, Default)]
pub struct Script {
    pub tokens: Vec<Token>,
    /// The places that the model wrote, in order. None is empty.
    pub steps: Vec<Range<usize>>,
}

impl Markup {
    pub fn of_template(template: &str) -> Self {
        match template.contains("<parameter=") {
            true => Self::Xml,
            false => Self::Json,
        }
    }

    fn write(self, call: &Call) -> String {
        let parameter = |(key, value): (&String, &Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            format!("<parameter={key}>\n{text}\n</parameter>\n")
        };
        let body = match self {
            Self::Json => json!({"name": call.name, "arguments": call.arguments}).to_string(),
            Self::Xml => {
                let parameters = String::from_iter(call.arguments.iter().map(parameter));
                format!("<function={}>\n{parameters}</function>", call.name)
            }
        };
        format!("<tool_call>\n{body}\n</tool_call>")
    }
}

/// Every model gets the same plain frame: some templates leave calls out, or rewrite old steps.
pub fn exchanges(entries: &[Entry], markup: Markup) -> Vec<Exchange> {
    let (mut exchanges, mut unread) = (Vec::new(), String::new());
    let present = |text: &Option<String>| text.clone().filter(|it| !it.trim().is_empty());
    for entry in entries {
        if let Some(question) = &entry.question {
            unread += &format!("\n\nUser:\n{question}");
        }
        let reasoning = present(&entry.reasoning).map(|it| format!("<think>\n{it}\n</think>"));
        let prose = reasoning.into_iter().chain(present(&entry.text));
        let parts = Vec::from_iter(prose.chain(entry.calls.iter().map(|it| markup.write(it))));
        if !parts.is_empty() {
            exchanges.push(Exchange {
                read: std::mem::take(&mut unread) + "\n\nAssistant:\n",
                written: parts.join("\n\n"),
            });
        }
        for call in &entry.calls {
            unread += &format!("\n\n<tool_response>\n{}\n</tool_response>", call.output);
        }
    }
    exchanges
}

impl Script {
    pub fn push(&mut self, read: &[Token], written: &[Token]) {
        self.tokens.extend(read);
        let start = self.tokens.len();
        self.tokens.extend(written);
        if !written.is_empty() {
            self.steps.push(start..self.tokens.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_read_before_the_next_step() {
        let run = json!([
            {"question": "Why?"},
            {"reasoning": null, "calls": [{"name": "bash", "arguments": {"command": "a\nb"}, "output": "c"}]},
            {"reasoning": "Hm.", "text": "So."},
        ]);
        let entries: Vec<Entry> = serde_json::from_value(run).unwrap();
        let [first, second] = &exchanges(&entries, Markup::Xml)[..] else {
            panic!("there are two steps");
        };
        assert!(first.read.contains("Why?") && first.written.contains("=command>\na\nb\n<"));
        assert!(second.read.contains("<tool_response>\nc\n"));
        assert_eq!(second.written, "<think>\nHm.\n</think>\n\nSo.");
        let quoted = &exchanges(&entries, Markup::Json)[0].written;
        assert!(quoted.contains(r#""a\nb""#));
    }
}
