//! One event of a server's stream, read loosely: any field may be absent or null.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{Failure, Piece};
use crate::core::{
    calls::Fragment,
    chat::{ReasoningField, Usage},
};

/// The line above and below the banner that llama-swap streams as reasoning while a model loads.
const BANNER_RULE: &str = "━━━━━";

#[derive(Deserialize)]
pub(super) struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Counts>,
    timings: Option<Timings>,
    prompt_progress: Option<Progress>,
    error: Option<Value>,
    // llama-server's own routes have these two in place of choices.
    content: Option<String>,
    stop_type: Option<String>,
}

#[derive(Deserialize)]
struct Choice {
    index: Option<u32>,
    delta: Option<Delta>,
    /// In place of `delta`, from a server that ignores `stream`.
    message: Option<Delta>,
    /// In place of `delta`, from `/completions`.
    text: Option<String>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<CallDelta>>,
}

#[derive(Deserialize)]
struct CallDelta {
    index: Option<u32>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    /// A string, though some servers send the object itself.
    arguments: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u32>,
    input_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    output_tokens: Option<u32>,
    prompt_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u32>,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: Option<i64>,
    prompt_n: Option<i64>,
    predicted_n: Option<i64>,
    prompt_ms: Option<f64>,
    predicted_ms: Option<f64>,
    draft_n: Option<i64>,
    draft_n_accepted: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    total: u32,
    cache: u32,
    processed: u32,
    time_ms: f64,
}

/// What the events so far add up to.
#[derive(Default)]
pub(super) struct Received {
    /// Not yet handed on.
    pub pieces: VecDeque<Piece>,
    pub finish: Option<String>,
    pub usage: Usage,
    banner: Banner,
}

/// Where the stream is, seen from llama-swap's banner.
#[derive(Clone, Copy, Default, PartialEq)]
enum Banner {
    #[default]
    Before,
    Inside,
    /// Blank lines follow it.
    Ending,
    Past,
}

impl Banner {
    /// Whether this choice is part of the banner. Those have no index, which a model's have.
    fn takes(&mut self, choice: &Choice) -> bool {
        let delta = choice.delta.as_ref().filter(|_| choice.index.is_none());
        let text = delta.and_then(|it| Some(it.reasoning_content.as_ref()?.trim()));
        *self = match (*self, text) {
            (Self::Before, Some(BANNER_RULE)) => Self::Inside,
            (Self::Inside, Some(BANNER_RULE)) | (Self::Ending, Some("")) => Self::Ending,
            (Self::Inside, Some(_)) => Self::Inside,
            _ => Self::Past,
        };
        *self != Self::Past
    }
}

impl Received {
    pub fn add(&mut self, chunk: Chunk) -> Result<(), Failure> {
        if let Some(error) = chunk.error {
            return Err(Failure::from_event(&error.to_string()));
        }
        self.count(chunk.timings, chunk.usage);
        self.pieces
            .extend(chunk.prompt_progress.map(|it| Piece::Progress {
                total: it.total,
                cached: it.cache,
                processed: it.processed,
                ms: it.time_ms,
            }));
        self.text(chunk.content);
        match chunk.stop_type.as_deref() {
            None | Some("none") => {}
            Some("limit") => self.finish = Some("length".into()),
            Some(_) => self.finish = Some("stop".into()),
        }
        let mut choices = chunk.choices.into_iter().flatten();
        let first = choices.find(|choice| choice.index.unwrap_or(0) == 0);
        let first = first.filter(|choice| !self.banner.takes(choice));
        first.map_or(Ok(()), |choice| self.choice(choice))
    }

    fn choice(&mut self, choice: Choice) -> Result<(), Failure> {
        if let Some(error) = choice.error {
            return Err(Failure::from_event(&error.to_string()));
        }
        match choice.delta.or(choice.message) {
            Some(delta) => self.delta(delta),
            None => self.text(choice.text),
        }
        match filled(choice.finish_reason) {
            // vLLM says "abort" when it shuts down or goes to sleep.
            Some(reason) if matches!(&*reason, "error" | "abort") => {
                return Err(Failure::Broken(
                    "the server ended the answer with an error".into(),
                ));
            }
            Some(reason) => self.finish = Some(reason),
            None => {}
        }
        Ok(())
    }

    fn delta(&mut self, delta: Delta) {
        // Some servers send the same text under both names.
        let reasoning = filled(delta.reasoning_content)
            .map(|text| Piece::Reasoning(ReasoningField::ReasoningContent, text))
            .or_else(|| {
                Some(Piece::Reasoning(
                    ReasoningField::Reasoning,
                    filled(delta.reasoning)?,
                ))
            });
        self.pieces.extend(reasoning);
        self.text(delta.content);
        for call in delta.tool_calls.into_iter().flatten() {
            let Function { name, arguments } = call.function.unwrap_or_default();
            let arguments = arguments.as_deref().map_or("", RawValue::get);
            self.pieces.push_back(Piece::Call(Fragment {
                index: call.index,
                id: call.id,
                name,
                arguments: serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into()),
            }));
        }
    }

    fn text(&mut self, text: Option<String>) {
        self.pieces.extend(filled(text).map(Piece::Text));
    }

    fn count(&mut self, timings: Option<Timings>, counts: Option<Counts>) {
        let usage = &mut self.usage;
        if let Some(timings) = timings {
            // llama-server writes -1 for a count that it lacks.
            let known = |count: Option<i64>| u32::try_from(count?).ok();
            let cached = known(timings.cache_n);
            let total = known(timings.prompt_n).zip(cached);
            let total = total.map(|(read, cached)| read.saturating_add(cached));
            usage.prompt_tokens = total.or(usage.prompt_tokens);
            usage.cached_tokens = cached.or(usage.cached_tokens);
            usage.completion_tokens = known(timings.predicted_n).or(usage.completion_tokens);
            usage.read_ms = timings.prompt_ms;
            usage.write_ms = timings.predicted_ms;
            usage.drafted = known(timings.draft_n).zip(known(timings.draft_n_accepted));
        }
        if let Some(counts) = counts {
            // No prompt is empty, so a zero comes from a server that does not count.
            let prompt = counts
                .prompt_tokens
                .or(counts.input_tokens)
                .filter(|&it| it > 0);
            let completion = counts.completion_tokens.or(counts.output_tokens);
            let cached = counts.prompt_tokens_details.and_then(|it| it.cached_tokens);
            usage.prompt_tokens = prompt.or(usage.prompt_tokens);
            usage.cached_tokens = cached.or(usage.cached_tokens);
            usage.completion_tokens = completion.or(usage.completion_tokens);
        }
    }
}

fn filled(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
