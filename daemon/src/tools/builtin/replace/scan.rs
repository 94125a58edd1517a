//! What exact and loose matching share.

use std::{borrow::Cow, iter, ops::Range};

use memchr::memmem;

pub const MAX_LISTED: usize = 5;

/// A replacement in the text with Unix line endings.
pub type Splice<'a> = (Range<usize>, Cow<'a, [u8]>);

/// With `all`, every occurrence that does not overlap an earlier one. Without, the first few,
/// overlapping or not, since any second one makes the edit ambiguous.
pub fn occurrences(text: &[u8], needle: &[u8], all: bool) -> Vec<usize> {
    let finder = memmem::Finder::new(needle);
    if all {
        return finder.find_iter(text).collect();
    }
    let next = |&last: &usize| Some(last + 1 + finder.find(&text[last + 1..])?);
    let starts = iter::successors(finder.find(text), next);
    starts.take(MAX_LISTED).collect()
}

/// How many items two slices share at the start and, apart from those, at the end.
pub fn shared_ends<T: PartialEq>(a: &[T], b: &[T]) -> (usize, usize) {
    let head = iter::zip(a, b).take_while(|(a, b)| a == b).count();
    let backwards = iter::zip(a[head..].iter().rev(), b[head..].iter().rev());
    (head, backwards.take_while(|(a, b)| a == b).count())
}

pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
}
