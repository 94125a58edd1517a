//! Repeated timings, and whether one set of them is better than another by more than the noise.

/// Two starts of the same server differ by about this much, however steady each is.
const LEAST_NOISE: f64 = 0.03;

/// Milliseconds a token. There is at least one.
#[derive(Clone, Debug)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted[sorted.len() / 2]
    }

    pub fn per_second(&self) -> f64 {
        1000.0 / self.median().max(f64::EPSILON)
    }

    /// Other work only ever slows a run, so the noise is how far the median lies above the best.
    fn noise(&self) -> f64 {
        self.median() / self.0.iter().copied().fold(f64::INFINITY, f64::min) - 1.0
    }

    pub fn beats(&self, other: &Self) -> bool {
        let noise = (self.noise() + other.noise()).max(LEAST_NOISE);
        other.median() > self.median() * (1.0 + noise)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_must_be_larger_than_the_noise() {
        let beats = |a: [f64; 3], b: [f64; 3]| Samples(a.into()).beats(&Samples(b.into()));
        assert!(beats([90.0, 91.0, 300.0], [100.0, 101.0, 102.0]));
        assert!(!beats([98.0; 3], [100.0; 3]));
        assert!(!beats([80.0, 90.0, 95.0], [85.0, 105.0, 110.0]));
        assert!(!beats([100.0; 3], [50.0; 3]));
    }
}
