//! The commands that change, copy, report on or leave the session.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result, ensure};
use mm_proto::v1::{
    CompactRequest, CreateSessionRequest, DiffRequest, ForkSessionRequest, GetContextRequest,
    ListSessionsRequest, Overrides, RedoRequest, RenameSessionRequest, RunCommandRequest, Session,
    UndoRequest,
};

use super::{Action, model};
use crate::{
    daemon::Daemon,
    export, follow, home,
    open::{Opened, Undecided, get_session, open},
    prompt::{
        chat::{Chat, Effect},
        menu::{Choice, Picker},
        reports, status,
        work::{Then, then},
    },
    render::{self, usage::duration},
};

const LISTED_SESSIONS: u32 = 500;

/// Ends a call whose result comes through the log.
async fn logged(daemon: &Daemon, session: String) -> Result<Then> {
    let last = get_session(daemon, &session).await?.last_event;
    then(move |chat| chat.seen.awaited_event = last)
}

pub fn shell(chat: &mut Chat, command: &str) -> Result<()> {
    ensure!(!command.is_empty(), "Usage: !COMMAND");
    let (daemon, id) = (chat.daemon.clone(), chat.session.id.clone());
    let request = RunCommandRequest {
        session: id.clone(),
        caller: chat.caller(),
        command: command.into(),
    };
    chat.work
        .command(&format!("Running {command}"), async move {
            daemon.rpc().run_command(request).await?;
            logged(&daemon, id).await
        });
    Ok(())
}

/// Opens or creates a session without asking anything on the terminal.
async fn enter(
    daemon: &Daemon,
    name: String,
    overrides: &Overrides,
    model: &str,
) -> Result<Opened> {
    let request = CreateSessionRequest {
        name,
        ..CreateSessionRequest::default()
    };
    open(daemon, request, overrides, Undecided::Take(model)).await
}

pub fn new(chat: &mut Chat, name: &str) -> Result<()> {
    let (daemon, name) = (chat.daemon.clone(), name.to_owned());
    let (overrides, model) = (chat.options.overrides(), chat.session.model.clone());
    chat.work.move_on(async move {
        let unnamed = name.is_empty();
        ensure!(
            unnamed || get_session(&daemon, &name).await.is_err(),
            "There is a session {name} already. /resume {name} opens it."
        );
        let opened = enter(&daemon, name, &overrides, &model).await?;
        then(move |chat| chat.attach(opened, unnamed))
    });
    Ok(())
}

pub fn resume(chat: &mut Chat, name: &str) -> Result<()> {
    if name.is_empty() {
        return offer_sessions(chat);
    }
    open_other(chat, name.into(), false);
    Ok(())
}

/// A session that was `picked` beside its directory opens from any repository.
pub fn open_other(chat: &mut Chat, name: String, picked: bool) {
    let (mut daemon, current) = (chat.daemon.clone(), chat.session.id.clone());
    // That session keeps its own model.
    let overrides = Overrides {
        mode: chat.options.overrides().mode,
        ..Overrides::default()
    };
    chat.work.move_on(async move {
        let session = get_session(&daemon, &name).await?;
        ensure!(session.id != current, "That is this session.");
        if picked {
            daemon = daemon.within(Path::new(&session.directory))?;
        }
        let opened = enter(&daemon, session.id, &overrides, &session.model).await?;
        then(|chat| {
            model::set_overrides(chat, overrides);
            chat.attach(opened, false);
        })
    });
}

fn offer_sessions(chat: &mut Chat) -> Result<()> {
    let (daemon, current) = (chat.daemon.clone(), chat.session.clone());
    chat.work.command("Listing sessions", async move {
        let request = ListSessionsRequest {
            directory: String::new(),
            limit: LISTED_SESSIONS,
        };
        let mut sessions = daemon
            .rpc()
            .list_sessions(request)
            .await?
            .into_inner()
            .sessions;
        sessions.retain(|session| session.id != current.id && !session.title.is_empty());
        ensure!(!sessions.is_empty(), "There is no other session.");
        sessions.sort_by_key(|session| session.directory != current.directory);
        let choices = sessions
            .iter()
            .map(|session| choice(session, &current.directory));
        let picker = Picker::new("Resume which session?", choices);
        then(|chat| chat.effects.push(Effect::Pick(picker)))
    });
    Ok(())
}

