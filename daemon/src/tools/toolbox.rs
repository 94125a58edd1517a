//! One session's tools: lists them, prepares a call and runs it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, bail, ensure};
use tokio::task::{block_in_place, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::{
    Action, Output, Scope, Work, bash, builtin, mcp, seen::ALL_LINES, workspace::Workspace,
};
use crate::{
    core::{
        chat::{Call, ToolSpec},
        clip::clip,
    },
    project::{self, Instructions},
};

pub struct Toolbox {
    workspace: Arc<Workspace>,
    /// The directories whose `AGENTS.md` the model has been given.
    instructed: Mutex<HashSet<PathBuf>>,
    /// The background commands that `has_left_more_running` has seen.
    left_running: Mutex<Vec<i32>>,
}

impl Toolbox {
    pub(super) fn new(workspace: Workspace) -> Self {
        Self {
            workspace: Arc::new(workspace),
            instructed: Mutex::default(),
            left_running: Mutex::default(),
        }
    }

    /// The tools on offer, sorted by name, and warnings for the user.
    pub async fn specs(&self, scope: &Scope) -> (Vec<ToolSpec>, Vec<String>) {
        let (mut specs, mut warnings) = mcp::specs(&self.workspace, scope).await;
        specs.extend(builtin::specs(scope));
        specs.sort_by(|a, b| a.name.cmp(&b.name));
        warnings.extend(builtin::unknown_names(scope));
        (specs, warnings)
    }

    /// Checks a call and changes nothing. The error is for the model.
    pub async fn prepare(&self, call: &Call, scope: &Scope) -> Result<Action, String> {
        let call = call.clone();
        let prepare = move |workspace: &Workspace, scope: &Scope| {
            // A write would make it again.
            let project = workspace.project.display();
            ensure!(
                workspace.project.is_dir(),
                "The project's directory {project} is gone."
            );
            if let Some(tool) = builtin::offered(scope).find(|tool| tool.name == call.name) {
                return (tool.prepare)(&call.arguments, tool.parameters, workspace, scope);
            }
            if mcp::mcp_server_of(&call.name).is_none() {
                let offered: Vec<_> = builtin::offered(scope).map(|tool| tool.name).collect();
                bail!("No tool {}. Tools: {}.", call.name, offered.join(", "));
            }
            mcp::prepare(&call, workspace, scope)
        };
        let action = self.blocking(scope, prepare).await;
        action.map_err(|error| clip(&format!("{error:#}"), scope.output_bytes))
    }

    /// Dropping the future cancels the call, and ends a command's process group.
    pub async fn run(
        &self,
        action: Action,
        scope: &Scope,
        on_output: &(dyn Fn(&str) + Sync),
    ) -> Output {
        let Instructions { text, mut warnings } =
            self.instructions_for(action.path.as_deref(), scope.output_bytes);
        // Long instructions stretch the cap by half, which leaves the result some room.
        let mut scope = scope.clone();
        scope.output_bytes -= text.len().min(scope.output_bytes / 2);

        let output = self.perform(action.work, &scope, on_output).await;
        let mut output = output.unwrap_or_else(|error| Output::failure(format!("{error:#}")));
        output.content.text = clip(&output.content.text, scope.output_bytes) + &text;
        output.warnings.append(&mut warnings);
        output
    }

    /// Runs a command that the user typed, never in the sandbox.
    pub async fn run_for_user(&self, command: &str, scope: &Scope) -> Output {
        let output = bash::run(bash::Job::of_user(command), &self.workspace, scope, &|_| {}).await;
        output.unwrap_or_else(|error| Output::failure(format!("{error:#}")))
    }

    /// Settles what the turn's commands left running with `&`: it ends if the turn was cancelled.
    pub fn end_turn(&self, cancelled: bool) {
        let Workspace {
            shared, session, ..
        } = &*self.workspace;
        if cancelled {
            let background = &shared.background;
            background.end(|job| job.session == *session && job.ends_on_cancel);
        } else {
            shared.background.keep(session);
        }
    }

    /// Whether a command has gone into the background since this was last asked.
    pub fn has_left_more_running(&self) -> bool {
        let background = &self.workspace.shared.background;
        let groups = background.groups_of(&self.workspace.session);
        let mut known = self.left_running.lock().unwrap();
        let has_more = groups.iter().any(|group| !known.contains(group));
        *known = groups;
        has_more
    }

    /// Notes that the model has been given this content of a file by other means than a tool.
    pub fn note_seen(&self, file: &Path, content: &[u8]) {
        self.workspace
            .seen
            .record(&crate::files::path::real(file), content, ALL_LINES);
    }

    /// After a compaction, nested `AGENTS.md` files must be told again.
    pub fn forget_instructions(&self) {
        self.instructed.lock().unwrap().clear();
    }

    async fn perform(
        &self,
        work: Work,
        scope: &Scope,
        on_output: &(dyn Fn(&str) + Sync),
    ) -> anyhow::Result<Output> {
        let workspace = &self.workspace;
        match work {
            Work::Bash(job) => bash::run(job, workspace, scope, on_output).await,
            Work::Stop(id) => {
                workspace
                    .shared
                    .background
                    .end_and_wait(|job| job.group.id() == id)
                    .await;
                Ok(String::from("Stopped").into())
            }
            Work::Read(job) => self.blocking(scope, move |w, s| job.run(w, s)).await,
            // A cancel must not leave it running, or its change would come after the checkpoint.
            Work::Change(job) => block_in_place(|| job.run(workspace, scope)),
            Work::Search(job) => {
                let cancelled = CancellationToken::new();
                let _on_drop = cancelled.clone().drop_guard();
                self.blocking(scope, move |w, s| job.run(w, s, &cancelled))
                    .await
            }
            Work::Mcp(job) => job.run(workspace, scope).await,
            Work::Refuse(error) => Err(error),
        }
    }

    async fn blocking<T: Send + 'static>(
        &self,
        scope: &Scope,
        work: impl FnOnce(&Workspace, &Scope) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (workspace, scope) = (self.workspace.clone(), scope.clone());
        let task = spawn_blocking(move || work(&workspace, &scope));
        task.await.context("The tool failed")?
    }

    /// The `AGENTS.md` files between the project and `path` that the model has not been given,
    /// ready to be appended to a result.
    fn instructions_for(&self, path: Option<&Path>, room: usize) -> Instructions {
        let project = &self.workspace.project;
        let mut instructed = self.instructed.lock().unwrap();
        let mut directories: Vec<_> = (path.into_iter().flat_map(Path::ancestors))
            .take_while(|dir| dir.starts_with(project) && dir != project)
            .filter(|dir| dir.is_dir() && instructed.insert(dir.into()))
            .collect();
        directories.reverse();
        let mut instructions = project::nested_instructions(&directories, project, room);
        if !instructions.text.is_empty() {
            instructions.text.insert_str(0, "\n\n");
        }
        instructions
    }
}
