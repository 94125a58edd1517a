//! Runs the command that the arguments name.

mod ask;
mod daemon;
mod generate;
mod lists;
mod manage;
mod setup;
mod transcript;
mod turns;

use anyhow::{Result, bail};
use mm_proto::v1::Caller;
use serde_json::Value;

use crate::{
    acp,
    args::{Args, Command, Options, Target},
    daemon::Daemon,
    exit::{Exit, UsageError},
    open::named_session,
    output, prompt,
};

/// What the commands that talk to the daemon share.
struct Context {
    daemon: Daemon,
    options: Options,
    json: bool,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let command = args.command.take();
    // Not every command needs a daemon, and `ask` reports a failure to reach one in its own way.
    let context = async || Context::connect(&args).await;
    match command {
        None if args.json => bail!(UsageError(
            "--json needs a command, such as `mm ask`".into()
        )),
        None => {
            let Context {
                daemon, options, ..
            } = context().await?;
            return prompt::run(daemon, options).await;
        }
        Some(Command::Acp) => {
            let Context {
                daemon, options, ..
            } = context().await?;
            acp::serve(daemon, options).await
        }
        Some(Command::Ask(ask)) => return ask::run(&args, &ask).await,
        Some(Command::Daemon(command)) => return daemon::run(&args, command).await,
        Some(Command::Doctor { fix }) => return context().await?.doctor(fix).await,
        Some(Command::Rm { names }) => return context().await?.remove(names).await,
        Some(Command::Search { text }) => return context().await?.search(text.join(" ")).await,
        Some(Command::Generate(what)) => generate::run(what),
        Some(Command::Sessions { here }) => context().await?.sessions(here).await,
        Some(Command::Models) => context().await?.models().await,
        Some(Command::Trust) => context().await?.trust().await,
        Some(Command::Show(target)) => context().await?.show(target).await,
        Some(Command::Watch(target)) => context().await?.watch(target).await,
        Some(Command::Export(target)) => context().await?.export(target).await,
        Some(Command::Request(target)) => context().await?.request(target).await,
        Some(Command::Undo(target)) => context().await?.undo(target).await,
        Some(Command::Redo(target)) => context().await?.redo(target).await,
        Some(Command::Diff { target, turn }) => context().await?.diff(target, turn).await,
        Some(Command::Compact { target, focus }) => {
            context().await?.compact(target, focus.join(" ")).await
        }
        Some(Command::Fork { name, new, turns }) => context().await?.fork(name, new, turns).await,
        Some(Command::Rename { name, new }) => context().await?.rename(name, new).await,
        Some(Command::Cancel {
            target,
            turn,
            queued,
        }) => context().await?.cancel(target, turn, queued).await,
        Some(Command::Confirm { target, turn }) => context().await?.confirm(target, turn).await,
        Some(Command::Approve { pending, always }) => {
            context().await?.approve(pending, always).await
        }
        Some(Command::Deny { pending, reason }) => {
            context().await?.deny(pending, reason.join(" ")).await
        }
    }?;
    Ok(Exit::Success)
}

impl Context {
    async fn connect(args: &Args) -> Result<Self> {
        Ok(Self {
            daemon: Daemon::connect(args.remote_dir.clone()).await?,
            options: args.options.clone(),
            json: args.json,
        })
    }

    fn caller(&self) -> Option<Caller> {
        Some(self.daemon.caller(&self.options.overrides()))
    }

    async fn name(&self, target: Target) -> Result<String> {
        match (
            target.name,
            named_session(&self.daemon, &self.options).await?,
        ) {
            (Some(name), None) | (None, Some(name)) => Ok(name),
            (Some(name), Some(_)) => bail!(UsageError(format!(
                "`{name}` names a session, and so does a flag; give only one of them"
            ))),
            (None, None) => bail!(UsageError(
                "name a session, or pass -c for the latest one of this directory".into()
            )),
        }
    }

    /// Says what was done, to a script or to a person.
    fn report(&self, document: &Value, text: &str) -> Result<()> {
        match self.json {
            true => output::json(document),
            false => output::line(text),
        }
    }
}
