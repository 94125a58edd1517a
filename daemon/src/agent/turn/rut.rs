//! Notices a model that goes in circles: the same calls with the same results, over and over.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::core::chat::Call;

const LONGEST_CYCLE: usize = 3;
const ROUNDS: usize = 3;

#[derive(Default)]
pub(super) struct Rut {
    steps: Vec<u64>,
    nudged: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Depth {
    Free,
    Entered,
    /// Still circling after a nudge.
    Stuck,
}

impl Rut {
    pub fn step(&mut self, call: &Call, result: &str) -> Depth {
        let mut hasher = DefaultHasher::new();
        (&call.name, &call.arguments, result).hash(&mut hasher);
        self.steps.push(hasher.finish());
        if !(1..=LONGEST_CYCLE).any(|cycle| self.repeats(cycle)) {
            self.nudged = false;
            return Depth::Free;
        }
        if self.nudged {
            Depth::Stuck
        } else {
            Depth::Entered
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

    /// Each letter is a call and its result. Returns a letter for each depth.
    fn check(steps: &str) -> String {
        let mut rut = Rut::default();
        let depth = |step: char| {
            let call = Call {
                id: String::new(),
                name: "bash".into(),
                arguments: step.to_ascii_lowercase().into(),
            };
            match rut.step(&call, &step.to_string()) {
                Depth::Free => '.',
                Depth::Entered => {
                    rut.nudged();
                    'n'
                }
                Depth::Stuck => 'S',
            }
        };
        steps.chars().map(depth).collect()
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
