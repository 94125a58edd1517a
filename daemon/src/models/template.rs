//! Learns what a chat template does by having the server render a small conversation.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{failure::Failure, http::Endpoint, manner::Manner};
use crate::core::{
    chat::{Call, Message, Reasoning, ReasoningField, Reply, ToolSpec},
    context::slices::common_prefix,
};

/// The variables by which templates are told to keep the reasoning of earlier turns.
const KEEPERS: [(&str, bool); 6] = [
    ("preserve_thinking", true),
    ("clear_thinking", false),
    ("truncate_history_thinking", false),
    ("drop_thinking", false),
    ("keep_past_thinking", true),
    ("preserved_thinking", true),
];

// Words to look for in what is rendered.
const SYSTEM: &str = "mmSystem";
const TOOL: &str = "mmTool";
const THOUGHT: &str = "mmThought";
const ANSWER: &str = "mmAnswer";
const QUESTIONS: [&str; 2] = ["mmFirstQuestion", "mmNextQuestion"];
/// An id as mm makes them and one as servers do, each with its argument and its result.
const CALLS: [[&str; 3]; 2] = [
    ["call4_0", "mmFirstCall", "mmFirstResult"],
    [
        "Zk3vQ8rT1xYb7NcW2mHs9LpD4fGa6JeU",
        "mmOtherCall",
        "mmOtherResult",
    ],
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub carries_tools: bool,
    /// The least change with which it shows calls and results.
    pub manner: Manner,
    pub reasoning: EarlierReasoning,
    /// The tools or the system prompt stand before the latest question, so each question moves them.
    pub moves_tools: bool,
    pub stamps_date: bool,
    /// Turning reasoning off changes the start of the prompt.
    pub switch_rewrites_prefix: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum EarlierReasoning {
    #[default]
    NeverShown,
    /// The next question takes it out.
    Dropped,
    Kept,
    /// Kept if this variable has this value.
    KeptBy(&'static str, bool),
}

/// The server gave no verdict on the template, so it is asked again next time.
pub(super) struct NoVerdict;

struct Trials<'a> {
    endpoint: &'a Endpoint,
    model: &'a str,
    manner: Manner,
    has_tools: bool,
}

impl Endpoint {
    /// The text that the model would read for this chat request.
    pub async fn render(&self, model: &str, body: &Value) -> Result<String, Failure> {
        let lacking = || Failure::refused(501, "the server does not show the prompt");
        let base = self.provider.engine.ok_or_else(lacking)?;
        let url = self.route(base, model) + "apply-template";
        let reply = self.look_up(&url, Some(body)).await?;
        reply["prompt"]
            .as_str()
            .map(String::from)
            .ok_or_else(lacking)
    }

    /// `None` if the server renders nothing.
    pub async fn learn_template(&self, model: &str) -> Result<Option<Template>, NoVerdict> {
        let mut trials = Trials {
            endpoint: self,
            model,
            manner: Manner::default(),
            has_tools: true,
        };
        let Some(opening) = trials.settle_opening().await? else {
            return Ok(None);
        };
        trials.has_tools &= opening.contains(TOOL);
        let turn = trials.settle_calls().await?;
        // Mistral Nemo's shows the system prompt only while a question is the last message.
        trials.manner.no_system |= !turn.is_empty() && !turn.contains(SYSTEM);
        let next = trials.render(Part::NextTurn, Map::new()).await?;
        let switch = self.provider.reasoning_switch(false);
        let unthinking = trials.render(Part::NextTurn, switch).await?;
        let (question, answer) = (next.find(QUESTIONS[0]), next.find(ANSWER));
        let year = jiff::Zoned::now().year().to_string();
        Ok(Some(Template {
            carries_tools: trials.has_tools,
            manner: trials.manner,
            reasoning: trials.reasoning(&turn, &next).await?,
            moves_tools: [TOOL, SYSTEM]
                .iter()
                .any(|word| answer.is_some() && next.find(word) > answer),
            stamps_date: opening.contains(&year),
            switch_rewrites_prefix: !unthinking.is_empty()
                && Some(common_prefix(&next, &unthinking)) < question,
        }))
    }
}

/// How far the conversation goes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Part {
    Question,
    Results,
    NextTurn,
}

