//! The commands that go back: `/rewind` and `/retry`.

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use mm_proto::v1::{RewindPoint, RewindResponse};

use crate::{
    chat::{Chat, Effect, Lane, Then, then},
    render::{menu::Choice, usage::plural},
    session::{Back, SessionHandle},
};

/// Without words it offers the questions to pick from.
pub fn at_prompt(chat: &mut Chat, words: &str) -> Result<()> {
    if words.is_empty() {
        offer_questions(chat);
    } else {
        let (back, keep_files) = parse(words)?;
        go_back(chat, back, keep_files);
    }
    Ok(())
}

pub async fn by_count(session: &SessionHandle, words: &str) -> Result<RewindResponse> {
    let (back, keep_files) = parse(words)?;
    session.rewind(back, keep_files).await
}

pub fn retry(chat: &mut Chat, _: &str) -> Result<()> {
    chat.start_turn(String::new(), async |session| session.retry().await);
    Ok(())
}

/// How far to go back, and whether the files stay as they are.
fn parse(words: &str) -> Result<(Back, bool)> {
    let (mut count, mut keep_files) = (1, false);
    for word in words.split_whitespace() {
        match &*word.to_lowercase() {
            "keep" | "--keep-files" => keep_files = true,
            word => {
                let number = word.parse().ok().filter(|&it| it > 0);
                count = number.context("Usage: /rewind [COUNT] [keep]")?;
            }
        }
    }
    Ok((Back::By(count), keep_files))
}

fn offer_questions(chat: &mut Chat) {
    chat.call(Lane::Command("Listing questions".into()), async |session| {
        let points = session.rewind_points().await?;
        ensure!(!points.is_empty(), "There is no question to go back to.");
        let choices = points.into_iter().zip(1..).map(choice);
        Ok(then(|chat| {
            chat.offer("Go back to before which question?", choices);
        }))
    });
}

fn choice((point, count): (RewindPoint, usize)) -> Choice<Then> {
    let back = Back::Before(point.turn);
    let detail = format!("{} back", plural(count, "turn"));
    let picked = match point.has_changes {
        true => then(move |chat| ask_about_files(chat, back)),
        false => then(move |chat| go_back(chat, back, false)),
    };
    Choice::new(&point.question.unwrap_or_default().text, &detail, picked)
}

fn ask_about_files(chat: &mut Chat, back: Back) {
    let choice = |label, detail, keep_files| {
        Choice::new(
            label,
            detail,
            then(move |chat| go_back(chat, back, keep_files)),
        )
    };
    let choices = [
        choice("Take the files back too", "/redo returns them", false),
        choice("Keep the files as they are", "", true),
    ];
    chat.offer("Files have changed since that question.", choices);
}

fn go_back(chat: &mut Chat, back: Back, keep_files: bool) {
    let handle = chat.client.handle.clone();
    let call = async move { handle.rewind(back, keep_files).await };
    let done = chat.client.shown(call).map(|reply| {
        let question = reply?
            .rewound
            .and_then(|it| it.question)
            .unwrap_or_default();
        Ok(then(|chat| {
            chat.effects.push(Effect::GiveBack(question.text));
        }))
    });
    chat.pending.push(Lane::Command("Going back".into()), done);
}
