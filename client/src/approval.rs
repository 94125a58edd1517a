//! An approval that waits, and the words that answer it.

use mm_proto::v1::{ApprovalAsked, Decision};

use crate::render::safe;

#[derive(Default)]
pub struct Approval {
    /// The number of its event.
    pub number: u64,
    pub turn: u64,
    pub asked: ApprovalAsked,
}

impl Approval {
    pub fn decisions(&self) -> &'static [Decision] {
        match self.asked.rules.is_empty() {
            true => &[Decision::Once, Decision::Deny],
            false => &[
                Decision::Once,
                Decision::Session,
                Decision::Always,
                Decision::Deny,
            ],
        }
    }

    /// What "always" would allow, if it is on offer.
    pub fn always(&self) -> Option<String> {
        Some(format!("always allow {} in this project", self.rules()?))
    }

    /// What "for this session" would allow, if it is on offer.
    pub fn for_session(&self) -> Option<String> {
        Some(format!("allow {} for this session", self.rules()?))
    }

    fn rules(&self) -> Option<String> {
        let rules = safe::visible(&self.asked.rules.join(", ")).replace('\n', "\\n");
        (!rules.is_empty()).then_some(rules)
    }

    /// The answers, for a terminal that reads whole lines.
    pub fn choices(&self) -> String {
        let always = self
            .always()
            .map(|always| format!("s = for this session, a = {always}, "));
        let always = always.unwrap_or_default();
        format!("Allow? y = once, {always}n [reason] = no: ")
    }

    /// The decision and the reason, if `line` is an answer. Only a denial takes more words, so a
    /// sentence that starts with "a" or "yes" allows nothing.
    pub fn read<'a>(&self, line: &'a str) -> Option<(Decision, &'a str)> {
        let line = line.trim();
        let (word, rest) = line.split_once([' ', ',', ':', '\n']).unwrap_or((line, ""));
        match (word.to_lowercase().as_str(), rest.trim()) {
            ("y" | "yes", "") => Some((Decision::Once, "")),
            ("s" | "session", "") if self.always().is_some() => Some((Decision::Session, "")),
            ("a" | "always", "") if self.always().is_some() => Some((Decision::Always, "")),
            ("n" | "no", reason) => Some((Decision::Deny, reason)),
            _ => None,
        }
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
            ("S", 1, Some((Decision::Session, ""))),
            ("s", 0, None),
            ("No, use Cargo", 0, Some((Decision::Deny, "use Cargo"))),
            ("a second question", 1, None),
            ("yes but not yet", 1, None),
            ("\n", 1, None),
        ] {
            let mut approval = Approval::default();
            approval.asked.rules = vec!["ls".into(); rules];
            assert_eq!(approval.read(line), expected, "{line:?}");
        }
    }
}
