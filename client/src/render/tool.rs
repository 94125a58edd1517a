//! The parts of a tool call's entry: its heading, its approval and its output.

use mm_proto::v1::{Action, ApprovalAnswered, ApprovalAsked, Decision, ToolFinished, ToolStatus};

use super::{
    changes, diff,
    layout::{self, Break, Margin, left_out},
    safe,
    style::{ACCENT, BAD, BOLD, Line, PLAIN, QUIET, Span, WARNING},
    usage::plural,
};

/// How many lines a folded entry shows.
const HEADING_LINES: usize = 3;
const OUTPUT_LINES: usize = 6;
const DIFF_LINES: usize = 30;
/// An approval with more lines says how many it has.
const GLANCE_LINES: usize = 12;

/// How an entry is drawn.
#[derive(Clone, Copy)]
pub struct Frame {
    pub columns: usize,
    /// Leave nothing out.
    pub whole: bool,
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            columns: layout::UNLIMITED,
            whole: false,
        }
    }
}

impl Frame {
    pub fn unfolded(mut self) -> Self {
        self.whole = true;
        self
    }

    pub fn heading(self, action: &Action) -> Vec<Line> {
        let mut margin = Margin::hanging("● ", ACCENT);
        let name = Span::styled(safe::line(&action.tool) + " ", BOLD);
        let mut lines = Vec::new();
        // A long name, as MCP tools have, would leave its arguments no room.
        if name.width() > self.columns / 3 {
            lines = margin.wrap(vec![name], self.columns, Break::Anywhere);
        } else {
            margin.hang(name);
        }
        let subject = safe::visible(&action.subject);
        for line in if subject.is_empty() { " " } else { &subject }.lines() {
            lines.extend(margin.wrap(vec![line.to_owned().into()], self.columns, Break::Anywhere));
        }
        self.fold(lines, HEADING_LINES)
    }

    /// Exactly what will run, never folded, and why it needs approval.
    pub fn approval(self, asked: &ApprovalAsked) -> Vec<Line> {
        let action = asked.action.clone().unwrap_or_default();
        let mut lines = self.unfolded().heading(&action);
        lines.extend(diff::numbered(&action.diff, self.columns));
        self.with_reason(lines, asked)
    }

    /// For a call that asks after it has begun. Its heading is on screen, unless that was folded.
    pub fn further_approval(self, asked: &ApprovalAsked) -> Vec<Line> {
        let action = asked.action.clone().unwrap_or_default();
        match self.heading(&action) == self.unfolded().heading(&action) {
            true => self.with_reason(Vec::new(), asked),
            false => self.approval(asked),
        }
    }

    fn with_reason(self, mut lines: Vec<Line>, asked: &ApprovalAsked) -> Vec<Line> {
        let mut text = match safe::visible(&asked.reason).as_str() {
            "" => "needs approval".to_owned(),
            reason => format!("needs approval: {reason}"),
        };
        // Padding could push the part that matters off the screen.
        if lines.len() > GLANCE_LINES {
            let file = asked.action.iter().find(|it| !it.path.is_empty());
            let file = file.map(|it| format!("{} {}, ", it.tool, it.subject));
            let file = safe::visible(&file.unwrap_or_default());
            text += &format!(" ({file}{} above)", plural(lines.len(), "row"));
        }
        lines.extend(Margin::hanging("  ? ", WARNING).text(&text, PLAIN, self.columns));
        lines
    }

    pub fn decision(self, answered: &ApprovalAnswered) -> Vec<Line> {
        let (mark, verb) = match answered.decision() {
            Decision::Once => ("  ✓ ", "allowed once"),
            Decision::Session => ("  ✓ ", "allowed for this session"),
            Decision::Withdrawn => return Vec::new(),
            Decision::Always => ("  ✓ ", "always allowed"),
            Decision::Deny | Decision::Unspecified => ("  ✗ ", "denied"),
        };
        let mut text = verb.to_owned();
        for (joint, detail) in [(" by ", &answered.client_name), (": ", &answered.reason)] {
            if !detail.is_empty() {
                text = text + joint + &safe::line(detail);
            }
        }
        Margin::hanging(mark, QUIET).text(&text, QUIET, self.columns)
    }

    /// What came of a call. `approved` says that its diff or its denial is on screen already.
    pub fn result(self, finished: &ToolFinished, approved: bool) -> Vec<Line> {
        let action = finished.action.clone().unwrap_or_default();
        let mut lines = self.outcome(finished, &action, approved);
        if let Some(changed) = &action.changes {
            lines.extend(self.fold(changes::diffs(changed, self.columns), DIFF_LINES));
        }
        lines
    }

