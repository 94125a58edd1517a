//! Undo and redo: takes a step's records back, and reports what came of it.

use std::collections::BTreeSet;

use super::{
    format1,
    recorder::Recorder,
    restore::Plan,
    state::{Name, Record, State},
};
use crate::core::{
    clip::some_names,
    event::Undone,
    turns::{Source, Step},
};

pub fn reverse(recorder: &mut Recorder, step: &Step) -> anyhow::Result<Undone> {
    let records = records(recorder, &step.sources)?;
    let (vault, session) = (&mut *recorder.vault, recorder.session);
    let unfinished = vault.record(session, step.event)?.unwrap_or_default();
    let mut plan = Plan::new(&records, &unfinished.changes, &vault.camera)?;
    let all = |of: fn(&Record) -> &Vec<String>| {
        let sorted = BTreeSet::from_iter(records.iter().flat_map(of));
        sorted.into_iter().cloned().collect()
    };
    let mut record = Record {
        changes: plan.changes.clone(),
        unsaved: all(|it| &it.unsaved),
        notes: all(|it| &it.notes),
        ..Record::default()
    };
    for replaced in plan.changes.iter().filter_map(|it| it.before.object()) {
        vault.camera.objects.flush(replaced)?;
    }
    vault.keep_record(session, step.event, &record)?;
    plan.carry_out(&vault.camera)?;
    record.changes.clone_from(&plan.changes);
    vault.keep_record(session, step.event, &record)?;
    recorder.disown(&record.changes, None);
    Ok(report(step, &plan, record))
}

pub fn records(recorder: &mut Recorder, sources: &[Source]) -> anyhow::Result<Vec<Record>> {
    let (vault, session, environment) =
        (&mut *recorder.vault, recorder.session, recorder.environment);
    let uncovered = |why: &str| Record {
        notes: vec![format!("Undo does not cover all of this turn: {why}.")],
        ..Record::default()
    };
    let (notes, gone) = (vault.notes(session), || uncovered("its checkpoint is gone"));
    let record = |source: &Source| match source {
        Source::Record(number) => Ok(vault.record(session, *number)?.unwrap_or_else(gone)),
        Source::Uncovered(why) => Ok(uncovered(why)),
        Source::Trees(before, _) if !notes.join(before).exists() => Ok(gone()),
        Source::Trees(before, after) => {
            let now = after.is_none().then(|| vault.survey(environment).ok());
            let (git, trees) = (vault.git(environment)?, (&**before, after.as_deref()));
            format1::record(
                &git,
                &vault.camera,
                &notes,
                trees,
                now.flatten().unwrap_or_default(),
            )
        }
    };
    sources.iter().map(record).collect()
}

fn report(step: &Step, plan: &Plan, record: Record) -> Undone {
    let shown = |names: &[Name]| names.iter().map(Name::shown).collect::<Vec<_>>();
    let mut undone = Undone {
        turn: step.turn,
        kept: shown(&plan.kept),
        notes: record.notes,
        record: Some(step.event),
        ..Undone::default()
    };
    for change in plan.changes.iter().filter(|change| change.is_of_a_file()) {
        match change.after {
            State::Absent => undone.deleted.push(change.name.shown()),
            _ => undone.restored.push(change.name.shown()),
        }
    }
    undone.notes.extend(unsaved_note(&record.unsaved));
    if !plan.partly.is_empty() {
        let names = some_names(&shown(&plan.partly));
        undone.notes.push(format!(
            "Only the turn's later changes to {names} were taken back, since the earlier ones are mixed with work that mm cannot restore. `mm diff --turn {}` shows them.",
            step.turn
        ));
    }
    undone
}

pub fn unsaved_note(names: &[String]) -> Option<String> {
    let names = some_names(names);
    (!names.is_empty()).then(|| {
        format!("Undo cannot take back the changes to {names}: large files, credentials, and build and dependency directories are not saved.")
    })
}
