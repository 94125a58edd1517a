//! What an attachment's name can stand for: a file, some of its lines, or a directory.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use crate::files::path;

const MAX_LISTED: usize = 200;
/// The walk of a directory stops after this many entries at one depth.
const MAX_COUNTED: usize = 10_000;

pub enum Named {
    File(PathBuf),
    /// From the first to the last, counting from 1.
    Lines(PathBuf, usize, usize),
    Directory(PathBuf),
}

impl Named {
    /// `None` if there is no such thing. A file whose name ends like a range wins.
    pub fn find(name: &str, absolute: impl Fn(&str) -> PathBuf) -> Option<Self> {
        let whole = absolute(name);
        if whole.is_file() {
            return Some(Self::File(whole));
        }
        if name.ends_with('/') {
            return whole.is_dir().then_some(Self::Directory(whole));
        }
        let (file, range) = name.rsplit_once([':', '#'])?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| text.strip_prefix('L').unwrap_or(text).parse().ok();
        let (file, first, last) = (absolute(file), number(first)?, number(last)?);
        file.is_file().then_some(Self::Lines(file, first, last))
    }
}

/// Reads no more than `max_bytes` of them. A range may run past the file's end.
pub fn lines(file: &Path, first: usize, last: usize, max_bytes: u64) -> Result<Vec<u8>, String> {
    if first == 0 || last < first {
        return Err("lines count from 1, and the first comes before the last".into());
    }
    let failed = |error: std::io::Error| error.to_string();
    let mut text = BufReader::new(File::open(file).map_err(failed)?);
    let mut skipped = 0;
    while skipped + 1 < first && text.skip_until(b'\n').map_err(failed)? > 0 {
        skipped += 1;
    }
    let (mut text, mut bytes) = (text.take(max_bytes), Vec::new());
    for _ in first..=last {
        if text.read_until(b'\n', &mut bytes).map_err(failed)? == 0 {
            break;
        }
    }
    match bytes.is_empty() {
        true => Err(format!("it ends at line {skipped}")),
        false => Ok(bytes),
    }
}

/// The paths below `directory` that are not ignored, to the greatest depth that fits.
pub fn listing(directory: &Path) -> String {
    let to_depth = |depth| {
        let mut walk = path::walk(directory, Vec::new());
        let entries = walk.max_depth(Some(depth)).build().flatten().skip(1);
        let shown = entries.take(MAX_COUNTED).map(|entry| {
            let is_directory = entry.file_type().is_some_and(|it| it.is_dir());
            path::shown(entry.path(), directory) + if is_directory { "/" } else { "" }
        });
        Vec::from_iter(shown)
    };
    let (mut paths, mut note) = (to_depth(1), None);
    for depth in 2.. {
        let deeper = to_depth(depth);
        if deeper.len() > MAX_LISTED {
            note = Some("[More is left out]".to_owned());
        }
        if note.is_some() || deeper.len() == paths.len() {
            break;
        }
        paths = deeper;
    }
    paths.sort();
    paths.truncate(MAX_LISTED);
    paths.extend(note.or_else(|| paths.is_empty().then(|| "[Empty]".into())));
    paths.join("\n")
}
