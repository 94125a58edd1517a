//! The calls that the model is still writing. Only the last rows are kept, however long they grow.

use std::collections::VecDeque;

use mm_proto::v1::CallDelta;

use super::{
    layout::{self, Break, Margin},
    safe,
    style::{ACCENT, BAD, BOLD, GOOD, Line, PLAIN, QUIET, Span},
};

const CALLS: usize = 3;
const ROWS: usize = 8;
/// How much of the end of one line is kept.
const LINE_BYTES: usize = 1024;

#[derive(Default)]
pub struct Writing {
    /// The latest calls' indexes and headings.
    headings: VecDeque<(u32, Vec<Span>)>,
    /// The last lines of the latest call.
    lines: VecDeque<Written>,
}

struct Written {
    argument: String,
    number: u32,
    text: String,
}

impl Writing {
    pub fn push(&mut self, delta: &CallDelta) {
        let known = self.headings.pop_back_if(|it| it.0 == delta.index);
        if known.is_none() {
            self.lines.clear();
        }
        let heading = vec![
            Span::styled("○ ", ACCENT),
            Span::styled(safe::line(&delta.tool), BOLD),
            format!(" {}", safe::visible(&delta.path)).into(),
        ];
        self.headings.push_back((delta.index, heading));
        self.headings
            .drain(..self.headings.len().saturating_sub(CALLS));
        for (number, more) in (delta.line..).zip(delta.text.split_inclusive('\n')) {
            let goes_on = |it: &mut Written| it.argument == delta.argument && it.number == number;
            let mut line = self.lines.pop_back_if(goes_on).unwrap_or_else(|| Written {
                argument: delta.argument.clone(),
                number,
                text: String::new(),
            });
            line.text += more.trim_end_matches(['\r', '\n']);
            let excess = line.text.len().saturating_sub(LINE_BYTES);
            line.text.drain(..line.text.ceil_char_boundary(excess));
            self.lines.push_back(line);
            self.lines.drain(..self.lines.len().saturating_sub(ROWS));
        }
    }

    pub fn rows(&self, columns: usize) -> Vec<Line> {
        let heading = |(_, spans): &(u32, Vec<Span>)| layout::clip(spans.clone(), columns);
        let mut rows = Vec::from_iter(self.lines.iter().flat_map(|line| line.rows(columns)));
        rows.drain(..rows.len().saturating_sub(ROWS));
        self.headings.iter().map(heading).chain(rows).collect()
    }
}

impl Written {
    fn rows(&self, columns: usize) -> Vec<Line> {
        let (mut margin, style) = match &*self.argument {
            "content" => (
                Margin::hanging(format!("{:>6} + ", self.number), QUIET),
                GOOD,
            ),
            "new" => (Margin::hanging("       + ", QUIET), GOOD),
            "old" => (Margin::hanging("       - ", QUIET), BAD),
            _ => (Margin::bar("  │ ", QUIET), PLAIN),
        };
        let text = Span::styled(safe::visible(&self.text), style);
        margin.wrap(vec![text], columns, Break::Anywhere)
    }
}
