//! Finds the lines that look most like a text that is not in the file.

use std::iter;

use super::scan::lines;

const COMPARED_LINES: usize = 12;
const SHOWN_LINES: usize = 30;
const MIN_LIKENESS: f32 = 0.3;

/// The number of the first line, and the text.
pub fn nearest(text: &[u8], old: &[u8]) -> Option<(usize, String)> {
    let old = old.trim_ascii();
    let wanted: Vec<_> = lines(old).take(COMPARED_LINES).map(Sketch::of).collect();
    let sketches: Vec<_> = lines(text).map(Sketch::of).collect();
    let likeness = |start: usize| {
        let pairs = iter::zip(&wanted, &sketches[start..]);
        let (shared, all) = pairs.fold((0, 0), |(shared, all), (a, b)| {
            let both = (a.0 & b.0).count_ones();
            (shared + both, all + (a.0 | b.0).count_ones())
        });
        // Running off the end of the file must not look like a better match.
        let wanted_bits = wanted.iter().map(|sketch| sketch.0.count_ones()).sum();
        shared as f32 / all.max(wanted_bits).max(1) as f32
    };
    let (start, _) = (0..sketches.len())
        .rev()
        .map(|start| (start, likeness(start)))
        .filter(|&(_, likeness)| likeness >= MIN_LIKENESS)
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    let count = lines(old).count().min(SHOWN_LINES);
    let shown: Vec<_> = lines(text).skip(start).take(count).collect();
    Some((
        start + 1,
        String::from_utf8_lossy(&shown.join(&b'\n')).into(),
    ))
}

/// A line's pairs of neighbouring bytes, hashed into a set of bits.
struct Sketch(u128);

impl Sketch {
    fn of(line: &[u8]) -> Self {
        let bit = |pair: &[u8]| 1 << ((u32::from(pair[0]) * 31 + u32::from(pair[1])) % 128);
        let pairs = line.trim_ascii().windows(2);
        Self(pairs.fold(0, |bits, pair| bits | bit(pair)))
    }
}
