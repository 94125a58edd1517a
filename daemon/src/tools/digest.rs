//! Picks the lines of a command's long output that are worth a model's time.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hasher},
    sync::LazyLock,
};

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;

use crate::core::clip::ends;

/// A test that passed may have any word in its name.
const PASSED: &str = r"(\.\.\. ?ok|\bPASSED( +\[ *\d+%\])?)$|^\s*(ok |PASS\b|PASSED |--- PASS|=== RUN|✓|✔|\[ +(OK|RUN) +\])";
const FAILURE: &str = r"\b(FAIL|FAILED|FAILURE|FAILURES|ERROR|FATAL|Traceback)\b|(Error|Exception)( ?:|$)|\b(error|fatal|panic)(\[\w+\]| TS\d+)?:|panicked at|[Aa]ssertion.* failed|undefined reference|Segmentation fault|^(E |not ok|npm ERR!|___+ .* ___+$)|^\s*(✗|✕|×|●)";
const PROGRESS: &str = r"^\s*(Building|Checking|Collecting|Compiling|Download(ed|ing)|Fetching|Fresh|Get:\d+|Installing|Requirement already|Resolving|Setting up|Unpacking|Using cached) |\[ *\d+%\]|^\[ *\d+/\d+\]|\d%\s*[|\[(]|[|\]]\s*\d+%|^\.{10,}$";

const FIRST_LINES: usize = 2;
/// Runners sum up at the end.
const LAST_LINES: usize = 6;
const BEFORE_FAILURE: usize = 6;
const AFTER_FAILURE: usize = 10;
/// Lines that differ only in their numbers count as repeats after this many.
const SIMILAR_LINES: u32 = 5;
/// A shorter run of repeats is no longer than the note that would stand for it.
const SHORTEST_CUT: usize = 4;
const GAP_BYTES: usize = "[1000000 lines cut]\n".len();
/// More lines than this are too slow to weigh, so those in the middle go unseen.
const MOST_LINES: usize = 200_000;

/// The most valuable first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Edge,
    Failure,
    NearFailure,
    Ordinary,
    Similar,
    /// Progress or an exact repeat, which is left out even if there is room.
    Noise,
}

/// At most `bytes` of the output, ending in the `note`, which is told how many bytes are kept.
/// `None` if no line stands out, so that the head and tail serve as well.
pub fn digest(output: &str, bytes: usize, note: impl Fn(usize) -> String) -> Option<String> {
    let mut lines: Vec<_> = output.lines().take(MOST_LINES + 1).collect();
    if lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES / 2);
        lines.push("[...]");
        let last: Vec<_> = output.lines().rev().take(MOST_LINES / 2).collect();
        lines.extend(last.into_iter().rev());
    }
    let mut is_redrawn = false;
    for line in &mut lines {
        // A terminal would show only the last state of a progress bar.
        if let Some((_, last)) = line.trim_end_matches('\r').rsplit_once('\r') {
            (*line, is_redrawn) = (last, true);
        }
    }
    let mut worths = weigh(&lines);
    let is_even = |worth: &Worth| matches!(worth, Worth::Ordinary | Worth::Similar);
    let is_uniform = worths.iter().filter(|&&it| it == Worth::Ordinary).count()
        <= SIMILAR_LINES as usize
        || !worths.contains(&Worth::Similar);
    if !is_redrawn && is_uniform && worths.iter().all(is_even) {
        return None;
    }
    let count = lines.len();
    worths[..FIRST_LINES.min(count)].fill(Worth::Edge);
    worths[count.saturating_sub(LAST_LINES)..].fill(Worth::Edge);

    let room = bytes.checked_sub(note(0).len())?;
    let kept = choose(&lines, &worths, room);
    let mut text = String::new();
    for run in kept.chunk_by(|a, b| a.is_none() && b.is_none()) {
        match &run[0] {
            Some(line) => text.extend([line, "\n"]),
            None => text += &format!("[{} lines cut]\n", run.len()),
        }
    }
    let kept_bytes = kept.iter().flatten().map(|line| line.len() + 1).sum();
    Some(text + &note(kept_bytes))
}

