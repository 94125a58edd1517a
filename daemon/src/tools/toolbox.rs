//! Lists a session's tools, prepares a call and runs it.

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use anyhow::ensure;
use futures_util::future::join_all;
use mm_proto::paths::Paths;
use parking_lot::Mutex;
use tokio::task::{block_in_place, spawn_blocking};

use super::{
    action::{Action, OnOutput, Output},
    builtin,
    context::{CallContext, Scope, SessionState, Shared},
    jobs::{Background, Jobs},
    mcp,
    sandbox::{guarded, session::SessionSandbox},
    seen::{ALL_LINES, Seen},
};
use crate::{
    core::{
        chat::{Call, ToolSpec},
        clip::clip,
    },
    files::path,
    project::{self, Instructions},
};

/// The tools of all sessions.
pub struct Tools(Arc<Shared>);

/// One session's tools.
pub struct Toolbox {
    project: PathBuf,
    session: Arc<SessionState>,
    /// The directories whose `AGENTS.md` the model has been given.
    instructed: Mutex<HashSet<PathBuf>>,
}

impl Tools {
    pub fn new(paths: &Paths) -> Self {
        let data = path::real(&paths.data);
        let temporary = data.join("tmp");
        // Left by a daemon that was killed.
        guarded::recover(&temporary);
        _ = path::remove_tree(&temporary);
        Self(Arc::new(Shared {
            mcp: mcp::Servers::new(data.join("mcp")),
            temporary,
            data,
            logs: path::real(&paths.logs),
            background: Background::default(),
            sandboxes: Mutex::default(),
        }))
    }

    pub fn toolbox(&self, session: &str, directory: &Path) -> Toolbox {
        Toolbox {
            project: path::real(directory),
            session: Arc::new(SessionState {
                id: session.into(),
                saved_output: self.scratch(session).join("out"),
                temporary: self.0.temporary.join(session),
                seen: self.seen(session),
                jobs: self.0.background.of(session),
                enclosure_files: self.enclosure_files(session),
                sandbox: self.sandbox(session),
                histories: Mutex::default(),
                shared: self.0.clone(),
            }),
            instructed: Mutex::default(),
        }
    }

    /// Lets a fork's model know the files that its parent's has seen.
    pub fn fork(&self, from_session: &str, to_session: &str) -> io::Result<()> {
        self.seen(from_session).copy_to(&self.seen(to_session))
    }

    /// Ends the session's background commands and deletes its saved output.
    pub fn remove(&self, session: &str) -> io::Result<()> {
        let jobs = self.0.background.of(session);
        jobs.take_all(None);
        jobs.take_ended();
        self.sandbox(session).close();
        path::remove_tree(&self.enclosure_files(session))?;
        path::remove_tree(&self.scratch(session))?;
        path::remove_tree(&self.0.temporary.join(session))
    }

    pub async fn shutdown(&self) {
        tokio::join!(self.0.background.shutdown(), self.0.mcp.shutdown());
        let open = Vec::from_iter(self.0.sandboxes.lock().values().filter_map(Weak::upgrade));
        join_all(
            open.into_iter()
                .map(|it| spawn_blocking(move || it.close())),
        )
        .await;
        _ = block_in_place(|| path::remove_tree(&self.0.temporary));
    }

    fn sandbox(&self, session: &str) -> Arc<SessionSandbox> {
        let mut all = self.0.sandboxes.lock();
        all.retain(|_, sandbox| sandbox.strong_count() > 0);
        let sandbox = all.get(session).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(session.into(), Arc::downgrade(&sandbox));
        sandbox
    }

    fn enclosure_files(&self, session: &str) -> PathBuf {
        self.0.temporary.join(format!("enclosure-{session}"))
    }

    fn scratch(&self, session: &str) -> PathBuf {
        self.0.data.join("tools").join(session)
    }

    fn seen(&self, session: &str) -> Seen {
        Seen(self.scratch(session).join("seen"))
    }
}

impl Toolbox {
    /// The tools on offer, sorted by name, and warnings for the user.
    pub async fn specs(&self, scope: &Scope) -> (Vec<ToolSpec>, Vec<String>) {
        let (mut specs, mut warnings) = mcp::specs(&self.context(scope)).await;
        specs.extend(builtin::offered(scope).map(|tool| tool.spec()));
        specs.sort_by(|a, b| a.name.cmp(&b.name));
        warnings.extend(builtin::unknown_names(scope));
        (specs, warnings)
    }

