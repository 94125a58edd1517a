//! llama.cpp's ways to draft tokens from the text so far, and the flags that choose them.

/// The server asks the kinds that are on in this order, and takes the first draft.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// What followed the latest match. It never drafts fewer tokens than it matches.
    Simple,
    /// What followed the first match that it noted, and no more than was accepted of it last time.
    Map,
    /// Likewise, but only if the earlier matches mostly went on alike.
    VotingMap,
    /// Token by token, each from the latest match. It notes new text only now and then.
    Chain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lengths {
    pub matched: usize,
    pub drafted: usize,
}

/// The lengths of each kind that is on, in the order of `Kind::ALL`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Drafting(pub [Option<Lengths>; 4]);

impl Kind {
    pub const ALL: [Self; 4] = [Self::Simple, Self::Map, Self::VotingMap, Self::Chain];

    /// Its name after `--spec-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Simple => "ngram-simple",
            Self::Map => "ngram-map-k",
            Self::VotingMap => "ngram-map-k4v",
            Self::Chain => "ngram-mod",
        }
    }

    pub fn flags(self, Lengths { matched, drafted }: Lengths) -> Vec<(String, usize)> {
        let values = match self {
            Self::Chain => &[("n-match", matched), ("n-min", 1), ("n-max", drafted)][..],
            _ => &[("size-n", matched), ("size-m", drafted)],
        };
        let flag = |&(end, value): &(&str, usize)| (format!("--spec-{}-{end}", self.name()), value);
        values.iter().map(flag).collect()
    }
}

impl Drafting {
    pub fn with(mut self, kind: Kind, lengths: Option<Lengths>) -> Self {
        self.0[kind as usize] = lengths;
        self
    }

    pub fn only(kind: Kind, matched: usize, drafted: usize) -> Self {
        Self::default().with(kind, Some(Lengths { matched, drafted }))
    }

    pub fn kinds(self) -> impl Iterator<Item = (Kind, Lengths)> {
        let all = Kind::ALL.into_iter().zip(self.0);
        all.filter_map(|(kind, lengths)| Some((kind, lengths?)))
    }
}
