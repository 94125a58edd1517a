//! The commands that rename, copy, report on or leave the session.

use std::{collections::HashSet, fs::File, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use mm_proto::v1::{Overrides, Session};

use super::reports;
use crate::{
    chat::{Chat, Effect, Lane, Then, then},
    export, home,
    render::{
        menu::Choice,
        usage::{duration, seconds_since},
    },
    session::{
        SessionHandle,
        open::{Opened, Undecided, open},
    },
};

const LISTED_SESSIONS: u32 = 500;

pub fn new(chat: &mut Chat, name: &str) -> Result<()> {
    start(chat, name, None);
    Ok(())
}

pub fn clear(chat: &mut Chat, _: &str) -> Result<()> {
    start(chat, "", Some(Effect::Clear));
    Ok(())
}

fn start(chat: &mut Chat, name: &str, effect: Option<Effect>) {
    let (name, model) = (name.to_owned(), chat.client.session.model.clone());
    chat.call(Lane::Move, async move |SessionHandle { daemon, .. }| {
        ensure!(
            name.is_empty() || SessionHandle::new(&daemon, &name).get().await.is_err(),
            "There is a session {name} already. /resume {name} opens it."
        );
        let opened = open(&daemon, &name, &[], Undecided::Take(&model)).await?;
        Ok(then(|chat| {
            chat.attach(opened);
            chat.effects.extend(effect);
        }))
    });
}

pub fn resume(chat: &mut Chat, name: &str) -> Result<()> {
    match name {
        "" => offer_sessions(chat),
        _ => open_other(chat, name.into(), false),
    }
    Ok(())
}

/// A session that was `picked` beside its directory opens from any repository.
fn open_other(chat: &mut Chat, name: String, picked: bool) {
    chat.call(Lane::Move, async move |current| {
        // That session keeps its own model.
        let mut daemon = current.daemon.with_model(Overrides::default());
        let other = SessionHandle::new(&daemon, &name).get().await?;
        ensure!(other.id != current.id, "That is this session.");
        if picked {
            daemon = daemon.within(Path::new(&other.directory))?;
        }
        let opened = open(&daemon, &other.id, &[], Undecided::Take(&other.model)).await?;
        Ok(then(|chat| {
            chat.options().set_model(Overrides::default());
            chat.attach(opened);
        }))
    });
}

fn offer_sessions(chat: &mut Chat) {
    let here = chat.client.session.directory.clone();
    chat.call(Lane::Command("Listing sessions".into()), async move |it| {
        let mut sessions = it.daemon.sessions("", LISTED_SESSIONS).await?;
        sessions.retain(|session| session.id != it.id && !session.title.is_empty());
        ensure!(!sessions.is_empty(), "There is no other session.");
        sessions.sort_by_key(|session| session.directory != here);
        let mut titles = HashSet::new();
        let repeated = sessions.iter().filter(|it| !titles.insert(&it.title));
        let repeated = HashSet::<_>::from_iter(repeated.map(|it| it.title.clone()));
        for session in sessions
            .iter_mut()
            .filter(|it| repeated.contains(&it.title))
        {
            session.title = format!("{}: {}", session.name, session.title);
        }
        let choices = sessions.into_iter().map(move |it| choice(it, &here));
        Ok(then(|chat| chat.offer("Resume which session?", choices)))
    });
}

fn choice(session: Session, here: &str) -> Choice<Then> {
    let age = duration(seconds_since(session.update_time_ms));
    let mut detail = format!("{} · {age} ago", session.name);
    if session.directory != here {
        detail += &format!(" · {}", home::with_tilde(&session.directory));
    }
    let picked = then(|chat| open_other(chat, session.id, true));
    Choice::new(&session.title, &detail, picked)
}

pub fn fork(chat: &mut Chat, name: &str) -> Result<()> {
    let name = name.to_owned();
    chat.call(Lane::Move, async move |original| {
        let session = original.fork(&name, 0).await?;
        Ok(then(|chat| {
            chat.attach(Opened {
                session,
                unnamed: false,
                mode: chat.mode,
                warnings: Vec::new(),
            });
        }))
    });
    Ok(())
}

pub fn rename(chat: &mut Chat, name: &str) -> Result<()> {
    let name = name.to_owned();
    chat.call(Lane::Command("Renaming".into()), async |session| {
        session.rename(&name).await?;
        Ok(then(|chat| {
            chat.say(&format!("The session is now called {name}."));
            chat.client.session.name = name;
        }))
    });
    Ok(())
}

pub fn context(chat: &mut Chat, _: &str) -> Result<()> {
    chat.call(Lane::Command("Counting".into()), async |session| {
        let context = session.context().await?;
        Ok(then(move |chat| {
            let lines = reports::context(&context, chat.transcript.frame.columns);
            chat.transcript.block(lines);
        }))
    });
    Ok(())
}

pub fn export(chat: &mut Chat, file: &str) -> Result<()> {
    let session = chat.client.session.clone();
    let file = match file {
        "" => format!("{}.md", session.name.replace('/', "-")),
        file => file.to_owned(),
    };
    chat.call(Lane::Command("Exporting".into()), async move |handle| {
        let as_json = file.to_lowercase().ends_with(".json");
        let document = export::document(&session, &handle.events().await?, as_json);
        File::create_new(home::resolve(&file, Path::new("")))
            .and_then(|mut new| new.write_all(document.as_bytes()))
            .with_context(|| format!("Cannot create {file}"))?;
        Ok(then(move |chat| chat.say(&format!("Saved as {file}."))))
    });
    Ok(())
}
