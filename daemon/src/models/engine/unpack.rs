//! Unpacks a release of llama.cpp, and refuses an archive that reaches outside its folder.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    path::{Component, Path, PathBuf},
};

use flate2::bufread::GzDecoder;
use tar::{Archive, EntryType};

use crate::files::path;

/// Builds with CUDA's libraries take about a gigabyte.
const MAX_BYTES: u64 = 4 << 30;

/// `into` must be empty. Returns the folder in it that holds `llama-server`.
pub fn unpack(archive: &Path, into: &Path) -> io::Result<PathBuf> {
    let content = GzDecoder::new(BufReader::new(File::open(archive)?));
    let mut archive = Archive::new(content.take(MAX_BYTES));
    archive.set_mask(0o022);
    for entry in archive.entries()? {
        let mut entry = entry?;
        // A link that only descends cannot lead out, whatever it leads through.
        let is_safe = match entry.header().entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Regular | EntryType::Directory => true,
            EntryType::Symlink | EntryType::Link => {
                entry.link_name()?.is_some_and(|it| descends(&it))
            }
            _ => false,
        };
        let path = entry.path()?.into_owned();
        if !is_safe || !descends(&path) || !entry.unpack_in(into)? {
            return Err(io::Error::other(format!(
                "{path:?} is a special file or leads outside the archive's folder"
            )));
        }
    }
    let holds_server =
        |folder: &PathBuf| !folder.is_symlink() && folder.join("llama-server").is_file();
    let folder = path::entries(into).into_iter().find(holds_server);
    folder.ok_or_else(|| io::Error::other("it holds no folder with a llama-server"))
}

fn descends(path: &Path) -> bool {
    (path.components()).all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
}
