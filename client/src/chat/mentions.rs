//! `@path` in a question.

use std::collections::HashSet;

use mm_proto::v1::Attachment;

/// What `text` may mention. The daemon, which has the files, skips each word that names none.
pub fn attachments(text: &str) -> Vec<Attachment> {
    let mut seen = HashSet::new();
    let bare = |word: &str| word.trim_end_matches(PUNCTUATION).to_owned();
    let names = mentions(text).flat_map(|word| [word.clone(), bare(&word)]);
    let attach = |name| Attachment {
        name,
        content: None,
        optional: true,
    };
    names
        .filter(|name| !name.is_empty() && seen.insert(name.clone()))
        .map(attach)
        .collect()
}

const PUNCTUATION: [char; 7] = ['.', ',', ';', ':', '?', '!', ')'];

fn mentions(text: &str) -> impl Iterator<Item = String> {
    let opens_word = |c: char| c.is_whitespace() || c == '(';
    text.match_indices('@')
        .filter(move |(at, _)| *at == 0 || text[..*at].ends_with(opens_word))
        .filter_map(|(at, _)| match text[at + 1..].strip_prefix('"') {
            Some(quoted) => {
                let path = quoted.split(['"', '\n']).next()?;
                let after = quoted[path.len()..].strip_prefix("\":").map(first_word);
                let lines = after.filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
                Some(lines.map_or(path.into(), |lines| format!("{path}:{lines}")))
            }
            None => Some(first_word(&text[at + 1..]).into()),
        })
}

fn first_word(text: &str) -> &str {
    text.split(char::is_whitespace).next().unwrap_or(text)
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
            ("@\"a b\":1-2 @\"c d\": so", &["a b:1-2", "c d"]),
            ("me@a.rs @", &[]),
        ] {
            let names: Vec<_> = attachments(text).into_iter().map(|it| it.name).collect();
            assert_eq!(names, expected, "{text}");
        }
    }
}
