//! Confines one command, and takes back what it did to history, hooks and configs.

use std::{
    collections::hash_map::Entry,
    io, mem,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
};

use tokio::{process::Command, task::block_in_place};
use tokio_util::sync::CancellationToken;

use super::{Layout, history::History, planted};
use crate::tools::{
    CallContext, policy,
    process::Members,
    sandbox::{
        self, Mounts,
        network::{self, Gate, Reach},
        session::LeftRunning,
    },
};

const UNASKED: &str = "the user is asked only while a command runs in the foreground";

/// Dropping it also mends, once the cancelled command has ended.
pub struct Guard<'a> {
    layout: Layout,
    context: &'a CallContext,
    /// Whether the command takes entries off the stash only by applying them.
    pops_stash: bool,
    /// The git directories that have been copied.
    copied: Vec<PathBuf>,
    command: Option<Members>,
    /// These two are set if it runs in an enclosure.
    gate: Option<Arc<Gate>>,
    ended: Option<CancellationToken>,
}

impl<'a> Guard<'a> {
    /// `directory` is where the command runs.
    pub fn new(
        mut layout: Layout,
        command: &str,
        directory: &Path,
        context: &'a CallContext,
    ) -> Self {
        block_in_place(|| layout.hide_neighbours(command, directory, context));
        let runs = |action| command.contains(&format!("stash {action}"));
        Self {
            layout,
            context,
            pops_stash: (runs("pop") || runs("branch")) && !runs("drop") && !runs("clear"),
            copied: Vec::new(),
            command: None,
            gate: None,
            ended: None,
        }
    }

    /// Copies the history that `program` may write to, and returns a command that confines it.
    /// The caller must leave its standard input as it is.
    pub fn command(
        &mut self,
        program: &Path,
        is_background: bool,
        variables: &[(&str, &str)],
    ) -> io::Result<Command> {
        let CallContext { session, scope, .. } = self.context;
        let mut histories = session.histories.lock();
        let mut uncopied = Vec::new();
        let directories = self.layout.git_directories().into_iter();
        for directory in directories.filter(|_| !is_background) {
            let history = match histories.entry(directory.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(History::new(&session.shared.temporary)?),
            };
            uncopied.extend(history.copy(&directory)?);
            self.copied.push(directory);
        }
        let mut mounts = self.layout.mounts(&uncopied, is_background);
        // Without namespaces, the command has needed approval instead.
        if !mounts.is_empty() && self.layout.check_mounts().is_err() {
            mounts = Mounts::default();
        }
        let Layout {
            policy, enclosure, ..
        } = &self.layout;
        let joining = enclosure
            .as_ref()
            .map(|it| it.joining())
            .unwrap_or_default();
        let excludes = self.layout.excludes();
        let mut command =
            policy.command(program, (&mounts, &joining), excludes, scope, variables)?;
        command.stdin(Stdio::null());
        if let Some(enclosure) = enclosure {
            let server = scope.model_server.as_ref();
            let reach = Reach::new(&scope.sandbox.ports, server, &scope.environment);
            let is_allowed = policy.network || policy::for_tool(network::RULE, "", scope).is_none();
            let gate = self.gate.insert(Arc::new(Gate::new(reach, is_allowed)));
            self.ended = Some(enclosure.supervise(command.as_std_mut(), gate.clone())?);
        }
        Ok(command)
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.gate.as_deref()
    }

    /// For a command that failed: the line that suggests that it would work outside the sandbox.
    pub fn refusal(&self, printed: &str) -> Option<String> {
        let line = sandbox::refusal(printed, self.gate.is_some()).map(String::from);
        line.or_else(|| self.gate()?.barred_service())
    }

    pub fn follow(&mut self, command: Members) {
        self.command = Some(command);
    }

    /// Returns a note on each thing that it took back.
    pub fn mend(&mut self) -> Vec<String> {
        let sandbox = &self.context.session.sandbox;
        let baseline = Arc::new(self.layout.baseline(self.context));
        let left = self.command.take().map(|members| LeftRunning {
            baseline: baseline.clone(),
            members,
            gate: self.gate.clone(),
            ended: self.ended.clone(),
        });
        // Asked before the look for new repositories, which must come after the last write.
        let left = left.filter(LeftRunning::is_running);
        // First, since restoring runs git.
        let planted = self
            .layout
            .absent
            .iter()
            .filter_map(|it| planted::disarm(it));
        let mut notes = Vec::from_iter(planted.map(|it| baseline.note(it)));
        notes.extend(baseline.disarm_new(&mut sandbox.scanner.lock()));
        if let Some(gate) = &self.gate {
            gate.decide(Some(UNASKED.into()));
        }
        if let Some(left) = left {
            sandbox.watch(left);
        }
        let histories = self.context.session.histories.lock();
        for directory in mem::take(&mut self.copied) {
            let name = self.context.shown(&directory);
            notes.extend(match histories[&directory].restore(self.pops_stash) {
                Ok(false) => None,
                Ok(true) => Some(format!("history in {name} was deleted; mm put it back")),
                Err(error) => Some(format!("cannot restore the history in {name}: {error}")),
            });
        }
        notes
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if self.command.is_none() && self.copied.is_empty() {
            return;
        }
        block_in_place(|| {
            if let Some(command) = &self.command {
                command.wait();
            }
            for note in self.mend() {
                tracing::warn!(session = self.context.session.id, "{note}");
            }
        });
    }
}
