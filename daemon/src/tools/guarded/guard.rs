//! Takes back what one command did to history, hooks and configs.

use std::{collections::hash_map::Entry, io, mem, path::PathBuf};

use tokio::task::block_in_place;

use super::{Layout, git_config::Configs, history::History, planted, repository::Repository};
use crate::tools::{Scope, process::Members, sandbox::Mounts, workspace::Workspace};

/// Dropping it also mends, once the cancelled command has ended.
pub struct Guard<'a> {
    layout: &'a Layout,
    workspace: &'a Workspace,
    scope: &'a Scope,
    /// Whether the command takes entries off the stash only by applying them.
    pops_stash: bool,
    /// The git directories that have been copied.
    copied: Vec<PathBuf>,
    command: Option<Members>,
}

impl<'a> Guard<'a> {
    pub fn new(
        layout: &'a Layout,
        command: &str,
        workspace: &'a Workspace,
        scope: &'a Scope,
    ) -> Self {
        let runs = |action| command.contains(&format!("stash {action}"));
        Self {
            layout,
            workspace,
            scope,
            pops_stash: (runs("pop") || runs("branch")) && !runs("drop") && !runs("clear"),
            copied: Vec::new(),
            command: None,
        }
    }

    /// Copies the history that the command may write to, and says how to protect the rest.
    pub fn prepare(&mut self, is_background: bool) -> io::Result<Mounts> {
        let histories = &mut self.workspace.guarded.lock().histories;
        let mut uncopied = Vec::new();
        let directories = self.layout.git_directories().into_iter();
        for directory in directories.filter(|_| !is_background) {
            let history = match histories.entry(directory.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(History::new(&self.workspace.shared.temporary)?),
            };
            uncopied.extend(history.copy(&directory)?);
            self.copied.push(directory);
        }
        Ok(self.layout.mounts(&uncopied, is_background))
    }

    pub fn follow(&mut self, command: Members) {
        self.command = Some(command);
    }

    /// Returns a note on each thing that it took back.
    pub fn mend(&mut self) -> Vec<String> {
        self.command = None;
        let shown = |file: &PathBuf| self.workspace.shown(file);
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
        let histories = &self.workspace.guarded.lock().histories;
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
        let layout = self.layout;
        let mut disarmed =
            Vec::from_iter(layout.absent.iter().filter_map(|it| planted::disarm(it)));
        let mut known = layout.git_directories();
        let mut configs = Configs::default();
        let found = (self.workspace.guarded.lock().scanner).scan(&self.workspace.project);
        for entrance in found.repositories {
            if layout.repositories.iter().any(|it| it.entrance == entrance) {
                continue;
            }
            for directory in Repository::at(&entrance, self.scope, &mut configs).directories {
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
                tracing::warn!(session = self.workspace.session, "{note}");
            }
        });
    }
}
