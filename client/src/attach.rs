//! Reads files and piped input for a question.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use mm_proto::v1::{Attachment, attachment::Content};

/// Half of what one message may hold.
const MAX_BYTES: u64 = mm_proto::MAX_MESSAGE_BYTES as u64 / 2;

/// Read here rather than by the daemon, whose directory and even machine may be another.
pub fn file(path: &Path) -> Result<Attachment> {
    let content = File::open(path).map_err(Into::into).and_then(read);
    Ok(Attachment {
        name: path.to_string_lossy().into(),
        content: Some(content.with_context(|| format!("cannot attach {}", path.display()))?),
        optional: false,
    })
}

pub fn read(source: impl Read) -> Result<Content> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    let fits = bytes.len() as u64 <= MAX_BYTES;
    ensure!(fits, "it is larger than {} MiB", MAX_BYTES >> 20);
    content(bytes)
}

pub fn content(bytes: Vec<u8>) -> Result<Content> {
    use infer::image::{is_gif, is_jpeg, is_png, is_webp};
    // Text can begin like a GIF or WebP file, but holds no NUL.
    if !bytes.contains(&0) {
        let text = String::from_utf8_lossy(&bytes);
        return Ok(Content::Text(text.trim_start_matches('\u{feff}').into()));
    }
    let is_image = [is_png, is_jpeg, is_gif, is_webp]
        .iter()
        .any(|is| is(&bytes));
    ensure!(
        is_image,
        "it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image"
    );
    Ok(Content::Image(bytes))
}
