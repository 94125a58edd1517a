//! Finds the text that an edit names and replaces it, keeping every other byte.
//!
//! Matching ignores line endings. If that finds nothing, characters that look alike count as the
//! same. Last, whole lines are compared without the whitespace around them, and the new text is
//! indented as the file is.

mod lookalikes;
mod loose;
mod nearest;
mod scan;
#[cfg(test)]
mod tests;

use memchr::{memchr_iter, memmem};

pub use self::scan::shared_ends;
use self::scan::{MAX_LISTED, Splice, lines, occurrences};
use crate::tools::text::{BOM, MAX_FILE_BYTES};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("old is empty. Give the text to replace, or use write.")]
    Empty,
    #[error("old and new are the same.")]
    Same,
    #[error("The file would be over 16 MiB.")]
    TooLarge,
    #[error("old is not in the file, whose lines end in CR alone. Edit one line at a time.")]
    LoneCr,
    #[error("The file is not UTF-8, so old and new must be ASCII. iconv converts it.")]
    NotAscii,
    #[error(
        "The file is not UTF-8, and at line {line} old may begin inside a character. \
         Begin it elsewhere."
    )]
    InsideCharacter { line: usize },
    #[error("old matches more than once, at lines {lines:?}. Add nearby lines to it, or set all.")]
    Ambiguous { lines: Vec<usize> },
    #[error("old is not in the file. {}", match nearest {
        Some((line, text)) => format!("{}The nearest text, from line {line}:\n{text}", lookalikes::warning(text)),
        None => "Read the file and copy the text exactly.".into(),
    })]
    Missing { nearest: Option<(usize, String)> },
}

pub fn is_exact_and_unique(file: &[u8], old: &str) -> bool {
    let old = old.replace("\r\n", "\n");
    !old.is_empty() && occurrences(&Unix::new(file).text, old.as_bytes(), false).len() == 1
}

/// The new content, and the number of places that changed.
pub fn replace(file: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, usize), Refusal> {
    let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
    if old == new {
        return Err(Refusal::Same);
    }
    if old.is_empty() {
        return Err(Refusal::Empty);
    }
    let is_utf8 = str::from_utf8(file).is_ok();
    if !(is_utf8 || old.is_ascii() && new.is_ascii()) {
        return Err(Refusal::NotAscii);
    }
    let unix = Unix::new(file);
    let text = &unix.text[..];
    let line = |start: usize| memchr_iter(b'\n', &text[..start]).count() + 1;
    let ambiguous = |starts: Vec<usize>| {
        let lines = starts.into_iter().take(MAX_LISTED).map(line).collect();
        Refusal::Ambiguous { lines }
    };
    let missing = || match unix.newlines.is_empty() && text.contains(&b'\r') {
        true => Refusal::LoneCr,
        false => Refusal::Missing {
            nearest: nearest::nearest(text, old.as_bytes()),
        },
    };

    let starts = occurrences(text, old.as_bytes(), all);
    if starts.len() > 1 && !all {
        return Err(ambiguous(starts));
    }
    // In Shift-JIS, GBK, Big5 and their like, any byte from `0` up can be a character's second.
    let may_split =
        |&&start: &&usize| start > 0 && !text[start - 1].is_ascii() && text[start] >= b'0';
    if !is_utf8 && let Some(&start) = starts.iter().find(may_split) {
        return Err(Refusal::InsideCharacter { line: line(start) });
    }
    if !starts.is_empty() {
        let splice = |start| (start..start + old.len(), new.as_bytes().into());
        return unix.apply(starts.into_iter().map(splice));
    }
    let alike = lookalikes::find(text, &old, all);
    if alike.len() > 1 && !all {
        return Err(ambiguous(alike.iter().map(|(start, _)| *start).collect()));
    }
    if !alike.is_empty() {
        return unix.apply(lookalikes::splices(alike, &old, &new));
    }
    let places = loose::find(text, old.as_bytes(), all);
    if places.len() > 1 && !all {
        return Err(ambiguous(places.iter().map(|place| place.start).collect()));
    }
    if places.len() * new.len() > MAX_FILE_BYTES as usize {
        return Err(Refusal::TooLarge);
    }
    let splice = |place| loose::splice(text, place, old.as_bytes(), new.as_bytes());
    let splices: Option<Vec<_>> = places.into_iter().map(splice).collect();
    unix.apply(splices.filter(|all| !all.is_empty()).ok_or_else(missing)?)
}

/// A file without its byte order mark and the CR of each CRLF, and the way back.
struct Unix<'a> {
    file: &'a [u8],
    bom_bytes: usize,
    text: Vec<u8>,
    /// Offsets in `text`: of every newline, and of those that had a CR.
    newlines: Vec<usize>,
    crlf: Vec<usize>,
}

impl<'a> Unix<'a> {
    fn new(file: &'a [u8]) -> Self {
        let body = file.strip_prefix(BOM).unwrap_or(file);
        let (mut text, mut crlf, mut copied) = (Vec::with_capacity(body.len()), Vec::new(), 0);
        for cr in memmem::find_iter(body, "\r\n") {
            text.extend(&body[copied..cr]);
            crlf.push(text.len());
            copied = cr + 1;
        }
        text.extend(&body[copied..]);
        Self {
            file,
            bom_bytes: file.len() - body.len(),
            newlines: memchr_iter(b'\n', &text).collect(),
            text,
            crlf,
        }
    }

    fn offset_in_file(&self, offset: usize) -> usize {
        self.bom_bytes + offset + self.crlf.partition_point(|&newline| newline < offset)
    }

    /// The ending of the line at this offset, or of the last line that has one.
    fn ending_at(&self, offset: usize) -> &'static [u8] {
        let next = self.newlines.partition_point(|&newline| newline < offset);
        match self.newlines.get(next).or(self.newlines.last()) {
            Some(newline) if self.crlf.binary_search(newline).is_ok() => b"\r\n",
            _ => b"\n",
        }
    }

    fn apply<'s>(
        &self,
        splices: impl IntoIterator<Item = Splice<'s>>,
    ) -> Result<(Vec<u8>, usize), Refusal> {
        let (mut result, mut copied, mut count) = (Vec::new(), 0, 0);
        for (place, new) in splices {
            // What old and new share at either end keeps its own line endings.
            let (head, tail) = shared_ends(&self.text[place.clone()], &new);
            let start = place.start + head;
            result.extend(&self.file[copied..self.offset_in_file(start)]);
            let lines: Vec<_> = lines(&new[head..new.len() - tail]).collect();
            result.extend(lines.join(self.ending_at(start)));
            copied = self.offset_in_file(place.end - tail);
            count += 1;
            if result.len() > MAX_FILE_BYTES as usize {
                return Err(Refusal::TooLarge);
            }
        }
        result.extend(&self.file[copied..]);
        Ok((result, count))
    }
}
