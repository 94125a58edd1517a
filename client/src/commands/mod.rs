//! Runs the command that the arguments name.

mod ask;
mod context;
mod daemon;
mod downloads;
mod engine;
mod first_run;
mod generate;
mod jobs;
mod lists;
mod manage;
mod permissions;
mod setup;
mod transcript;
mod tune;
mod turns;

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use mm_proto::v1::Decision;

use self::context::Context;
use crate::{
    acp,
    args::{Args, Ask, Command, ModelsCommand},
    exit::{Exit, UsageError},
    prompt,
};

pub async fn run(mut args: Args) -> Result<Exit> {
    let question = std::mem::take(&mut args.question);
    let is_script = args.json || !io::stdin().is_terminal() || !io::stdout().is_terminal();
    let command = match is_script && !question.is_empty() {
        true => Some(Command::Ask(Ask {
            question: question.clone(),
            ..Ask::default()
        })),
        false => args.command.take(),
    };
    // Not every command needs a daemon, and `ask` reports a failure to reach one in its own way.
    let context = async || Context::connect(&args).await;
    let Some(command) = command else {
        if args.json {
            bail!(UsageError(
                "--json needs a command, such as `mm ask`".into()
            ));
        }
        let daemon = context().await?.daemon;
        first_run::offer(&daemon).await?;
        return prompt::run(daemon, &question.join(" ")).await;
    };
    match command {
        Command::Acp => acp::serve(context().await?.daemon).await,
        Command::Ask(ask) => return ask::run(&args, &ask).await,
        Command::Daemon(command) => return daemon::run(&args, command).await,
        Command::Doctor { fix } => return context().await?.doctor(fix).await,
        Command::Rm { names } => return context().await?.remove(names).await,
        Command::Search { text } => return context().await?.search(text.join(" ")).await,
        Command::Generate(what) => generate::run(what),
        Command::Sessions { here } => context().await?.sessions(here).await,
        Command::Setup { yes, no_tune } => context().await?.setup(yes, !no_tune).await,
        Command::Models { command } => match command {
            None => context().await?.models().await,
            Some(ModelsCommand::Pull { name }) => context().await?.pull_model(name).await,
            Some(ModelsCommand::Rm { name }) => context().await?.remove_model(name).await,
        },
        Command::Engine(command) => context().await?.engine(command).await,
        Command::Mode { to, target } => context().await?.set_mode(target, to).await,
        Command::Permissions { command } => context().await?.permissions(command).await,
        Command::Jobs { target, stop } => context().await?.jobs(target, stop).await,
        Command::Trust => context().await?.trust().await,
        Command::Show(target) => context().await?.show(target).await,
        Command::Watch(target) => context().await?.watch(target).await,
        Command::Export(target) => context().await?.export(target).await,
        Command::Request(target) => context().await?.request(target).await,
        Command::Undo(target) => context().await?.undo(target).await,
        Command::Redo(target) => context().await?.redo(target).await,
        Command::Rewind {
            target,
            turns,
            keep_files,
        } => context().await?.rewind(target, turns, keep_files).await,
        Command::Diff { target, turn } => context().await?.diff(target, turn).await,
        Command::Compact { target, focus } => {
            context().await?.compact(target, &focus.join(" ")).await
        }
        Command::Fork { name, new, turns } => context().await?.fork(&name, &new, turns).await,
        Command::Rename { name, new } => context().await?.rename(&name, &new).await,
        Command::Cancel {
            target,
            turn,
            queued,
        } => context().await?.cancel(target, turn, queued).await,
        Command::Confirm { target, turn } => context().await?.confirm(target, turn).await,
        Command::Approve {
            pending,
            always,
            for_session,
        } => {
            let decision = match (always, for_session) {
                (true, _) => Decision::Always,
                (_, true) => Decision::Session,
                _ => Decision::Once,
            };
            context().await?.decide(pending, decision, "").await
        }
        Command::Deny { pending, reason } => {
            let reason = reason.join(" ");
            context()
                .await?
                .decide(pending, Decision::Deny, &reason)
                .await
        }
    }?;
    Ok(Exit::Success)
}
