//! The `write` and `edit` tools. Both work out a file's new content, and then swap it in whole.

use std::{
    fs, io,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use similar::TextDiff;

use super::{
    Action, Output, Scope, Work,
    builtin::Builtin,
    parameter::{
        Kind::{Choice, Count, Flag, Only, Text},
        Role::{Optional, Required, Unlisted},
        bind,
    },
    placeholder, policy,
    replace::{Refusal, replace},
    rule::Access,
    seen::{ALL_LINES, NO_LINES, Sight},
    text::{self, DIFF_TIMEOUT},
    workspace::Workspace,
};
use crate::{core::clip::clip, files::atomic};

pub const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DIFF_BYTES: usize = 256 << 10;
const OUTDATED: &str = "it has changed since you last saw it. Read it again first.";

pub const WRITE: Builtin = Builtin {
    name: "write",
    description: "Write a file.",
    parameters: &[
        Required.of("path", Text, "relativepath"),
        Required.of("content", Text, "filecontent"),
        Unlisted.of("append", Flag, ""),
        Unlisted.of(
            "mode",
            Choice("append", "append a", "overwrite w write rewrite replace"),
            "writemode",
        ),
        Unlisted.of("overwrite", Only("true"), ""),
        Unlisted.of(
            "create_dirs",
            Only("true"),
            "createdirectories createparents",
        ),
        Unlisted.of("encoding", Only("utf8"), ""),
        Unlisted.of("line_count", Count, ""),
    ],
    prepare: |given, known, workspace, scope| write(&bind(given, known)?, workspace, scope),
};

pub const EDIT: Builtin = Builtin {
    name: "edit",
    description: "Replace old, which must be unique, with new.",
    parameters: &[
        Required.of("path", Text, "relativepath"),
        Required.of("old", Text, "oldcontent"),
        Required.of("new", Text, "newcontent"),
        Optional.of("all", Flag, "allowmultiple"),
        Unlisted.of("expected_replacements", Count, ""),
        Unlisted.of("use_regex", Only("false"), "ignorecase regex"),
        Unlisted.of("command", Only("strreplace"), ""),
    ],
    prepare: |given, known, workspace, scope| edit(&bind(given, known)?, workspace, scope),
};

#[derive(Deserialize)]
struct WriteArguments {
    path: String,
    content: String,
    #[serde(default)]
    append: bool,
    line_count: Option<usize>,
}

#[derive(Deserialize)]
struct EditArguments {
    path: String,
    old: String,
    new: String,
    all: Option<bool>,
    expected_replacements: Option<usize>,
}

#[derive(Debug)]
pub struct Job {
    path: PathBuf,
    /// `None` if there is no such file.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
    /// What the model knows of `after`, unless its idea of the file is outdated anyway.
    known: Option<Range<usize>>,
    report: String,
}

/// A file as a call finds it.
struct Found<'a> {
    name: &'a str,
    content: Option<&'a [u8]>,
    sight: Sight,
}

