//! Works out which drafts llama-server would make over a known text, without a model.

use std::collections::HashMap;

use super::drafting::{Drafting, Kind, Lengths};
use crate::models::engine::replay::script::{Script, Token};

/// The lengths of match that can be simulated.
pub const MATCHES: [usize; 11] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24];
/// `Kind::Chain` notes new text when it is this far behind.
const CHAIN_LAG: usize = 32;
/// `Kind::VotingMap` counts only so many ways to go on.
const BALLOTS: usize = 4;

/// A script, with its repetitions looked up once for all simulations.
pub struct Text {
    pub script: Script,
    grams: Vec<Grams>,
}

/// The runs of tokens of one length. Each is named by the place of its last token.
struct Grams {
    /// The first run that equals each.
    first: Vec<usize>,
    /// The latest equal run before each, or zero.
    earlier: Vec<usize>,
}

/// One pass of the model, which yields the accepted tokens and one more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    pub drafted: usize,
    pub accepted: usize,
}

impl Text {
    pub fn new(script: Script) -> Self {
        let grams = MATCHES.map(|length| Grams::new(&script.tokens, length));
        Self {
            script,
            grams: grams.into(),
        }
    }

    pub fn written(&self) -> usize {
        self.script.steps.iter().map(|step| step.len()).sum()
    }

    pub fn simulate(&self, drafting: Drafting, mut each: impl FnMut(Pass)) {
        let tokens = &self.script.tokens[..];
        let drafter = |(kind, lengths): (Kind, Lengths)| {
            let index = MATCHES.iter().position(|&it| it == lengths.matched)?;
            Some(Drafter::new(kind, lengths, tokens, &self.grams[index]))
        };
        let mut drafters = Vec::from_iter(drafting.kinds().filter_map(drafter));
        let mut draft = Vec::new();
        for step in &self.script.steps {
            drafters.iter_mut().for_each(|it| it.begin(step.start));
            let mut last = step.start;
            while last < step.end {
                draft.clear();
                let author = drafters.iter_mut().find_map(|drafter| {
                    drafter.draft(last, &mut draft);
                    (!draft.is_empty()).then_some(drafter)
                });
                let pairs = draft.iter().zip(&tokens[last + 1..step.end]);
                let accepted = pairs.take_while(|(drafted, real)| drafted == real).count();
                if let Some(author) = author {
                    author.learn(last, accepted);
                }
                each(Pass {
                    drafted: draft.len(),
                    accepted,
                });
                last += accepted + 1;
            }
        }
    }
}

impl Grams {
    fn new(tokens: &[Token], length: usize) -> Self {
        let mut grams = Self {
            first: Vec::from_iter(0..tokens.len()),
            earlier: vec![0; tokens.len()],
        };
        let mut latest = HashMap::with_capacity(tokens.len());
        for (end, gram) in (length - 1..).zip(tokens.windows(length)) {
            if let Some(earlier) = latest.insert(gram, end) {
                (grams.first[end], grams.earlier[end]) = (grams.first[earlier], earlier);
            }
        }
        grams
    }

    /// The equal runs before one, the latest first.
    fn before(&self, end: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.earlier[end]), |&it| Some(self.earlier[it]))
            .take_while(|&it| it > 0)
    }
}

struct Drafter<'a> {
    kind: Kind,
    lengths: Lengths,
    tokens: &'a [Token],
    grams: &'a Grams,
    /// By each run's first place: the place that drafts are copied from, or zero.
    noted: Vec<usize>,
    /// The runs that end before this have been looked at.
    seen: usize,
    step_start: usize,
    /// What a map knows of the runs that it has drafted from, by their first places.
    keys: HashMap<usize, Key>,
}

struct Key {
    /// How long a draft may be.
    limit: usize,
    /// The matches that went on as the noted one did, and the others.
    agree: usize,
    differ: usize,
}

impl<'a> Drafter<'a> {
    fn new(kind: Kind, lengths: Lengths, tokens: &'a [Token], grams: &'a Grams) -> Self {
        Self {
            kind,
            lengths,
            tokens,
            grams,
            noted: vec![0; tokens.len()],
            seen: 0,
            step_start: 0,
            keys: HashMap::new(),
        }
    }

    fn begin(&mut self, start: usize) {
        self.step_start = start;
        if self.kind == Kind::Chain {
            self.note_latest(start.saturating_sub(1));
        }
    }

    /// `last` is the place of the token that was just written.
    fn draft(&mut self, last: usize, draft: &mut Vec<Token>) {
        match self.kind {
            Kind::Simple => {
                let found = self.grams.before(last).find(|&end| end + 1 < last);
                let rest = found.map_or(&[][..], |end| &self.tokens[end + 1..last]);
                let copy = &rest[..rest.len().min(self.lengths.drafted)];
                if copy.len() >= self.lengths.matched {
                    draft.extend(copy);
                }
            }
            Kind::Map | Kind::VotingMap => draft.extend(self.map_draft(last)),
            Kind::Chain => {
                if self.seen + CHAIN_LAG < last + self.lengths.matched - 1 {
                    self.note_latest(last - 1);
                }
                let next = |&end: &usize| {
                    let noted = self.noted[self.grams.first[end]];
                    (noted > 0).then_some(noted + 1)
                };
                let places = std::iter::successors(next(&last), next);
                draft.extend(places.take(self.lengths.drafted).map(|at| self.tokens[at]));
            }
        }
    }

    fn learn(&mut self, last: usize, accepted: usize) {
        if let Some(key) = self.keys.get_mut(&self.grams.first[last]) {
            key.limit = accepted;
        }
    }

    fn note_latest(&mut self, until: usize) {
        for end in self.seen..until {
            self.noted[self.grams.first[end]] = end;
        }
        self.seen = self.seen.max(until);
    }

    fn map_draft(&mut self, last: usize) -> &'a [Token] {
        let Lengths { matched, drafted } = self.lengths;
        // A map notes a run once a whole draft follows it: the prompt's from the end, then the
        // step's. It never notes those at the seam.
        let until = last.saturating_sub(drafted + 1);
        let in_prompt = self.seen..self.step_start.saturating_sub(drafted + 1);
        let in_step = self.seen.max(self.step_start + matched)..until;
        for end in in_prompt.rev().chain(in_step.rev()) {
            let noted = &mut self.noted[self.grams.first[end]];
            if *noted == 0 {
                *noted = end;
            }
        }
        self.seen = self.seen.max(until);

        let (name, tokens, grams) = (self.grams.first[last], self.tokens, self.grams);
        let end @ 1.. = self.noted[name] else {
            return &[];
        };
        let after = |end: usize| &tokens[end + 1..=end + drafted];
        let votes = self.kind == Kind::VotingMap;
        let key = self.keys.entry(name).or_insert_with(|| {
            let earlier = Vec::from_iter(grams.before(end).take_while(|_| votes).map(after));
            let mut ballots = Vec::new();
            let counted = earlier.into_iter().rev().filter(|ballot| {
                if ballots.len() < BALLOTS && !ballots.contains(ballot) {
                    ballots.push(*ballot);
                }
                ballots.contains(ballot)
            });
            let (agree, differ): (Vec<_>, Vec<_>) = counted.partition(|&it| it == after(end));
            Key {
                limit: drafted,
                agree: agree.len(),
                differ: differ.len(),
            }
        });
        // The noted match is counted again each time.
        key.agree += 1;
        match key.agree >= 2 * key.differ {
            true => &after(end)[..key.limit],
            false => &[],
        }
    }
}
