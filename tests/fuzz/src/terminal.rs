//! No control character gets through the filter or the Markdown, and no cut changes what is drawn.

use mm::parsers::{Filter, Ink, Stream, Voice};

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let kept = Filter::default().push(&text);
    let mut filter = Filter::default();
    let kept_in_pieces: String = crate::pieces(&text).map(|it| filter.push(it)).collect();
    assert_eq!(kept_in_pieces, kept);
    assert!(is_inert(&kept), "{kept:?}");
    assert_eq!(kept.matches('\n').count(), text.matches('\n').count());

    let columns = [1, 12, 80][input.len() % 3];
    let drawn = draw([&*text], columns);
    assert_eq!(draw(crate::pieces(&text), columns), drawn);
    assert!(is_inert(&drawn), "{drawn:?}");
}

fn is_inert(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t'))
}

fn draw<'a>(deltas: impl IntoIterator<Item = &'a str>, columns: usize) -> String {
    let mut stream = Stream::new(Voice::Answer);
    // It learns its width with the first delta.
    let mut pieces = stream.push("", columns, false);
    for delta in deltas {
        pieces.extend(stream.push(delta, columns, false));
    }
    let mut lines = stream.tail(false);
    pieces.extend(stream.finish(false));
    lines.extend(pieces.into_iter().map(|piece| piece.into_line()));
    let mut drawn = String::new();
    for line in &lines {
        Ink::Plain.write(line, &mut drawn);
        drawn.push('\n');
    }
    drawn
}
