//! What a person typed.

use mm_proto::v1::Question;

use super::{
    layout::{self, Break, Margin},
    safe,
    style::{ACCENT, BOLD, Line, QUIET, Span},
};

/// A question with more rows is folded to its first and last few.
const MOST_ROWS: usize = 24;
const END_ROWS: usize = 6;

/// `None` if the question is short enough as it is.
pub fn folded(rows: &[Line]) -> Option<Vec<Line>> {
    (rows.len() > MOST_ROWS).then(|| {
        let gap = [layout::left_out(rows.len() - 2 * END_ROWS, "row")];
        [&rows[..END_ROWS], &gap, &rows[rows.len() - END_ROWS..]].concat()
    })
}

pub fn rows(question: &Question, columns: usize) -> Vec<Line> {
    let margin = Margin::hanging("❯ ", ACCENT.bold());
    let mut lines = signed(margin, &question.text, &question.asker, columns);
    for name in &question.attachments {
        lines.push(layout::row(
            format!("  + {}", safe::line(name)),
            QUIET,
            columns,
        ));
    }
    lines
}

/// What a person typed, followed by who they are.
pub fn signed(mut margin: Margin, text: &str, name: &str, columns: usize) -> Vec<Line> {
    let text = safe::text(text);
    let row = |line: &str| vec![Span::styled(line.to_owned(), BOLD)];
    let mut rows: Vec<_> = text.trim_end().split('\n').map(row).collect();
    if let Some(last) = rows.last_mut().filter(|_| !name.is_empty()) {
        last.push(Span::styled(format!("  ‹{}›", safe::line(name)), QUIET));
    }
    rows.into_iter()
        .flat_map(|row| margin.wrap(row, columns, Break::Words))
        .collect()
}
