//! The prompt's own `/commands`, and `!command`.

mod model;
mod session;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use mm_proto::v1::{ConfirmRequest, Mode, QueuedQuestion};

use self::model::Target;
use super::{
    chat::{Chat, Effect},
    mentions,
    menu::{Choice, Picker},
    reports,
    work::then,
};
use crate::{
    args::{ModeArg, Think},
    daemon::explain,
};

pub struct Command {
    pub name: &'static str,
    /// In brackets if it is optional.
    pub argument: &'static str,
    pub summary: &'static str,
    run: fn(&mut Chat, &str) -> Result<()>,
}

const fn command(
    name: &'static str,
    argument: &'static str,
    summary: &'static str,
    run: fn(&mut Chat, &str) -> Result<()>,
) -> Command {
    Command {
        name,
        argument,
        summary,
        run,
    }
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("help", "", "List commands and keys", help),
    command("model", "[NAME]", "Switch to another model or profile", model::choose),
    command("mode", "[MODE]", "Choose what runs without asking", mode),
    command("think", "[on|off]", "Turn the model's reasoning on or off", think),
    command("new", "[NAME]", "Start a new session", session::new),
    command("resume", "[NAME]", "Open another session", session::resume),
    command("retry", "", "Ask the last question again", retry),
    command("copy", "", "Copy the last answer", copy),
    command("diff", "", "Show the latest turn's changes", session::diff),
    command("undo", "", "Undo the latest turn's changes", session::undo),
    command("redo", "", "Take back the latest undo", session::redo),
    command("compact", "[FOCUS]", "Summarise the older turns now", session::compact),
    command("context", "", "Show what fills the window", session::context),
    command("fork", "[NAME]", "Go on in a copy of this session", session::fork),
    command("rename", "NAME", "Name this session", session::rename),
    command("export", "[FILE]", "Save the session as Markdown or .json", session::export),
    command("steer", "TEXT", "Add a message to the running turn", steer),
    command("withdraw", "[N]", "Take a question out of the queue", withdraw),
    command("confirm", "[N]", "Run questions held since a restart", confirm),
    command("reload", "", "Adopt new tools and system prompt", model::reload),
    command("quit", "", "Leave; a running turn goes on", quit),
];

/// What picking a row of a list does.
#[derive(Clone)]
pub enum Action {
    Run(String),
    /// Open a session of the list, which has shown its directory.
    Resume(String),
    /// Say what a switch of model costs, and ask.
    Weigh(Target),
    Switch(Target),
    Nothing,
}

impl Chat {
    /// Runs `line` if it is a command. A custom command is a question, which the daemon expands.
    pub fn command(&mut self, line: &str) -> bool {
        let result = if let Some(shell) = line.strip_prefix('!') {
            session::shell(self, shell.trim())
        } else {
            let (word, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            // A question may well start with a path such as /etc/hosts.
            let Some(name) = word
                .strip_prefix('/')
                .filter(|name| !name.contains(['/', '.']))
            else {
                return false;
            };
            let name = if name == "exit" { "quit" } else { name };
            match COMMANDS
                .iter()
                .find(|command| command.name.eq_ignore_ascii_case(name))
            {
                Some(command) => command.call(self, argument.trim()),
                None => return self.custom(name, line),
            }
        };
        if let Err(error) = result {
            self.complain(&explain(error));
        }
        true
    }

    fn has_custom(&self, name: &str) -> bool {
        self.custom_commands
            .iter()
            .any(|command| command.name == name)
    }

    /// The command's file may be newer than our list, so an unknown name is looked up again.
    fn custom(&mut self, name: &str, line: &str) -> bool {
        if self.has_custom(name) {
            return false;
        }
        let (name, line, listed) = (name.to_owned(), line.to_owned(), self.list_commands());
        self.work.command("Looking for the command", async move {
            let update = listed.await?;
            then(move |chat| {
                update(chat);
                if chat.has_custom(&name) {
                    return chat.ask(&line, mentions::attachments(&line), false);
                }
                chat.complain(&format!("There is no command /{name}. /help lists them."));
                if line.contains(char::is_whitespace) {
                    chat.effects.push(Effect::GiveBack(line));
                }
            })
        });
        true
    }

    pub fn act(&mut self, action: Action) {
        match action {
            Action::Run(line) => self.submit(&line),
            Action::Resume(id) => session::open_other(self, id, true),
            Action::Weigh(target) => model::weigh(self, target),
            Action::Switch(target) => model::switch(self, target),
            Action::Nothing => {}
        }
    }

    pub fn set_mode(&mut self, mode: ModeArg) {
        self.options.mode = Some(mode);
        self.mode = self.options.overrides().mode();
    }

    /// Full is never a key press away.
    pub fn toggle_mode(&mut self) {
        self.set_mode(if self.mode == Mode::Ask {
            ModeArg::Auto
        } else {
            ModeArg::Ask
        });
    }
}

impl Command {
    pub fn needs_argument(&self) -> bool {
        self.argument.starts_with(char::is_alphabetic)
    }

