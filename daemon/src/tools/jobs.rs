//! Background jobs: the process groups that outlast their tool call, and the news of their ends.

use std::{collections::BTreeSet, mem, pin::pin, sync::Arc, time::Duration};

use futures_util::future::{join_all, maybe_done};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    task::block_in_place,
    time::{sleep, timeout},
};

use super::{listening, process::Group};
use crate::core::{clip::clip, context::notes, event::JobEnd};

const POLL: Duration = Duration::from_secs(1);
/// A job is named by this much of its command.
const COMMAND_BYTES: usize = 300;

/// The jobs of all sessions.
#[derive(Clone, Default)]
pub struct Background {
    state: Arc<Mutex<State>>,
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    running: Vec<Running>,
    /// By session, until that takes them.
    ended: Vec<(String, JobEnd)>,
}

struct Running {
    session: String,
    command: String,
    start: Timestamp,
    group: Group,
    /// True until the end of the turn that left the group behind with `&`.
    ends_on_cancel: bool,
    is_new: bool,
}

/// How a job's shell ended, and the end of what the job printed after its call.
#[derive(Default)]
pub struct LastWords {
    pub status: Option<String>,
    pub output: String,
}

/// One session's jobs.
#[derive(Clone)]
pub struct Jobs {
    all: Background,
    session: String,
}

pub struct Job {
    /// That of its process group.
    pub id: i32,
    pub command: String,
    pub start: Timestamp,
    pub ports: BTreeSet<u16>,
}

impl Running {
    fn end(&self, how: &str, output: &str) -> JobEnd {
        let text = format!("Background job {} {how}: {}", self.group.id(), self.command);
        let note = notes::job_ended(&text, output);
        JobEnd { text, note }
    }
}

impl Background {
    pub fn of(&self, session: &str) -> Jobs {
        Jobs {
            all: self.clone(),
            session: session.into(),
        }
    }

    /// Ends every job, and waits until they have gone.
    pub async fn shutdown(&self) {
        let running = mem::take(&mut self.state.lock().running);
        join_all(running.into_iter().map(|it| it.group.end())).await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changes.send_replace(());
        result
    }
}

impl Jobs {
    /// Keeps a group until its last process has ended. That is news unless the sender is dropped.
    pub fn adopt(
        &self,
        group: Group,
        command: &str,
        ends_on_cancel: bool,
    ) -> oneshot::Sender<LastWords> {
        let (all, id, members) = (self.all.clone(), group.id(), group.members());
        all.change(|state| {
            state.running.push(Running {
                session: self.session.clone(),
                command: clip(command, COMMAND_BYTES),
                start: Timestamp::now(),
                group,
                ends_on_cancel,
                is_new: true,
            });
        });
        let (sender, last_words) = oneshot::channel();
        tokio::spawn(async move {
            let mut last_words = pin!(maybe_done(last_words));
            while members.are_alive() {
                let is_waiting = last_words.as_mut().output_mut().is_none();
                tokio::select! {
                    () = &mut last_words, if is_waiting => {}
                    () = sleep(POLL) => {}
                }
            }
            // A process that has left the group may hold the pipe for good.
            _ = timeout(POLL, &mut last_words).await;
            let last_words = last_words.take_output().unwrap_or(Ok(LastWords::default()));
            all.change(|state| {
                let Some(job) = state
                    .running
                    .extract_if(.., |it| it.group.id() == id)
                    .next()
                else {
                    return;
                };
                if let Ok(LastWords { status, output }) = last_words {
                    let how = status.map_or("has ended".into(), |it| format!("has ended ({it})"));
                    state
                        .ended
                        .push((job.session.clone(), job.end(&how, &output)));
                }
                job.group.release();
            });
        });
        sender
    }

    /// Is marked whenever a job of any session starts or ends.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.all.changes.subscribe()
    }

    pub fn ids(&self) -> Vec<i32> {
        self.each(|it| it.group.id())
    }

    pub fn list(&self) -> Vec<Job> {
        let jobs = self.each(|it| {
            (
                it.group.id(),
                it.command.clone(),
                it.start,
                it.group.members(),
            )
        });
        let jobs = jobs.into_iter().map(|(id, command, start, members)| Job {
            id,
            command,
            start,
            ports: block_in_place(|| listening::ports_of(&members.list())),
        });
        jobs.collect()
    }

    /// The ends that have not been taken yet.
    pub fn take_ended(&self) -> Vec<JobEnd> {
        let ended = &mut self.all.state.lock().ended;
        let own = ended.extract_if(.., |(session, _)| *session == self.session);
        own.map(|(_, end)| end).collect()
    }

    /// Whether a job has started since this was last asked.
    pub fn has_new(&self) -> bool {
        self.each(|it| mem::take(&mut it.is_new)).contains(&true)
    }

    /// Ends a job, and waits until it has gone. `how` makes that news. False if there is no such job.
    pub async fn stop(&self, id: i32, how: Option<&str>) -> bool {
        let groups = self.take(|it| it.group.id() == id, how);
        !join_all(groups.into_iter().map(Group::end))
            .await
            .is_empty()
    }

    /// A cancel ends what the turn has left behind with `&`. A later one spares it.
    pub fn end_turn(&self, cancelled: bool) {
        let is_meant = |it: &mut Running| mem::take(&mut it.ends_on_cancel) && cancelled;
        self.take(is_meant, Some("was stopped with the cancelled turn"));
    }

    /// Takes the jobs out of the list, and returns their groups, which end when they are dropped.
    pub fn take_all(&self, how: Option<&str>) -> Vec<Group> {
        self.take(|_| true, how)
    }

    fn take(
        &self,
        mut is_meant: impl FnMut(&mut Running) -> bool,
        how: Option<&str>,
    ) -> Vec<Group> {
        let groups: Vec<_> = {
            let State { running, ended } = &mut *self.all.state.lock();
            let meant = running.extract_if(.., |it| it.session == self.session && is_meant(it));
            let group = |job: Running| {
                ended.extend(how.map(|how| (self.session.clone(), job.end(how, ""))));
                job.group
            };
            meant.map(group).collect()
        };
        if !groups.is_empty() {
            self.all.changes.send_replace(());
        }
        groups
    }

    fn each<T>(&self, look: impl FnMut(&mut Running) -> T) -> Vec<T> {
        let running = &mut self.all.state.lock().running;
        let own = running.iter_mut().filter(|it| it.session == self.session);
        own.map(look).collect()
    }
}
