//! Where the daemon's log goes. It holds ids, counts and kinds of errors, never prompts or keys.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    panic,
    path::Path,
};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::{filter::Targets, fmt::writer::BoxMakeWriter, prelude::*};

use crate::files::path::create_private;

const DAYS_KEPT: usize = 7;

/// Logs to daily files in this directory, or else to stderr.
pub fn start(directory: Option<&Path>) -> Result<()> {
    let writer = match directory {
        Some(directory) => BoxMakeWriter::new(files(directory)?),
        None => BoxMakeWriter::new(io::stderr),
    };
    let level = env::var("MM_LOG").ok().and_then(|level| level.parse().ok());
    // Libraries log headers and bodies at their lower levels.
    let only_ours = Targets::new().with_target("mmd", level.unwrap_or(Level::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer);
    tracing_subscriber::registry()
        .with(lines)
        .with(only_ours)
        .init();
    // A panic's message may quote the text that it was working on.
    panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(ToString::to_string), "panicked");
    }));
    Ok(())
}

fn files(directory: &Path) -> Result<RollingFileAppender> {
    create_private(directory)?;
    let appender = RollingFileAppender::builder()
        .rotation(Rotation::DAILY)
        .filename_prefix("mmd")
        .filename_suffix("log")
        .max_log_files(DAYS_KEPT)
        .build(directory)
        .with_context(|| format!("cannot log to {}", directory.display()))?;
    for file in fs::read_dir(directory)?.flatten() {
        let _ = fs::set_permissions(file.path(), Permissions::from_mode(0o600));
    }
    Ok(appender)
}
