//! Picks the drafting that would write some texts fastest, given what each size of batch costs.

use super::{
    drafting::{Drafting, Kind, Lengths},
    simulate::{MATCHES, Pass, Text},
};

/// A pass also holds the last written token, and kernels like batches in multiples of four.
const DRAFTS: [usize; 11] = [1, 2, 3, 5, 7, 11, 15, 23, 31, 47, 63];
/// Another kind, or a change to one, must save this share. Less would only fit the sample.
const WORTH_A_CHANGE: f64 = 0.003;
const WORTH_A_KIND: f64 = 0.01;

/// The time of one pass by the number of its tokens, in any unit.
#[derive(Clone, Debug)]
pub struct Costs {
    by_size: Vec<f64>,
    /// A model with recurrent state cannot drop a rejected draft, and computes the rest again.
    replays: bool,
}

impl Costs {
    /// `points` rise in size from 1. Sizes between them are interpolated, and larger ones cost in
    /// proportion to the last.
    pub fn new(points: &[(usize, f64)], replays: bool) -> Self {
        let cost = |size: usize| {
            let below = points.iter().rfind(|(it, _)| *it <= size);
            let (low, cost) = below.copied().unwrap_or((1, 1.0));
            match points.iter().find(|(it, _)| *it > size) {
                Some(&(high, more)) => {
                    cost + (more - cost) * size.saturating_sub(low) as f64
                        / (high - low).max(1) as f64
                }
                None => cost * size as f64 / low as f64,
            }
        };
        Self {
            by_size: (0..DRAFTS[DRAFTS.len() - 1] + 3).map(cost).collect(),
            replays,
        }
    }

    /// How many times as fast as with no drafts these texts would be written.
    pub fn gain(&self, texts: &[Text], drafting: Drafting) -> f64 {
        let mut time = 0.0;
        for text in texts {
            text.simulate(drafting, |pass| time += self.of(pass));
        }
        self.by_size[1] * texts.iter().map(Text::written).sum::<usize>() as f64 / time
    }

    /// What a pass of so many tokens costs beside a pass of one.
    pub fn relative(&self, size: usize) -> f64 {
        self.by_size[size] / self.by_size[1]
    }

    fn of(&self, Pass { drafted, accepted }: Pass) -> f64 {
        let again = (self.replays && accepted < drafted).then(|| self.by_size[accepted + 2]);
        self.by_size[drafted + 1] + again.unwrap_or(0.0)
    }

    /// The best mix that was found, and its gain.
    pub fn best(&self, texts: &[Text]) -> (Drafting, f64) {
        let worth = |drafting: Drafting| {
            self.gain(texts, drafting) * (1.0 - WORTH_A_KIND * drafting.kinds().count() as f64)
        };
        // Long drafts on long matches go well with short ones on short matches, but changing one
        // kind at a time does not lead there from the best single kind.
        let starts = [Drafting::default(), Drafting::only(Kind::Simple, 12, 31)];
        let climbed = starts.into_iter().map(|start| climb(start, worth));
        let best = climbed.max_by(|a, b| a.1.total_cmp(&b.1));
        let best = best.unwrap_or_default().0;
        (best, self.gain(texts, best))
    }
}

/// Changes one kind at a time, the last to be asked first, for as long as that helps.
fn climb(start: Drafting, worth: impl Fn(Drafting) -> f64) -> (Drafting, f64) {
    let lengths = MATCHES.map(|matched| DRAFTS.map(|drafted| Some(Lengths { matched, drafted })));
    let mut best = (start, worth(start));
    loop {
        let before = best.0;
        for kind in Kind::ALL.into_iter().rev() {
            let choices = lengths.as_flattened().iter().chain([&None]);
            let mixes = choices.map(|&lengths| best.0.with(kind, lengths));
            let top = (mixes.map(|mix| (mix, worth(mix)))).max_by(|a, b| a.1.total_cmp(&b.1));
            best = top
                .filter(|top| top.1 > best.1 * (1.0 + WORTH_A_CHANGE))
                .unwrap_or(best);
        }
        if best.0 == before {
            return best;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::models::engine::replay::script::Script;

    /// The model copies 100 tokens that it has read, and then writes 100 new ones.
    fn half_copied() -> [Text; 1] {
        let mut script = Script::default();
        script.push(
            &Vec::from_iter(0..200),
            &Vec::from_iter((50..150).chain(500..600)),
        );
        [Text::new(script)]
    }

    #[test]
    fn a_copy_is_drafted_once_it_has_matched() {
        let passes = |drafting| {
            let mut passes = Vec::new();
            half_copied()[0].simulate(drafting, |it| passes.push((it.drafted, it.accepted)));
            passes
        };
        for kind in Kind::ALL {
            let passes = passes(Drafting::only(kind, 4, 31));
            assert_eq!(passes[..4], [(0, 0), (0, 0), (0, 0), (31, 31)], "{kind:?}");
            assert_eq!(passes[6], (31, 0), "{kind:?}");
            assert_eq!(passes.len(), 107);
        }
        assert_eq!(passes(Drafting::only(Kind::Simple, 4, 3)), [(0, 0); 200]);
    }

    #[test]
    fn drafts_are_chosen_only_where_batches_are_cheap() {
        let best = |points| Costs::new(points, false).best(&half_copied());
        let (_, gain) = best(&[(1, 1.0), (64, 1.5)]);
        assert!((1.8..2.0).contains(&gain), "{gain}");
        assert_eq!(best(&[(1, 1.0), (2, 2.0)]), (Drafting::default(), 1.0));
    }

    #[test]
    fn a_rejected_draft_costs_a_recurrent_model_another_pass() {
        let gain = |replays| {
            Costs::new(&[(1, 1.0), (64, 1.0)], replays)
                .gain(&half_copied(), Drafting::only(Kind::Simple, 4, 31))
        };
        assert_eq!((gain(false), gain(true)), (200.0 / 107.0, 200.0 / 108.0));
    }
}