    fn outcome(self, finished: &ToolFinished, action: &Action, approved: bool) -> Vec<Line> {
        let output = &finished.output;
        let failure = match finished.status() {
            ToolStatus::Denied if approved => return Vec::new(),
            ToolStatus::Denied => "denied",
            ToolStatus::Interrupted => return vec![failure("interrupted")],
            ToolStatus::Failed => "failed",
            ToolStatus::Ok | ToolStatus::Unspecified => {
                return if !action.diff.is_empty() && !approved {
                    self.fold(diff::numbered(&action.diff, self.columns), DIFF_LINES)
                } else if action.first_line > 0 && !self.whole {
                    self.output(&match (action.first_line, action.last_line) {
                        (first, last) if first == last => format!("line {first}"),
                        (first, last) => format!("lines {first}-{last}"),
                    })
                } else if action.tool == "read" && !self.whole && output.lines().nth(1).is_some() {
                    self.output(&plural(output.lines().count(), "line"))
                } else {
                    self.output(output)
                };
            }
        };
        // One line is a reason, whose end often matters most.
        let mut lines = match output.trim_end().contains('\n') {
            true => self.output(output),
            false => self.fold(self.unfolded().output(output), HEADING_LINES),
        };
        lines.push(self::failure(failure));
        lines
    }

    /// Output beside a bar. Folded, it keeps its first lines and its last.
    pub fn output(self, output: &str) -> Vec<Line> {
        let mut margin = Margin::bar("  │ ", QUIET);
        let lines: Vec<_> = output.trim_end().lines().collect();
        if self.whole {
            let wrap = |line: &&str| margin.wrap(vec![shown(line)], self.columns, Break::Anywhere);
            return lines.iter().flat_map(wrap).collect();
        }
        let row = |line: &&str| self.output_row(line);
        if lines.len() <= OUTPUT_LINES {
            return lines.iter().map(row).collect();
        }
        let (head, tail) = (&lines[..2], &lines[lines.len() - (OUTPUT_LINES - 3)..]);
        let gap = left_out(lines.len() - head.len() - tail.len(), "line");
        let mut rows: Vec<_> = head.iter().chain(tail).map(row).collect();
        rows.insert(head.len(), gap);
        rows
    }

    /// The latest lines of a tool that still runs.
    pub fn live_output(self, output: &str) -> Vec<Line> {
        let latest = output.trim_end().lines().rev().take(OUTPUT_LINES);
        let mut lines: Vec<_> = latest.map(|line| self.output_row(line)).collect();
        lines.reverse();
        lines
    }

    fn output_row(self, line: &str) -> Line {
        layout::clip(vec![Span::styled("  │ ", QUIET), shown(line)], self.columns)
    }

    fn fold(self, mut lines: Vec<Line>, limit: usize) -> Vec<Line> {
        if !self.whole && lines.len() > limit + 1 {
            let hidden = lines.drain(limit..).count();
            lines.push(left_out(hidden, "row"));
        }
        lines
    }
}

/// A line of output as a terminal would leave it: a progress bar shows its last state.
fn shown(line: &str) -> Span {
    let last = line.rsplit('\r').find(|part| !part.is_empty());
    Span::styled(safe::text(last.unwrap_or_default()), QUIET)
}

fn failure(word: &str) -> Line {
    Span::styled(format!("  ✗ {word}"), BAD).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::style::unstyled;

    const FOLDED: Frame = Frame {
        columns: 40,
        whole: false,
    };

    #[test]
    fn an_approval_is_never_folded() {
        let subject = format!("rm -r src{}ls", "\n".repeat(50));
        let action = Some(Action {
            tool: "bash".into(),
            subject,
            ..Action::default()
        });
        let text = unstyled(&FOLDED.approval(&ApprovalAsked {
            action,
            ..Default::default()
        }));
        assert!(text.starts_with("● bash rm -r src\n"), "{text}");
        assert!(
            text.ends_with(" ls\n  ? needs approval (51 rows above)"),
            "{text}"
        );
    }

    #[test]
    fn a_second_approval_repeats_only_a_folded_heading() {
        for (subject, headings) in [("ls", 0), ("a\nb\nc\nd\nrm -r src", 1)] {
            let mut asked = ApprovalAsked::default();
            asked.action.get_or_insert_default().subject = subject.into();
            let text = unstyled(&FOLDED.further_approval(&asked));
            assert_eq!(text.matches('●').count(), headings, "{text}");
        }
    }

    #[test]
    fn folded_output_keeps_both_ends() {
        assert_eq!(
            unstyled(&FOLDED.output("1\r\n2\n3\n4\n5\n6\n10%\r100%\n\n")),
            "  │ 1\n  │ 2\n  … 2 more lines\n  │ 5\n  │ 6\n  │ 100%"
        );
    }
}
