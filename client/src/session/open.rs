//! Opens a session by name, and lets the user pick a model if no setting does.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use mm_proto::v1::{CreateSessionRequest, McpServer, ModelChoice, Overrides, Session};

use crate::{
    args::ModeArg,
    daemon::Daemon,
    render::{menu, safe},
};

pub struct Opened {
    pub session: Session,
    /// Whether the session is new, with a name that the daemon made up.
    pub unnamed: bool,
    /// The mode that this client's turns get.
    pub mode: ModeArg,
    /// Warnings that the user has not been shown yet.
    pub warnings: Vec<String>,
}

/// Opens the session that the flags name. May ask on the terminal, which must not be in raw mode.
pub async fn open_from_flags(daemon: &Daemon) -> Result<Opened> {
    let name = name_from_flags(daemon).await?.unwrap_or_default();
    open(daemon, &name, &[], Undecided::Ask).await
}

/// The same for the prompt, where `--continue` means the session that a person was working in.
pub async fn open_for_prompt(daemon: &Daemon) -> Result<Opened> {
    match daemon.options.latest {
        true => {
            open(
                daemon,
                &daemon.latest_session(true).await?,
                &[],
                Undecided::Ask,
            )
            .await
        }
        false => open_from_flags(daemon).await,
    }
}

/// What to do if no setting names a model and several are on offer.
pub enum Undecided<'a> {
    Ask,
    Take(&'a str),
    Fail,
}

/// Opens the session of this name or id. With an empty or unknown name it creates one.
pub async fn open(
    daemon: &Daemon,
    name: &str,
    mcp_servers: &[McpServer],
    undecided: Undecided<'_>,
) -> Result<Opened> {
    let mut request = CreateSessionRequest {
        caller: daemon.caller(),
        name: name.into(),
        remember: false,
        purpose: daemon.options.purpose.into(),
        mcp_servers: mcp_servers.into(),
    };
    loop {
        let reply = daemon.rpc().create_session(request.clone()).await?;
        let (mode, reply) = (reply.get_ref().mode().into(), reply.into_inner());
        if let Some(session) = reply.session {
            return Ok(Opened {
                session,
                unnamed: name.is_empty(),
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
        let advice = "several models are on offer; name one with --model, or run `mm` to pick once";
        let choice = choice.with_context(|| format!("{advice}:{}", numbered(choices)))?;
        request.remember = matches!(undecided, Undecided::Ask);
        request.caller = daemon.with_model(overrides_for(choice)).caller();
    }
}

/// The session that `--session` or `--continue` stands for.
pub async fn name_from_flags(daemon: &Daemon) -> Result<Option<String>> {
    if !daemon.options.latest {
        return Ok(daemon.options.session.clone());
    }
    daemon.latest_session(false).await.map(Some)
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
    let mut stderr = io::stderr();
    let intro = "Several models are on offer. mm remembers your choice.";
    writeln!(stderr, "{intro}{}", numbered(choices))?;
    loop {
        write!(stderr, "Model [1-{}]: ", choices.len())?;
        let line = io::stdin().lines().next();
        if let Some(index) = menu::index(&line.context("no model was picked")??, choices) {
            return Ok(&choices[index]);
        }
    }
}
