//! Shows the model the place that its edit has changed, so that it need not read the file again.

use bstr::ByteSlice;

use super::replace::shared_ends;
use crate::{core::clip::ends, tools::text::BOM};

const LINES_AROUND: usize = 2;
/// The model has just written the changed lines, so a long run of them keeps only its ends.
const LINES_AT_EACH_END: usize = LINES_AROUND + 1;
const LINE_BYTES: usize = 200;

/// Begins with a line break. Empty if the file is.
pub fn changed_place(before: &[u8], after: &[u8]) -> String {
    let after = after.strip_prefix(BOM).unwrap_or(after);
    let (head, tail) = shared_ends(before.strip_prefix(BOM).unwrap_or(before), after);
    let line_at = |offset: usize| after[..offset].find_iter("\n").count();
    let first = line_at(head).saturating_sub(LINES_AROUND);
    let last = line_at((after.len() - tail).saturating_sub(1).max(head)) + LINES_AROUND;
    let lines: Vec<_> = after.lines().take(last + 1).skip(first).collect();
    if lines.is_empty() {
        return String::new();
    }
    let mut text = format!("\n[Lines {}-{} are now]", first + 1, first + lines.len());
    let hidden = match lines.len().saturating_sub(2 * LINES_AT_EACH_END) {
        0 | 1 => 0..0,
        count => LINES_AT_EACH_END..LINES_AT_EACH_END + count,
    };
    for (index, line) in lines.iter().enumerate() {
        if !hidden.contains(&index) {
            text += "\n";
            text += &ends(&line.to_str_lossy(), LINE_BYTES, "[…]");
        } else if index == hidden.start {
            text += &format!("\n[{} more lines of new]", hidden.len());
        }
    }
    text
}