fn weigh(lines: &[&str]) -> Vec<Worth> {
    static PATTERNS: LazyLock<[RegexMatcher; 3]> = LazyLock::new(|| {
        let compiled = |it| RegexMatcher::new(&format!("(?-u){it}")).expect("the pattern is valid");
        [PASSED, FAILURE, PROGRESS].map(compiled)
    });
    let [passed, failure, progress] = &*PATTERNS;
    let (mut shapes, mut texts) = (HashMap::new(), HashMap::new());
    let mut worths = Vec::with_capacity(lines.len());
    for &line in lines {
        let has = |pattern: &RegexMatcher| pattern.is_match(line.as_bytes()) == Ok(true);
        let seen = |count: &mut u32| {
            *count += 1;
            *count
        };
        let is_similar = seen(shapes.entry(shape(line)).or_default()) > SIMILAR_LINES;
        let is_repeat = seen(texts.entry(line).or_default()) > 2;
        worths.push(match () {
            () if is_repeat || has(passed) => Worth::Noise,
            () if has(failure) && is_similar => Worth::NearFailure,
            () if has(failure) => Worth::Failure,
            () if has(progress) => Worth::Noise,
            () if is_similar => Worth::Similar,
            () => Worth::Ordinary,
        });
    }
    for run in worths.chunk_by_mut(|a, b| a == b) {
        if run[0] >= Worth::Similar && run.len() < SHORTEST_CUT {
            run.fill(Worth::Ordinary);
        }
    }
    for index in 0..worths.len() {
        if worths[index] == Worth::Failure {
            let end = worths.len().min(index + 1 + AFTER_FAILURE);
            for near in &mut worths[index.saturating_sub(BEFORE_FAILURE)..end] {
                if *near == Worth::Ordinary {
                    *near = Worth::NearFailure;
                }
            }
        }
    }
    worths
}

/// Tells lines apart by all but their digits.
fn shape(line: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    for part in line.as_bytes().split(u8::is_ascii_digit) {
        hasher.write(part);
    }
    hasher.finish()
}

/// The lines that fit, by their worth, and among equals from both ends of the output inwards.
fn choose(lines: &[&str], worths: &[Worth], room: usize) -> Vec<Option<String>> {
    let mut order: Vec<_> = (0..lines.len())
        .filter(|&at| worths[at] != Worth::Noise)
        .collect();
    order.sort_by_key(|&at| worths[at]);
    let mut kept = vec![None; lines.len()];
    let mut used = GAP_BYTES;
    for equals in order.chunk_by(|&a, &b| worths[a] == worths[b]) {
        let inwards = equals.iter().rev().zip(equals).flat_map(|(&a, &b)| [a, b]);
        for at in inwards.take(equals.len()) {
            let line = ends(lines[at], room / 12, "[…]");
            let is_gap = |at: Option<usize>| at.and_then(|at| kept.get(at)) == Some(&None);
            // The line splits a gap in two, shortens it, or fills it.
            let gaps = usize::from(is_gap(at.checked_sub(1))) + usize::from(is_gap(Some(at + 1)));
            let with_it = used + line.len() + 1 + gaps * GAP_BYTES - GAP_BYTES;
            if with_it > room {
                break;
            }
            (used, kept[at]) = (with_it, Some(line));
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
        (0..count).map(|number| line(number) + "\n").collect()
    }

    /// A word that differs from the others by more than digits.
    fn word(number: usize) -> String {
        let letter = |digit: u8| char::from(digit - b'0' + b'a');
        number.to_string().bytes().map(letter).collect()
    }

    #[test]
    fn a_failure_in_the_middle_outlasts_what_is_around_it() {
        let fillers: [fn(usize) -> String; 7] = [
            |n| format!("test error::{} ... ok", word(n)),
            |n| format!("tests/test_a.py::test_{} PASSED [ 12%]", word(n)),
            |n| format!("   Compiling {} v1.0.0", word(n)),
            |n| format!(" ✓ handles Error: {}", word(n)),
            |n| format!("step {n} took {n} ms"),
            |n| format!("something about {}", word(n)),
            |_| "the same again".into(),
        ];
        for filler in fillers {
            for failure in [
                ">       assert total == 5\nE       assert 4 == 5\n",
                "error[E0308]: mismatched types\n --> src/main.rs:4:5\n",
                "thread 'a' panicked at src/a.rs:3:5:\nno luck\n",
                "  File \"a.py\", line 3\nKeyError: 'x'\n",
            ] {
                let filler = numbered(500, filler);
                let output = format!("{filler}{failure}{filler}1 failed\n");
                let text = digest(&output, 2000, |_| "[cut]".into()).unwrap();
                assert!(text.contains(failure), "{text}");
                assert!(
                    text.ends_with("1 failed\n[cut]") && text.len() <= 2000,
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn progress_and_repeats_do_not_fill_the_room() {
        let bar: String = (0..=100).map(|n| format!("\rfetched {n}")).collect();
        let noise = numbered(500, |n| format!("Downloading {}", word(n))) + &"retry\n".repeat(500);
        let output = format!("{noise}{bar}\nan odd line\n{noise}");
        let text = digest(&output, 8000, |_| String::new()).unwrap();
        assert!(
            text.contains("\nfetched 100\nan odd line\n") && text.len() < 300,
            "{text}"
        );
    }

    #[test]
    fn even_output_is_left_to_be_cut_in_the_middle() {
        for output in [numbered(900, |n| n.to_string()), numbered(900, word)] {
            assert_eq!(digest(&output, 500, |_| String::new()), None);
        }
    }
}
