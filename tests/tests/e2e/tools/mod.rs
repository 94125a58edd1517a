//! The tools, what they may do without asking, and what a project adds to them.

mod arguments;
mod bash;
mod check;
mod encodings;
mod files;
#[cfg(target_os = "linux")]
mod jobs;
#[cfg(target_os = "linux")]
mod looking;
mod mcp;
mod mcp_forms;
mod modes;
#[cfg(target_os = "linux")]
mod network;
mod other_agents;
mod overview;
#[cfg(target_os = "linux")]
mod packages;
mod pages;
mod project;
#[cfg(target_os = "linux")]
mod repositories;
mod rules;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod sandbox_processes;
mod search;
mod secrets;
mod steps;
mod undo;
mod writes;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use mm_proto::v1::{ToolFinished, ToolStatus};
use mm_tests::{Fixture, Session, Transcript, call, eventually, is_running, json, text};

/// A fixture with one session, in which the model makes one call in each turn.
struct Agent {
    fx: Fixture,
    session: Session,
}

/// A turn with one call.
struct Used(Transcript);

impl Agent {
    async fn new(mode: &str) -> Self {
        Self::with(Fixture::new(), mode).await
    }

    async fn with(fx: Fixture, mode: &str) -> Self {
        fx.configure(&format!("mode: {mode}"));
        let session = fx.session("work").await;
        Self { fx, session }
    }

    /// Nobody is there to approve.
    async fn call(&self, tool: &str, arguments: impl ToString) -> Used {
        self.fx
            .server
            .script([call(tool, arguments), text("Done.")]);
        Used(self.session.turn("Go on.").await)
    }

    async fn bash(&self, command: &str) -> Used {
        self.call("bash", json!({"command": command})).await
    }

    async fn read(&self, path: impl AsRef<Path>) -> Used {
        self.call("read", json!({"path": path.as_ref()})).await
    }

    async fn write(&self, path: impl AsRef<Path>, content: &str) -> Used {
        let arguments = json!({"path": path.as_ref(), "content": content});
        self.call("write", arguments).await
    }

    async fn edit(&self, path: impl AsRef<Path>, old: &str, new: &str) -> Used {
        let arguments = json!({"path": path.as_ref(), "old": old, "new": new});
        self.call("edit", arguments).await
    }

    /// Runs a command as the user would, outside mm.
    fn shell(&self, command: &str) -> String {
        let output = self
            .fx
            .command("sh")
            .args(["-ec", command])
            .output()
            .unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn init_git(&self) {
        self.shell("git init -q; git config user.name test; git config user.email test@invalid");
    }

    fn mode(&self, path: &str) -> u32 {
        let metadata = fs::metadata(self.fx.project.join(path)).unwrap();
        metadata.permissions().mode() & 0o777
    }

    fn set_mode(&self, path: &str, mode: u32) {
        fs::set_permissions(self.fx.project.join(path), Permissions::from_mode(mode)).unwrap();
    }

    /// The process whose id a command writes to a file. In the sandbox it goes by another id.
    async fn pid_in(&self, file: &str) -> u32 {
        let is_written = async || self.fx.exists(file) && self.fx.read(file).ends_with('\n');
        eventually("a process id", is_written).await;
        let written = self.fx.read(file);
        let outer = |entry: fs::DirEntry| {
            let directory = fs::read_link(entry.path().join("cwd")).ok()?;
            let status = fs::read_to_string(entry.path().join("status")).ok()?;
            let ids = status.lines().find(|line| line.starts_with("NSpid:"))?;
            let is_it = ids.rsplit('\t').next() == Some(written.trim());
            (is_it && directory.starts_with(&self.fx.root)).then(|| entry.file_name())
        };
        let found = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .find_map(outer);
        let id = found.as_ref().and_then(|it| it.to_str());
        id.unwrap_or(written.trim()).parse().unwrap()
    }
}

impl Used {
    #[track_caller]
    fn result(&self, status: ToolStatus) -> &ToolFinished {
        match self.0.results().pop() {
            Some(result) if result.status() == status => result,
            _ => panic!("expected {status:?}, got {:#?}", self.0),
        }
    }

    #[track_caller]
    fn ok(&self) -> &str {
        &self.result(ToolStatus::Ok).output
    }

    #[track_caller]
    fn failed(&self) -> &str {
        &self.result(ToolStatus::Failed).output
    }

    /// Returns what the user is told.
    #[track_caller]
    fn denied(&self) -> String {
        self.result(ToolStatus::Denied);
        self.0.notice_text()
    }
}

async fn ends(pid: u32) {
    eventually("the process to end", async || !is_running(pid)).await;
}
