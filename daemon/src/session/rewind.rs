//! Goes back to before an earlier question, and asks the last one again.

use std::sync::Arc;

use super::{handle::Session, task::Stoppable};
use crate::{
    agent::{Agent, Direction},
    config::Environment,
    core::{
        clip::some_names,
        context::notes,
        error::{Error, Result},
        event::{Label, Part, Question, Rewound, Undone},
    },
};

const LISTED_QUESTIONS: usize = 200;
const LISTED_BYTES: usize = 1000;

/// The question that a rewind goes back to.
#[derive(Clone, Copy)]
pub enum Point {
    /// Counting back from the latest, which is 1.
    Back(usize),
    Turn(u64),
}

pub struct RewindPoint {
    pub turn: u64,
    pub label: Label,
    /// Whether going back to it would take back changes to files.
    pub has_changes: bool,
}

pub struct WentBack {
    pub rewound: Rewound,
    /// One for each turn with changes, the latest first.
    pub undone: Vec<Undone>,
    question: Arc<Question>,
}

impl Session {
    /// The latest first, each with the start of its text.
    pub fn rewind_points(&self) -> Result<Vec<RewindPoint>> {
        let log = self.log();
        let mut points = Vec::new();
        let mut has_changes = false;
        for begun in log.standing_turns().into_iter().take(LISTED_QUESTIONS) {
            let mut label = Arc::unwrap_or_clone(log.question_of(begun.turn)?).label;
            label.text = label.text[..label.text.floor_char_boundary(LISTED_BYTES)].into();
            has_changes = has_changes || !log.steps_since(begun.since).is_empty();
            points.push(RewindPoint {
                turn: begun.turn,
                label,
                has_changes,
            });
        }
        Ok(points)
    }

    pub async fn rewind(
        &self,
        environment: &Environment,
        point: Point,
        keep_files: bool,
    ) -> Result<WentBack> {
        self.maintain(
            environment,
            Stoppable::No,
            async move |agent, environment| rewind(&agent, &environment, point, keep_files).await,
        )
        .await
    }

    /// Rewinds the last turn, and returns its question as the model got it, with all that steered it.
    pub async fn take_back_question(&self, environment: &Environment) -> Result<Question> {
        let went_back = self.rewind(environment, Point::Back(1), false).await?;
        let mut question = Arc::unwrap_or_clone(went_back.question);
        for steering in self.log().steering_since(went_back.rewound.from)? {
            question.extend(&steering);
        }
        Ok(question)
    }
}

/// Files go first. If that fails half-way, the conversation is untouched and the same call finishes it.
async fn rewind(
    agent: &Agent,
    environment: &Environment,
    point: Point,
    keep_files: bool,
) -> Result<WentBack> {
    let log = agent.log();
    let standing = log.standing_turns();
    let count = match (point, standing.len()) {
        (_, 0) => return Err(Error::Blocked("there is no question to go back to".into())),
        (Point::Back(count), all) if (1..=all).contains(&count) => count,
        (Point::Back(_), all) => {
            return Err(Error::Invalid(format!(
                "this session can go back by {all} at most"
            )));
        }
        (Point::Turn(turn), _) => {
            let missing = || Error::NotFound(format!("turn {turn} is not in the conversation"));
            standing
                .iter()
                .position(|it| it.turn == turn)
                .ok_or_else(missing)?
                + 1
        }
    };
    let first = standing[count - 1];
    let question = log.question_of(first.turn)?;

    agent.record_changes(environment).await?;
    let steps = log.steps_since(first.since);
    let (mut undone, mut kept_files) = (Vec::new(), Vec::new());
    if keep_files {
        let sources = steps.into_iter().rev().flat_map(|step| step.sources);
        let changed = agent.changed_files(sources.collect(), 0, environment).await;
        kept_files.extend(
            changed
                .into_iter()
                .flat_map(|it| it.files)
                .map(|it| it.path),
        );
    } else {
        for step in steps {
            undone.push(agent.reverse(step, Direction::Undo, environment).await?);
        }
        kept_files.extend(undone.iter().flat_map(|it| it.kept.clone()));
        kept_files.sort();
        kept_files.dedup();
    }
    let note = match some_names(&kept_files) {
        names if names.is_empty() => names,
        names => notes::changed_in_rewound_turns(&names),
    };
    let part = Part::Turns {
        first: first.turn,
        question: question.label.clone(),
        count: count as u32,
        kept_files,
    };
    let from = first.since;
    let rewound = Rewound { from, part, note };
    agent.rewind(rewound.clone())?;
    Ok(WentBack {
        rewound,
        undone,
        question,
    })
}
