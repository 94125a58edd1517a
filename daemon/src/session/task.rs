//! The task that owns a session. It does one job at a time: a turn, maintenance or idle work.

use std::{collections::HashMap, future, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    agent::{
        Agent,
        idle::{self, Hint},
        turn::{self, Asker},
    },
    config::Environment,
    core::{
        error::{Error, Result},
        event::{Event, Outcome, Question, Verdict},
    },
    log::Writer,
    tools::Group,
};

const MAX_QUEUE: usize = 100;
/// How long a session with nothing to do stays in memory.
const LINGER: Duration = Duration::from_secs(60);

pub type Command = Box<dyn FnOnce(&mut Task) + Send>;

pub struct Task {
    agent: Arc<Agent>,
    commands: mpsc::UnboundedReceiver<Command>,
    /// Who asked each queued question. A question from before a restart has no asker until a client
    /// confirms it.
    askers: HashMap<u64, Asker>,
    job: Option<Job>,
    /// For the idle work that follows the present job.
    hint: Option<Hint>,
}

struct Job {
    kind: JobKind,
    future: BoxFuture<'static, ()>,
}

enum JobKind {
    Turn {
        number: u64,
        stop: Option<oneshot::Sender<Outcome>>,
        /// Tells those who cancelled the turn that it has ended.
        ended: DropGuard,
        environment: Environment,
    },
    /// A compaction, switch or undo, which a client waits for and which must not overlap a turn.
    Maintenance {
        environment: Environment,
        stoppable: Stoppable,
    },
    Idle(watch::Sender<Hint>),
}

/// Whether a cancel, a shutdown or the client's leaving may stop maintenance half-way.
#[derive(Clone, Copy, PartialEq)]
pub enum Stoppable {
    Yes,
    No,
}

impl Task {
    pub fn new(agent: Agent, commands: mpsc::UnboundedReceiver<Command>) -> Self {
        Self {
            agent: Arc::new(agent),
            commands,
            askers: HashMap::new(),
            job: None,
            hint: None,
        }
    }

    /// `unload` is called when the session has long been idle, and closes the log if it may go.
    pub async fn run(mut self, shutdown: CancellationToken, unload: impl Fn()) {
        let log = Arc::clone(self.log());
        let background = self.agent.workspace().toolbox().jobs().clone();
        let mut changes = background.changes();
        loop {
            let background_jobs = background.ids().len();
            log.presence().show_jobs(background_jobs);
            self.report_ended_jobs();
            let is_free = self.job.is_none();
            log.presence().show_working(!is_free);
            tokio::select! {
                biased;
                () = log.closing() => return,
                () = shutdown.cancelled() => break,
                // First, so that a new turn has begun before the next command can cancel it.
                () = finish(&mut self.job) => self.job_ended(),
                Some(command) = self.commands.recv() => command(&mut self),
                Ok(()) = changes.changed() => {}
                () = sleep(LINGER), if is_free && background_jobs == 0 => unload(),
            }
        }
        let must_finish = matches!(
            self.job_kind(),
            Some(JobKind::Maintenance {
                stoppable: Stoppable::No,
                ..
            })
        );
        if must_finish || self.stop_turn(Outcome::Interrupted).is_some() {
            finish(&mut self.job).await;
        }
        let groups = background.take_all(Some("was stopped with the daemon"));
        self.report_ended_jobs();
        join_all(groups.into_iter().map(Group::end)).await;
    }

    /// A running turn does this itself, between its steps.
    fn report_ended_jobs(&self) {
        if self.log().running_turn().is_none() {
            // Only storage can fail here, and the log has then told every client.
            let _ = self.agent.report_ended_jobs();
        }
    }

    pub fn agent(&self) -> &Arc<Agent> {
        &self.agent
    }

    pub fn ask(&mut self, mut question: Question, steer: bool, asker: Asker) -> Result<u64> {
        if let Some(turn) = question
            .key
            .as_ref()
            .and_then(|key| self.log().turn_with_key(key))
        {
            return Ok(turn);
        }
        if self.log().queue().len() >= MAX_QUEUE {
            return Err(Error::Full(format!(
                "{MAX_QUEUE} questions are waiting already"
            )));
        }
        question.steers = self.log().running_turn().filter(|_| steer);
        let turn = self.log().append(Event::Queued(Arc::new(question)))?;
        self.askers.insert(turn, asker);
        self.start_turn();
        Ok(turn)
    }

    pub fn confirm(&mut self, turn: Option<u64>, asker: &Asker) -> Result<()> {
        let confirmed = self.log().confirm(turn);
        if let (Some(turn), []) = (turn, &confirmed[..]) {
            return Err(Error::NotFound(format!(
                "turn {turn} does not wait for confirmation"
            )));
        }
        self.askers
            .extend(confirmed.into_iter().map(|turn| (turn, asker.clone())));
        self.start_turn();
        Ok(())
    }

    pub fn approve(&mut self, approval: u64, verdict: Verdict) -> Result<()> {
        if self.log().waiting_approval() != Some(approval) {
            return Err(match approval {
                1.. if approval <= self.log().last_event() => {
                    Error::Blocked("that approval no longer waits for an answer".into())
                }
                _ => Error::NotFound(format!("there is no approval {approval}")),
            });
        }
        self.log()
            .append(Event::ApprovalAnswered { approval, verdict })
            .map(drop)
    }

