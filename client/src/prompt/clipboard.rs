//! Puts text on the clipboard of the machine where the user sits.

use std::{
    env,
    io::{self, Write},
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};

/// Programs for the many terminals that ignore [`sequence`], each with a variable that says it applies.
const PROGRAMS: [(&str, &[&str]); 5] = [
    ("__CFBundleIdentifier", &["pbcopy"]),
    ("WAYLAND_DISPLAY", &["wl-copy"]),
    ("DISPLAY", &["xclip", "-selection", "clipboard"]),
    ("DISPLAY", &["xsel", "--input", "--clipboard"]),
    ("TMUX", &["tmux", "load-buffer", "-w", "-"]),
];

/// Asks the terminal to copy `text`, which works over SSH too.
pub fn sequence(text: &str) -> String {
    format!("\x1b]52;c;{}\x07", STANDARD.encode(text))
}

/// Hands `text` to the first program that takes it. It may block.
pub fn offer_to_programs(text: &str) {
    let mut likely = PROGRAMS
        .iter()
        .filter(|(variable, _)| env::var_os(variable).is_some());
    likely.any(|(_, command)| pipe(command, text).unwrap_or(false));
}

fn pipe(command: &[&str], text: &str) -> io::Result<bool> {
    let mut child = Command::new(command[0])
        .args(&command[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let stdin = child.stdin.take();
    let written = stdin.is_some_and(|mut stdin| stdin.write_all(text.as_bytes()).is_ok());
    Ok(child.wait()?.success() && written)
}
