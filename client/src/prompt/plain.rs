//! The prompt for pipes and dumb terminals: whole lines in, plain text out.

use std::io::{self, Write};

use anyhow::Result;

use tokio::{
    io::{AsyncBufReadExt, BufReader, stdin},
    signal::unix::{SignalKind, signal},
};

use super::{
    chat::{Chat, Effect},
    menu::Picker,
    seen::Link,
};
use crate::{
    approval::choices,
    exit::Exit,
    render::{Line, Output},
};

pub async fn run(mut chat: Chat) -> Result<Exit> {
    let mut output = Output::plain(io::stdout());
    let mut lines = BufReader::new(stdin()).split(b'\n');
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut picker = None;
    let mut cue = String::new();
    let exit = 'prompt: loop {
        for effect in std::mem::take(&mut chat.effects) {
            match effect {
                Effect::Ring if chat.attended => io::stderr().write_all(b"\x07")?,
                Effect::Ring | Effect::GiveBack(_) => {}
                Effect::Pick(list) => {
                    chat.transcript.block(numbered(&list));
                    picker = Some(list);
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
        let listening = chat.is_settled() || chat.attended && chat.seen.link != Link::Opening;
        tokio::select! {
            advanced = chat.advance() => advanced?,
            line = lines.next_segment(), if listening => {
                let Some(line) = line? else { break Exit::Success };
                cue.clear();
                let line = String::from_utf8_lossy(&line);
                let line = line.trim_start_matches('\u{feff}');
                match (picker.take(), line.trim().parse::<usize>()) {
                    (Some(list), Ok(number)) => match list.choices.get(number.wrapping_sub(1)) {
                        Some(choice) => chat.act(choice.value.clone()),
                        None => chat.complain(&format!("The list has no {number}.")),
                    },
                    _ => chat.submit(line),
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
    Ok(if exit == Exit::Success && chat.failed && !chat.attended {
        Exit::Failed
    } else {
        exit
    })
}

/// What tells a person that it is their turn to type.
fn next_cue(chat: &Chat, picking: bool) -> Option<String> {
    match &chat.seen.approval {
        _ if !chat.attended || chat.seen.link != Link::Live => None,
        Some(approval) => chat.work.is_empty().then(|| choices(&approval.asked)),
        None if picking => Some("Number: ".into()),
        None if !chat.is_settled() || chat.is_running() => None,
        None if chat.session.queue.is_empty() => Some("\n> ".into()),
        None => Some("\nQuestions are held: /confirm or /withdraw them.\n> ".into()),
    }
}

fn numbered(picker: &Picker) -> Vec<Line> {
    let rows = (1..).zip(&picker.choices).map(|(number, choice)| {
        format!("{number:3}  {}  {}", choice.label, choice.detail)
            .trim_end()
            .to_owned()
    });
    [picker.title.clone()]
        .into_iter()
        .chain(rows)
        .map(Line::from)
        .collect()
}
