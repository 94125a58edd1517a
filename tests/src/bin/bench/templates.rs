//! Whether mm works with each chat template of a folder, and keeps its cache.

use std::{panic::AssertUnwindSafe, path::PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;

use crate::{
    servers::installed,
    table,
    template_check::{Report, check, templates_in},
};

#[derive(clap::Args)]
pub struct Args {
    /// A folder of `.jinja` files
    folder: PathBuf,
    /// The llama-server to run [default: the one that `.ci/run setup` installs]
    #[arg(long)]
    server: Option<PathBuf>,
}

pub async fn run(Args { folder, server }: Args) -> Result<()> {
    let files =
        templates_in(&folder).with_context(|| format!("cannot list {}", folder.display()))?;
    ensure!(!files.is_empty(), "{} has no .jinja file", folder.display());
    let server = server.unwrap_or_else(|| installed("llama/bin/llama-server"));
    let (mut rows, mut faulty) = (Vec::new(), 0);
    for file in files {
        let name = file.file_stem().unwrap_or_default().display().to_string();
        // A template that keeps the server from starting must not end the run.
        let report = AssertUnwindSafe(check(&server, &file)).catch_unwind().await;
        let Report {
            habits,
            most_read,
            faults,
        } = report.unwrap_or_else(|_| Report {
            faults: vec!["the check broke off, as printed above".into()],
            ..Report::default()
        });
        faulty += usize::from(!faults.is_empty());
        let verdict = match faults.is_empty() {
            true => "works".into(),
            false => faults.join("; ").replace('\n', " ").replace('|', "\\|"),
        };
        eprintln!("{name}: {verdict}");
        rows.push(format!("{name} | {verdict} | {most_read} | {habits}"));
    }
    table::print(
        "Template | Result | Most tokens read after Enter | Habits",
        rows,
    );
    ensure!(faulty == 0, "{faulty} of the templates had faults");
    Ok(())
}
