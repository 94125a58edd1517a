//! Takes back what one command did to history, hooks and configs.

use std::{
    collections::hash_map::Entry,
    io, mem,
    path::{Path, PathBuf},
};

use tokio::{process::Command, task::block_in_place};

use super::{Layout, git_config::Configs, history::History, planted, repository::Repository};
use crate::tools::{
    CallContext,
    process::Members,
    sandbox::{self, Mounts},
};

/// Dropping it also mends, once the cancelled command has ended.
pub struct Guard<'a> {
    layout: Layout,
    context: &'a CallContext,
    /// Whether the command takes entries off the stash only by applying them.
    pops_stash: bool,
    /// The git directories that have been copied.
    copied: Vec<PathBuf>,
    command: Option<Members>,
}

impl<'a> Guard<'a> {
    pub fn new(layout: Layout, command: &str, context: &'a CallContext) -> Self {
        let runs = |action| command.contains(&format!("stash {action}"));
        Self {
            layout,
            context,
            pops_stash: (runs("pop") || runs("branch")) && !runs("drop") && !runs("clear"),
            copied: Vec::new(),
            command: None,
        }
    }

    /// Copies the history that `program` may write to, and returns a command that confines it.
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
        if !mounts.is_empty() && sandbox::check_mounts().is_err() {
            mounts = Mounts::default();
        }
        (self.layout.policy).command(program, &mounts, self.layout.excludes(), scope, variables)
    }

    pub fn follow(&mut self, command: Members) {
        self.command = Some(command);
    }

    /// Returns a note on each thing that it took back.
    pub fn mend(&mut self) -> Vec<String> {
        self.command = None;
        let shown = |file: &PathBuf| self.context.shown(file);
        // First, since restoring runs git.
        let disarmed = self.disarm().into_iter().map(|(file, outcome)| {
            let outcome = match outcome {
                Ok(kept) => format!("mm set it aside as {}", shown(&kept)),
                Err(error) => format!("mm cannot set it aside: {error}"),
            };
            let name = shown(&file);
            format!("the new {name} could run things outside the sandbox; {outcome}")
        });
        let mut notes = Vec::from_iter(disarmed);
        let histories = self.context.session.histories.lock();
        for directory in mem::take(&mut self.copied) {
            let name = shown(&directory);
            notes.extend(match histories[&directory].restore(self.pops_stash) {
                Ok(false) => None,
                Ok(true) => Some(format!("history in {name} was deleted; mm put it back")),
                Err(error) => Some(format!("cannot restore the history in {name}: {error}")),
            });
        }
        notes
    }

    /// Sets aside the hooks and configs that have appeared, also those of new repositories.
    fn disarm(&self) -> Vec<planted::Disarmed> {
        let (layout, context) = (&self.layout, self.context);
        let mut disarmed =
            Vec::from_iter(layout.absent.iter().filter_map(|it| planted::disarm(it)));
        let mut known = layout.git_directories();
        let mut configs = Configs::default();
        let found = context.session.scanner.lock().scan(&context.project);
        for entrance in found.repositories {
            if layout.repositories.iter().any(|it| it.entrance == entrance) {
                continue;
            }
            let repository = Repository::at(&entrance, &context.scope.environment, &mut configs);
            for directory in repository.directories {
                if layout.is_writable(&directory) && known.insert(directory.clone()) {
                    disarmed.extend(planted::disarm_repository(&directory));
                }
            }
        }
        disarmed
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
