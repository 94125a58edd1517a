//! Seeded disorder. Whatever happens to a session, `audit` must hold afterwards.

mod audit;
mod kills;
mod orders;

use std::env;

/// `MM_TEST_ROUNDS` and `MM_TEST_SEED` make a run longer or different.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}
