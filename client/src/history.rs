//! What the user has entered before: a private file with a line for each entry, which is a JSON
//! string and, after a tab, the id of its session.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use mm_proto::paths::Paths;

/// A file of twice this size is cut back to its newest entries.
const KEPT_BYTES: usize = 512 << 10;

pub struct History {
    path: PathBuf,
    entries: Vec<String>,
    /// The entry that this prompt last wrote or found at the end of the file.
    last_saved: Option<String>,
    /// While browsing: the entry on show, and the draft that it replaced.
    browsing: Option<(usize, String)>,
}

impl History {
    /// The prompt works without its history, so a file that cannot be read is an empty one.
    pub fn load(path: PathBuf) -> Self {
        let text = read(&path).unwrap_or_default();
        let entries: Vec<String> = text
            .lines()
            .filter_map(|line| serde_json::from_str(line.split('\t').next()?).ok())
            .collect();
        Self {
            path,
            last_saved: entries.last().cloned(),
            entries,
            browsing: None,
        }
    }

    /// Remembers `entry` for this prompt only.
    pub fn keep(&mut self, entry: &str) {
        self.browsing = None;
        self.entries.retain(|old| old != entry);
        self.entries.push(entry.into());
    }

    /// Remembers `entry` for good, unless it starts with a space.
    pub fn save(&mut self, entry: &str, session: &str) -> io::Result<()> {
        self.keep(entry);
        if entry.starts_with(' ') || self.last_saved.replace(entry.into()).as_deref() == Some(entry)
        {
            return Ok(());
        }
        let line = format!("{}\t{session}\n", serde_json::to_string(entry)?);
        let mut file = open(&self.path)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(line.as_bytes())
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &String> {
        let mut seen = std::collections::HashSet::new();
        self.entries
            .iter()
            .rev()
            .filter(move |entry| seen.insert(*entry))
    }

    pub fn older(&mut self, draft: String) -> Option<String> {
        let (index, _) = self.browsing.get_or_insert((self.entries.len(), draft));
        *index = index.checked_sub(1)?;
        Some(self.entries[*index].clone())
    }

    /// After the newest entry comes the draft again.
    pub fn newer(&mut self) -> Option<String> {
        let (index, _) = self.browsing.as_mut()?;
        *index += 1;
        let entry = self.entries.get(*index).cloned();
        entry.or_else(|| self.browsing.take().map(|(_, draft)| draft))
    }
}

pub fn path() -> io::Result<PathBuf> {
    Ok(Paths::from_env()?.data.join("history"))
}

/// Takes out what was entered in a session that has been removed.
pub fn forget(session: &str) -> io::Result<()> {
    let path = path()?;
    if !path.exists() {
        return Ok(());
    }
    let end = format!("\t{session}\n");
    let mut file = open(&path)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let kept = Vec::from_iter(lines.filter(|line| !line.ends_with(end.as_bytes()))).concat();
    match kept.len() < bytes.len() {
        true => shorten(&file, &kept),
        false => Ok(()),
    }
}

/// Locked, because every open prompt shares the file.
fn open(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .truncate(false)
        .create(true)
        .mode(0o600)
        .open(path)?;
    file.lock()?;
    Ok(file)
}

fn read(path: &Path) -> io::Result<String> {
    let mut file = open(path)?;
    let mut bytes = Vec::new();
    if file.read_to_end(&mut bytes)? > 2 * KEPT_BYTES {
        // The entry that this cuts in two no longer parses, and is skipped.
        bytes.drain(..bytes.len() - KEPT_BYTES);
        shorten(&file, &bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// Writing before cutting needs no room, so a full disk loses no entry.
fn shorten(file: &File, kept: &[u8]) -> io::Result<()> {
    file.write_all_at(kept, 0)?;
    file.set_len(kept.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn browsing_ends_at_the_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history");
        for entry in ["one", " secret", "two\nlines"] {
            History::load(path.clone()).save(entry, "id").unwrap();
        }
        let mut history = History::load(path);
        assert_eq!(history.older("draft".into()).unwrap(), "two\nlines");
        assert_eq!(history.older(String::new()).unwrap(), "one");
        assert_eq!(history.older(String::new()), None);
        assert_eq!(history.newer().unwrap(), "two\nlines");
        assert_eq!(history.newer().unwrap(), "draft");
        assert_eq!(history.newer(), None);
    }

    #[test]
    fn a_cleared_draft_is_saved_once_it_is_sent() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history");
        let mut history = History::load(path.clone());
        history.keep("draft");
        history.save("draft", "id").unwrap();
        history.save("draft", "id").unwrap();
        assert_eq!(std::fs::read_to_string(path).unwrap(), "\"draft\"\tid\n");
    }

    #[test]
    fn a_large_file_keeps_its_newest_entries() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("history");
        std::fs::write(&path, "\"old\"\n".repeat(KEPT_BYTES) + "\"new\"\n").unwrap();
        let history = History::load(path.clone());
        assert_eq!(history.newest_first().collect::<Vec<_>>(), ["new", "old"]);
        assert_eq!(path.metadata().unwrap().len(), KEPT_BYTES as u64);
    }
}
