//! Reads files and piped input for a question. The daemon tells text from images.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use mm_proto::v1::{Attachment, attachment::Content};

/// Half of what one message may hold.
const MAX_BYTES: u64 = mm_proto::MAX_MESSAGE_BYTES as u64 / 2;

/// Read here rather than by the daemon, whose directory and even machine may be another.
pub fn file(path: &Path) -> Result<Attachment> {
    let bytes = File::open(path).map_err(Into::into).and_then(read);
    let bytes = bytes.with_context(|| format!("cannot attach {}", path.display()))?;
    Ok(named(&path.to_string_lossy(), Content::Data(bytes)))
}

pub fn named(name: &str, content: Content) -> Attachment {
    Attachment {
        name: name.into(),
        content: Some(content),
        optional: false,
    }
}

pub fn read(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let fits = bytes.len() as u64 <= MAX_BYTES;
    ensure!(fits, "it is larger than {} MiB", MAX_BYTES >> 20);
    Ok(bytes)
}
