//! What following a session yields.

use mm_proto::v1::{CallDelta, Delta, Event, Session, ToolOutput, event::Kind};

/// How much of a running tool's output is kept for showing.
const LIVE_OUTPUT_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Event(Event),
    /// All of an answer's text and reasoning comes as deltas before its event, also in a replay.
    Delta(Delta),
    CallDelta(CallDelta),
    ToolOutput(ToolOutput),
    /// First sent once the log is replayed, then on each change.
    Session(Session),
    /// The daemon went away. The next item says that it is back.
    Disconnected,
}

impl Item {
    /// `None` if it concerns the whole session.
    pub fn turn(&self) -> Option<u64> {
        match self {
            Self::Event(it) => Some(it.turn),
            Self::Delta(it) => Some(it.turn),
            Self::CallDelta(it) => Some(it.turn),
            Self::ToolOutput(it) => Some(it.turn),
            Self::Session(_) | Self::Disconnected => None,
        }
    }

    /// `None` also for an event of a kind that this build does not know.
    pub fn event(&self) -> Option<(&Event, &Kind)> {
        let Self::Event(event) = self else {
            return None;
        };
        Some((event, event.kind.as_ref()?))
    }
}

/// Adds to a tool's output or a call's content, of which only the end is kept.
pub fn extend_output(output: &mut String, more: &str) {
    output.push_str(more);
    let excess = output.len().saturating_sub(LIVE_OUTPUT_BYTES);
    output.drain(..output.ceil_char_boundary(excess));
}