    pub async fn mcp_health(&self, scope: &Scope) -> Vec<(String, mcp::Health)> {
        mcp::health(&self.context(scope)).await
    }

    /// What the MCP servers behind these tools add to the system prompt.
    pub fn mcp_instructions(&self, tools: &[ToolSpec], scope: &Scope) -> String {
        mcp::instructions(tools, &self.context(scope))
    }

    /// Checks a call and changes nothing. The error is for the model.
    pub async fn prepare(&self, call: Call, scope: &Scope) -> Result<Action, String> {
        let prepare = move |context: &CallContext| {
            // A write would make the directory again.
            let project = context.project.display();
            ensure!(
                context.project.is_dir(),
                "The project's directory {project} is gone."
            );
            match mcp::mcp_server_of(&call.name) {
                Some(_) => mcp::prepare(&call, context),
                None => builtin::prepare(&call, context),
            }
        };
        let action = Arc::new(self.context(scope)).blocking(prepare).await;
        action.map_err(|error| clip(&format!("{error:#}"), scope.output_bytes))
    }

    /// Dropping the future cancels the call, and ends a command's process group.
    pub async fn run(&self, action: Action, scope: &Scope, on_output: OnOutput<'_>) -> Output {
        let instruct = |path| block_in_place(|| self.instructions_for(path, scope.output_bytes));
        let Instructions { text, mut warnings } =
            action.path.as_deref().map(instruct).unwrap_or_default();
        // Long instructions stretch the cap by half, which leaves the result some room.
        let mut context = self.context(scope);
        context.scope.output_bytes -= text.len().min(scope.output_bytes / 2);
        let _on_drop = context.cancelled.clone().drop_guard();

        if action.may_write {
            warnings.extend(self.check_left_running());
        }
        let context = Arc::new(context);
        let output = (action.run)(&context, on_output).await;
        let mut output = output.unwrap_or_else(|error| Output::failure(&error));
        output.content.text = clip(&output.content.text, context.scope.output_bytes) + &text;
        output.warnings.append(&mut warnings);
        output
    }

    /// Runs a command that the user typed, never in the sandbox.
    pub async fn run_for_user(&self, command: &str, scope: &Scope) -> Output {
        block_in_place(|| self.session.sandbox.check_left_running());
        let command = builtin::ShellCommand::of_user(command);
        let output = command.run(&self.context(scope), &|_| {}).await;
        output.unwrap_or_else(|error| Output::failure(&error))
    }

    /// Ends what a cancelled turn's commands left running with `&`.
    pub fn end_turn(&self, cancelled: bool) {
        self.jobs().end_turn(cancelled);
    }

    pub fn jobs(&self) -> &Jobs {
        &self.session.jobs
    }

    /// Disarms the repositories that background commands may have made. Returns warnings for the user.
    pub fn check_left_running(&self) -> Vec<String> {
        block_in_place(|| self.session.sandbox.check_left_running());
        self.session.sandbox.take_warnings()
    }

    /// Whether a command has gone into the background since this was last asked.
    pub fn has_left_more_running(&self) -> bool {
        self.jobs().has_new()
    }

    /// Notes that the model has been given this content of a file by other means than a tool.
    pub fn note_seen(&self, file: &Path, content: &[u8]) {
        block_in_place(|| (self.session.seen).record(&path::real(file), content, ALL_LINES));
    }

    /// For when what the model saw of these files has left the prompt.
    pub fn forget_seen(&self, files: impl IntoIterator<Item = PathBuf>) {
        block_in_place(|| {
            files
                .into_iter()
                .for_each(|it| self.session.seen.forget(&it));
        });
    }

    /// After a compaction, nested `AGENTS.md` files must be told again.
    pub fn forget_instructions(&self) {
        self.instructed.lock().clear();
    }

    fn context(&self, scope: &Scope) -> CallContext {
        CallContext::new(&self.project, &self.session, scope)
    }

    /// The `AGENTS.md` files between the project and `path` that the model has not been given,
    /// ready to be appended to a result.
    fn instructions_for(&self, path: &Path, room: usize) -> Instructions {
        let project = &self.project;
        let mut instructed = self.instructed.lock();
        let mut directories: Vec<_> = (path.ancestors())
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
