//! `/jobs`.

use anyhow::{Result, bail};

use crate::session::{SessionHandle, jobs};

const USAGE: &str = "/jobs stop takes an id or `all`.";

pub async fn run(session: &SessionHandle, words: &str) -> Result<String> {
    match Vec::from_iter(words.split_whitespace())[..] {
        ["stop", job] => return Ok(jobs::stopped(&session.stop_jobs(job).await?)),
        [] => {}
        _ => bail!(USAGE),
    }
    let listed = session.jobs().await?;
    let lines = listed.iter().map(|job| {
        let mut cells = Vec::from(jobs::row(job));
        cells.retain(|cell| !cell.is_empty());
        cells.join("  ") + "\n"
    });
    Ok(match listed.is_empty() {
        true => "Nothing runs in the background.".into(),
        false => String::from_iter(lines) + USAGE,
    })
}
