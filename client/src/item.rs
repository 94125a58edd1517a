//! What following a session yields.

use mm_proto::v1::{Delta, Event, Session, ToolOutput};

/// How much of a running tool's output is kept for showing.
const LIVE_OUTPUT_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Event(Event),
    /// All of an answer's text and reasoning comes as deltas before its event, also in a replay.
    Delta(Delta),
    ToolOutput(ToolOutput),
    /// First sent once the log is replayed, then on each change.
    Session(Session),
    /// The daemon went away. The next item says that it is back.
    Disconnected,
}

/// Adds to a running tool's output, of which only the end is kept.
pub fn extend_output(output: &mut String, more: &ToolOutput) {
    output.push_str(&more.text);
    let excess = output.len().saturating_sub(LIVE_OUTPUT_BYTES);
    output.drain(..output.ceil_char_boundary(excess));
}
