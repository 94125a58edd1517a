//! The table of slash commands, and how a line that the user enters finds its way into it.

use anyhow::{Result, ensure};
use futures_util::{FutureExt, TryFutureExt};

use super::{jobs, mcp, model, permissions, questions, reports, rewind, session};
use crate::{
    args::Options,
    chat::{Chat, Effect, Lane, then},
    daemon::explain,
    render::diff,
    session::{SessionCall, SessionHandle},
};
use Run::{Anywhere, AtPrompt};

pub struct SlashCommand {
    pub name: &'static str,
    /// How help writes the argument: in brackets if it is optional, empty if there is none.
    pub argument: &'static str,
    pub summary: &'static str,
    pub run: Run,
    /// For a command `AtPrompt` that editors offer in another form.
    editor_form: Option<InEditor>,
}

/// What a command does in an editor, which has no pickers.
#[derive(Clone, Copy)]
pub enum InEditor {
    Call(SessionCall<Shown>),
    /// Starts a turn, and returns its number.
    Ask(SessionCall<u64>),
    /// Changes how the next questions run, and says so.
    Set(fn(&mut Options, &str) -> String),
}

#[derive(Clone, Copy)]
pub enum Run {
    AtPrompt(fn(&mut Chat, &str) -> Result<()>),
    /// A command that needs only the session, which editors offer too, and its label while it runs.
    Anywhere(&'static str, SessionCall<Shown>),
}

/// What a command has to show, beside the events that it wrote.
pub enum Shown {
    Nothing,
    Text(&'static str),
    /// Text that is not Markdown, such as a list of rules.
    Verbatim(String),
    Diff(String),
}

#[rustfmt::skip]
pub const COMMANDS: &[SlashCommand] = &[
    row("help", "", "List commands and keys", AtPrompt(help)),
    row("model", "[NAME]", "Switch to another model or profile", AtPrompt(model::choose)),
    row("mode", "[MODE]", "Choose what runs without asking", AtPrompt(questions::mode)),
    row("go", "[MODE]", "Leave plan mode and carry out the plan", AtPrompt(questions::go)),
    row("permissions", "[revoke N]", "List rules, or revoke one",
        Anywhere("Listing rules", |session, words| permissions::run(session, words).map_ok(Shown::Verbatim).boxed())),
    row("think", "[LEVEL]", "Set reasoning: off, on, low, medium, high", AtPrompt(questions::think)),
    row("now", "", "End the reasoning and answer now", AtPrompt(questions::now)),
    row("new", "[NAME]", "Start a new session", AtPrompt(session::new)),
    row("clear", "", "Start a new session on an empty screen", AtPrompt(session::clear)),
    row("resume", "[NAME]", "Open another session", AtPrompt(session::resume)),
    row("rewind", "[COUNT] [keep]", "Go back to before an earlier question", AtPrompt(rewind::at_prompt))
        .or(InEditor::Call(|session, words| rewind::by_count(session, words).map_ok(nothing).boxed())),
    row("retry", "", "Replace the last answer", AtPrompt(rewind::retry))
        .or(InEditor::Ask(|session, _| session.retry().boxed())),
    row("until", "[COMMAND|off]", "Work until this command passes", AtPrompt(questions::until))
        .or(InEditor::Set(questions::set_until)),
    row("copy", "", "Copy the last answer", AtPrompt(questions::copy)),
    row("diff", "", "Show the latest turn's changes",
        Anywhere("Comparing", |session, _| changes(session).boxed())),
    row("undo", "", "Undo the latest turn's changes",
        Anywhere("Undoing", |session, _| session.undo().map_ok(nothing).boxed())),
    row("redo", "", "Take back the latest undo",
        Anywhere("Redoing", |session, _| session.redo().map_ok(nothing).boxed())),
    row("compact", "[FOCUS]", "Summarise the older turns now",
        Anywhere("Compacting", |session, focus| session.compact(focus).map_ok(nothing).boxed())),
    row("context", "", "Show what fills the window", AtPrompt(session::context)),
    row("mcp", "", "Show each MCP server's state and cost",
        Anywhere("Asking the servers", |session, _| mcp::report(session).map_ok(Shown::Verbatim).boxed())),
    row("jobs", "[stop ID]", "List background jobs, or stop one",
        Anywhere("Looking at jobs", |session, words| jobs::run(session, words).map_ok(Shown::Verbatim).boxed())),
    row("fork", "[NAME]", "Go on in a copy of this session", AtPrompt(session::fork)),
    row("rename", "NAME", "Name this session", AtPrompt(session::rename)),
    row("export", "[FILE]", "Save the session as Markdown or .json", AtPrompt(session::export)),
    row("steer", "TEXT", "Add a message to the running turn", AtPrompt(questions::steer)),
    row("withdraw", "[N]", "Take a question out of the queue", AtPrompt(questions::withdraw)),
    row("confirm", "[N]", "Run questions held since a restart", AtPrompt(questions::confirm)),
    row("reload", "", "Adopt new tools and system prompt", AtPrompt(model::reload)),
    row("quit", "", "Leave; a running turn goes on", AtPrompt(quit)),
];

type Text = &'static str;

const fn row(name: Text, argument: Text, summary: Text, run: Run) -> SlashCommand {
    SlashCommand {
        name,
        argument,
        summary,
        run,
        editor_form: None,
    }
}

impl SlashCommand {
    const fn or(mut self, in_editor: InEditor) -> Self {
        self.editor_form = Some(in_editor);
        self
    }

