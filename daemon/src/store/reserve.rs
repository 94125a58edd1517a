//! Room that is set aside on the disk, since even removing a session has to write.

use std::{fs::File, io, path::Path};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use crate::files::path::open_private;

/// Enough to move a whole write-ahead log into the database, and for one step of a removal.
const BYTES: u64 = 8 << 20;

/// Only a full disk needs the reserve, so failing to grow or shrink is no error.
pub struct Reserve(File);

impl Reserve {
    pub fn open(directory: &Path) -> io::Result<Self> {
        open_private(&directory.join("reserve")).map(Self)
    }

    /// Takes half of the free room at most.
    pub fn fill(&self) {
        let free = fstatvfs(&self.0).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let wanted = BYTES.min(self.len() + free / 2);
        if wanted > self.len() {
            let _ = fallocate(&self.0, FallocateFlags::empty(), 0, wanted);
        }
    }

    pub fn release(&self, bytes: u64) {
        let _ = self.0.set_len(self.len().saturating_sub(bytes));
    }

    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }
}
