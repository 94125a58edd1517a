//! Runs `git` on the private directory. It never opens the user's repository, whose settings could
//! run commands.

use std::{
    fs,
    io::{Read, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};

use crate::{config::Environment, files::path};

pub struct Git<'a> {
    program: PathBuf,
    store: &'a Path,
}

impl<'a> Git<'a> {
    pub fn open(
        store: &'a Path,
        project: &Path,
        environment: &Environment,
    ) -> anyhow::Result<Self> {
        let program = environment.program("git", project);
        let program = program.context("git is not installed")?;
        if !fs::metadata(store.join("HEAD")).is_ok_and(|head| head.len() > 0) {
            path::create_private(&store.join("objects"))?;
            path::create_private(&store.join("refs"))?;
            fs::write(store.join("config"), "[core]\nquotePath = false\n")?;
            fs::write(store.join("HEAD"), "ref: refs/heads/none\n")?;
        }
        Ok(Self { program, store })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.store).env_clear();
        command.env("GIT_DIR", self.store);
        command.env("GIT_CONFIG_NOSYSTEM", "1");
        command
    }

    pub fn run(&self, arguments: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.output(self.command(arguments), input, usize::MAX)
    }

    /// Ends git once it has printed `limit` bytes.
    pub fn output(
        &self,
        mut command: Command,
        input: &[u8],
        limit: usize,
    ) -> anyhow::Result<Vec<u8>> {
        // From a pipe, git could wait for its output to be read while we wait to write.
        let mut stdin = tempfile::tempfile_in(self.store)?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.stdin(stdin).spawn().context("cannot run git")?;
        let mut printed = Vec::new();
        let stdout = child.stdout.take().expect("stdout is piped");
        stdout.take(limit as u64).read_to_end(&mut printed)?;
        let ended = child.wait_with_output()?;
        ensure!(
            ended.status.success() || printed.len() == limit,
            "git failed: {}",
            String::from_utf8_lossy(&ended.stderr).trim()
        );
        Ok(printed)
    }
}
