//! Tells whether a file has changed, without reading it.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

/// How coarsely file systems keep times: most of them, and those that count whole seconds.
const FINE_GRAIN: Duration = Duration::from_millis(20);
pub const COARSE_GRAIN: Duration = Duration::from_secs(2);

/// Changes whenever a file does. Its serde form is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub bytes: u64,
    /// The time of the last change to content or attributes, which no program can set back.
    pub changed_ns: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            changed_ns: metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec(),
        }
    }

    /// `None` if the file is so fresh that another change could leave the same stamp.
    pub fn settled(metadata: &Metadata) -> Option<Self> {
        let grain = match metadata.ctime_nsec() {
            0 => COARSE_GRAIN,
            _ => FINE_GRAIN,
        };
        let stamp = Self::of(metadata);
        let changed = Duration::from_nanos(stamp.changed_ns.unsigned_abs());
        (SystemTime::UNIX_EPOCH + changed + grain <= SystemTime::now()).then_some(stamp)
    }
}
