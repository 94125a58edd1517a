//! Holds a tool's output in bounded memory, and saves to a file what does not fit in a result.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tokio::task::block_in_place;

use super::{context::CallContext, digest::digest};
use crate::{core::clip::join_ends, files::path};

const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_FILES: usize = 16;

#[derive(Default)]
pub struct Capture {
    directory: PathBuf,
    limit: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
    saved: Option<(PathBuf, File)>,
}

impl Capture {
    pub fn new(context: &CallContext) -> Self {
        Self {
            directory: context.session.saved_output.clone(),
            limit: context.scope.output_bytes,
            ..Self::default()
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.total + bytes.len() > self.limit {
            self.save();
        }
        let fitting = |room: usize| &bytes[..bytes.len().min(room.saturating_sub(self.total))];
        if let Some((_, file)) = self.saved.as_mut().filter(|_| self.total < MAX_FILE_BYTES) {
            // On a full disk, head and tail still reach the model.
            _ = block_in_place(|| file.write_all(fitting(MAX_FILE_BYTES)));
        }
        self.head.extend(fitting(self.limit));
        self.tail.extend(bytes);
        self.tail
            .drain(..self.tail.len().saturating_sub(self.limit));
        self.total += bytes.len();
    }

    /// Writes the output to a file from now on, with what came before.
    pub fn save(&mut self) -> Option<&Path> {
        if self.saved.is_none() && self.total == self.head.len() {
            self.saved = block_in_place(|| create(&self.directory, &self.head)).ok();
        }
        self.saved.as_ref().map(|(path, _)| &**path)
    }

    /// The last `bytes` of the output.
    pub fn end(&mut self, bytes: usize) -> String {
        let tail = self.tail.make_contiguous();
        String::from_utf8_lossy(&tail[tail.len().saturating_sub(bytes)..]).into()
    }

    /// The output in at most `bytes`. If it is cut, it says where the rest is.
    pub fn text(&mut self, bytes: usize) -> String {
        let head = String::from_utf8_lossy(&self.head).into_owned();
        if self.total <= self.limit && head.len() <= bytes {
            return head;
        }
        let note = self.note();
        let tail = String::from_utf8_lossy(self.tail.make_contiguous());
        join_ends(&head, &tail, bytes, note)
    }

    /// Like `text`, for a command: progress lines and repeats are cut first, and failures last.
    pub fn digest(&mut self, bytes: usize) -> String {
        if self.total <= bytes {
            return self.text(bytes);
        }
        let note = self.note();
        let digested = block_in_place(|| {
            let mut all = fs::read(&self.saved.as_ref()?.0).ok()?;
            let unsaved = self.total.checked_sub(all.len())?;
            if unsaved > self.tail.len() {
                all.extend(b"\n[...]\n");
            }
            all.extend(self.tail.range(self.tail.len().saturating_sub(unsaved)..));
            digest(&String::from_utf8_lossy(&all), bytes, note)
        });
        digested.unwrap_or_else(|| self.text(bytes))
    }

    /// Is told how many bytes are kept, and says where the rest is.
    fn note(&mut self) -> impl Fn(usize) -> String + use<> {
        let total = self.total;
        let rest = match self.save().map(Path::display) {
            Some(file) if total > MAX_FILE_BYTES => format!("; the first 8 MiB are in {file}"),
            Some(file) => format!("; read or search {file} for all of it"),
            None => String::new(),
        };
        move |kept| format!("[{} bytes cut{rest}]", total.saturating_sub(kept))
    }
}

/// Files are numbered, and the oldest make way. One that is still written to is locked, and stays.
fn create(directory: &Path, start: &[u8]) -> io::Result<(PathBuf, File)> {
    path::create_private(directory)?;
    let number = |file: &PathBuf| file.file_name()?.to_str()?.parse::<u64>().ok();
    let mut numbers: Vec<_> = path::entries(directory).iter().filter_map(number).collect();
    numbers.sort_unstable();
    for old in numbers.iter().rev().skip(MAX_FILES - 1) {
        let old = directory.join(old.to_string());
        if File::open(&old)?.try_lock().is_ok() {
            fs::remove_file(old)?;
        }
    }
    let path = directory.join((numbers.last().unwrap_or(&0) + 1).to_string());
    let mut file = path::open_private(&path)?;
    file.lock()?;
    file.write_all(start)?;
    Ok((path, file))
}