    fn call(&self, chat: &mut Chat, argument: &str) -> Result<()> {
        let name = self.name;
        ensure!(
            argument.is_empty() || !self.argument.is_empty(),
            "/{name} takes no argument."
        );
        ensure!(
            !argument.is_empty() || !self.needs_argument(),
            "Usage: /{name} {}",
            self.argument
        );
        (self.run)(chat, argument)
    }
}

fn help(chat: &mut Chat, _: &str) -> Result<()> {
    let lines = reports::help(&chat.custom_commands, chat.transcript.frame.columns);
    chat.transcript.block(lines);
    Ok(())
}

fn mode(chat: &mut Chat, name: &str) -> Result<()> {
    if name.is_empty() {
        let modes = ModeArg::value_variants()
            .iter()
            .filter_map(ValueEnum::to_possible_value);
        let choices = modes.map(|mode| {
            let help = mode.get_help().map(ToString::to_string).unwrap_or_default();
            Choice::new(
                mode.get_name(),
                &help,
                Action::Run(format!("/mode {}", mode.get_name())),
            )
        });
        chat.effects.push(Effect::Pick(Picker::new(
            "What runs without asking?",
            choices,
        )));
        return Ok(());
    }
    chat.set_mode(
        ModeArg::from_str(name, true)
            .ok()
            .context("The modes are ask, auto and full.")?,
    );
    chat.say(&format!(
        "Your next questions run in {} mode.",
        name.to_lowercase()
    ));
    Ok(())
}

fn think(chat: &mut Chat, state: &str) -> Result<()> {
    let think = match state {
        "" if chat.options.think == Some(Think::Off) => Think::On,
        "" => Think::Off,
        _ => Think::from_str(state, true)
            .ok()
            .context("Usage: /think [on|off]")?,
    };
    chat.options.think = Some(think);
    chat.say(if think == Think::On {
        "Reasoning is on."
    } else {
        "Reasoning is off."
    });
    Ok(())
}

fn retry(chat: &mut Chat, _: &str) -> Result<()> {
    let question = chat
        .seen
        .last_question
        .clone()
        .context("Nothing has been asked yet.")?;
    // The text may have come through a pipe, where `@path` attaches nothing.
    let mut attachments = mentions::attachments(&question.text);
    attachments.retain(|it| question.attachments.contains(&it.name));
    let is_lost = |name: &&String| attachments.iter().all(|it| it.name != **name);
    if let Some(name) = question.attachments.iter().find(is_lost) {
        bail!("The last question came with {name}, which /retry cannot attach again.");
    }
    chat.ask(&question.text, attachments, false);
    Ok(())
}

fn copy(chat: &mut Chat, _: &str) -> Result<()> {
    let answer = chat
        .seen
        .last_answer
        .as_deref()
        .context("There is no answer to copy yet.")?;
    chat.effects
        .push(Effect::Copy(crate::render::safe::text(answer.trim())));
    Ok(())
}

fn steer(chat: &mut Chat, text: &str) -> Result<()> {
    chat.ask(text, mentions::attachments(text), true);
    Ok(())
}

/// The question at a place in the queue, counting from 1.
fn queued<'a>(chat: &'a Chat, place: &str) -> Result<&'a QueuedQuestion> {
    let index = place
        .parse::<usize>()
        .ok()
        .and_then(|place| place.checked_sub(1));
    let question = index.and_then(|index| chat.session.queue.get(index));
    question.with_context(|| format!("The queue has no question {place}."))
}

fn withdraw(chat: &mut Chat, place: &str) -> Result<()> {
    let queue = &chat.session.queue;
    let question = match (place, queue.as_slice()) {
        ("", []) => bail!("The queue is empty."),
        ("", [only]) => only,
        ("", _) => {
            let own = queue.iter().rfind(|queued| chat.owns(queued.turn));
            own.context("Say which one, as in /withdraw 1.")?
        }
        _ => queued(chat, place)?,
    };
    chat.cancel(question.turn);
    Ok(())
}

fn confirm(chat: &mut Chat, place: &str) -> Result<()> {
    ensure!(
        chat.session.queue.iter().any(|queued| queued.held),
        "No question is held."
    );
    let request = ConfirmRequest {
        session: chat.session.id.clone(),
        caller: chat.caller(),
        turn: if place.is_empty() {
            0
        } else {
            queued(chat, place)?.turn
        },
        can_approve: chat.attended,
    };
    let mut rpc = chat.daemon.rpc();
    chat.work.urgent(async move {
        rpc.confirm(request).await?;
        then(|_| ())
    });
    Ok(())
}

fn quit(chat: &mut Chat, _: &str) -> Result<()> {
    chat.effects.push(Effect::Quit);
    Ok(())
}
