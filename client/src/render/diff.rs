//! Unified diffs in colour.

use super::{
    layout::{Break, Margin},
    safe,
    style::{ACCENT, BAD, BOLD, GOOD, Line, PLAIN, QUIET, Span},
};

/// A whole diff with its file headers. Apart from control characters, the text is unchanged.
pub fn lines(diff: &str) -> Vec<Line> {
    let mut in_hunk = false;
    let style = |line: &str| {
        in_hunk = line.starts_with("@@") || in_hunk && !line.starts_with("diff ");
        let style = match line.as_bytes().first() {
            _ if !in_hunk => BOLD,
            Some(b'@') => ACCENT,
            Some(b'+') => GOOD,
            Some(b'-') => BAD,
            _ => PLAIN,
        };
        Span::styled(safe::visible(line), style).into()
    };
    diff.lines().map(style).collect()
}

/// The change to one file, with line numbers in place of the headers.
pub fn numbered(diff: &str, columns: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    let (mut old, mut new) = (0, 0);
    let hunks = diff
        .split_terminator('\n')
        .skip_while(|line| !line.starts_with("@@"));
    // Where all lines end alike, spelling out each CR would only be noise.
    let all_crlf = hunks
        .clone()
        .all(|line| line.ends_with('\r') || line.starts_with(['@', '\\']));
    for line in hunks {
        let line = line.strip_suffix('\r').filter(|_| all_crlf).unwrap_or(line);
        let (number, style) = match line.as_bytes().first() {
            Some(b'@') => {
                (old, new) = (start(line, '-'), start(line, '+'));
                if !lines.is_empty() {
                    lines.push(Span::styled("     …", QUIET).into());
                }
                continue;
            }
            Some(b'\\') => {
                lines.push(Span::styled("         (no line break at the end)", QUIET).into());
                continue;
            }
            Some(b'-') => (old, BAD),
            Some(b'+') => (new, GOOD),
            _ => (new, QUIET),
        };
        old += u32::from(!line.starts_with('+'));
        new += u32::from(!line.starts_with('-'));
        let mut chars = line.chars();
        let sign = safe::visible(&chars.next().unwrap_or(' ').to_string());
        let mut margin = Margin::hanging(format!("{number:>6} "), QUIET);
        margin.hang(Span::styled(sign + " ", style));
        let text = Span::styled(safe::visible(chars.as_str()), style);
        lines.extend(margin.wrap(vec![text], columns, Break::Anywhere));
    }
    if lines.is_empty() {
        self::lines(diff)
    } else {
        lines
    }
}

/// The first line number of one side of a header such as `@@ -3,2 +3,4 @@`.
pub fn start(header: &str, side: char) -> u32 {
    let range = header.split(' ').find_map(|word| word.strip_prefix(side));
    range
        .and_then(|range| range.split(',').next()?.parse().ok())
        .unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::style::unstyled;

    const DIFF: &str =
        "--- a/f\n+++ b/f\n@@ -9,2 +9,2 @@\n a\n--- b\n+c\x1b\n@@ -20 +20,0 @@\n-d\n";

    #[test]
    fn numbers_follow_each_side() {
        assert_eq!(
            unstyled(&numbered(DIFF, 80)),
            "     9   a\n    10 - -- b\n    10 + c\\u{1b}\n     …\n    20 - d"
        );
    }

    #[test]
    fn a_change_of_line_endings_shows() {
        let shown = |diff| unstyled(&numbered(diff, 80));
        assert_eq!(shown("@@ -1 +1 @@\n-a\r\n+b\r\n"), "     1 - a\n     1 + b");
        assert_eq!(
            shown("@@ -1 +1 @@\n-a\r\n+a\n"),
            "     1 - a\\r\n     1 + a"
        );
    }

    #[test]
    fn a_removed_line_is_not_taken_for_a_header() {
        let styles: Vec<_> = lines(DIFF).iter().map(|line| line.spans[0].style).collect();
        assert_eq!(styles, [BOLD, BOLD, ACCENT, PLAIN, BAD, GOOD, ACCENT, BAD]);
    }
}
