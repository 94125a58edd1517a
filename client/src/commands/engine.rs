//! `mm engine`.

use anyhow::Result;
use mm_proto::v1::{GetEngineLogRequest, GetEngineRequest, GetEngineResponse, StopEngineRequest};
use serde_json::{Value, json};

use super::{context::Context, downloads::size};
use crate::{args::EngineCommand, output};

impl Context {
    pub async fn engine(&self, command: EngineCommand) -> Result<()> {
        let mut engine = self.daemon.engine();
        match command {
            EngineCommand::Status => {
                let status = engine.get_engine(GetEngineRequest {}).await?.into_inner();
                self.report(&document(&status), &describe(&status))
            }
            EngineCommand::Logs { lines } => {
                let log = engine.get_engine_log(GetEngineLogRequest {}).await?;
                let all = Vec::from_iter(log.get_ref().text.lines());
                let last = &all[all.len().saturating_sub(lines)..];
                self.report(&json!({"lines": last}), &last.join("\n"))
            }
            EngineCommand::Tune(args) => self.tune(args).await,
            EngineCommand::Stop => {
                let stopped = engine.stop_engine(StopEngineRequest {}).await?;
                let was_running = stopped.get_ref().was_running;
                let text = if was_running {
                    "Stopped the engine."
                } else {
                    "The engine is not running."
                };
                self.report(&json!({"was_running": was_running}), text)
            }
        }
    }
}

fn describe(status: &GetEngineResponse) -> String {
    let mut rows = Vec::new();
    let heading = match &status.process {
        None => "The engine is not running.".into(),
        Some(process) => {
            let build = process.build.clone().unwrap_or_default();
            rows.extend([
                ("pid", process.pid.to_string()),
                ("version", build.version),
                ("flaw", build.flaw),
                ("tuning", status.tuning.clone()),
                ("command", process.args.join(" ")),
            ]);
            match process.window {
                0 => format!("The engine is loading {}.", process.model),
                window => format!(
                    "The engine runs {}, with a window of {window} tokens.",
                    process.model
                ),
            }
        }
    };
    let saved = format!(
        "{} saved, {}",
        status.saved_caches,
        size(status.saved_bytes)
    );
    rows.extend([("caches", saved), ("failed", status.last_failure.clone())]);
    output::labelled(heading, rows)
}

fn document(status: &GetEngineResponse) -> Value {
    let process = status.process.as_ref();
    json!({
        "running": process.is_some(),
        "pid": process.map(|it| it.pid),
        "model": process.map(|it| &it.model),
        "args": process.map(|it| &it.args),
        "window": process.map(|it| it.window).filter(|&window| window > 0),
        "tuning": process.map(|_| &status.tuning),
        "saved_caches": status.saved_caches,
        "saved_bytes": status.saved_bytes,
        "last_failure": Some(&status.last_failure).filter(|it| !it.is_empty()),
    })
}
