//! Keeps text from models, tools and files from driving the terminal.

use std::fmt::Write;

use anstream::adapter::StripBytes;

/// Removes escape sequences from a stream, wherever its chunks split them.
#[derive(Default)]
pub struct Filter(StripBytes);

impl Filter {
    /// What is safe to print of the next chunk. Of the control characters, newline and tab stay.
    pub fn push(&mut self, chunk: &str) -> String {
        let mut kept = String::with_capacity(chunk.len());
        kept.extend(chunk.chars().filter(|&c| self.is_text(c) && !is_control(c)));
        kept
    }

    /// One character at a time: given more, the library's verdict depends on where chunks end.
    fn is_text(&mut self, c: char) -> bool {
        if c == '\n' {
            // A sequence that never ends must not swallow the rest of the text.
            self.0 = StripBytes::new();
        }
        if c != '\x1b' && self.0 == StripBytes::new() {
            return true;
        }
        let mut bytes = [0; 4];
        let passed = self.0.strip_next(c.encode_utf8(&mut bytes).as_bytes());
        passed.map(<[u8]>::len).sum::<usize>() == c.len_utf8()
    }
}

/// `text` without escape sequences and control characters, except newline and tab.
pub fn text(text: &str) -> String {
    Filter::default().push(text)
}

/// Like [`text`], on one line: each run of white space becomes one space.
pub fn line(line: &str) -> String {
    text(line).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Printable ASCII, which most text is, and which needs no closer look.
pub fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// `text` with everything that could hide or reorder a part of it spelled out, as in `\u{1b}`.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) || is_invisible(c) {
            let _ = write!(shown, "{}", c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Control characters other than newline and tab, and those that override the text's direction.
pub(super) fn is_control(c: char) -> bool {
    match c {
        '\n' | '\t' => false,
        '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => c.is_control(),
    }
}

fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}'
        | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_go_wherever_the_stream_is_split() {
        for (input, expected) in [
            ("a\x1b[?1049hb", "ab"),
            ("a\x1b]52;c;aGk=\x07b", "ab"),
            ("a\x1bP+q\x1b\\b", "ab"),
            ("a\x1b]0;never ends\nb", "a\nb"),
            ("a\r\n\tb\x08\x0c\x7f", "a\n\tb"),
            ("日本\u{9b}\u{202e}語 👩‍💻", "日本語 👩‍💻"),
        ] {
            for (at, _) in input.char_indices() {
                let mut filter = Filter::default();
                let kept = filter.push(&input[..at]) + &filter.push(&input[at..]);
                assert_eq!(kept, expected, "{input:?} split at {at}");
            }
        }
    }

    #[test]
    fn visible_spells_out_what_would_hide_text() {
        assert_eq!(
            visible("rm é\r\x1b[2K\u{202e}\u{200b}\nls"),
            "rm é\\r\\u{1b}[2K\\u{202e}\\u{200b}\nls"
        );
    }
}