fn choice(session: &Session, here: &str) -> Choice {
    let age = duration(status::seconds_since(session.update_time_ms));
    let mut detail = format!("{} · {age} ago", session.name);
    if session.directory != here {
        detail += &format!(" · {}", home::with_tilde(&session.directory));
    }
    Choice::new(&session.title, &detail, Action::Resume(session.id.clone()))
}

pub fn fork(chat: &mut Chat, name: &str) -> Result<()> {
    let request = ForkSessionRequest {
        session: chat.session.id.clone(),
        name: name.into(),
        turns: 0,
    };
    let mut rpc = chat.daemon.rpc();
    chat.work.move_on(async move {
        let copy = rpc.fork_session(request).await?.into_inner().session;
        let session = copy.context("mmd sent no session")?;
        then(|chat| {
            let (mode, warnings) = (chat.mode, Vec::new());
            chat.attach(
                Opened {
                    session,
                    mode,
                    warnings,
                },
                false,
            );
        })
    });
    Ok(())
}

pub fn rename(chat: &mut Chat, name: &str) -> Result<()> {
    let request = RenameSessionRequest {
        session: chat.session.id.clone(),
        name: name.into(),
    };
    let (mut rpc, name) = (chat.daemon.rpc(), name.to_owned());
    chat.work.command("Renaming", async move {
        rpc.rename_session(request).await?;
        then(move |chat| {
            chat.session.name = name;
            chat.say(&format!("The session is now called {}.", chat.session.name));
        })
    });
    Ok(())
}

pub fn compact(chat: &mut Chat, focus: &str) -> Result<()> {
    let (daemon, id) = (chat.daemon.clone(), chat.session.id.clone());
    let request = CompactRequest {
        session: id.clone(),
        caller: chat.caller(),
        focus: focus.into(),
    };
    chat.work.command("Compacting", async move {
        daemon.rpc().compact(request).await?;
        logged(&daemon, id).await
    });
    Ok(())
}

pub fn undo(chat: &mut Chat, _: &str) -> Result<()> {
    let (daemon, id) = (chat.daemon.clone(), chat.session.id.clone());
    let request = UndoRequest {
        session: id.clone(),
        caller: chat.caller(),
    };
    chat.work.command("Undoing", async move {
        daemon.rpc().undo(request).await?;
        logged(&daemon, id).await
    });
    Ok(())
}

pub fn redo(chat: &mut Chat, _: &str) -> Result<()> {
    let (daemon, id) = (chat.daemon.clone(), chat.session.id.clone());
    let request = RedoRequest {
        session: id.clone(),
        caller: chat.caller(),
    };
    chat.work.command("Redoing", async move {
        daemon.rpc().redo(request).await?;
        logged(&daemon, id).await
    });
    Ok(())
}

pub fn diff(chat: &mut Chat, _: &str) -> Result<()> {
    let request = DiffRequest {
        session: chat.session.id.clone(),
        caller: chat.caller(),
        ..DiffRequest::default()
    };
    let mut rpc = chat.daemon.rpc();
    chat.work.command("Comparing", async move {
        let diff = rpc.diff(request).await?.into_inner().diff;
        then(move |chat| match diff.as_str() {
            "" => chat.say("No turn has changed a file."),
            diff => chat.transcript.block(render::diff::lines(diff)),
        })
    });
    Ok(())
}

pub fn context(chat: &mut Chat, _: &str) -> Result<()> {
    let request = GetContextRequest {
        session: chat.session.id.clone(),
        caller: chat.caller(),
    };
    let mut rpc = chat.daemon.rpc();
    chat.work.command("Counting", async move {
        let context = rpc.get_context(request).await?.into_inner();
        then(move |chat| {
            chat.transcript
                .block(reports::context(&context, chat.transcript.frame.columns));
        })
    });
    Ok(())
}

pub fn export(chat: &mut Chat, file: &str) -> Result<()> {
    let (daemon, session) = (chat.daemon.clone(), chat.session.clone());
    let file = match file {
        "" => format!("{}.md", session.name.replace('/', "-")),
        file => file.to_owned(),
    };
    chat.work.command("Exporting", async move {
        let events = follow::history(&daemon, &session.id).await?;
        let is_json = file.to_lowercase().ends_with(".json");
        let document = if is_json {
            export::json
        } else {
            export::markdown
        }(&session, &events);
        File::create_new(home::resolve(&file, Path::new("")))
            .and_then(|mut new| new.write_all(document.as_bytes()))
            .with_context(|| format!("Cannot create {file}"))?;
        then(move |chat| chat.say(&format!("Saved as {file}.")))
    });
    Ok(())
}
