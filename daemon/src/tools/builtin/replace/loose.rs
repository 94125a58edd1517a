//! Matches whole lines that differ only in the whitespace around them.

use std::{collections::BTreeMap, iter, ops::Range};

use super::scan::{Splice, lines, occurrences, shared_ends};

/// The runs of lines that match `old`, each without its last newline.
pub fn find(text: &[u8], old: &[u8], all: bool) -> Vec<Range<usize>> {
    let old = old.strip_suffix(b"\n").unwrap_or(old);
    if old.trim_ascii().is_empty() {
        return Vec::new();
    }
    let (needle, old_lines) = trimmed(old);
    let (haystack, text_lines) = trimmed(text);
    let place = |start| {
        let first = text_lines.partition_point(|line| line.trimmed_start < start);
        let last = first + old_lines.len() - 1;
        text_lines[first].bytes.start..text_lines[last].bytes.end
    };
    let starts = occurrences(&haystack, &needle, all);
    starts.into_iter().map(place).collect()
}

struct Line {
    bytes: Range<usize>,
    trimmed_start: usize,
}

/// Every line trimmed and put between a NUL and a newline, so that only whole lines can match.
fn trimmed(text: &[u8]) -> (Vec<u8>, Vec<Line>) {
    let (mut result, mut index, mut start) = (Vec::new(), Vec::new(), 0);
    for line in lines(text) {
        index.push(Line {
            bytes: start..start + line.len(),
            trimmed_start: result.len(),
        });
        start += line.len() + 1;
        result.push(0);
        result.extend(line.trim_ascii().iter().filter(|&&byte| byte != 0));
        result.push(b'\n');
    }
    (result, index)
}

/// `new`, indented as the file is. `None` if that would be a guess.
pub fn splice(
    text: &[u8],
    mut place: Range<usize>,
    old: &[u8],
    new: &[u8],
) -> Option<Splice<'static>> {
    let mut found: Vec<_> = lines(&text[place.clone()]).collect();
    let (mut old, mut new) = (Vec::from_iter(lines(old)), Vec::from_iter(lines(new)));
    // `old` ended in a newline, which the last line of a file may lack.
    if old.len() > found.len() {
        if place.end < text.len() {
            place.end += 1;
            found.push(b"");
        } else {
            old.pop();
            new.pop_if(|line| line.is_empty());
        }
    }
    let indents = Indents::learn(&old, &found)?;
    let (head, tail) = shared_ends(&old, &new);
    let changed = new[head..new.len() - tail].iter();
    let changed: Vec<_> = changed.map(|l| indents.apply(l)).collect::<Option<_>>()?;
    let changed: Vec<_> = changed.iter().map(Vec::as_slice).collect();
    let result = [&found[..head], &changed, &found[found.len() - tail..]].concat();
    Some((place, result.join(&b'\n').into()))
}

/// For each indentation in `old`, the one that the file has there.
struct Indents<'a>(BTreeMap<&'a [u8], &'a [u8]>);

impl<'a> Indents<'a> {
    /// `None` unless both nest their lines in the same way.
    fn learn(old: &[&'a [u8]], found: &[&'a [u8]]) -> Option<Self> {
        let mut indents = BTreeMap::new();
        for (old, found) in iter::zip(old, found).filter(|(old, _)| !old.trim_ascii().is_empty()) {
            if *indents.entry(indent(old)).or_insert(indent(found)) != indent(found) {
                return None;
            }
        }
        let is_nested = indents.values().is_sorted_by(|a, b| a.len() < b.len());
        is_nested.then_some(Self(indents))
    }

    fn apply(&self, line: &[u8]) -> Option<Vec<u8>> {
        if line.trim_ascii().is_empty() || self.0.iter().all(|(old, found)| old == found) {
            return Some(line.into());
        }
        let own = indent(line);
        if let Some(found) = self.0.get(own) {
            return Some([found, &line[own.len()..]].concat());
        }
        // A depth that `old` lacks is known only if all lines were shifted by the same amount.
        let (old, found) = self.0.first_key_value()?;
        let shift = |indent: &[u8]| Some([found, indent.strip_prefix(*old)?].concat());
        let is_shifted = |(old, found): (&&[u8], &&[u8])| shift(old).as_deref() == Some(found);
        let shifted = shift(line)?;
        let is_mixed = indent(&shifted).contains(&b' ') && indent(&shifted).contains(&b'\t');
        (self.0.iter().all(is_shifted) && !is_mixed).then_some(shifted)
    }
}

fn indent(line: &[u8]) -> &[u8] {
    &line[..line.len() - line.trim_ascii_start().len()]
}
