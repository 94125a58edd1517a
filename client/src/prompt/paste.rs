//! Recognises a paste in a terminal that does not mark it: text follows Enter faster than anybody types.

use std::time::Duration;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};

use super::terminal::Terminal;

/// Every Enter waits this long.
const FIRST_GAP: Duration = Duration::from_millis(1);
/// A long paste comes in several packets.
const LATER_GAP: Duration = Duration::from_millis(20);

pub struct Unmarked {
    /// With line breaks as they were pasted, less the last.
    pub text: String,
    pub ends_in_enter: bool,
}

/// The paste that goes on from `key`, if that is Enter or Tab and text is right behind it.
pub async fn starting_at(key: KeyEvent, terminal: &mut Terminal) -> Option<Unmarked> {
    let mut text = String::from(character(key).filter(|c| matches!(c, '\r' | '\t'))?);
    let mut gap = FIRST_GAP;
    while let Some(c) = terminal.event_within(gap, typed).await {
        text.push(c);
        gap = LATER_GAP;
    }
    (text.len() > 1).then(|| Unmarked {
        ends_in_enter: text.ends_with('\r'),
        text: text.strip_suffix('\r').unwrap_or(&text).into(),
    })
}

fn typed(event: &Event) -> Option<char> {
    character(event.as_key_press_event()?)
}

fn character(key: KeyEvent) -> Option<char> {
    match (key.modifiers - KeyModifiers::SHIFT, key.code) {
        (KeyModifiers::NONE, KeyCode::Char(c)) => Some(c),
        (KeyModifiers::NONE, KeyCode::Tab) => Some('\t'),
        (KeyModifiers::NONE, KeyCode::Enter) if key.modifiers.is_empty() => Some('\r'),
        (KeyModifiers::CONTROL, KeyCode::Char('j')) => Some('\n'),
        _ => None,
    }
}
