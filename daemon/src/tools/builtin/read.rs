//! The `read` tool: a page of text, an image, or a directory's entries.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{
    descriptor::Descriptor,
    misspelt, page,
    parameter::{Kind::*, Role::*},
};
use crate::{
    core::chat::Image,
    files::path,
    tools::{
        Access, Action, CallContext, Matching, Output,
        permissions::rule::is_url,
        policy,
        seen::ALL_LINES,
        text::{BOM, MAX_FILE_BYTES, MAX_IMAGE_BYTES, binary_kind},
    },
};

/// Room for the note that ends a page.
const NOTE_BYTES: usize = 100;

pub const TOOL: Descriptor = Descriptor {
    name: "read",
    other_names: "readfile view viewfile cat openfile",
    description: "Read a file or URL from line offset, at most limit lines.",
    parameters: &[
        Required.of("path", Text, "dirpath relativepath url"),
        Optional.of(
            "offset",
            Count,
            "firstline from fromline line lineoffset linestart start startline startlineoneindexed",
        ),
        Optional.of(
            "limit",
            Count,
            "count head linecount maxlines nlines numlines",
        ),
        Unlisted.of(
            "end_line",
            LastLine,
            "end endlineoneindexedinclusive lastline lineend to toline",
        ),
        Unlisted.of(
            "view_range",
            Lines("offset", "end_line"),
            "linerange lines range",
        ),
        Unlisted.of("encoding", Only("utf8"), ""),
    ],
    rules: Matching::Files(Access::Read),
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
    end_line: Option<usize>,
}

struct Reading {
    path: PathBuf,
    first_line: usize,
    max_lines: usize,
}

fn prepare(arguments: &str, context: &CallContext) -> anyhow::Result<Action> {
    let arguments: Arguments = TOOL.bind(arguments)?;
    let first_line = arguments.offset.unwrap_or(1).max(1);
    let mut max_lines = arguments.limit.filter(|&n| n > 0);
    if let Some(last) = arguments.end_line {
        ensure!(
            last >= first_line,
            "`end_line` is before line {first_line}."
        );
        let count = last - first_line + 1;
        let limit = *max_lines.get_or_insert(count);
        ensure!(limit == count, "`limit` and `end_line` disagree.");
    }
    let reading = move |path| Reading {
        path,
        first_line,
        max_lines: max_lines.unwrap_or(usize::MAX),
    };
    if is_url(&arguments.path) {
        let show = move |copy, context: &CallContext| reading(copy).run(context);
        return page::prepare(&arguments.path, first_line, context, show);
    }
    let target = context.target(&arguments.path)?;
    let approval = policy::for_file(Access::Read, &target, context);
    let name = context.shown(&target.path);
    // The project itself is no file to remember.
    let file = Some(target.path.clone()).filter(|path| *path != context.project);
    let reading = reading(target.path);
    Ok(Action::reading(
        name.clone(),
        file,
        approval,
        move |context| {
            context.confirm(&reading.path)?;
            (reading.run(context)).with_context(|| format!("Cannot read {name}"))
        },
    ))
}

impl Reading {
    fn run(&self, context: &CallContext) -> anyhow::Result<Output> {
        let room = context.scope.output_bytes.saturating_sub(NOTE_BYTES);
        let metadata = misspelt::metadata(&self.path, context)?;
        if metadata.is_dir() {
            return Ok(self.page(list(&self.path)?.as_bytes(), room)?.0.into());
        }
        ensure!(metadata.is_file(), "it is not a regular file");
        let mut file = File::open(&self.path)?;
        let mut start = Vec::new();
        (&mut file).take(MAX_FILE_BYTES).read_to_end(&mut start)?;

        if let Some(kind) = binary_kind(&start) {
            let size = metadata.len();
            if Image::media_type(&start).is_none() {
                bail!("it is {kind}, {size} bytes");
            }
            ensure!(
                context.scope.sees_images,
                "it is an image, and you cannot see images"
            );
            ensure!(size <= MAX_IMAGE_BYTES, "the image is over 10 MiB");
            let mut output = Output::from(format!("[Image {}]", context.shown(&self.path)));
            output.content.images.extend(Image::from_bytes(&start));
            return Ok(output);
        }
        let text = start.strip_prefix(BOM).unwrap_or(&start);
        let (page, lines) = self.page(text.chain(BufReader::new(file)), room)?;
        let last = match lines.end == ALL_LINES.end {
            true => lines.start + page.lines().count() - 1,
            false => lines.start.max(lines.end - 1),
        };
        let is_part = lines.start > 1 || lines.end != ALL_LINES.end;
        let shown = is_part.then_some((lines.start as u32, last as u32));
        context.session.seen.record(&self.path, &start, lines);
        Ok(Output {
            lines: shown,
            ..page.into()
        })
    }

    /// Whole lines with Unix endings and a note on how to go on, and the numbers of those lines.
    fn page(&self, mut text: impl BufRead, room: usize) -> anyhow::Result<(String, Range<usize>)> {
        let mut number = 1;
        while number < self.first_line && text.skip_until(b'\n')? > 0 {
            number += 1;
        }
        if text.fill_buf()?.is_empty() {
            ensure!(number == 1, "it ends at line {}", number - 1);
            return Ok(("[Empty]".into(), ALL_LINES));
        }
        let mut page = String::new();
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            let mut limited = (&mut text).take(room as u64 + 2);
            if limited.read_until(b'\n', &mut bytes)? == 0 {
                return Ok((page, self.first_line..ALL_LINES.end));
            }
            let line = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
            if page.is_empty() && line.len() > room {
                let (start, next) = (&line[..line.floor_char_boundary(room)], number + 1);
                let note =
                    format!("[Line {number} is cut: use bash for the rest. Next: offset {next}]");
                return Ok((format!("{start}\n{note}"), number..number));
            }
            if page.len() + line.len() > room || number - self.first_line == self.max_lines {
                page += &format!("[More follows: read with offset {number}]");
                return Ok((page, self.first_line..number));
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