impl Trials<'_> {
    /// Finds out whether it takes tools and a system prompt.
    async fn settle_opening(&mut self) -> Result<Option<String>, NoVerdict> {
        for (has_tools, no_system) in [(true, false), (true, true), (false, false), (false, true)] {
            (self.has_tools, self.manner.no_system) = (has_tools, no_system);
            let text = self.render(Part::Question, Map::new()).await?;
            if text.contains(SYSTEM) {
                return Ok(Some(text));
            }
        }
        Ok(None)
    }

    /// Takes the first manner in which two calls and their results all show.
    async fn settle_calls(&mut self) -> Result<String, NoVerdict> {
        let base = self.manner;
        let manners = [
            base,
            Manner {
                short_ids: true,
                ..base
            },
            Manner {
                one_call: true,
                ..base
            },
            Manner {
                short_ids: true,
                one_call: true,
                ..base
            },
            Manner {
                calls_in_text: true,
                ..base
            },
        ];
        let tried = if self.has_tools { &manners[..] } else { &[] };
        for &manner in tried {
            self.manner = manner;
            let text = self.render(Part::Results, Map::new()).await?;
            if CALLS
                .iter()
                .all(|[_, call, result]| text.contains(call) && text.contains(result))
            {
                return Ok(text);
            }
        }
        self.manner = Manner {
            plain_history: true,
            ..base
        };
        self.render(Part::Results, Map::new()).await
    }

    async fn reasoning(&self, turn: &str, next: &str) -> Result<EarlierReasoning, NoVerdict> {
        if next.contains(THOUGHT) {
            return Ok(EarlierReasoning::Kept);
        }
        if !turn.contains(THOUGHT) {
            return Ok(EarlierReasoning::NeverShown);
        }
        let keeps = async |keepers: &[(&str, bool)]| {
            let variables = keepers
                .iter()
                .map(|&(name, value)| (name.to_owned(), value.into()));
            let variables = Value::Object(variables.collect());
            let more = Map::from_iter([("chat_template_kwargs".to_owned(), variables)]);
            Ok(self.render(Part::NextTurn, more).await?.contains(THOUGHT))
        };
        if keeps(&KEEPERS).await? {
            for (name, value) in KEEPERS {
                if keeps(&[(name, value)]).await? {
                    return Ok(EarlierReasoning::KeptBy(name, value));
                }
            }
        }
        Ok(EarlierReasoning::Dropped)
    }

    /// Empty if the template refuses. `body` has any further keys of the request.
    async fn render(&self, part: Part, mut body: Map<String, Value>) -> Result<String, NoVerdict> {
        let messages = self.manner.spell(conversation(part));
        let messages = messages.iter().map(|message| message.to_wire());
        body.insert("model".into(), self.model.into());
        body.insert("messages".into(), messages.collect());
        if self.has_tools {
            body.insert("tools".into(), json!([tool().to_wire()]));
        }
        match self.endpoint.render(self.model, &body.into()).await {
            Ok(text) => Ok(text),
            Err(
                Failure::Refused {
                    status: 400 | 404 | 405 | 422 | 500 | 501,
                    ..
                }
                | Failure::NoTools(_),
            ) => Ok(String::new()),
            Err(_) => Err(NoVerdict),
        }
    }
}

fn tool() -> ToolSpec {
    let path = json!({"type": "string", "description": "A file"});
    ToolSpec {
        name: "look".into(),
        other_names: "",
        description: TOOL.into(),
        parameters: json!({"type": "object", "properties": {"path": path}, "required": ["path"]}),
    }
}

fn conversation(part: Part) -> Vec<Arc<Message>> {
    let question = |number: usize| Message::User(QUESTIONS[number].to_owned().into());
    let mut messages = vec![Message::System(SYSTEM.into()), question(0)];
    if part >= Part::Results {
        let calls = CALLS.map(|[id, path, _]| Call {
            id: id.into(),
            name: tool().name,
            arguments: json!({"path": path}).to_string(),
        });
        messages.push(Message::Assistant(Reply {
            // Some templates show calls only in an answer without text.
            text: "Looking.".into(),
            reasoning: Some(Reasoning {
                field: ReasoningField::ReasoningContent,
                text: THOUGHT.into(),
            }),
            calls: calls.into(),
        }));
        messages.extend(CALLS.map(|[id, _, result]| Message::Tool {
            call_id: id.into(),
            content: result.to_owned().into(),
        }));
    }
    if part == Part::NextTurn {
        let answer = Reply {
            text: ANSWER.into(),
            ..Reply::default()
        };
        messages.extend([Message::Assistant(answer), question(1)]);
    }
    messages.into_iter().map(Arc::new).collect()
}

impl Template {
    /// Each habit that a user would notice, in words.
    pub fn describe(self) -> Vec<String> {
        let reasoning = match self.reasoning {
            EarlierReasoning::NeverShown => "shows no earlier reasoning".into(),
            EarlierReasoning::Dropped => "drops a turn's reasoning at the next question".into(),
            EarlierReasoning::Kept => "keeps earlier reasoning".into(),
            EarlierReasoning::KeptBy(name, value) => {
                format!("keeps earlier reasoning, since mm sets {name} to {value}")
            }
        };
        let others = [
            (self.moves_tools, "moves the tools to the latest question"),
            (
                self.stamps_date,
                "writes the date, so a cache lasts for the day",
            ),
            (
                self.switch_rewrites_prefix,
                "says at the top whether to reason",
            ),
        ];
        let others = others.into_iter().filter(|&(has, _)| has);
        [reasoning]
            .into_iter()
            .chain(others.map(|(_, words)| words.into()))
            .collect()
    }
}
