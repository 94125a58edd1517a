//! Makes a turn end in JSON that is valid for the user's schema.

use std::sync::Arc;

use jsonschema::Validator;
use serde_json::Value;
use tokio::task::block_in_place;

use super::{end::End, steps::Steps};
use crate::{
    core::{
        clip::clip,
        context::notes,
        error::{Error, Result},
        event::{Event, Outcome, Severity},
    },
    models::Demand,
};

const MAX_SCHEMA_BYTES: usize = 64 << 10;
/// How often the model is asked again.
const CORRECTIONS: usize = 2;
const MOST_PROBLEMS: usize = 5;
const PROBLEM_BYTES: usize = 300;

/// Empty text stands for no schema.
pub fn parse_schema(text: &str) -> Result<Option<Arc<Value>>> {
    if text.is_empty() {
        return Ok(None);
    }
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(Error::Invalid("a schema is limited to 64 KiB".into()));
    }
    let schema = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::Invalid(format!("the schema is not JSON: {error}")))?;
    validator(&schema)?;
    Ok(Some(Arc::new(schema)))
}

/// The library is built without its resolvers, so a `$ref` to a file or a URL is an error.
fn validator(schema: &Value) -> Result<Validator> {
    block_in_place(|| jsonschema::validator_for(schema))
        .map_err(|error| Error::Invalid(format!("the schema cannot be used: {error}")))
}

/// Call it once the model has answered. Only now is a reply constrained, since that rules out calls.
pub(super) async fn enforce(steps: &mut Steps<'_>, schema: &Arc<Value>) -> Result<(), End> {
    let (log, validator) = (steps.agent.log(), validator(schema)?);
    let mut corrections = 0;
    loop {
        let answer = log.final_message()?;
        let json = unfenced(&answer);
        let Some(problem) = block_in_place(|| problem(&validator, json)) else {
            log.append(Event::Validated(json.into()))?;
            return Ok(());
        };
        let message = format!("the answer does not fit the schema: {problem}");
        if corrections == CORRECTIONS {
            return Err(End::new(Outcome::Failed, message));
        }
        corrections += 1;
        log.notice(Severity::Info, format!("{message}; asking again"))?;
        log.append(Event::Nudged(notes::invalid_json(&problem)))?;
        steps.replies.demand(Some(Demand::Json(schema.clone())));
        steps.work().await?;
    }
}

fn unfenced(answer: &str) -> &str {
    let answer = answer.trim();
    let fenced = answer
        .strip_prefix("```")
        .and_then(|it| it.strip_suffix("```"));
    fenced.map_or(answer, |it| it.strip_prefix("json").unwrap_or(it).trim())
}

fn problem(validator: &Validator, text: &str) -> Option<String> {
    let json = match serde_json::from_str(text) {
        Ok(json) => json,
        Err(error) => return Some(format!("it is not JSON ({error})")),
    };
    let errors = validator.iter_errors(&json).take(MOST_PROBLEMS);
    let problems = errors.map(|error| match error.instance_path().to_string() {
        path if path.is_empty() => clip(&error.to_string(), PROBLEM_BYTES),
        path => clip(&format!("at {path}, {error}"), PROBLEM_BYTES),
    });
    Some(Vec::from_iter(problems).join("; ")).filter(|it| !it.is_empty())
}
