//! Remembers each file as the model last saw it. It is kept on disk, to outlast the daemon.

use std::{
    fs,
    hash::{DefaultHasher, Hasher},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::path::create_private;

pub struct Seen {
    /// Holds one small file for each path, named by the path's hash.
    directory: PathBuf,
}

impl Seen {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn record(&self, path: &Path, content: &[u8]) {
        let write = || -> io::Result<()> {
            create_private(&self.directory)?;
            fs::write(self.entry(path), fingerprint(content))
        };
        if let Err(error) = write() {
            tracing::warn!(%error, "cannot record a file as seen");
        }
    }

    /// False for a file that the model never saw.
    pub fn has_changed(&self, path: &Path, content: &[u8]) -> bool {
        fs::read_to_string(self.entry(path)).is_ok_and(|seen| seen != fingerprint(content))
    }

    fn entry(&self, path: &Path) -> PathBuf {
        let name = fingerprint(path.as_os_str().as_bytes());
        self.directory.join(name)
    }
}

/// Tells contents apart. It is no defence against a chosen collision.
pub fn fingerprint(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    format!("{:016x}", hasher.finish())
}
