//! The files that a turn or a command changed.

use mm_proto::v1::{ChangeKind, ChangedFile, ChangedFiles};

use super::{
    diff, layout, safe,
    style::{BAD, GOOD, Line, QUIET, Span},
    usage::{count, plural},
};

/// How many files a folded list names.
const FOLDED_FILES: usize = 10;

/// A turn's list: a row for each file, under their sum if there are several.
pub fn list(changes: &ChangedFiles, columns: usize, whole: bool) -> Vec<Line> {
    let files = &changes.files;
    let total = files.len() + changes.unlisted as usize;
    if let [file] = &files[..] {
        return vec![row("Changed ", file, 0, columns)];
    }
    let mut title = vec![format!("Changed {}", plural(total, "file")).into()];
    if changes.unlisted == 0 {
        let sum = |of: fn(&ChangedFile) -> u32| files.iter().map(of).sum();
        title.extend(counts(sum(ChangedFile::added), sum(ChangedFile::removed)));
    }
    let shown = &files[..files.len().min(if whole { total } else { FOLDED_FILES })];
    let widths = shown.iter().map(|file| name(file).width());
    let width = widths.max().unwrap_or(0);
    let mut lines = vec![layout::clip(title, columns)];
    lines.extend(shown.iter().map(|file| row("  ", file, width, columns)));
    lines.extend(more(total - shown.len()));
    lines
}

/// A command's list: each file with its diff.
pub fn diffs(changes: &ChangedFiles, columns: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for file in &changes.files {
        lines.push(row("  ± ", file, 0, columns));
        if file.kind() != ChangeKind::Deleted {
            lines.extend(diff::numbered(&file.diff, columns));
        }
    }
    lines.extend(more(changes.unlisted as usize));
    lines
}

/// [`list`] for a document or an editor.
pub fn text(changes: &ChangedFiles) -> String {
    let lines = list(changes, layout::UNLIMITED, true);
    Vec::from_iter(lines.iter().map(Line::to_string)).join("\n")
}

/// The name is padded to `width`, and gives way to the counts on a narrow screen.
fn row(lead: &'static str, file: &ChangedFile, width: usize, columns: usize) -> Line {
    let mut facts = Vec::from_iter(counts(file.added(), file.removed()));
    match file.kind() {
        ChangeKind::Created => facts.push(Span::styled(" new", QUIET)),
        ChangeKind::Deleted => facts.push(Span::styled(" deleted", QUIET)),
        ChangeKind::Modified | ChangeKind::Unspecified => {}
    }
    let room = columns.saturating_sub(layout::width(&facts)).max(8);
    let (lead, name) = (Span::from(lead), name(file));
    let padded = (lead.width() + width).min(room);
    let mut line = layout::clip(vec![lead, name], room);
    line.push_span(" ".repeat(padded.saturating_sub(line.width())));
    line.extend(facts);
    line
}

fn name(file: &ChangedFile) -> Span {
    safe::visible(&file.path).replace('\n', "\\n").into()
}

fn counts(added: u32, removed: u32) -> impl Iterator<Item = Span> {
    let sides = [('+', added, GOOD), ('-', removed, BAD)].into_iter();
    let sides = sides.filter(|(_, lines, _)| *lines > 0);
    sides.map(|(sign, lines, style)| Span::styled(format!(" {sign}{}", count(lines)), style))
}

fn more(files: usize) -> Option<Line> {
    (files > 0).then(|| layout::left_out(files, "file"))
}
