//! Looks at files just before a call and just after it, so that nobody else's change counts as its.

use std::{collections::HashMap, fs, io, path::Path, sync::Arc, time::SystemTime};

use super::{
    history,
    state::{self, CRASHED, Change, Entry, Name, Record, Snapshot, Stamp, State},
    survey::{self, Found, Treatment},
    vault::{BEFORE_CALL, Vault},
};
use crate::{
    config::{Environment, secrets},
    core::turns::StartedCall,
};

/// The calls that are running in one project.
#[derive(Default)]
pub struct Recorder {
    running: HashMap<String, Running>,
    calls: u64,
}

struct Running {
    /// Counts the calls in the order in which they began.
    order: u64,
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

const LEFT_RUNNING: &str =
    "The turn left a command running. Undo does not take back what that changed later.";

impl Recorder {
    /// Saves a file, and notes which of its directories are still missing.
    pub fn before_file(
        &mut self,
        vault: &Vault,
        session: &str,
        file: &Path,
        environment: &Environment,
    ) -> io::Result<()> {
        let camera = vault.camera();
        let name = Name::of(file, &vault.project);
        let missing = file.ancestors().skip(1).take_while(|it| !it.exists());
        let absent = Entry {
            stamp: None,
            state: State::Absent,
        };
        let mut before: Snapshot = missing
            .map(|it| (Name::of(it, &vault.project), absent.clone()))
            .collect();
        before.insert(name, absent);
        let found = look_at(vault, &before, environment);
        before.extend(camera.take(found, &Snapshot::new())?);
        for id in before.values().filter_map(|it| it.state.object()) {
            vault.objects.flush(id)?;
        }
        vault.store(&vault.records(session).join(BEFORE_CALL), &before)?;
        self.begin(session, Arc::new(before), None);
        Ok(())
    }

    pub fn before_command(
        &mut self,
        vault: &mut Vault,
        session: &str,
        found: Found,
    ) -> io::Result<()> {
        let before = vault.snapshot_before_call(found, session)?;
        let marker = vault.records(session).join(BEFORE_CALL).metadata()?;
        let start = CommandStart {
            git_log_length: history::length(&vault.project),
            time_ns: Stamp::of(&marker).changed_ns,
        };
        self.begin(session, before, Some(start));
        Ok(())
    }

    /// Stores what the call has changed, if it has. It also works after a crash in that call.
    pub fn after(
        &mut self,
        vault: &mut Vault,
        session: &str,
        (call, has_left_running): (StartedCall, bool),
        environment: &Environment,
    ) -> io::Result<Option<Record>> {
        let marker = vault.records(session).join(BEFORE_CALL);
        let running = self.running.remove(session);
        let before = match &running {
            Some(running) => running.before.clone(),
            None => match (vault.record(session, call.number)?, state::load(&marker)?) {
                (None, Some(before)) => before,
                (record, _) => return Ok(record),
            },
        };
        let mut record = match call.is_on_file {
            true => after_file(vault, &before, call.began, environment)?,
            false => after_command(vault, &before, call.began, environment)?,
        };
        match running.as_ref().map(|it| it.command) {
            Some(Some(start)) => note_the_rest(&mut record, vault, &before, start),
            Some(None) => {}
            None => doubt(&mut record),
        }
        record
            .notes
            .extend(has_left_running.then(|| LEFT_RUNNING.into()));
        if !record.is_empty() {
            vault.keep_record(session, call.number, &record)?;
            // A command's record may also hold what a later command has done so far.
            let order = running.map_or(0, |it| it.command.map_or(u64::MAX, |_| it.order));
            self.disown(&record.changes, order);
        }
        fs::remove_file(marker)?;
        Ok((!record.is_empty()).then_some(record))
    }

    /// Tells the calls that began before `order` and still run that these changes are not theirs.
    pub fn disown(&mut self, changes: &[Change], order: u64) {
        for other in self.running.values_mut().filter(|it| it.order < order) {
            let before = Arc::make_mut(&mut other.before);
            for Change {
                name,
                before: old,
                after,
                ..
            } in changes
            {
                if before.get(name).map_or(&State::Absent, |it| &it.state) == old {
                    before.insert(
                        name.clone(),
                        Entry {
                            stamp: None,
                            state: after.clone(),
                        },
                    );
                }
            }
        }
    }

    /// Drops the session's call, so that no later one is compared with the files before it.
    pub fn forget(&mut self, vault: &Vault, session: &str) {
        self.running.remove(session);
        _ = fs::remove_file(vault.records(session).join(BEFORE_CALL));
    }

    fn begin(&mut self, session: &str, before: Arc<Snapshot>, command: Option<CommandStart>) {
        self.calls += 1;
        let running = Running {
            order: self.calls,
            before,
            command,
        };
        self.running.insert(session.into(), running);
    }
}

fn look_at(vault: &Vault, names: &Snapshot, environment: &Environment) -> Found {
    let credentials = secrets::credentials(environment);
    let found = |name: &Name| {
        let file = name.within(&vault.project);
        let treatment = match credentials.iter().any(|it| file.starts_with(it)) {
            true => Treatment::Watch,
            false => Treatment::Save,
        };
        Some((name.clone(), (vault.camera().metadata(name)?, treatment)))
    };
    names.keys().filter_map(found).collect()
}

fn after_file(
    vault: &Vault,
    before: &Snapshot,
    began: SystemTime,
    environment: &Environment,
) -> io::Result<Record> {
    let camera = vault.camera();
    let after = camera.take(look_at(vault, before, environment), before)?;
    Ok(camera.compare(before, &after, began))
}

fn after_command(
    vault: &mut Vault,
    before: &Snapshot,
    began: SystemTime,
    environment: &Environment,
) -> io::Result<Record> {
    let survey = vault.survey(environment);
    let excess = survey
        .is_err()
        .then(|| "any new file, as the project is now too large".to_owned());
    let mut found = survey.unwrap_or_default();
    vault.camera().carry_over(before, &mut found);
    let after = vault.snapshot(found)?;
    let mut record = vault.camera().compare(before, &after, began);
    record.by_command = true;
    record.unsaved.extend(excess);
    Ok(record)
}

/// Names what a command did to git's history and inside the directories that are not saved.
fn note_the_rest(record: &mut Record, vault: &Vault, before: &Snapshot, start: CommandStart) {
    let (project, camera) = (&vault.project, vault.camera());
    record
        .notes
        .extend(history::note_since(project, start.git_log_length));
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

/// After a crash, only bringing a deleted file back is sure to cost nobody's work.
fn doubt(record: &mut Record) {
    for change in &mut record.changes {
        change.stays = change.after != State::Absent;
    }
    if record.changes.iter().any(|change| change.stays) {
        record.notes.push(CRASHED.into());
    }
}
