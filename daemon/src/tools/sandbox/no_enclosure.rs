//! Systems without namespaces have no enclosure.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use tokio_util::sync::CancellationToken;

use super::{Joining, network::Gate};

const REASON: &str = "only Linux has namespaces";

pub fn hold(_: &Path, _: &[PathBuf]) -> anyhow::Result<()> {
    anyhow::bail!(REASON)
}

/// There can be none.
pub enum Enclosure {}

impl Enclosure {
    pub fn open(_: &Path, _: &[PathBuf]) -> io::Result<Self> {
        Err(io::Error::other(REASON))
    }

    pub fn is_open(&self) -> bool {
        match *self {}
    }

    pub fn joining(&self) -> Joining {
        match *self {}
    }

    pub fn supervise(&self, _: &mut Command, _: Arc<Gate>) -> io::Result<CancellationToken> {
        match *self {}
    }

    pub fn close(&self) {
        match *self {}
    }
}