    pub fn in_editor(&self) -> Option<InEditor> {
        match self.run {
            Anywhere(_, call) => Some(InEditor::Call(call)),
            AtPrompt(_) => self.editor_form,
        }
    }

    pub fn needs_argument(&self) -> bool {
        self.argument.starts_with(char::is_alphabetic)
    }

    pub fn check(&self, given: &str) -> Result<()> {
        let Self { name, argument, .. } = self;
        match given {
            "" => ensure!(!self.needs_argument(), "Usage: /{name} {argument}"),
            _ => ensure!(!argument.is_empty(), "/{name} takes no argument."),
        }
        Ok(())
    }
}

/// The name and the argument, if `line` has the form of a slash command.
fn split(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    // A question may well start with a path such as /etc/hosts.
    (!name.contains(['/', '.'])).then_some((name, argument.trim()))
}

/// The built-in command that `line` names, and its argument.
pub fn find(line: &str) -> Option<(&'static SlashCommand, &str)> {
    let (name, argument) = split(line)?;
    let name = if name == "exit" { "quit" } else { name };
    let found = COMMANDS
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(name));
    Some((found?, argument))
}

/// Acts on what the user has entered: an answer to an approval, a command or a question.
pub fn submit(chat: &mut Chat, line: &str) {
    if let Some((decision, reason)) = chat.as_answer(line) {
        chat.answer(decision, reason);
    } else if !line.trim().is_empty() {
        chat.enter(line, |chat, line| {
            if let Err(error) = run(chat, line) {
                chat.complain(&explain(error));
            }
        });
    }
}

fn run(chat: &mut Chat, line: &str) -> Result<()> {
    if let Some(shell) = line.trim().strip_prefix('!').map(str::trim) {
        ensure!(!shell.is_empty(), "Usage: !COMMAND");
        let call: SessionCall<_> = |it, shell| it.run_command(shell).map_ok(nothing).boxed();
        start(chat, format!("Running {shell}"), call, shell);
    } else if let Some((command, argument)) = find(line) {
        if is_custom(chat, command.name) {
            let name = command.name;
            chat.say(&format!(
                "/{name} is built in. Rename your own command to use that one."
            ));
        }
        command.check(argument)?;
        match command.run {
            AtPrompt(run) => run(chat, argument)?,
            Anywhere(label, call) => start(chat, label.into(), call, argument),
        }
    } else if let Some((name, _)) = split(line).filter(|(name, _)| !is_custom(chat, name)) {
        look_up(chat, name.into(), line.trim().into());
    } else {
        // A custom command is a question too, which the daemon expands.
        chat.ask(line, false);
    }
    Ok(())
}

fn start(chat: &mut Chat, label: String, call: SessionCall<Shown>, argument: &str) {
    let shown = chat.client.run(call, argument).map_ok(|shown| {
        then(|chat| match shown {
            Shown::Nothing => {}
            Shown::Text(text) => chat.say(text),
            Shown::Verbatim(text) => chat.say(&text),
            Shown::Diff(text) => chat.transcript.block(diff::lines(&text)),
        })
    });
    chat.pending.push(Lane::Command(label), shown);
}

fn is_custom(chat: &Chat, name: &str) -> bool {
    chat.custom_commands.iter().any(|it| it.name == name)
}

/// A custom command's file may be newer than the prompt's list.
fn look_up(chat: &mut Chat, name: String, line: String) {
    let listed = then(move |chat| {
        if is_custom(chat, &name) {
            return chat.ask(&line, false);
        }
        chat.complain(&format!("There is no command /{name}. /help lists them."));
        if line.contains(char::is_whitespace) {
            chat.effects.push(Effect::GiveBack(line));
        }
    });
    chat.list_commands(Lane::Command("Looking for the command".into()), listed);
}

fn help(chat: &mut Chat, _: &str) -> Result<()> {
    let built_in = COMMANDS.iter();
    let built_in = built_in.map(|it| (format!("/{} {}", it.name, it.argument), it.summary));
    let custom = chat.custom_commands.iter();
    let custom = custom.map(|it| (format!("/{}", it.name), it.description.as_str()));
    let lines = reports::help(built_in.chain(custom), chat.transcript.frame.columns);
    chat.transcript.block(lines);
    Ok(())
}

async fn changes(session: &SessionHandle) -> Result<Shown> {
    Ok(match session.diff(0, false).await?.diff {
        diff if diff.is_empty() => Shown::Text("No turn has changed a file."),
        diff => Shown::Diff(diff),
    })
}

fn nothing<T>(_: T) -> Shown {
    Shown::Nothing
}

fn quit(chat: &mut Chat, _: &str) -> Result<()> {
    chat.effects.push(Effect::Quit);
    Ok(())
}
