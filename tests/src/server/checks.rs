//! The invariants that every test gets: requests only grow, and the history is always sendable.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    Dialect, Request,
    request::{content, role, string},
    template::Written,
};

/// Words by which a message shows that a compaction made or changed it.
const COMPACTED: [&str; 3] = [
    "Summary of the conversation so far",
    "Older turns were left out",
    "[shortened to save room",
];
/// Stands in for the answer of a turn that had none.
const NO_ANSWER: &str = "(no answer)";

#[derive(Default)]
pub struct Checks {
    pub violations: Vec<String>,
    /// How many more requests may fail to extend their conversation.
    pub new_prefixes: usize,
    /// A request may begin a conversation, or go on from any earlier answer.
    pub several_conversations: bool,
    /// A request may ask for a summary, or show a new compaction.
    pub compactions: bool,
    /// The latest request and its index.
    previous: Option<(Request, usize)>,
    /// Each request's answer, once all of it has gone out and if it must come back.
    answers: Vec<Option<Written>>,
    /// The indices of the requests that have each hash.
    requests: HashMap<u64, Vec<usize>>,
    /// The hash of every prefix of every request.
    prefixes: HashSet<u64>,
}

/// Raw text, since parsed JSON would hide a change in key order or spacing.
#[derive(Default, Deserialize)]
struct Raw<'a> {
    #[serde(borrow)]
    messages: Vec<&'a RawValue>,
    #[serde(borrow)]
    tools: Option<&'a RawValue>,
}

impl Checks {
    /// Checks a chat request, and returns its index.
    pub fn chat(&mut self, request: &Request, dialect: Dialect) -> usize {
        let index = self.answers.len();
        self.answers.push(None);
        self.sendable(request, dialect);
        let hashes = prefix_hashes(request);
        // A compaction that also changes the model, the tools or the system prompt is a new prefix.
        let head = usize::from(request.roles().first() == Some(&"system"));
        let may_compact = self.compactions && self.prefixes.contains(&hashes[head]);
        if may_compact && request.asks_for_summary() {
            return index;
        }
        if let Err(fault) = self.continues(request, &hashes, dialect)
            && !(may_compact && self.shows_new_compaction(request, &hashes))
        {
            match self.new_prefixes.checked_sub(1) {
                Some(left) => self.new_prefixes = left,
                None => self.violations.push(format!("request {index}: {fault}")),
            }
        }
        self.previous = Some((request.clone(), index));
        let whole = hashes[hashes.len() - 1];
        self.requests.entry(whole).or_default().push(index);
        self.prefixes.extend(hashes);
        index
    }

    fn continues(&self, request: &Request, hashes: &[u64], dialect: Dialect) -> Result<(), String> {
        let Some((previous, index)) = &self.previous else {
            return Ok(());
        };
        if self.several_conversations && self.has_known_history(request, hashes, dialect) {
            return Ok(());
        }
        begins_with(request, previous)?;
        let Some(answer) = &self.answers[*index] else {
            return Ok(());
        };
        let sent = request.messages().get(previous.messages().len());
        let sent = sent.map(|message| format!("{:?}", Written::from_message(message, dialect)));
        same("the answer", Some(&format!("{answer:?}")), sent.as_deref())
    }

    /// Whether it holds no answer yet, or up to its last one is an earlier request and its answer.
    fn has_known_history(&self, request: &Request, hashes: &[u64], dialect: Dialect) -> bool {
        let is_answer = |it: &Value| role(it) == "assistant" && content(it) != NO_ANSWER;
        let Some(at) = request.messages().iter().rposition(is_answer) else {
            return true;
        };
        let sent = Written::from_message(&request.messages()[at], dialect);
        let fits = |&index: &usize| self.answers[index].as_ref().is_none_or(|it| *it == sent);
        let mut earlier = self.requests.get(&hashes[at]).into_iter().flatten();
        self.prefixes.contains(&hashes[at + 1]) || earlier.any(fits)
    }

    fn shows_new_compaction(&self, request: &Request, hashes: &[u64]) -> bool {
        let is_compacted = |it: &Value| COMPACTED.iter().any(|words| content(it).contains(words));
        let last = request.messages().iter().rposition(is_compacted);
        last.is_some_and(|at| !self.prefixes.contains(&hashes[at + 1]))
    }

    pub fn sendable(&mut self, request: &Request, dialect: Dialect) {
        if let Err(fault) = sendable(request.messages(), dialect) {
            let roles = request.roles();
            self.violations.push(format!("{fault} in {roles:?}"));
        }
    }

    pub fn answered(&mut self, index: usize, answer: Written) {
        self.answers[index] = Some(answer);
    }
}

/// Entry N stands for the model, the tools and the first N messages.
fn prefix_hashes(request: &Request) -> Vec<u64> {
    let raw: Raw = serde_json::from_str(&request.body).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    (request.model(), raw.tools.map(RawValue::get)).hash(&mut hasher);
    let mut hashes = vec![hasher.finish()];
    for message in raw.messages {
        message.get().hash(&mut hasher);
        hashes.push(hasher.finish());
    }
    hashes
}

pub fn begins_with(request: &Request, earlier: &Request) -> Result<(), String> {
    let old: Raw = serde_json::from_str(&earlier.body).unwrap_or_default();
    let new: Raw = serde_json::from_str(&request.body).unwrap_or_default();
    same("the model", Some(earlier.model()), Some(request.model()))?;
    let [old_tools, new_tools] = [old.tools, new.tools].map(|raw| raw.map(RawValue::get));
    same("the tools", old_tools, new_tools)?;
    for (index, message) in old.messages.iter().enumerate() {
        let now = new.messages.get(index).map(|raw| raw.get());
        same(&format!("message {index}"), Some(message.get()), now)?;
    }
    Ok(())
}

fn same(what: &str, old: Option<&str>, new: Option<&str>) -> Result<(), String> {
    if old == new {
        return Ok(());
    }
    let [old, new] = [old, new].map(|text| text.unwrap_or("nothing"));
    Err(format!(
        "{what} changed\n  was: {old:.2000}\n  now: {new:.2000}"
    ))
}

fn sendable(messages: &[Value], dialect: Dialect) -> Result<(), &'static str> {
    let mut unanswered = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        match role(message) {
            "system" if index > 0 => return Err("a system message that is not first"),
            "tool" => {
                let id = string(&message["tool_call_id"]);
                let call = unanswered.iter().position(|call| call == id);
                unanswered.remove(call.ok_or("a result without a call")?);
            }
            _ if !unanswered.is_empty() => return Err("a call without a result"),
            _ => {
                let written = Written::from_message(message, dialect);
                if !written.has_valid_arguments() {
                    return Err("arguments that are not a JSON object");
                }
                unanswered.extend(written.calls.into_iter().map(|call| call.id));
            }
        }
    }
    if !unanswered.is_empty() {
        return Err("a call without a result");
    }
    if !messages.iter().any(|message| role(message) == "user") {
        return Err("no user message");
    }
    Ok(())
}
