//! The interactive prompt.
//!
//! [`chat::Chat`] is one client's side of a session, with no terminal in it. `inline` puts an
//! editor and a status line on it, and `plain` drives it with whole lines where nothing can be drawn.

mod approval;
mod chat;
mod clipboard;
mod commands;
mod complete;
mod editor;
mod inline;
mod keys;
mod mentions;
mod menu;
mod plain;
mod reports;
mod seen;
mod status;
mod terminal;
mod work;

use std::io::{self, IsTerminal};

use anyhow::Result;

use self::chat::Chat;
use crate::{
    args::Options,
    daemon::Daemon,
    exit::Exit,
    open::open_session,
    render::{self, paint::Ink},
};

pub async fn run(daemon: Daemon, options: Options) -> Result<Exit> {
    let opened = open_session(&daemon, &options).await?;
    let attended = io::stdin().is_terminal();
    let chat = Chat::new(daemon, options, opened, attended);
    match render::ink(&io::stdout()) {
        ink if attended && ink != Ink::Plain => inline::run(chat, ink).await,
        _ => plain::run(chat).await,
    }
}