fn write(
    arguments: &WriteArguments,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Action> {
    let content = &*arguments.content;
    // Models miscount a little. Far fewer lines than announced means that some were left out.
    let lines = content.lines().count();
    ensure!(
        arguments.line_count.is_none_or(|count| count / 2 <= lines),
        "content has only {lines} lines, far fewer than `line_count`."
    );
    let change = |Found {
                      name,
                      content: before,
                      sight,
                  }: Found| {
        let Some(before) = before else {
            return Ok((content.into(), format!("Created {name}")));
        };
        if arguments.append {
            return Ok((
                text::appending(before, content)?,
                format!("Appended to {name}"),
            ));
        }
        let after = text::replacing(before, content)?;
        match sight {
            Sight::Whole => {}
            Sight::Outdated => bail!(OUTDATED),
            Sight::Never => bail!("you have not read it. Read it first, or use edit."),
            Sight::Part { first_unseen_line } => bail!(
                "you have not read all of it. Read it from offset {first_unseen_line}, or use edit."
            ),
        }
        refuse_placeholder(&String::from_utf8_lossy(before), content, "content")?;
        Ok((after, format!("Replaced {name}")))
    };
    prepare(&arguments.path, ("", content), workspace, scope, change)
}

fn edit(arguments: &EditArguments, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Action> {
    let (old, new, expected) = (
        &*arguments.old,
        &*arguments.new,
        arguments.expected_replacements,
    );
    let change = |Found {
                      name,
                      content,
                      sight,
                  }: Found| {
        let before = content.context("it does not exist. Use write.")?;
        ensure!(sight != Sight::Outdated, OUTDATED);
        refuse_placeholder(old, new, "new")?;
        let all = arguments.all.unwrap_or(expected > Some(1));
        let (after, count) = replace(before, old, new, all)?;
        ensure!(
            expected.is_none_or(|expected| expected == count),
            "old matches {count} times, which is not `expected_replacements`."
        );
        Ok(match count {
            1 => (after, format!("Edited {name}")),
            _ => (after, format!("Edited {name} in {count} places")),
        })
    };
    prepare(&arguments.path, (old, new), workspace, scope, change)
}

fn refuse_placeholder(old: &str, new: &str, argument: &str) -> anyhow::Result<()> {
    if let Some((number, line)) = placeholder::find(old, new) {
        bail!(
            "line {number} of {argument}, `{line}`, would replace the text that it stands for. \
             Write that text out, or edit only what changes."
        );
    }
    Ok(())
}

/// `quoted` is the old and the new text as far as the call holds them. `change` returns the new
/// content and what to report.
fn prepare(
    path: &str,
    quoted: (&str, &str),
    workspace: &Workspace,
    scope: &Scope,
    change: impl FnOnce(Found) -> anyhow::Result<(Vec<u8>, String)>,
) -> anyhow::Result<Action> {
    ensure!(
        !path.ends_with('/'),
        "{path} names a directory, not a file."
    );
    let mut target = workspace.target(path, scope)?;
    let name = workspace.shown(&target.path);
    let is_secret = target.is_credential || !target.private_names.is_empty();
    let planned = Job::plan(&target.path, &name, workspace, change).map_err(|mut error| {
        if is_secret && let Some(Refusal::Missing { nearest }) = error.downcast_mut() {
            *nearest = None;
        }
        error.context(format!("Cannot change {name}"))
    });
    if planned.as_ref().is_ok_and(|job| job.before.is_none()) {
        target.private_names.clear();
    }
    let approval = |access| policy::for_file(access, &target, workspace, scope);
    let (diff, work) = match planned {
        // The diff is stored even if the call is denied.
        Ok(job) if job.before.is_some() && is_secret => {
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
        path: Some(target.path),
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

fn diff((before, after): (&str, &str), (old_name, new_name): (&str, &str)) -> String {
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(before, after);
    clip(
        &diff.unified_diff().header(old_name, new_name).to_string(),
        MAX_DIFF_BYTES,
    )
}

impl Job {
    fn plan(
        path: &Path,
        name: &str,
        workspace: &Workspace,
        change: impl FnOnce(Found) -> anyhow::Result<(Vec<u8>, String)>,
    ) -> anyhow::Result<Self> {
        let before = load(path)?;
        let content = before.as_deref();
        let sight = match content {
            None | Some([] | text::BOM) => Sight::Whole,
            Some(content) => {
                text::ensure_changeable(content)?;
                workspace.seen.sight(path, content)
            }
        };
        let (after, report) = change(Found {
            name,
            content,
            sight,
        })?;
        let known = match sight {
            Sight::Whole => Some(ALL_LINES),
            Sight::Never | Sight::Part { .. } => Some(NO_LINES),
            Sight::Outdated => None,
        };
        Ok(Self {
            path: path.into(),
            before,
            after,
            known,
            report,
        })
    }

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
        let is_shared = fs::metadata(&self.path).is_ok_and(|file| file.nlink() > 1);
        atomic::write(&self.path, &self.after, scope.environment.umask()).with_context(failed)?;
        if let Some(lines) = self.known {
            workspace.seen.record(&self.path, &self.after, lines);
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
