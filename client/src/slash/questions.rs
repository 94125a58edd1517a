//! The commands for questions: how the next ones run, the last one, and those in the queue.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::{
    args::{ModeArg, Options, Think},
    chat::{Chat, Effect, Lane, then},
    render::{
        menu::{self, Choice},
        safe,
    },
};

pub fn mode(chat: &mut Chat, name: &str) -> Result<()> {
    let set = |chat: &mut Chat, mode: ModeArg| {
        chat.set_mode(mode);
        chat.say(&format!("Your questions now run in {} mode.", mode.name()));
    };
    if name.is_empty() {
        let choices = ModeArg::value_variants().iter().map(|&mode| {
            let picked = then(move |chat| set(chat, mode));
            Choice::new(&mode.name(), &mode.help(), picked)
        });
        chat.offer("What runs without asking?", choices);
    } else {
        let mode = ModeArg::from_str(name, true).ok();
        set(
            chat,
            mode.context("The modes are ask, auto, full and plan.")?,
        );
    }
    Ok(())
}

pub fn go(chat: &mut Chat, name: &str) -> Result<()> {
    ensure!(chat.seen.has_question, "There is no plan yet.");
    let mode = match (name, chat.mode) {
        ("", ModeArg::Plan) => Some(ModeArg::Ask),
        ("", current) => Some(current),
        _ => ModeArg::from_str(name, true).ok(),
    };
    let mode = mode.filter(|&mode| mode != ModeArg::Plan);
    chat.set_mode(mode.context("Usage: /go [ask|auto|full]")?);
    chat.ask("Carry out the plan.", false);
    Ok(())
}

pub fn think(chat: &mut Chat, state: &str) -> Result<()> {
    let think = match state {
        "" if chat.options().think == Some(Think::Off) => Some(Think::On),
        "" => Some(Think::Off),
        _ => Think::from_str(state, true).ok(),
    };
    let chosen = think.context("Usage: /think [on|off|low|medium|high]")?;
    chat.say(&format!("Reasoning is {}.", chosen.name()));
    chat.options().think = think;
    Ok(())
}

pub fn now(chat: &mut Chat, _: &str) -> Result<()> {
    answer_now(chat);
    Ok(())
}

pub fn answer_now(chat: &mut Chat) {
    chat.call(Lane::Urgent, async |session| {
        let was_reasoning = session.answer_now().await?;
        Ok(then(move |chat| {
            if !was_reasoning {
                chat.say("The model is not reasoning.");
            }
        }))
    });
}

pub fn until(chat: &mut Chat, command: &str) -> Result<()> {
    let text = set_until(chat.options(), command);
    chat.say(&text);
    Ok(())
}

/// Returns what holds from now on, in words. An empty command changes nothing.
pub fn set_until(options: &mut Options, command: &str) -> String {
    match command {
        "" => {}
        _ if command.eq_ignore_ascii_case("off") => options.until = None,
        _ => options.until = Some(command.into()),
    }
    match &options.until {
        Some(command) => format!("Your next question is done only when `{command}` passes."),
        None => "No command has to pass. /until COMMAND sets one.".into(),
    }
}

pub fn copy(chat: &mut Chat, _: &str) -> Result<()> {
    let answer = chat.seen.last_answer.as_deref();
    let answer = answer.context("There is no answer to copy yet.")?;
    chat.effects.push(Effect::Copy(safe::text(answer.trim())));
    Ok(())
}

pub fn steer(chat: &mut Chat, text: &str) -> Result<()> {
    chat.ask(text, true);
    Ok(())
}

/// The turn at a place in the queue, counting from 1.
fn turn_at(chat: &Chat, place: &str) -> Result<u64> {
    let queue = &chat.client.session.queue;
    let turn = menu::index(place, queue).map(|index| queue[index].turn);
    turn.with_context(|| format!("The queue has no question {place}."))
}

pub fn withdraw(chat: &mut Chat, place: &str) -> Result<()> {
    let own = chat.client.last_queued();
    chat.cancel(match (place, chat.client.session.queue.as_slice()) {
        ("", []) => bail!("The queue is empty."),
        ("", [only]) => only.turn,
        ("", _) => own.context("Say which one, as in /withdraw 1.")?,
        _ => turn_at(chat, place)?,
    });
    Ok(())
}

pub fn confirm(chat: &mut Chat, place: &str) -> Result<()> {
    let queue = &chat.client.session.queue;
    ensure!(queue.iter().any(|it| it.held), "No question is held.");
    let turn = match place {
        "" => 0,
        _ => turn_at(chat, place)?,
    };
    chat.call(Lane::Urgent, async move |session| {
        session.confirm(turn).await.map(|()| then(|_| ()))
    });
    Ok(())
}
