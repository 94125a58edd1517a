//! `mm daemon`. Only `start` starts one, and `stop` and `status` work across protocol versions.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use mm_proto::v1::StatusResponse;
use serde_json::{Value, json};

use crate::{
    args::{Args, DaemonCommand},
    daemon::{
        self, Daemon, Link, launch,
        service::{self, Manager},
        upgrade,
    },
    exit::Exit,
    json,
    output::{self, note},
    render::usage::plural,
};

pub async fn run(args: &Args, command: DaemonCommand) -> Result<Exit> {
    if let DaemonCommand::Start = command {
        Daemon::connect(args).await?;
    }
    let link = Link::from_env(args.remote_dir.is_some())?;
    if let DaemonCommand::Logs { lines, follow } = command {
        return logs(&link, lines, follow).await;
    }
    let mut status = link.status().await?;
    let stopping = matches!(command, DaemonCommand::Stop);
    let text = match &status {
        None => "mmd is not running.".into(),
        Some(running) if stopping => {
            launch::stop(&link, running).await?;
            if running.busy_sessions > 0 {
                let turns = plural(running.busy_sessions as usize, "turn");
                note(&format!("interrupted {turns}"));
            }
            status = None;
            "Stopped mmd.".into()
        }
        Some(running) => describe(running),
    };
    match args.json {
        true => output::json(&status.as_ref().map_or(json!({"running": false}), document))?,
        false => output::line(&text)?,
    }
    Ok(Exit::failed_if(status.is_none() && !stopping))
}

fn describe(status: &StatusResponse) -> String {
    let elsewhere = daemon::is_elsewhere(status);
    let mut text = format!("mmd {} is running", status.version);
    if elsewhere {
        text += &format!(" on {}", status.host);
    }
    if status.managed {
        text += " as a service";
    }
    text.push('.');
    let started = json::time(status.start_time_ms).to_zoned(jiff::tz::TimeZone::system());
    let upgrade = match !elsewhere && upgrade::is_outdated(status) {
        true => "a newer build takes over once this one is idle",
        false => "",
    };
    let (busy, loaded) = (status.busy_sessions, status.loaded_sessions);
    let rows = [
        ("pid", &*status.pid.to_string()),
        ("started", &started.strftime("%F %T").to_string()),
        ("sessions", &format!("{busy} busy, {loaded} in memory")),
        ("socket", &status.socket),
        ("data", &status.data_directory),
        ("program", &status.executable),
        ("upgrade", upgrade),
        ("gateway", &status.gateway_address),
        ("gateway", &status.gateway_error),
    ];
    output::labelled(text, rows)
}

fn document(status: &StatusResponse) -> Value {
    json!({
        "running": true,
        "version": status.version,
        "protocol": status.protocol,
        "pid": status.pid,
        "host": status.host,
        "started": json::time(status.start_time_ms).to_string(),
        "managed": status.managed,
        "busy_sessions": status.busy_sessions,
        "loaded_sessions": status.loaded_sessions,
        "socket": status.socket,
        "data_directory": status.data_directory,
        "executable": status.executable,
        "gateway_address": status.gateway_address,
        "gateway_error": status.gateway_error,
    })
}

/// Becomes `journalctl` or `tail`, so it returns only to report a failure.
async fn logs(link: &Link, lines: usize, follow: bool) -> Result<Exit> {
    // The log matters most when the daemon does not answer.
    let status = link.status().await.ok().flatten();
    if let Some(status) = &status {
        ensure!(
            !daemon::is_elsewhere(status),
            "mmd runs on {}; read its log there",
            status.host
        );
    }
    let manager = match status {
        Some(status) => Manager::running(status.pid).await,
        None => Manager::in_charge().await,
    };
    let tail = |file: PathBuf| {
        let mut tail = Command::new("tail");
        tail.args(["-n", &lines.to_string()])
            .args(follow.then_some("-F"))
            .arg(file);
        tail
    };
    let mut command = match manager {
        Some(Manager::Systemd) => service::journal(lines, follow),
        Some(Manager::Launchd) => tail(
            env::home_dir()
                .unwrap_or_default()
                .join("Library/Logs/mmd.log"),
        ),
        None => {
            let logs = &link.paths().logs;
            tail(newest_log(logs).with_context(|| format!("{} holds no log", logs.display()))?)
        }
    };
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The names hold dates, so they sort by age.
fn newest_log(directory: &Path) -> Option<PathBuf> {
    let entries = fs::read_dir(directory).ok()?.flatten();
    let logs = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("mmd."));
    logs.map(|entry| entry.path()).max()
}
