//! Looks at files just before a call and just after it, so that nobody else's change counts as its.

use std::{collections::HashMap, fs, io, path::Path, sync::Arc, time::Instant};

use super::{
    repository,
    state::{self, CRASHED, Change, Name, Record, Snapshot, State, state_in},
    survey::{self, Found, Treatment},
    vault::Vault,
};
use crate::{
    config::{Environment, secrets},
    core::turns::StartedCall,
    files::stamp::Stamp,
};

const LEFT_RUNNING: &str =
    "The turn left a command running. Undo does not take back what that changed later.";

/// One session's use of its project's vault, which nobody else uses meanwhile.
pub struct Recorder<'a> {
    pub vault: &'a mut Vault,
    pub running: &'a mut RunningCalls,
    pub session: &'a str,
    pub environment: &'a Environment,
}

/// The calls that are running in one project, by session.
pub type RunningCalls = HashMap<String, Running>;

pub struct Running {
    began: Instant,
    before: Arc<Snapshot>,
    /// `None` for a call on one file.
    command: Option<CommandStart>,
}

#[derive(Clone, Copy)]
struct CommandStart {
    git_log_length: u64,
    /// By the clock that stamps files, which lags behind the system's.
    time_ns: i64,
}

impl Recorder<'_> {
    /// Saves a file, and notes which of its directories are still missing.
    pub fn before_file(&mut self, file: &Path) -> io::Result<()> {
        let camera = &self.vault.camera;
        let missing = file.ancestors().skip(1).take_while(|it| !it.exists());
        let absent = |it| (Name::of(it, &camera.project), State::Absent.into());
        let mut before: Snapshot = missing.chain([file]).map(absent).collect();
        before.extend(camera.take(self.look_at(&before), &Snapshot::new())?);
        for id in before.values().filter_map(|it| it.state.object()) {
            camera.objects.flush(id)?;
        }
        (self.vault).store(&self.vault.before_call(self.session), &before)?;
        self.begin(Arc::new(before), None);
        Ok(())
    }

    pub fn before_command(&mut self) -> anyhow::Result<()> {
        let found = self.vault.survey(self.environment)?;
        let before = self.vault.snapshot_before_call(found, self.session)?;
        let marker = self.vault.before_call(self.session).metadata()?;
        let start = CommandStart {
            git_log_length: repository::length(&self.vault.camera.project),
            time_ns: Stamp::of(&marker).changed_ns,
        };
        self.begin(before, Some(start));
        Ok(())
    }

    /// Stores what the call has changed, if it has. It also works after a crash in that call.
    pub fn after(
        &mut self,
        call: &StartedCall,
        has_left_running: bool,
    ) -> io::Result<Option<Record>> {
        let marker = self.vault.before_call(self.session);
        let running = self.running.remove(self.session);
        let before = match &running {
            Some(running) => running.before.clone(),
            None => match (
                self.vault.record(self.session, call.number)?,
                state::load(&marker)?,
            ) {
                (None, Some(before)) => before,
                (record, _) => return Ok(record),
            },
        };
        let (after, excess) = match call.is_on_file {
            true => (
                (self.vault.camera)
                    .take(self.look_at(&before), &before)?
                    .into(),
                None,
            ),
            false => self.after_command(&before)?,
        };
        let mut record = self.vault.camera.compare(&before, &after, call.began);
        record.by_command = !call.is_on_file;
        record.unsaved.extend(excess);
        match running.as_ref().map(|it| it.command) {
            Some(Some(start)) => self.note_the_rest(&mut record, &before, start),
            Some(None) => {}
            None => doubt(&mut record),
        }
        (record.notes).extend(has_left_running.then(|| LEFT_RUNNING.into()));
        if !record.is_empty() {
            self.vault.keep_record(self.session, call.number, &record)?;
        }
        if let Some(Running { began, command, .. }) = running {
            // A command's record may also hold what a later command has done so far.
            self.disown(&record.changes, command.map(|_| began));
        }
        fs::remove_file(marker)?;
        Ok((!record.is_empty()).then_some(record))
    }

    /// Tells the running calls, or those that began before a time, that these changes are not theirs.
    pub fn disown(&mut self, changes: &[Change], began_before: Option<Instant>) {
        let others = self.running.values_mut();
        for other in others.filter(|it| began_before.is_none_or(|time| it.began < time)) {
            for change in changes {
                if state_in(&other.before, &change.name) == change.before {
                    let before = Arc::make_mut(&mut other.before);
                    before.insert(change.name.clone(), change.after.clone().into());
                }
            }
        }
    }

    /// Drops the session's call, so that no later one is compared with the files before it.
    pub fn forget(&mut self) {
        self.running.remove(self.session);
        _ = fs::remove_file(self.vault.before_call(self.session));
    }

    fn begin(&mut self, before: Arc<Snapshot>, command: Option<CommandStart>) {
        let running = Running {
            began: Instant::now(),
            before,
            command,
        };
        self.running.insert(self.session.into(), running);
    }

    fn look_at(&self, names: &Snapshot) -> Found {
        let (camera, credentials) = (&self.vault.camera, secrets::credentials(self.environment));
        let found = |name: &Name| {
            let file = name.within(&camera.project);
            let treatment = match credentials.iter().any(|it| file.starts_with(it)) {
                true => Treatment::Watch,
                false => Treatment::Save,
            };
            Some((name.clone(), (camera.metadata(name)?, treatment)))
        };
        names.keys().filter_map(found).collect()
    }

    /// The project as it is now, and words for what that leaves out.
    fn after_command(&mut self, before: &Snapshot) -> io::Result<(Arc<Snapshot>, Option<String>)> {
        let survey = self.vault.survey(self.environment);
        let excess =
            (survey.is_err()).then(|| "any new file, as the project is now too large".into());
        let mut found = survey.unwrap_or_default();
        self.vault.camera.carry_over(before, &mut found);
        Ok((self.vault.snapshot(found)?, excess))
    }

    /// Names what a command did to git's history and inside the directories that are not saved.
    fn note_the_rest(&self, record: &mut Record, before: &Snapshot, start: CommandStart) {
        let (project, camera) = (&self.vault.camera.project, &self.vault.camera);
        (record.notes).extend(repository::note_since(project, start.git_log_length));
        let watched = before.iter().filter(|(name, it)| {
            it.state == State::Unsaved
                && it.stamp.is_some()
                && camera.metadata(name).is_some_and(|it| it.is_dir())
        });
        let changed = survey::changed_inside(project, watched.map(|(name, _)| name), start.time_ns);
        record.unsaved.extend(changed.into_iter().map(Name::shown));
        record.unsaved.sort();
        record.unsaved.dedup();
    }
}

/// After a crash, only bringing a deleted file back is sure to cost nobody's work.
fn doubt(record: &mut Record) {
    for change in &mut record.changes {
        change.stays = change.after != State::Absent;
    }
    if record.changes.iter().any(|change| change.stays) {
        record.notes.push(CRASHED.into());
    }
}
