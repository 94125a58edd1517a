//! One start of llama-server, and the ways to bring its slot to a depth.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::replay::{
    blank_cache::{self, SEED_TOKENS},
    forced::{self, Completed, Timings, Tokenized},
    script::Token,
};

const URL: &str = "http://localhost";

pub struct Server {
    http: reqwest::Client,
    slots: PathBuf,
    /// Names the build and the model in the files of saved slots.
    identity: String,
    child: Child,
    _directory: TempDir,
}

impl Server {
    pub async fn start(program: &Path, model: &Path, flags: &str, slots: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let [socket, log] = ["llama.sock", "log"].map(|name| directory.path().join(name));
        let output = File::create(&log)?;
        let mut command = Command::new(program);
        command.arg("--model").arg(model);
        command.args(flags.split_whitespace());
        command.arg("--host").arg(&socket);
        command.arg("--slot-save-path").arg(slots);
        command.stdin(Stdio::null()).kill_on_drop(true);
        let child = command.stdout(output.try_clone()?).stderr(output).spawn();
        let mut child = child.with_context(|| format!("cannot start {}", program.display()))?;
        let http = crate::agents::http_builder().unix_socket(socket).build()?;
        let health = || http.get(format!("{URL}/health")).send();
        while !health().await.is_ok_and(|it| it.status().is_success()) {
            if child.try_wait()?.is_some() {
                bail!("llama-server ended:\n{}", fs::read_to_string(log)?);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(Self {
            http,
            slots: slots.into(),
            identity: format!("{program:?} {model:?} {}", model.metadata()?.len()),
            child,
            _directory: directory,
        })
    }

    /// Returns once its memory and its cores are free for the next.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    pub async fn tokenize(&self, text: &str) -> Result<Vec<Token>> {
        let reply: Tokenized = self.post("tokenize", &forced::tokenize(text)).await?;
        Ok(reply.tokens)
    }

    pub async fn write(&self, prompt: &[Token], tokens: &[Token]) -> Result<Timings> {
        let body = forced::write(prompt, tokens);
        let Completed { timings } = self.post("completion", &body).await?;
        let (written, wanted) = (timings.predicted_n, tokens.len());
        ensure!(
            written >= wanted,
            "it wrote {written} of {wanted} tokens: is its window full?"
        );
        Ok(timings)
    }

    /// Reads these tokens, unless an earlier start with the same layout of its cache has saved them.
    pub async fn hold(&self, tokens: &[Token]) -> Result<()> {
        let sum = digest(&SHA256, format!("{} {tokens:?}", self.identity).as_bytes());
        let name = |layout: u32| format!("{}-{layout}.bin", hex::encode(&sum.as_ref()[..8]));
        let mut layout = 0;
        while self.slots.join(name(layout)).exists() {
            if self.slot("restore", &name(layout)).await.is_ok() {
                return Ok(());
            }
            layout += 1;
        }
        eprintln!("reading {} tokens", tokens.len());
        self.read_and_save(tokens, &name(layout)).await
    }

    /// The file of a short prompt, for `hold_blank`.
    pub async fn seed(&self, tokens: &[Token]) -> Result<Vec<u8>> {
        let tokens = tokens.get(..SEED_TOKENS).context("the run is too short")?;
        self.read_and_save(tokens, "seed.bin").await?;
        Ok(fs::read(self.slots.join("seed.bin"))?)
    }

    pub async fn hold_blank(&self, seed: &[u8], tokens: &[Token]) -> Result<()> {
        let path = self.slots.join("blank.bin");
        blank_cache::write(seed, tokens, &path)?;
        self.slot("restore", "blank.bin").await?;
        Ok(fs::remove_file(path)?)
    }

    async fn read_and_save(&self, tokens: &[Token], file: &str) -> Result<()> {
        let _: Completed = self.post("completion", &forced::read(tokens)).await?;
        self.slot("save", file).await
    }

    async fn slot(&self, action: &str, file: &str) -> Result<()> {
        let (route, body) = (
            format!("slots/0?action={action}"),
            json!({"filename": file}),
        );
        self.post::<Value>(&route, &body).await.map(drop)
    }

    async fn post<T: DeserializeOwned>(&self, route: &str, body: &Value) -> Result<T> {
        let request = self.http.post(format!("{URL}/{route}")).json(body);
        let reply = request.send().await?;
        if !reply.status().is_success() {
            bail!("/{route} failed: {}", reply.text().await?);
        }
        Ok(reply.json().await?)
    }
}
