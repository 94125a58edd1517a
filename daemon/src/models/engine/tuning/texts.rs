//! The runs over which drafts are simulated: the user's latest sessions, and a sample.

use crate::{
    core::{
        error::Result,
        event::{AnswerEnd, Event},
    },
    models::engine::replay::script::{Call, Entry},
    store::Store,
};

const MOST_SESSIONS: usize = 12;
/// Of all runs together, and of one.
const MOST_BYTES: usize = 400 << 10;
const MOST_RUN_BYTES: usize = 120 << 10;

pub fn sample() -> Vec<Entry> {
    serde_yaml::from_str(include_str!("sample.yaml")).expect("a test reads the sample")
}

/// The beginnings of the latest sessions. It blocks.
pub fn recent_runs(store: &Store) -> Result<Vec<Vec<Entry>>> {
    let (mut runs, mut bytes) = (Vec::new(), 0);
    let sessions = store.sessions(None)?.into_iter();
    for session in sessions.filter(|it| !it.is_blank()).take(MOST_SESSIONS) {
        let (mut run, limit) = (Vec::new(), MOST_BYTES.min(bytes + MOST_RUN_BYTES));
        for record in store.events_after(session.key, 0)? {
            let size = size(&record.event);
            if bytes + size > limit {
                break;
            }
            bytes += size;
            add(&mut run, record.event);
        }
        runs.push(run);
    }
    Ok(runs)
}

fn size(event: &Event) -> usize {
    match event {
        Event::Queued(question) => question.content.text.len(),
        Event::Answer(answer) => {
            let arguments: usize = answer.calls.iter().map(|it| it.arguments.len()).sum();
            answer.text.len() + answer.reasoning.len() + arguments
        }
        Event::ToolFinished { content, .. } => content.text.len(),
        _ => 0,
    }
}

fn add(run: &mut Vec<Entry>, event: Event) {
    match event {
        Event::Queued(question) => run.push(Entry {
            question: Some(question.content.text.clone()),
            ..Entry::default()
        }),
        // A discarded answer may be a loop, which drafts far too well.
        Event::Answer(answer) if answer.end != AnswerEnd::Discarded => run.push(Entry {
            question: None,
            reasoning: Some(answer.reasoning),
            text: Some(answer.text),
            calls: Vec::from_iter(answer.calls.into_iter().map(|call| Call {
                arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
                name: call.name,
                output: String::new(),
            })),
        }),
        // A step's results are read together, so it does not matter which call gets them.
        Event::ToolFinished { content, .. } => {
            if let Some(call) = run.iter_mut().rev().find_map(|it| it.calls.last_mut()) {
                call.output += &content.text;
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use crate::models::engine::replay::script::{Markup, exchanges};

    #[test]
    fn the_sample_is_ascii_so_that_any_of_its_tokens_can_end_an_answer() {
        let steps = exchanges(&super::sample(), Markup::Xml);
        assert!(steps.len() > 10);
        assert!(
            steps
                .iter()
                .all(|it| it.read.is_ascii() && it.written.is_ascii())
        );
    }
}
