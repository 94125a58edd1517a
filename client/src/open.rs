//! Finds, opens and removes sessions by name, and lets the user pick a model if no setting does.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use mm_proto::v1::{
    CreateSessionRequest, DeleteSessionRequest, GetSessionRequest, ListSessionsRequest, Mode,
    ModelChoice, Overrides, Session,
};

use crate::{args::Options, daemon::Daemon, history, render::safe};

pub struct Opened {
    pub session: Session,
    /// The mode that this client's turns get.
    pub mode: Mode,
    /// For the user, who has not been told yet.
    pub warnings: Vec<String>,
}

/// May ask on the terminal, which must not be in raw mode.
pub async fn open_session(daemon: &Daemon, options: &Options) -> Result<Opened> {
    let request = CreateSessionRequest {
        name: named_session(daemon, options).await?.unwrap_or_default(),
        ..CreateSessionRequest::default()
    };
    open(daemon, request, &options.overrides(), Undecided::Ask).await
}

/// What to do if no setting names a model and several are on offer.
pub enum Undecided<'a> {
    Ask,
    Take(&'a str),
    Fail,
}

/// Opens the session of the request's name or id. With an empty or unknown name it creates one.
pub async fn open(
    daemon: &Daemon,
    mut request: CreateSessionRequest,
    overrides: &Overrides,
    undecided: Undecided<'_>,
) -> Result<Opened> {
    request.caller = Some(daemon.caller(overrides));
    loop {
        let reply = daemon
            .rpc()
            .create_session(request.clone())
            .await?
            .into_inner();
        let mode = reply.mode();
        if let Some(session) = reply.session {
            return Ok(Opened {
                session,
                mode,
                warnings: reply.warnings,
            });
        }
        let choices = &reply.choices;
        let on_terminal = io::stdin().is_terminal() && io::stderr().is_terminal();
        let choice = match undecided {
            Undecided::Ask if on_terminal => Some(pick(choices)?),
            Undecided::Take(model) => choices.iter().find(|choice| choice.model == model),
            Undecided::Ask | Undecided::Fail => None,
        };
        let choice = choice.with_context(|| {
            format!(
                "several models are on offer; name one with --model, or run `mm` to pick once:{}",
                numbered(choices)
            )
        })?;
        request.remember = matches!(undecided, Undecided::Ask);
        request.caller = Some(daemon.caller(&Overrides {
            mode: overrides.mode,
            ..overrides_for(choice)
        }));
    }
}

/// The session that `--session` or `--continue` stands for.
pub async fn named_session(daemon: &Daemon, options: &Options) -> Result<Option<String>> {
    if !options.latest {
        return Ok(options.session.clone());
    }
    let request = ListSessionsRequest {
        directory: daemon.directory().into(),
        limit: 1,
    };
    let mut reply = daemon.rpc().list_sessions(request).await?.into_inner();
    let latest = reply.sessions.pop();
    let latest = latest.context("this directory has no session to continue")?;
    Ok(Some(latest.id))
}

pub async fn get_session(daemon: &Daemon, name: &str) -> Result<Session> {
    let request = GetSessionRequest {
        session: name.into(),
    };
    let reply = daemon.rpc().get_session(request).await?.into_inner();
    Ok(reply.session.unwrap_or_default())
}

/// Removes a session, and what the prompt's history has of it.
pub async fn remove_session(daemon: &Daemon, name: &str) -> Result<()> {
    let request = DeleteSessionRequest {
        session: name.into(),
    };
    let id = daemon.rpc().delete_session(request).await?.into_inner().id;
    history::forget(&id).context("cannot take its questions out of the history")
}

/// The overrides that select a model from a list.
pub fn overrides_for(choice: &ModelChoice) -> Overrides {
    if !choice.profile.is_empty() {
        return Overrides {
            profile: choice.profile.clone(),
            ..Overrides::default()
        };
    }
    Overrides {
        provider: choice.provider.clone(),
        base_url: choice.base_url.clone(),
        model: choice.model.clone(),
        ..Overrides::default()
    }
}

fn numbered(choices: &[ModelChoice]) -> String {
    let mut list = String::new();
    for (number, choice) in (1..).zip(choices) {
        let loaded = if choice.loaded { ", loaded" } else { "" };
        let (provider, url) = (&choice.provider, &choice.base_url);
        let model = safe::line(&choice.model);
        list += &format!("\n{number:3}  {model}  ({provider} at {url}{loaded})");
    }
    list
}

fn pick(choices: &[ModelChoice]) -> Result<&ModelChoice> {
    let (mut stderr, list) = (io::stderr(), numbered(choices));
    writeln!(
        stderr,
        "Several models are on offer. mm remembers your choice.{list}"
    )?;
    loop {
        write!(stderr, "Model [1-{}]: ", choices.len())?;
        let line = io::stdin()
            .lines()
            .next()
            .context("no model was picked")??;
        let index = line
            .trim()
            .parse::<usize>()
            .ok()
            .and_then(|n| n.checked_sub(1));
        if let Some(choice) = index.and_then(|index| choices.get(index)) {
            return Ok(choice);
        }
    }
}
