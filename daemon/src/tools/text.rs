//! Fits the model's text, which is UTF-8 with Unix line endings, to a file that may be otherwise.

use std::time::Duration;

use anyhow::{bail, ensure};
use bstr::ByteSlice;
use similar::TextDiff;

pub const BOM: &[u8] = "\u{feff}".as_bytes();
pub const MAX_FILE_BYTES: u64 = 16 << 20;
pub const MAX_IMAGE_BYTES: u64 = 10 << 20;
pub const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// As in git, a NUL within this many bytes marks a file as binary.
const SNIFFED_BYTES: usize = 8000;

/// What a file is, unless it is text that the tools can work on.
pub fn binary_kind(content: &[u8]) -> Option<String> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = content {
        return Some("UTF-16 text (iconv converts it to UTF-8)".into());
    }
    let start = &content[..content.len().min(SNIFFED_BYTES)];
    start.contains(&0).then(|| match infer::get(start) {
        Some(kind) => format!("a binary file ({})", kind.mime_type()),
        None => "UTF-16 text or a binary file".into(),
    })
}

/// Refuses a file in which even ASCII bytes may not stand for themselves.
pub fn ensure_changeable(content: &[u8]) -> anyhow::Result<()> {
    if let Some(kind) = binary_kind(content) {
        bail!("it is {kind}");
    }
    ensure!(
        !content.contains_str("\x1b$"),
        "it has ISO-2022 escapes (iconv converts it to UTF-8)"
    );
    Ok(())
}

/// `content` in place of `before`. `read` hides a byte order mark and CRLF, so they are put back.
pub fn replacing(before: &[u8], content: &str) -> anyhow::Result<Vec<u8>> {
    let Ok(old) = str::from_utf8(before) else {
        bail!("it is not UTF-8, so write would alter its other characters. Use edit.");
    };
    let (bom, content) = match old.starts_with('\u{feff}') {
        true => (BOM, content.strip_prefix('\u{feff}').unwrap_or(content)),
        false => (&[][..], content),
    };
    Ok([bom, with_endings_of(&old[bom.len()..], content).as_bytes()].concat())
}

/// `content` after `before`, with the line ending that `before` used last.
pub fn appending(before: &[u8], content: &str) -> anyhow::Result<Vec<u8>> {
    ensure!(
        content.is_ascii() || before.is_utf8(),
        "it is not UTF-8, so only ASCII can be added to it"
    );
    let last_newline = before.rfind_byte(b'\n');
    let content = match last_newline.is_some_and(|at| before[..at].ends_with(b"\r")) {
        true => &content.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => content,
    };
    Ok([before, content.as_bytes()].concat())
}

/// Each line ends as the one whose place it takes, unless `new` brings its own CRLF.
fn with_endings_of(old: &str, new: &str) -> String {
    if !old.contains("\r\n") || new.contains("\r\n") {
        return new.into();
    }
    let ended = old.split_inclusive('\n').filter(|it| it.ends_with('\n'));
    let is_crlf: Vec<_> = ended.map(|line| line.ends_with("\r\n")).collect();
    if !is_crlf.contains(&false) {
        return new.replace('\n', "\r\n");
    }
    let old = old.replace("\r\n", "\n");
    let [old, new] = [&*old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old, &new);
    let mut result = String::new();
    for step in diff.ops() {
        let replaced = step.old_range();
        let last = replaced.end.saturating_sub(1).min(is_crlf.len() - 1);
        for (place, line) in (replaced.start..).zip(&new[step.new_range()]) {
            match is_crlf[place.min(last)] {
                true => result += &line.replace('\n', "\r\n"),
                false => result += line,
            }
        }
    }
    result
}
