//! The prompt for pipes and dumb terminals: whole lines in, plain text out.

use std::io::{self, Write};

use anyhow::Result;
use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    signal::unix::{SignalKind, signal},
};

use crate::{
    chat::{Chat, Effect, Picker},
    exit::Exit,
    render::{Line, Output, menu},
    session::Connection,
    slash,
};

pub async fn run(mut chat: Chat, question: &str) -> Result<Exit> {
    slash::submit(&mut chat, question);
    let mut output = Output::plain_stdout();
    let mut lines = BufReader::new(stdin()).split(b'\n');
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut picker = None;
    let mut cue = String::new();
    let exit = 'prompt: loop {
        for effect in std::mem::take(&mut chat.effects) {
            match effect {
                Effect::Ring if chat.attended => io::stderr().write_all(b"\x07")?,
                Effect::Ring | Effect::Clear | Effect::GiveBack(_) | Effect::Recall(_) => {}
                Effect::Pick(list) => {
                    chat.transcript.block(numbered(&list));
                    picker = Some(list.menu);
                }
                Effect::Copy(_) => chat.complain("Copying needs a full terminal."),
                Effect::Quit => break 'prompt Exit::Success,
            }
        }
        // The cue is repeated once output has followed it.
        let printed = chat.transcript.has_finished();
        if printed && !std::mem::take(&mut cue).is_empty() {
            writeln!(io::stderr())?;
        }
        output.transcript(&mut chat.transcript)?;
        if let Some(next) = next_cue(&chat, picker.is_some()).filter(|next| *next != cue) {
            write!(io::stderr(), "{next}")?;
            cue = next;
        }
        // A script's next line waits for the answer to its last.
        let listening =
            chat.is_settled() || chat.attended && chat.client.connection != Connection::Opening;
        tokio::select! {
            advanced = chat.advance() => advanced?,
            line = lines.next_segment(), if listening => {
                let Some(line) = line? else { break Exit::Success };
                cue.clear();
                let line = String::from_utf8_lossy(&line);
                let line = line.trim_start_matches('\u{feff}');
                match (picker.take(), line.trim().parse::<usize>()) {
                    (Some(mut list), Ok(number)) => match menu::index(line, &list.choices) {
                        Some(index) => (list.choices.swap_remove(index).value)(&mut chat),
                        None => chat.complain(&format!("The list has no {number}.")),
                    },
                    _ => slash::submit(&mut chat, line),
                }
            }
            _ = interrupts.recv() => {
                if !chat.interrupt() || !chat.attended {
                    break Exit::Interrupted;
                }
            }
        }
    };
    chat.leave().await;
    output.transcript(&mut chat.transcript)?;
    let script_failed = exit == Exit::Success && chat.failed && !chat.attended;
    Ok(if script_failed { Exit::Failed } else { exit })
}

/// What tells a person that it is their turn to type.
fn next_cue(chat: &Chat, picking: bool) -> Option<String> {
    match &chat.client.approval {
        _ if !chat.attended || chat.client.connection != Connection::Live => None,
        Some(approval) => chat.pending.is_empty().then(|| approval.choices()),
        None if picking => Some("Number: ".into()),
        None if !chat.is_settled() || chat.is_running() => None,
        None if chat.client.session.queue.is_empty() => Some("\n> ".into()),
        None => Some("\nQuestions are held: /confirm or /withdraw them.\n> ".into()),
    }
}

fn numbered(picker: &Picker) -> Vec<Line> {
    let mut lines = vec![picker.title.clone().into()];
    for (number, choice) in (1..).zip(&picker.menu.choices) {
        let row = format!("{number:3}  {}  {}", choice.label, choice.detail);
        lines.push(row.trim_end().to_owned().into());
    }
    lines
}
