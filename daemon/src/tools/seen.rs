//! Remembers each file as the model last saw it. The record is on disk, to outlast the daemon.

use std::{
    fs, io,
    ops::Range,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::text::BOM;
use crate::files::path;

/// Line numbers, which start at 1.
pub const ALL_LINES: Range<usize> = 1..usize::MAX;
pub const NO_LINES: Range<usize> = 1..1;

/// A directory with one small file for each path, named by the path's hash.
pub struct Seen(pub PathBuf);

/// What the model knows of a file's present content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    Never,
    Outdated,
    Part { first_unseen_line: usize },
    Whole,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    version: String,
    /// Sorted by their starts. One that reaches the end of the file ends at `usize::MAX`.
    lines: Vec<Range<usize>>,
}

impl Seen {
    /// Adds these lines to those seen of the same content.
    pub fn record(&self, path: &Path, content: &[u8], lines: Range<usize>) {
        let version = version(content);
        let known = self.load(path).filter(|entry| entry.version == version);
        let mut lines = [known.map_or(Vec::new(), |entry| entry.lines), vec![lines]].concat();
        lines.sort_by_key(|range| (range.start, range.end));
        lines.dedup();
        let write = || -> io::Result<()> {
            path::create_private(&self.0)?;
            fs::write(
                self.file(path),
                serde_json::to_vec(&Entry { version, lines })?,
            )
        };
        if let Err(error) = write() {
            tracing::warn!(%error, "cannot record a file as seen");
        }
    }

    pub fn sight(&self, path: &Path, content: &[u8]) -> Sight {
        let Some(entry) = self.load(path) else {
            return Sight::Never;
        };
        if entry.version != version(content) {
            return Sight::Outdated;
        }
        let extend = |next: usize, seen: &Range<usize>| match seen.contains(&next) {
            true => seen.end,
            false => next,
        };
        match entry.lines.iter().fold(1, extend) {
            usize::MAX => Sight::Whole,
            first_unseen_line => Sight::Part { first_unseen_line },
        }
    }

    pub fn forget(&self, path: &Path) {
        // There is no record of a file that the model has not seen.
        _ = fs::remove_file(self.file(path));
    }

    pub fn copy_to(&self, other: &Self) -> io::Result<()> {
        for file in path::entries(&self.0) {
            path::create_private(&other.0)?;
            let name = file.file_name().unwrap_or_default();
            fs::copy(&file, other.0.join(name))?;
        }
        Ok(())
    }

    fn load(&self, path: &Path) -> Option<Entry> {
        serde_json::from_slice(&fs::read(self.file(path)).ok()?).ok()
    }

    fn file(&self, path: &Path) -> PathBuf {
        self.0
            .join(fingerprint(path.as_os_str().as_encoded_bytes()))
    }
}

/// Leaves out what the model is never shown: a byte order mark, and the CR of a CRLF.
fn version(content: &[u8]) -> String {
    let text = content.strip_prefix(BOM).unwrap_or(content);
    fingerprint(&text.replace("\r\n", "\n"))
}

/// Tells contents apart, in the same way in every build.
pub fn fingerprint(bytes: &[u8]) -> String {
    format!("{:x}", Sha1::digest(bytes))
}
