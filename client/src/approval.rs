//! The words that answer an approval.

use mm_proto::v1::{ApprovalAsked, Decision};

use crate::render::safe;

/// The answers to an approval, for a terminal that reads whole lines.
pub fn choices(asked: &ApprovalAsked) -> String {
    match always(asked) {
        Some(always) => format!("Allow? y = once, a = {always}, n [reason] = no: "),
        None => "Allow? y = once, n [reason] = no: ".to_owned(),
    }
}

/// What "always" would allow, if it is on offer.
pub fn always(asked: &ApprovalAsked) -> Option<String> {
    let rules = safe::visible(&asked.rules.join(", ")).replace('\n', "\\n");
    (!rules.is_empty()).then(|| format!("always allow {rules} in this project"))
}

/// The decision and the reason, if `line` answers an approval. Only a denial takes more words, so
/// a sentence that starts with "a" or "yes" allows nothing.
pub fn answer<'a>(asked: &ApprovalAsked, line: &'a str) -> Option<(Decision, &'a str)> {
    let line = line.trim();
    let (word, rest) = line.split_once([' ', ',', ':', '\n']).unwrap_or((line, ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes", "") => Some((Decision::Once, "")),
        ("a" | "always", "") if !asked.rules.is_empty() => Some((Decision::Always, "")),
        ("n" | "no", reason) => Some((Decision::Deny, reason)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_answer_counts() {
        for (line, rules, expected) in [
            (" Y\r\n", 0, Some((Decision::Once, ""))),
            ("always", 1, Some((Decision::Always, ""))),
            ("a", 0, None),
            ("No, use Cargo", 0, Some((Decision::Deny, "use Cargo"))),
            ("a second question", 1, None),
            ("yes but not yet", 1, None),
            ("\n", 1, None),
        ] {
            let asked = ApprovalAsked {
                rules: vec!["ls".into(); rules],
                ..Default::default()
            };
            assert_eq!(answer(&asked, line), expected, "{line:?}");
        }
    }
}
