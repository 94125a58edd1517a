//! The `read` tool: a page of text, an image, or a directory's entries.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{
    Action, Output, Scope, Work,
    change::{BOM, MAX_FILE_BYTES},
    policy,
    rule::Access,
    workspace::Workspace,
};
use crate::{chat::Image, path};

/// As in git, a NUL within this many bytes marks a file as binary.
const SNIFFED_BYTES: usize = 8000;
pub const MAX_IMAGE_BYTES: u64 = 10 << 20;
/// Room for the note that ends a page.
const NOTE_BYTES: usize = 100;

#[derive(Deserialize)]
pub struct Arguments {
    path: String,
    offset: Option<usize>,
    /// Not in the spec, but models know it from other agents.
    limit: Option<usize>,
}

#[derive(Debug)]
pub struct Job {
    path: PathBuf,
    first_line: usize,
    max_lines: usize,
}

pub fn prepare(
    arguments: &Arguments,
    workspace: &Workspace,
    scope: &Scope,
) -> anyhow::Result<Action> {
    let path = workspace.resolve(&arguments.path, scope)?;
    Ok(Action {
        subject: workspace.shown(&path),
        path: Some(path.clone()),
        diff: None,
        may_write: false,
        approval: policy::for_file(Access::Read, &path, workspace, scope),
        work: Work::Read(Job {
            path,
            first_line: arguments.offset.unwrap_or(1).max(1),
            max_lines: arguments.limit.filter(|&n| n > 0).unwrap_or(usize::MAX),
        }),
    })
}

impl Job {
    pub fn run(&self, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Output> {
        workspace.confirm(&self.path)?;
        self.read(workspace, scope)
            .with_context(|| format!("Cannot read {}", workspace.shown(&self.path)))
    }

    fn read(&self, workspace: &Workspace, scope: &Scope) -> anyhow::Result<Output> {
        let metadata = fs::metadata(&self.path)?;
        if metadata.is_dir() {
            return Ok(self.page(list(&self.path)?.as_bytes(), scope)?.into());
        }
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut file = File::open(&self.path)?;
        let mut start = Vec::new();
        (&mut file).take(MAX_FILE_BYTES).read_to_end(&mut start)?;
        workspace.seen.record(&self.path, &start);

        if let Some(kind) = binary_kind(&start) {
            let size = metadata.len();
            if Image::media_type(&start).is_none() {
                bail!("it is {kind}, {size} bytes");
            }
            ensure!(
                scope.sees_images,
                "it is an image, and you cannot see images"
            );
            ensure!(size <= MAX_IMAGE_BYTES, "the image is over 10 MiB");
            let mut output = Output::from(format!("[Image {}]", workspace.shown(&self.path)));
            output.content.images.extend(Image::from_bytes(&start));
            return Ok(output);
        }
        let start = start.strip_prefix(BOM).unwrap_or(&start);
        Ok(self.page(start.chain(BufReader::new(file)), scope)?.into())
    }

    /// Whole lines with Unix endings, and a note on how to go on if there are more.
    fn page(&self, mut text: impl BufRead, scope: &Scope) -> anyhow::Result<String> {
        let room = scope.output_bytes.saturating_sub(NOTE_BYTES);
        let mut number = 1;
        while number < self.first_line && text.skip_until(b'\n')? > 0 {
            number += 1;
        }
        if text.fill_buf()?.is_empty() {
            ensure!(number == 1, "it ends at line {}", number - 1);
            return Ok("[Empty]".into());
        }
        let mut page = String::new();
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            let mut limited = (&mut text).take(room as u64 + 2);
            if limited.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(page);
            }
            let line = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
            if page.is_empty() && line.len() > room {
                let (start, next) = (&line[..line.floor_char_boundary(room)], number + 1);
                return Ok(format!(
                    "{start}\n[Line {number} is cut: use bash for the rest. Next: offset {next}]"
                ));
            }
            if page.len() + line.len() > room || number - self.first_line == self.max_lines {
                return Ok(format!("{page}[More follows: read with offset {number}]"));
            }
            page += &line;
            number += 1;
        }
    }
}

fn list(directory: &Path) -> io::Result<String> {
    fs::read_dir(directory)?;
    let line = |entry: PathBuf| {
        let slash = if entry.is_dir() { "/" } else { "" };
        format!("{}{slash}\n", path::shown(&entry, directory))
    };
    Ok(path::entries(directory).into_iter().map(line).collect())
}

/// What a file is, unless it is text that the tools can work on.
pub fn binary_kind(content: &[u8]) -> Option<String> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = content {
        return Some("UTF-16 text (iconv converts it to UTF-8)".into());
    }
    let start = &content[..content.len().min(SNIFFED_BYTES)];
    start.contains(&0).then(|| match infer::get(start) {
        Some(kind) => format!("a binary file ({})", kind.mime_type()),
        None => "a binary file".into(),
    })
}
