//! The interactive prompt: two front ends on a [`Chat`].
//!
//! `inline` has an editor and a status line, and `plain` reads whole lines where nothing can be drawn.

mod clipboard;
mod complete;
mod editor;
mod inline;
mod keys;
mod paste;
mod plain;
mod state;
mod status;
mod terminal;

use std::io::{self, IsTerminal};

use anyhow::Result;

use crate::{
    chat::Chat,
    daemon::Daemon,
    exit::Exit,
    render::{self, paint::Ink},
    session::open::open_for_prompt,
};

/// Unless it is empty, `question` is entered at once.
pub async fn run(daemon: Daemon, question: &str) -> Result<Exit> {
    let attended = io::stdin().is_terminal();
    let chat = Chat::new(&daemon, open_for_prompt(&daemon).await?, attended);
    match render::ink(&io::stdout()) {
        ink if attended && ink != Ink::Plain => inline::run(chat, ink, question).await,
        _ => plain::run(chat, question).await,
    }
}
