//! Matches text in which a model has typed a plain space, quote or dash for a typographic one.

use similar::{DiffTag, TextDiff};

use super::scan::{Splice, occurrences};
use crate::tools::text::DIFF_TIMEOUT;

/// Where `old` is but for such characters, and how the file spells it there.
pub fn find<'a>(text: &'a [u8], old: &str, all: bool) -> Vec<(usize, &'a str)> {
    let is_plain = text.is_ascii() && old.is_ascii();
    let Some(text) = str::from_utf8(text).ok().filter(|_| !is_plain) else {
        return Vec::new();
    };
    let folded = |text: &str| String::from_iter(text.chars().map(plain));
    let starts = occurrences(folded(text).as_bytes(), folded(old).as_bytes(), all);
    let (mut characters, mut passed) = (text.chars(), 0);
    let length = old.chars().count();
    let place = |start| {
        while passed < start {
            passed += plain(characters.next()?).len_utf8();
        }
        let rest = characters.as_str();
        let bytes = rest.chars().take(length).map(char::len_utf8).sum();
        Some((text.len() - rest.len(), &rest[..bytes]))
    };
    starts.into_iter().filter_map(place).collect()
}

/// What `new` keeps of `old` keeps the file's spelling.
pub fn splices<'a>(
    places: Vec<(usize, &'a str)>,
    old: &str,
    new: &str,
) -> impl Iterator<Item = Splice<'static>> + use<'a> {
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_chars(old, new);
    let (steps, new) = (diff.ops().to_vec(), Vec::from_iter(new.chars()));
    places.into_iter().map(move |(start, found)| {
        let spelt = Vec::from_iter(found.chars());
        let parts = steps.iter().flat_map(|step| match step.tag() {
            DiffTag::Equal => &spelt[step.old_range()],
            _ => &new[step.new_range()],
        });
        let text = String::from_iter(parts);
        (start..start + found.len(), text.into_bytes().into())
    })
}

/// A sentence that names the first character of a text that is easy to miss, if it has one.
pub fn warning(text: &str) -> String {
    let is_invisible = |c| matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{feff}');
    let odd = text.chars().find(|&c| plain(c) != c || is_invisible(c));
    odd.map_or_else(String::new, |c| {
        format!(
            "The file has the character U+{:04X}, which is easy to miss. ",
            u32::from(c)
        )
    })
}

fn plain(character: char) -> char {
    match character {
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => ' ',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        other => other,
    }
}
