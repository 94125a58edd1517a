//! Contents, stored once each as git's loose objects, so that git can show their differences.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::PathBuf,
};

use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1, digest::Output};
use tempfile::NamedTempFile;

use crate::files::path;

/// An object's SHA-1, in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id(pub String);

pub struct Objects(pub PathBuf);

impl Id {
    fn of(content: &[u8]) -> Self {
        Self(format!("{:x}", blob_hash(content)))
    }
}

impl Objects {
    pub fn save(&self, content: &[u8]) -> io::Result<Id> {
        let id = Id::of(content);
        let file = self.file(&id);
        // A power cut can leave an empty one.
        if !fs::metadata(&file).is_ok_and(|file| file.len() > 0) {
            let folder = file.parent().expect("it is in a folder");
            path::create_private(folder)?;
            let mut draft = ZlibEncoder::new(NamedTempFile::new_in(folder)?, Compression::fast());
            draft.write_all(header(content).as_bytes())?;
            draft.write_all(content)?;
            draft.finish()?.persist(file)?;
        }
        Ok(id)
    }

    /// For a copy that must be on the disk before its original is replaced.
    pub fn flush(&self, id: &Id) -> io::Result<()> {
        File::open(self.file(id))?.sync_all()
    }

    /// Checks the content against its id, since a power cut can leave a part of a copy.
    pub fn read(&self, id: &Id) -> io::Result<Vec<u8>> {
        let mut object = BufReader::new(ZlibDecoder::new(File::open(self.file(id))?));
        let mut content = Vec::new();
        let read = object
            .skip_until(0)
            .and_then(|_| object.read_to_end(&mut content));
        match read.is_ok() && Id::of(&content) == *id {
            true => Ok(content),
            false => Err(io::Error::other("its saved copy is damaged")),
        }
    }

    pub fn keep_only(&self, needed: &HashSet<Id>) -> io::Result<()> {
        for object in path::files_below(self.0.clone()) {
            let id = Id(path::shown(&object, &self.0).replace('/', ""));
            if object.is_file() && !needed.contains(&id) {
                fs::remove_file(object)?;
            }
        }
        Ok(())
    }

    fn file(&self, Id(id): &Id) -> PathBuf {
        let (folder, name) = id.split_at_checked(2).unwrap_or_default();
        self.0.join(folder).join(name)
    }
}

/// The hash by which git knows this content.
pub fn blob_hash(content: &[u8]) -> Output<Sha1> {
    (Sha1::new_with_prefix(header(content)).chain_update(content)).finalize()
}

fn header(content: &[u8]) -> String {
    format!("blob {}\0", content.len())
}
