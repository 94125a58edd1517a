//! A call that has been prepared, and what running it gives.

use std::{path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;

use super::{context::CallContext, permissions::policy::Approval};
use crate::core::chat::Content;

/// Shows a running tool's output to those who watch.
pub type OnOutput<'a> = &'a (dyn Fn(&str) + Sync);
type Running<'a> = BoxFuture<'a, anyhow::Result<Output>>;
type Run = dyn for<'a> FnOnce(&'a Arc<CallContext>, OnOutput<'a>) -> Running<'a> + Send + Sync;

/// A checked call that has not run.
pub struct Action {
    /// The command, the path, the pattern, or an MCP tool's arguments.
    pub subject: String,
    pub path: Option<PathBuf>,
    pub diff: Option<String>,
    pub may_write: bool,
    /// Set if a person must agree before the call runs.
    pub approval: Option<Approval>,
    pub(super) run: Box<Run>,
}

#[derive(Default)]
pub struct Output {
    pub content: Content,
    pub failed: bool,
    /// The first and last line of a file that it shows, unless it shows them all.
    pub lines: Option<(u32, u32)>,
    /// For the user.
    pub warnings: Vec<String>,
    /// If the sandbox seems to have blocked a command: the same command outside it.
    pub outside: Option<Action>,
}

impl Action {
    /// An action that may write. A cancel drops the future that `run` returns.
    pub(super) fn new<F>(subject: String, approval: Option<Approval>, run: F) -> Self
    where
        F: for<'a> FnOnce(&'a Arc<CallContext>, OnOutput<'a>) -> Running<'a>,
        F: Send + Sync + 'static,
    {
        Self {
            subject,
            path: None,
            diff: None,
            may_write: true,
            approval,
            run: Box::new(run),
        }
    }

    /// Stands for the rest of a running call, which needs this approval.
    pub fn going_on(approval: Approval, may_write: bool) -> Self {
        let rest = Self::new(String::new(), Some(approval), |_, _| {
            Box::pin(async { Ok(Output::default()) })
        });
        Self { may_write, ..rest }
    }

    /// An action that only reads, on a thread that a cancel does not wait for.
    pub(super) fn reading(
        subject: String,
        path: Option<PathBuf>,
        approval: Option<Approval>,
        run: impl FnOnce(&CallContext) -> anyhow::Result<Output> + Send + Sync + 'static,
    ) -> Self {
        Self {
            path,
            may_write: false,
            ..Self::new(subject, approval, |context, _| {
                Box::pin(context.clone().blocking(run))
            })
        }
    }
}

impl Output {
    pub(super) fn failure(error: &anyhow::Error) -> Self {
        Self {
            failed: true,
            ..format!("{error:#}").into()
        }
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self {
            content: text.into(),
            ..Self::default()
        }
    }
}
