//! The question: the arguments, with files and piped input attached.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{self, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use mm_proto::v1::{Attachment, SessionPurpose, attachment::Content};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    args::{Args, Ask},
    attach,
    exit::UsageError,
    output::note,
};

/// Some programs start us with a pipe that they never write to or close.
const QUIET_WAIT: Duration = Duration::from_secs(3);

pub async fn question(ask: &Ask) -> Result<(String, Vec<Attachment>)> {
    let mut text = ask.question.join(" ");
    let files = ask.files.iter().map(|path| attach::file(path));
    let mut attachments = files.collect::<Result<Vec<_>>>().map_err(usage)?;
    if !ask.no_stdin && !io::stdin().is_terminal() {
        let bytes = piped().await.map_err(usage)?;
        let piped = String::from_utf8_lossy(&bytes);
        let piped = piped.trim_start_matches('\u{feff}');
        if !text.trim().is_empty() && !piped.trim().is_empty() {
            // The daemon keeps typed text as the user's own instructions, which a log is not.
            attachments.push(attach::named("stdin", Content::Data(bytes)));
        } else if text.trim().is_empty() && !piped.contains('\0') {
            text = piped.trim_end_matches(['\r', '\n']).into();
        }
    }
    if text.trim().is_empty() {
        bail!(UsageError(
            "the question is empty; try `mm ask \"What does this project do?\"`".into()
        ));
    }
    Ok((text, attachments))
}

/// The text of the file that `--schema` names.
pub fn schema(path: &Path) -> Result<String> {
    let read = || {
        let text = String::from_utf8(attach::read(File::open(path)?)?)?;
        ensure!(!text.is_empty(), "it is empty");
        Ok(text)
    };
    let text = read().with_context(|| format!("cannot use the schema {}", path.display()));
    Ok(text.map_err(usage)?)
}

/// What the session is for, should it be a new one.
pub fn purpose(args: &Args, ask: &Ask) -> Result<SessionPurpose> {
    if ask.ephemeral && (args.options.session.is_some() || args.options.latest) {
        bail!(UsageError(
            "--ephemeral saves no session, so it cannot go with --session or --continue".into()
        ));
    }
    Ok(
        match io::stdin().is_terminal() && io::stdout().is_terminal() {
            _ if ask.ephemeral => SessionPurpose::Ephemeral,
            true => SessionPurpose::Unspecified,
            false => SessionPurpose::OneOff,
        },
    )
}

/// Renames the leading attachments, which are `files`, so that the session's tools find them.
pub fn locate(files: &[PathBuf], attachments: &mut [Attachment], directory: &str) -> Result<()> {
    for (file, attachment) in files.iter().zip(attachments) {
        let file = path::absolute(file)?;
        let name = file.strip_prefix(directory).unwrap_or(&file);
        attachment.name = name.to_string_lossy().into();
    }
    Ok(())
}

async fn piped() -> Result<Vec<u8>> {
    let mut reading = spawn_blocking(|| attach::read(io::stdin()));
    let content = match timeout(QUIET_WAIT, &mut reading).await {
        Ok(content) => content,
        Err(_) => {
            note("waiting for the end of piped input; --no-stdin skips it");
            reading.await
        }
    };
    content?.context("cannot use the piped input")
}

#[expect(clippy::needless_pass_by_value, reason = "an argument of map_err")]
fn usage(error: anyhow::Error) -> UsageError {
    UsageError(format!("{error:#}"))
}
