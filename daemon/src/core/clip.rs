//! Shortens text to its head and tail.

/// At most `bytes` long, unless that is too few even to say what was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    join_ends(text, text, bytes, |kept| {
        format!("[{} bytes cut]", text.len() - kept)
    })
}

/// The head and tail of a text, with a mark between them.
pub fn ends(text: &str, bytes: usize, mark: &str) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    join_ends(text, text, bytes + mark.len() + 2, |_| mark.into())
}

/// The first few names, and how many more there are.
pub fn some_names(names: &[String]) -> String {
    const MOST_NAMED: usize = 30;
    match names.split_at_checked(MOST_NAMED) {
        Some((named, more @ [_, ..])) => format!("{} and {} more", named.join(", "), more.len()),
        _ => names.join(", "),
    }
}

/// The start of `head` and the end of `tail` around a note, which is told how many bytes are kept.
pub fn join_ends(head: &str, tail: &str, bytes: usize, note: impl Fn(usize) -> String) -> String {
    let half = bytes.saturating_sub(note(0).len() + 2) / 2;
    let head = &head[..head.floor_char_boundary(half)];
    let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(half))..];
    // Whole lines, unless that would waste much of the room.
    let head = match head.rfind('\n') {
        Some(end) if end >= half / 2 => &head[..end],
        _ => head,
    };
    let tail = match tail.find('\n') {
        Some(end) if end < half / 2 => &tail[end + 1..],
        _ => tail,
    };
    format!("{head}\n{}\n{tail}", note(head.len() + tail.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_head_and_tail_within_the_cap() {
        let check = |text: &str, bytes, expected| {
            let clipped = clip(text, bytes);
            assert_eq!(clipped, expected);
            assert!(clipped.len() <= bytes);
        };
        check("short", 5, "short");
        check(&"é".repeat(50), 27, "éé\n[92 bytes cut]\néé");
        check(
            &"line\n".repeat(20),
            41,
            "line\nline\n[81 bytes cut]\nline\nline\n",
        );
    }
}