    /// Without a turn it stops whatever a client is waiting for. If there was something to stop, the
    /// token says when it has.
    pub fn cancel(&mut self, turn: Option<u64>) -> Result<Option<CancellationToken>> {
        match (self.job_kind(), turn) {
            (Some(JobKind::Turn { number, .. }), _) if turn.is_none_or(|turn| turn == *number) => {
                return Ok(self.stop_turn(Outcome::Cancelled));
            }
            (
                Some(JobKind::Maintenance {
                    stoppable: Stoppable::Yes,
                    ..
                }),
                None,
            ) => self.job_ended(),
            (_, Some(turn)) if self.log().queue().iter().any(|(queued, _)| *queued == turn) => {
                self.askers.remove(&turn);
                self.log()
                    .end_turn(turn, Outcome::Withdrawn, "withdrawn".into())?;
            }
            _ => return Ok(None),
        }
        let stopped = CancellationToken::new();
        stopped.cancel();
        Ok(Some(stopped))
    }

    pub fn work_idly(&mut self, hint: Hint) {
        match self.job_kind() {
            Some(JobKind::Idle(hints)) => drop(hints.send_replace(hint)),
            Some(_) => self.hint = Some(hint),
            None => {
                // Before the client that asked for it has its reply.
                self.log().presence().show_working(true);
                let (sender, hints) = watch::channel(hint);
                self.job = Some(Job {
                    kind: JobKind::Idle(sender),
                    future: idle::run(self.agent.clone(), hints).boxed(),
                });
            }
        }
    }

    pub fn start_maintenance(
        &mut self,
        environment: Environment,
        stoppable: Stoppable,
        future: BoxFuture<'static, ()>,
    ) -> Result<()> {
        if !self.can_start() {
            return Err(Error::Blocked(
                "the session is busy: wait, or run `mm cancel`".into(),
            ));
        }
        let kind = JobKind::Maintenance {
            environment,
            stoppable,
        };
        self.job = Some(Job { kind, future });
        Ok(())
    }

    fn log(&self) -> &Writer {
        self.agent.log()
    }

    fn job_kind(&self) -> Option<&JobKind> {
        self.job.as_ref().map(|job| &job.kind)
    }

    /// Idle work gives way to anything.
    fn can_start(&self) -> bool {
        matches!(self.job_kind(), None | Some(JobKind::Idle(_)))
    }

    fn start_turn(&mut self) {
        if !self.can_start() {
            return;
        }
        let queue = self.log().queue();
        // Those that steered the last turn have left the queue.
        self.askers
            .retain(|turn, _| queue.iter().any(|(queued, _)| queued == turn));
        let mut queue = queue.into_iter();
        let next =
            queue.find_map(|(turn, question)| Some((turn, question, self.askers.remove(&turn)?)));
        let Some((number, question, asker)) = next else {
            return;
        };
        let (stop, stopped) = oneshot::channel();
        let kind = JobKind::Turn {
            number,
            stop: Some(stop),
            ended: CancellationToken::new().drop_guard(),
            environment: asker.environment.clone(),
        };
        let agent = self.agent.clone();
        let future = async move {
            let stopped = stopped.map(|outcome| outcome.unwrap_or(Outcome::Interrupted));
            // Only storage can fail here, and the log has then told every client.
            let _ = turn::run(&agent, (number, &question), &asker, stopped).await;
        };
        self.hint = None;
        self.job = Some(Job {
            kind,
            future: future.boxed(),
        });
    }

    fn stop_turn(&mut self, outcome: Outcome) -> Option<CancellationToken> {
        let Some(JobKind::Turn { stop, ended, .. }) = self.job.as_mut().map(|job| &mut job.kind)
        else {
            return None;
        };
        if let Some(stop) = stop.take() {
            let _ = stop.send(outcome);
        }
        Some(ended.token().clone())
    }

    fn job_ended(&mut self) {
        let environment = match self.job.take().map(|job| job.kind) {
            Some(JobKind::Turn { environment, .. } | JobKind::Maintenance { environment, .. }) => {
                environment
            }
            _ => return,
        };
        self.start_turn();
        if self.job.is_none()
            && let Some(hint) = self.hint_after(&environment)
        {
            self.work_idly(hint);
        }
    }

    fn hint_after(&mut self, environment: &Environment) -> Option<Hint> {
        let earlier = self.hint.take();
        // Loaded anew, since the job may have changed the model.
        let environment = earlier
            .as_ref()
            .map_or(environment, |hint| &hint.settings.environment);
        let mut settings = self.agent.workspace().settings(environment).ok()?;
        if let Some(asked) = self.log().last_question() {
            settings.adopt(asked.mode, asked.think());
        }
        Some(Hint {
            settings: Arc::new(settings),
            draft: earlier.and_then(|hint| hint.draft),
        })
    }
}

impl Drop for Task {
    /// Also after a panic, so that no client waits for a session that nobody runs.
    fn drop(&mut self) {
        self.job = None;
        self.log().close(Error::stopping());
    }
}

async fn finish(job: &mut Option<Job>) {
    match job {
        Some(job) => (&mut job.future).await,
        None => future::pending().await,
    }
}
