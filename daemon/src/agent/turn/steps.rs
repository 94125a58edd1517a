//! The loop of replies and calls, for a turn and for each sub-task in it.

use super::{
    actions::{Actions, Subtask},
    end::End,
    reply::Replies,
};
use crate::{
    agent::session_agent::Agent,
    config::Settings,
    core::{
        calls::Gathered,
        clip::clip,
        context::notes,
        error::Result,
        event::{Asked, Event, Outcome, Part, Question, Rewound, ToolStatus},
    },
    log::Writer,
    models::Model,
};

pub(super) struct Steps<'a> {
    pub agent: &'a Agent,
    pub turn: u64,
    pub replies: Replies<'a>,
    pub actions: Actions<'a>,
}

impl<'a> Steps<'a> {
    pub fn new(
        agent: &'a Agent,
        model: Model,
        (turn, question): (u64, &'a Question),
        can_approve: bool,
    ) -> Self {
        Self {
            agent,
            turn,
            replies: Replies::new(agent, model, question),
            actions: Actions::new(agent, question, can_approve),
        }
    }

    /// Goes on until the model answers without a call.
    pub async fn work(&mut self) -> Result<(), End> {
        loop {
            tell_mode(self.agent.log())?;
            take_steering(self.agent.log(), self.turn, self.replies.model.settings())?;
            let Some(mut calls) = self.replies.next().await? else {
                continue;
            };
            if calls.is_empty() {
                return Ok(());
            }
            while let Some((subtask, later_calls)) = self.act(calls).await? {
                self.delegate(subtask).await?;
                calls = later_calls;
            }
        }
    }

    /// Turns a limit that leaves the history sendable, such as a loop, into its message. A part of
    /// the turn has failed then, and the rest can go on.
    pub fn survive(&self, worked: Result<(), End>) -> Result<Option<String>, End> {
        match worked {
            Ok(()) => Ok(None),
            Err(end)
                if end.outcome == Outcome::Limit && self.agent.log().open_calls().is_empty() =>
            {
                Ok(Some(end.message))
            }
            Err(end) => Err(end),
        }
    }

    async fn act(&mut self, calls: Vec<Gathered>) -> Result<Option<(Subtask, Vec<Gathered>)>, End> {
        let replies = &mut self.replies;
        (self.actions)
            .run(calls, &replies.model, &mut replies.reservation)
            .await
    }

    /// Works on a sub-task behind the call that asked for it, and leaves only its last message.
    async fn delegate(&mut self, Subtask { action, opening }: Subtask) -> Result<(), End> {
        let log = self.agent.log();
        let stand_in = |id: String| match id == action.call_id {
            true => (id, opening.clone()),
            false => (id, notes::AFTER_SUBTASK.into()),
        };
        let stand_ins = log.open_calls().into_iter().map(stand_in).collect();
        let from = log.append(Event::Delegated(stand_ins))?;
        let worked = self.work_on_subtask().await;
        let (status, result) = match self.survive(worked)? {
            None => (ToolStatus::Ok, log.final_message()?),
            Some(limit) => (
                ToolStatus::Failed,
                format!("The sub-task is unfinished: {limit}"),
            ),
        };
        let (part, note) = (Part::Subtask, String::new());
        self.agent.rewind(Rewound { from, part, note })?;
        self.start_afresh();
        log.append(Event::ToolFinished {
            action,
            status,
            content: clip(&result, self.agent.workspace().budget().output_bytes()).into(),
        })?;
        Ok(())
    }

    /// Steering waits for the end of the sub-task, or it would leave the prompt with its steps.
    async fn work_on_subtask(&mut self) -> Result<(), End> {
        loop {
            tell_mode(self.agent.log())?;
            match self.replies.next().await? {
                Some(calls) if calls.is_empty() => return Ok(()),
                Some(calls) => drop(self.act(calls).await?),
                None => {}
            }
        }
    }

    /// After a rewind, the reminders that the model had are gone with the steps that caused them.
    pub fn start_afresh(&mut self) {
        self.actions.forget_loops();
        self.replies.forget_nudge();
    }
}

fn tell_mode(log: &Writer) -> Result<()> {
    log.mode_news()
        .map_or(Ok(()), |news| log.append(news).map(drop))
}

/// Lets in the questions that were asked to steer this turn.
fn take_steering(log: &Writer, turn: u64, settings: &Settings) -> Result<()> {
    for (queued, question) in log.queue() {
        if question.steers == Some(turn) {
            log.append(Event::Asked(Asked {
                queued,
                label: question.label.clone(),
                mode: log.running_mode().unwrap_or(settings.mode),
                preface: notes::STEERING.into(),
                facts: None,
            }))?;
        }
    }
    Ok(())
}
