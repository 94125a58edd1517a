//! What `write` and `edit` share: they work out a file's new content, and then swap it in whole.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, ensure};
use similar::TextDiff;
use tokio::task::block_in_place;

use super::{excerpt::changed_place, replace::Refusal};
use crate::{
    core::clip::clip,
    files::atomic,
    tools::{
        Access, Action, CallContext, Output, policy,
        seen::{ALL_LINES, NO_LINES, Sight},
        text::{self, DIFF_TIMEOUT, MAX_FILE_BYTES},
    },
};

const MAX_DIFF_BYTES: usize = 256 << 10;
pub const OUTDATED: &str = "it has changed since you last saw it. Read it again first.";

/// A file's new content, and what the model is told.
pub struct Rewritten {
    pub content: Vec<u8>,
    pub report: String,
    /// The report is to go on with the lines that changed, and those around them.
    pub shows_place: bool,
}

impl From<(Vec<u8>, String)> for Rewritten {
    fn from((content, report): (Vec<u8>, String)) -> Self {
        Self {
            content,
            report,
            shows_place: false,
        }
    }
}

struct Change {
    /// `None` if there is no such file.
    before: Option<Vec<u8>>,
    /// What the model knows of `before`.
    sight: Sight,
    after: Vec<u8>,
    report: String,
}

/// `quoted` is the old and the new text as far as the call holds them. `rewrite` is given the file's
/// name and content and what the model knows of that.
pub fn prepare(
    path: &str,
    quoted: (&str, &str),
    context: &CallContext,
    rewrite: impl FnOnce(&str, Option<&[u8]>, Sight) -> anyhow::Result<Rewritten>,
) -> anyhow::Result<Action> {
    ensure!(
        !path.ends_with('/'),
        "{path} names a directory, not a file."
    );
    let mut target = context.target(path)?;
    let name = context.shown(&target.path);
    let is_secret = target.is_credential || !target.private_names.is_empty();
    let planned = load(&target.path).and_then(|before| {
        let sight = match before.as_deref() {
            None | Some([] | text::BOM) => Sight::Whole,
            Some(content) => {
                text::ensure_changeable(content)?;
                context.session.seen.sight(&target.path, content)
            }
        };
        let rewritten = rewrite(&name, before.as_deref(), sight)?;
        let (after, mut report) = (rewritten.content, rewritten.report);
        if let Some(before) = before
            .as_deref()
            .filter(|_| rewritten.shows_place && !is_secret)
        {
            report += &changed_place(before, &after);
        }
        Ok(Change {
            before,
            sight,
            after,
            report,
        })
    });
    let planned = planned.map_err(|mut error| {
        if is_secret && let Some(Refusal::Missing { nearest }) = error.downcast_mut() {
            *nearest = None;
        }
        error.context(format!("Cannot change {name}"))
    });
    if planned.as_ref().is_ok_and(|change| change.before.is_none()) {
        target.private_names.clear();
    }
    let approval = |access| policy::for_file(access, &target, context);
    let diff = match planned {
        // The diff is stored even if the call is denied.
        Ok(Change {
            before: Some(_), ..
        }) if is_secret => Some(diff(quoted, (&name, &name))),
        Ok(ref change) => Some(change.diff(&name)),
        Err(error) if approval(Access::Read).is_none() => return Err(error),
        // Why an edit fails tells what is in the file, so the error waits for the same approval.
        Err(_) => None,
    };
    let (approval, file) = (approval(Access::Write), target.path);
    Ok(Action {
        path: Some(file.clone()),
        diff,
        // A cancel must not leave a thread writing, or its change would come after the checkpoint.
        ..Action::new(name, approval, |context, _| {
            Box::pin(async move { block_in_place(|| planned?.apply(&file, context)) })
        })
    })
}

fn load(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        metadata => metadata?,
    };
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over 16 MiB");
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    Ok(Some(fs::read(path)?))
}

fn diff((before, after): (&str, &str), (old_name, new_name): (&str, &str)) -> String {
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(before, after);
    clip(
        &diff.unified_diff().header(old_name, new_name).to_string(),
        MAX_DIFF_BYTES,
    )
}

impl Change {
    fn diff(&self, name: &str) -> String {
        let before = String::from_utf8_lossy(self.before.as_deref().unwrap_or_default());
        let after = String::from_utf8_lossy(&self.after);
        let old_name = self.before.as_ref().map_or("/dev/null", |_| name);
        diff((&before, &after), (old_name, name))
    }

    fn apply(self, file: &Path, context: &CallContext) -> anyhow::Result<Output> {
        let name = context.shown(file);
        let failed = || format!("Cannot change {name}");
        context.confirm(file)?;
        ensure!(
            load(file).with_context(failed)? == self.before,
            "{name} changed while this call waited. Read it again first."
        );
        let is_shared = fs::metadata(file).is_ok_and(|it| it.nlink() > 1);
        atomic::write(file, &self.after, context.scope.environment.umask()).with_context(failed)?;
        match self.sight {
            Sight::Whole => context.session.seen.record(file, &self.after, ALL_LINES),
            Sight::Outdated => {}
            _ => context.session.seen.record(file, &self.after, NO_LINES),
        }
        let mut output = Output::from(self.report);
        // Writing through would change files that nobody approved, such as a package store's.
        if is_shared {
            let note = format!("{name} had other hard links, which keep the old content");
            output.content.text += &format!("\n[{note}]");
            output.warnings.push(note);
        }
        Ok(output)
    }
}
