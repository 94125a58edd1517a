//! The sandbox of macOS: `sandbox-exec` runs each command under a Seatbelt profile.

mod profile;
mod proof;

use std::{ffi::OsStr, path::Path, process::Command, sync::LazyLock};

use self::profile::Profile;
use super::policy::{Joining, Mounts, Policy};

/// Apple does not document Seatbelt, so the profile counts only once it has been seen to work.
pub fn check() -> Result<(), String> {
    static PROOF: LazyLock<Result<(), String>> = LazyLock::new(|| {
        let confine = |writable: &Path, program: &OsStr| {
            let policy = Policy {
                temporary: writable.into(),
                writable: Vec::new(),
                hidden: Vec::new(),
                readable: Vec::new(),
                network: false,
            };
            Profile::new(&policy, &Mounts::default()).command(program)
        };
        proof::run(confine).map_err(|why| format!("the sandbox failed its test: {why}"))
    });
    PROOF.clone()
}

pub fn confine(
    policy: &Policy,
    mounts: &Mounts,
    _: &Joining,
    program: &OsStr,
) -> anyhow::Result<Command> {
    Ok(Profile::new(policy, mounts).command(program))
}
