//! What a rewind did and what the command of `until` gave, in words.

use mm_proto::v1::{Checked, Rewound, RewoundPart};

use super::{safe, usage::plural};

const QUOTED_CHARS: usize = 60;

/// Empty for a sub-task, whose call shows its end.
pub fn rewound(rewound: &Rewound) -> String {
    match rewound.part() {
        RewoundPart::Turns => {}
        RewoundPart::Attempt => {
            return "That attempt failed. Starting over from the question.".into();
        }
        RewoundPart::Subtask | RewoundPart::Unspecified => return String::new(),
    }
    let question = safe::line(rewound.question.as_ref().map_or("", |it| &it.text));
    let mut quoted: String = question.chars().take(QUOTED_CHARS).collect();
    if quoted.len() < question.len() {
        quoted.push('…');
    }
    let turns = plural(rewound.turns as usize, "turn");
    let mut text = format!("Went back {turns}, to before “{quoted}”.");
    if !rewound.kept_files.is_empty() {
        text += &format!(" Changes stay in {}.", rewound.kept_files.join(", "));
    }
    text
}

pub fn checked(checked: &Checked) -> String {
    let Checked {
        command,
        attempt,
        attempts,
        ..
    } = checked;
    let verb = if checked.passed { "passes" } else { "fails" };
    match attempt {
        0 => format!("`{command}` {verb} before any change."),
        _ => format!("`{command}` {verb} in attempt {attempt} of {attempts}."),
    }
}
