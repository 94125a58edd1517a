//! The saved caches on disk: for each session and kind of launch, llama-server's file and a label.
//!
//! The label is written last and checked first, so a file that is cut, stale or damaged is never used.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io::{self, BufReader},
    path::PathBuf,
    time::SystemTime,
};

use flate2::CrcReader;
use serde::{Deserialize, Serialize};

use crate::{
    core::context::slices::common_prefix,
    files::{atomic, path},
};

/// The database and the user's own work come first.
const KEPT_FREE: u64 = 1 << 30;

pub struct SavedCaches {
    directory: PathBuf,
}

/// Names one saved cache.
pub struct Entry(PathBuf);

#[derive(Serialize, Deserialize)]
struct Label {
    /// What the server had read, as the model's template renders it.
    text: String,
    crc32: u32,
}

impl SavedCaches {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub fn entry(&self, session: &str, key: &str) -> Entry {
        Entry(self.directory.join(format!("{session}.{key}.bin")))
    }

    /// The cache that spares the most reading of this prompt, whichever session saved it, and its
    /// text. Only a model that can rewind has any use for one that goes on differently.
    pub fn best_for(&self, prompt: &str, key: &str, can_rewind: bool) -> Option<(Entry, String)> {
        let usable = self.labelled(key).filter_map(|(entry, label)| {
            let shared = common_prefix(&label.text, prompt);
            let least = label.text.len() / if can_rewind { 2 } else { 1 };
            (shared >= least).then_some((shared, entry, label))
        });
        let (_, entry, label) = usable.max_by_key(|(shared, ..)| *shared)?;
        if entry.crc32().ok() != Some(label.crc32) {
            entry.remove();
            return None;
        }
        let _ = File::open(&entry.0).and_then(|file| file.set_modified(SystemTime::now()));
        Some((entry, label.text))
    }

    /// New sessions and forks begin alike, and one cache serves them all.
    pub fn has(&self, text: &str, key: &str) -> bool {
        self.labelled(key).any(|(_, label)| label.text == text)
    }

    /// Deletes those that were used longest ago until so many more bytes fit the limit.
    pub fn make_room(&self, bytes: u64, limit: u64) {
        let mut entries: Vec<_> = self.entries().collect();
        entries.sort_by_cached_key(|entry| {
            Reverse(entry.0.metadata().and_then(|it| it.modified()).ok())
        });
        let mut total = bytes;
        for entry in entries {
            total += entry.bytes();
            if total > limit {
                entry.remove();
            }
        }
    }

    /// Creates the directory if it is gone.
    pub fn disk_has_room(&self, bytes: u64) -> bool {
        let _ = path::create_private(&self.directory);
        path::free_bytes(&self.directory).is_ok_and(|free| free > bytes + KEPT_FREE)
    }

    pub fn remove(&self, session: &str) -> io::Result<()> {
        let start = format!("{session}.");
        let is_its = |file: &PathBuf| path::file_name(file).starts_with(&start);
        path::entries(&self.directory)
            .into_iter()
            .filter(is_its)
            .try_for_each(fs::remove_file)
    }

    /// How many there are, and their bytes.
    pub fn usage(&self) -> (usize, u64) {
        self.entries().fold((0, 0), |(count, bytes), entry| {
            (count + 1, bytes + entry.bytes())
        })
    }

    fn labelled(&self, key: &str) -> impl Iterator<Item = (Entry, Label)> {
        let ending = format!(".{key}.bin");
        let entries = self
            .entries()
            .filter(move |entry| entry.file_name().ends_with(&ending));
        entries.filter_map(|entry| entry.label().map(|label| (entry, label)))
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        let files = path::entries(&self.directory).into_iter();
        files
            .filter(|file| path::file_name(file).ends_with(".bin"))
            .map(Entry)
    }
}

impl Entry {
    /// As llama-server takes it.
    pub fn file_name(&self) -> &str {
        path::file_name(&self.0)
    }

    /// Marks the file that the server has just written as whole.
    pub fn seal(&self, text: String) -> io::Result<()> {
        let label = Label {
            text,
            crc32: self.crc32()?,
        };
        atomic::write(&self.label_file(), &serde_json::to_vec(&label)?, 0o077)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(self.label_file());
        let _ = fs::remove_file(&self.0);
    }

    fn bytes(&self) -> u64 {
        let files = [self.0.metadata(), self.label_file().metadata()];
        files.iter().flatten().map(fs::Metadata::len).sum()
    }

    fn label(&self) -> Option<Label> {
        serde_json::from_slice(&fs::read(self.label_file()).ok()?).ok()
    }

    fn label_file(&self) -> PathBuf {
        self.0.with_extension("json")
    }

    /// llama-server checks sizes only, and would answer from damaged numbers without a word.
    fn crc32(&self) -> io::Result<u32> {
        let mut file = BufReader::with_capacity(256 << 10, CrcReader::new(File::open(&self.0)?));
        io::copy(&mut file, &mut io::sink())?;
        Ok(file.get_ref().crc().sum())
    }
}
