//! `@path` in a question.

use std::collections::HashSet;

use mm_proto::v1::Attachment;

/// What `text` may mention. The daemon, which has the files, skips each word that names none.
pub fn attachments(text: &str) -> Vec<Attachment> {
    let mut seen = HashSet::new();
    let names = mentions(text).flat_map(|word| [word, word.trim_end_matches(PUNCTUATION)]);
    let attach = |name: &str| Attachment {
        name: name.into(),
        content: None,
        optional: true,
    };
    names
        .filter(|name| !name.is_empty() && seen.insert(*name))
        .map(attach)
        .collect()
}

const PUNCTUATION: [char; 7] = ['.', ',', ';', ':', '?', '!', ')'];

fn mentions(text: &str) -> impl Iterator<Item = &str> {
    let opens_word = |c: char| c.is_whitespace() || c == '(';
    text.match_indices('@')
        .filter(move |(at, _)| *at == 0 || text[..*at].ends_with(opens_word))
        .filter_map(|(at, _)| match text[at + 1..].strip_prefix('"') {
            Some(quoted) => quoted.split(['"', '\n']).next(),
            None => text[at + 1..].split(char::is_whitespace).next(),
        })
}

/// How to mention `path`.
pub fn quote(path: &str) -> String {
    if path.contains(char::is_whitespace) {
        format!("@\"{path}\"")
    } else {
        format!("@{path}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_opens_a_word_and_may_end_in_punctuation() {
        for (text, expected) in [
            ("@a.rs and (@a.rs", &["a.rs"][..]),
            ("what is in @a.rs?", &["a.rs?", "a.rs"]),
            ("see @\"two words.md\"", &["two words.md"]),
            ("me@a.rs @", &[]),
        ] {
            let names: Vec<_> = attachments(text).into_iter().map(|it| it.name).collect();
            assert_eq!(names, expected, "{text}");
        }
    }
}
