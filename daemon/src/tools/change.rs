//! The `write` and `edit` tools. Both work out a file's new content, and then swap it in whole.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use memchr::{memchr_iter, memmem};
use serde::Deserialize;
use similar::TextDiff;

use super::{
    Action, Output, Scope, Work, policy, read::binary_kind, replace::replace, rule::Access,
    workspace::Workspace,
};
use crate::{atomic, clip::clip};

pub const BOM: &[u8] = "\u{feff}".as_bytes();
pub const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DIFF_BYTES: usize = 256 << 10;

#[derive(Deserialize)]
pub struct WriteArguments {
    path: String,
    content: String,
}

#[derive(Deserialize)]
pub struct EditArguments {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
}

#[derive(Debug)]
pub struct Job {
    path: PathBuf,
    /// `None` if there is no such file.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
    report: String,
}

pub fn write(
    arguments: &WriteArguments,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Action> {
    let content = &*arguments.content;
    prepare(
        &arguments.path,
        ("", content),
        workspace,
        scope,
        |before, name| {
            Ok(match before {
                Some(before) => (
                    in_style_of(before, content.into()),
                    format!("Replaced {name}"),
                ),
                None => (content.into(), format!("Created {name}")),
            })
        },
    )
}

pub fn edit(
    arguments: &EditArguments,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Action> {
    let quoted = (&*arguments.old, &*arguments.new);
    prepare(&arguments.path, quoted, workspace, scope, |before, name| {
        let before = before.with_context(|| format!("{name} does not exist. Use write."))?;
        if let Some(kind) = binary_kind(before) {
            bail!("Cannot edit {name}: it is {kind}");
        }
        let all = arguments.all.unwrap_or(false);
        Ok(
            match replace(before, &arguments.old, &arguments.new, all)? {
                (after, 1) => (after, format!("Edited {name}")),
                (after, count) => (after, format!("Edited {name} in {count} places")),
            },
        )
    })
}

/// `quoted` is the old and the new text as far as the call holds them. `change` gets the file's
/// content and name, and returns the new content and what to report.
fn prepare(
    path: &str,
    quoted: (&str, &str),
    workspace: &Workspace,
    scope: &Scope,
    change: impl FnOnce(Option<&[u8]>, &str) -> anyhow::Result<(Vec<u8>, String)>,
) -> anyhow::Result<Action> {
    ensure!(
        !path.ends_with('/'),
        "{path} names a directory, not a file."
    );
    let path = workspace.resolve(path, scope)?;
    let name = workspace.shown(&path);
    let plan = || {
        let before = load(&path).with_context(|| format!("Cannot change {name}"))?;
        if (before.as_ref()).is_some_and(|content| workspace.seen.has_changed(&path, content)) {
            bail!("{name} has changed since you last saw it. Read it again first.");
        }
        let (after, report) = change(before.as_deref(), &name)?;
        Ok(Job {
            path: path.clone(),
            before,
            after,
            report,
        })
    };
    let approval = |access| policy::for_file(access, &path, workspace, scope);
    let (diff, work) = match plan() {
        // The diff is stored even if the call is denied.
        Ok(job) if job.before.is_some() && workspace.is_secret(&path, scope) => {
            (Some(diff(quoted, (&name, &name))), Work::Change(job))
        }
        Ok(job) => (Some(job.diff(&name)), Work::Change(job)),
        // Why an edit fails tells what is in the file, so it takes the same approval.
        Err(error) if approval(Access::Read).is_some() => (None, Work::Refuse(error)),
        Err(error) => return Err(error),
    };
    Ok(Action {
        approval: approval(Access::Write),
        subject: name,
        path: Some(path),
        diff,
        may_write: true,
        work,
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

/// `read` hides a byte order mark and Windows line endings, so `write` puts them back.
fn in_style_of(before: &[u8], mut content: String) -> Vec<u8> {
    let lines = memchr_iter(b'\n', before).count();
    if lines > 0 && memmem::find_iter(before, "\r\n").count() == lines && !content.contains('\r') {
        content = content.replace('\n', "\r\n");
    }
    let lacks_bom = before.starts_with(BOM) && !content.as_bytes().starts_with(BOM);
    [if lacks_bom { BOM } else { &[] }, content.as_bytes()].concat()
}

fn diff((before, after): (&str, &str), (old_name, new_name): (&str, &str)) -> String {
    let diff = TextDiff::configure()
        .timeout(Duration::from_millis(200))
        .diff_lines(before, after);
    clip(
        &diff.unified_diff().header(old_name, new_name).to_string(),
        MAX_DIFF_BYTES,
    )
}

impl Job {
    fn diff(&self, name: &str) -> String {
        let before = String::from_utf8_lossy(self.before.as_deref().unwrap_or_default());
        let after = String::from_utf8_lossy(&self.after);
        let old_name = self.before.as_ref().map_or("/dev/null", |_| name);
        diff((&before, &after), (old_name, name))
    }

    pub fn run(self, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Output> {
        let name = workspace.shown(&self.path);
        let failed = || format!("Cannot change {name}");
        workspace.confirm(&self.path)?;
        ensure!(
            load(&self.path).with_context(failed)? == self.before,
            "{name} changed while this call waited. Read it again first."
        );
        atomic::write(&self.path, &self.after, scope.environment.umask()).with_context(failed)?;
        workspace.seen.record(&self.path, &self.after);
        Ok(self.report.into())
    }
}
