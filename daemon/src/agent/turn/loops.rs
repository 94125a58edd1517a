//! Notices a model that goes in circles: the same calls with the same results, over and over.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::core::chat::Call;

const LONGEST_CYCLE: usize = 3;
const ROUNDS: usize = 3;

#[derive(Default)]
pub(super) struct Loops {
    steps: Vec<u64>,
    nudged: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Looping {
    No,
    Begun,
    /// Also after a nudge.
    Still,
}

impl Loops {
    pub fn step(&mut self, call: &Call, result: &str) -> Looping {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, result).hash(&mut hasher);
        self.steps.push(hasher.finish());
        if !(1..=LONGEST_CYCLE).any(|cycle| self.repeats(cycle)) {
            self.nudged = false;
            return Looping::No;
        }
        if self.nudged {
            Looping::Still
        } else {
            Looping::Begun
        }
    }

    pub fn nudged(&mut self) {
        self.nudged = true;
    }

    fn repeats(&self, cycle: usize) -> bool {
        let start = self.steps.len().checked_sub(cycle * ROUNDS);
        start.is_some_and(|start| {
            let recent = &self.steps[start..];
            recent[cycle..] == recent[..recent.len() - cycle]
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a call and its result. Returns a letter for each verdict.
    fn check(steps: &str) -> String {
        let mut loops = Loops::default();
        let verdict = |step: char| {
            let call = Call {
                id: String::new(),
                name: "bash".into(),
                arguments: step.to_ascii_lowercase().into(),
            };
            match loops.step(&call, &step.to_string()) {
                Looping::No => '.',
                Looping::Begun => {
                    loops.nudged();
                    'n'
                }
                Looping::Still => 'S',
            }
        };
        steps.chars().map(verdict).collect()
    }

    #[test]
    fn circles_get_one_nudge() {
        assert_eq!(check("aaaa"), "..nS");
        assert_eq!(check("abababa"), ".....nS");
        assert_eq!(check("aaabccc"), "..n...n");
        assert_eq!(check("aaAa"), "....", "a new result is progress");
        assert_eq!(check("abacadae"), "........");
    }
}
