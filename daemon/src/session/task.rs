//! The task that owns a session. It does one job at a time: a turn, an errand or idle work.

use std::{collections::HashMap, future, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use crate::{
    config::Environment,
    error::{Error, Result},
    event::{Event, Outcome, Question, Verdict},
    idle::{self, Wish},
    journal::Journal,
    turn::{self, Asker},
    work::Workspace,
};

const MAX_QUEUE: usize = 100;
/// How long a session with nothing to do stays in memory.
const LINGER: Duration = Duration::from_secs(60);

pub type Command = Box<dyn FnOnce(&mut Task) + Send>;

pub struct Task {
    workspace: Arc<Workspace>,
    /// Who asked each queued question. A held one has nobody.
    askers: HashMap<u64, Asker>,
    job: Option<Job>,
    /// Idle work that waits for the job to end.
    wish: Option<Wish>,
}

struct Job {
    kind: JobKind,
    future: BoxFuture<'static, ()>,
}

enum JobKind {
    Turn {
        number: u64,
        stop: Option<oneshot::Sender<Outcome>>,
        environment: Environment,
    },
    /// Something that a client waits for, and that must not overlap a turn.
    Errand {
        environment: Environment,
        can_stop: bool,
    },
    Idle(watch::Sender<Wish>),
}

impl Task {
    pub fn new(workspace: Arc<Workspace>) -> Self {
        Self {
            workspace,
            askers: HashMap::new(),
            job: None,
            wish: None,
        }
    }

    /// `unload` is called when the session has long been idle, and closes the journal if it may go.
    pub async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Command>,
        shutdown: CancellationToken,
        unload: impl Fn(),
    ) {
        let journal = self.workspace.journal.clone();
        loop {
            let is_free = self.job.is_none();
            tokio::select! {
                biased;
                () = journal.closing() => return,
                () = shutdown.cancelled() => break,
                // First, so that a new turn has begun before the next command can cancel it.
                () = finish(&mut self.job) => self.job_ended(),
                Some(command) = commands.recv() => command(&mut self),
                () = sleep(LINGER), if is_free => unload(),
            }
        }
        let kind = self.job.as_ref().map(|job| &job.kind);
        let must_finish = matches!(
            kind,
            Some(JobKind::Errand {
                can_stop: false,
                ..
            })
        );
        if must_finish || self.stop_turn(Outcome::Interrupted) {
            finish(&mut self.job).await;
        }
    }

    pub fn journal(&self) -> &Journal {
        &self.workspace.journal
    }

    pub fn ask(&mut self, mut question: Question, steer: bool, asker: Asker) -> Result<u64> {
        let (known, waiting, running) = self.journal().read(|state| {
            let ledger = &state.ledger;
            let known = question
                .key
                .as_ref()
                .and_then(|key| ledger.turn_with_key(key));
            (known, ledger.queue.len(), ledger.running_turn())
        });
        if let Some(turn) = known {
            return Ok(turn);
        }
        if waiting >= MAX_QUEUE {
            return Err(Error::Full(format!(
                "{MAX_QUEUE} questions are waiting already"
            )));
        }
        question.steers = running.filter(|_| steer);
        let turn = self.journal().append(Event::Queued(Arc::new(question)))?;
        self.askers.insert(turn, asker);
        self.start_turn();
        Ok(turn)
    }

    pub fn confirm(&mut self, turn: Option<u64>, asker: &Asker) -> Result<()> {
        let released = self.journal().release(turn);
        if let (Some(turn), []) = (turn, &released[..]) {
            return Err(Error::NotFound(format!(
                "turn {turn} does not wait for confirmation"
            )));
        }
        self.askers
            .extend(released.into_iter().map(|turn| (turn, asker.clone())));
        self.start_turn();
        Ok(())
    }

    pub fn approve(&mut self, approval: u64, verdict: Verdict) -> Result<()> {
        let status = self.journal().status();
        if status.approval != Some(approval) {
            return Err(match approval {
                1.. if approval <= status.row.digest.last_event => {
                    Error::Blocked("that approval no longer waits for an answer".into())
                }
                _ => Error::NotFound(format!("there is no approval {approval}")),
            });
        }
        self.journal()
            .append(Event::ApprovalAnswered { approval, verdict })
            .map(drop)
    }

    /// Without a turn it stops whatever a client is waiting for.
    pub fn cancel(&mut self, turn: Option<u64>) -> Result<bool> {
        match (self.job.as_ref().map(|job| &job.kind), turn) {
            (Some(JobKind::Turn { number, .. }), _) if turn.is_none_or(|turn| turn == *number) => {
                Ok(self.stop_turn(Outcome::Cancelled))
            }
            (Some(JobKind::Errand { can_stop: true, .. }), None) => {
                self.job_ended();
                Ok(true)
            }
            (_, Some(turn)) if self.journal().read(|state| state.ledger.is_queued(turn)) => {
                self.askers.remove(&turn);
                self.journal()
                    .end_turn(turn, Outcome::Withdrawn, "withdrawn".into())?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    pub fn wish(&mut self, wish: Wish) {
        match self.job.as_ref().map(|job| &job.kind) {
            Some(JobKind::Idle(wishes)) => drop(wishes.send_replace(wish)),
            Some(_) => self.wish = Some(wish),
            None => {
                let (sender, wishes) = watch::channel(wish);
                self.job = Some(Job {
                    kind: JobKind::Idle(sender),
                    future: idle::run(self.workspace.clone(), wishes).boxed(),
                });
            }
        }
    }

    pub fn start_errand(
        &mut self,
        environment: Environment,
        can_stop: bool,
        future: BoxFuture<'static, ()>,
    ) -> Result<()> {
        if !self.can_start() {
            return Err(Error::Blocked(
                "the session is busy: wait, or run `mm cancel`".into(),
            ));
        }
        let kind = JobKind::Errand {
            environment,
            can_stop,
        };
        self.job = Some(Job { kind, future });
        Ok(())
    }

    /// Idle work gives way to anything.
    fn can_start(&self) -> bool {
        self.job
            .as_ref()
            .is_none_or(|job| matches!(job.kind, JobKind::Idle(_)))
    }

    fn start_turn(&mut self) {
        if !self.can_start() {
            return;
        }
        let queue = self.journal().read(|state| state.ledger.queue.clone());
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
            environment: asker.environment.clone(),
        };
        let workspace = self.workspace.clone();
        let future = async move {
            let stopped = stopped.map(|outcome| outcome.unwrap_or(Outcome::Interrupted));
            // Only storage can fail here, and the journal has then told every client.
            let _ = turn::run(&workspace, (number, &question), &asker, stopped).await;
        };
        self.wish = None;
        self.job = Some(Job {
            kind,
            future: future.boxed(),
        });
    }

    fn stop_turn(&mut self, outcome: Outcome) -> bool {
        let Some(JobKind::Turn { stop, .. }) = self.job.as_mut().map(|job| &mut job.kind) else {
            return false;
        };
        if let Some(stop) = stop.take() {
            let _ = stop.send(outcome);
        }
        true
    }

    fn job_ended(&mut self) {
        let environment = match self.job.take().map(|job| job.kind) {
            Some(JobKind::Turn { environment, .. } | JobKind::Errand { environment, .. }) => {
                environment
            }
            _ => return,
        };
        self.start_turn();
        if self.job.is_none()
            && let Some(wish) = self.wish_after(&environment)
        {
            self.wish(wish);
        }
    }

    fn wish_after(&mut self, environment: &Environment) -> Option<Wish> {
        let earlier = self.wish.take();
        // Loaded anew, since the job may have changed the model.
        let environment = earlier
            .as_ref()
            .map_or(environment, |wish| &wish.settings.environment);
        let mut settings = self.workspace.settings(environment).ok()?;
        if let Some(asked) = self
            .journal()
            .read(|state| state.ledger.last_question.clone())
        {
            settings.adopt(asked.mode, asked.think());
        }
        Some(Wish {
            settings: Arc::new(settings),
            draft: earlier.and_then(|wish| wish.draft),
        })
    }
}

impl Drop for Task {
    /// Also after a panic, so that no client waits for a session that nobody runs.
    fn drop(&mut self) {
        self.job = None;
        self.journal().close(Error::stopping());
    }
}

async fn finish(job: &mut Option<Job>) {
    match job {
        Some(job) => (&mut job.future).await,
        None => future::pending().await,
    }
}
