//! The pages that a session has fetched, beside its saved output.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
use url::Url;
use uuid::Uuid;

use crate::{files::path, tools::CallContext};

const MAX_PAGES: usize = 16;

pub fn file_of(url: &Url, context: &CallContext) -> PathBuf {
    let name = Uuid::new_v5(&Uuid::NAMESPACE_URL, url.as_str().as_bytes());
    context
        .session
        .saved_output
        .join("pages")
        .join(name.to_string())
}

/// The oldest pages make way.
pub fn write(file: &Path, content: &[u8]) -> anyhow::Result<()> {
    let directory = file.parent().context("a page has a directory")?;
    path::create_private(directory)?;
    let mut pages = path::entries(directory);
    pages.sort_by_cached_key(|page| page.metadata().and_then(|it| it.modified()).ok());
    pages
        .iter()
        .rev()
        .skip(MAX_PAGES - 1)
        .try_for_each(fs::remove_file)?;
    let mut new = tempfile::NamedTempFile::new_in(directory)?;
    new.write_all(content)?;
    new.persist(file)?;
    Ok(())
}
