//! Runs `git` on the private directory, deaf to the user's settings and attributes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::{config::Environment, path};

const SKELETON: [(&str, &str); 3] = [
    (
        "config",
        "[core]\ncompression = 1\nquotePath = false\nexcludesFile = /dev/null\n",
    ),
    // Files are saved and restored byte for byte, whatever `.gitattributes` says.
    (
        "info/attributes",
        "* -text -eol -filter -ident -working-tree-encoding !diff\n",
    ),
    ("HEAD", "ref: refs/heads/none\n"),
];

pub struct Git {
    program: PathBuf,
    pub store: PathBuf,
    pub project: PathBuf,
}

impl Git {
    pub fn open(store: &Path, project: &Path, environment: &Environment) -> anyhow::Result<Self> {
        let program = environment
            .program("git", project)
            .context("git is not installed")?;
        if !fs::metadata(store.join("HEAD")).is_ok_and(|head| head.len() > 0) {
            create(store).context("cannot set up the repository")?;
        }
        Ok(Self {
            program,
            store: store.into(),
            project: project.into(),
        })
    }

    /// Returns what git printed. `paths` go to its standard input, each ended by a NUL.
    pub async fn run<'a>(
        &self,
        arguments: &[&str],
        paths: impl IntoIterator<Item = &'a str>,
    ) -> anyhow::Result<String> {
        let input = paths.into_iter().flat_map(|path| [path, "\0"]).collect();
        let output = self.output(arguments, input, usize::MAX).await?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// For a command that prints names, each ended by a NUL.
    pub async fn names(&self, arguments: &[&str]) -> anyhow::Result<Vec<String>> {
        let listing = self.run(arguments, []).await?;
        Ok(listing.split_terminator('\0').map(String::from).collect())
    }

    /// Ends git once it has printed `limit` bytes.
    pub async fn output(
        &self,
        arguments: &[&str],
        input: String,
        limit: usize,
    ) -> anyhow::Result<Vec<u8>> {
        let mut child = Command::new(&self.program)
            .args(arguments)
            .current_dir(&self.project)
            .env_clear()
            .env("GIT_DIR", &self.store)
            .env("GIT_WORK_TREE", &self.project)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run git in {}", self.project.display()))?;
        let mut stdin = child.stdin.take().expect("stdin is piped");
        // If git stops reading, its own message says why.
        let feed = async move { _ = stdin.write_all(input.as_bytes()).await };
        let stdout = child.stdout.take().expect("stdout is piped");
        let read = async move {
            let mut printed = Vec::new();
            stdout
                .take(limit as u64)
                .read_to_end(&mut printed)
                .await
                .map(|_| printed)
        };
        let ((), printed, ended) = tokio::join!(feed, read, child.wait_with_output());
        let (printed, ended) = (printed?, ended?);
        ensure!(
            ended.status.success() || printed.len() == limit,
            "git {} failed: {}",
            arguments[0],
            String::from_utf8_lossy(&ended.stderr).trim()
        );
        Ok(printed)
    }
}

fn create(store: &Path) -> std::io::Result<()> {
    for name in ["objects", "refs", "info"] {
        path::create_private(&store.join(name))?;
    }
    SKELETON
        .iter()
        .try_for_each(|(name, text)| fs::write(store.join(name), text))
}
