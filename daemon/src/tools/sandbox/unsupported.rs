//! Systems without Landlock have no sandbox.

use super::{Mounts, Policy};

const REASON: &str = "the sandbox needs Linux";

pub fn check() -> Result<(), String> {
    Err(REASON.into())
}

pub fn enter(_: &Policy, _: &Mounts) -> anyhow::Result<()> {
    anyhow::bail!(REASON)
}
