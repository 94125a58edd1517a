//! `/model` and `/reload`. Both cost the server its cache, so both say so first.

use anyhow::{Result, ensure};
use mm_proto::v1::{ModelChoice, Overrides, Severity, SwitchModelResponse};

use crate::{
    chat::{Chat, Lane, Then, then},
    render::{
        menu::Choice,
        usage::{count, window},
    },
    session::open::overrides_for,
};

pub fn choose(chat: &mut Chat, name: &str) -> Result<()> {
    let (name, current) = (name.to_owned(), chat.client.session.model.clone());
    chat.call(Lane::Command("Listing models".into()), async move |it| {
        let reply = it.daemon.models().await?;
        let (models, problems) = (reply.models, reply.problems.join("\n"));
        if !name.is_empty() {
            let by_profile = models.iter().find(|choice| choice.profile == name);
            let listed = by_profile.or(models.iter().find(|choice| choice.model == name));
            let unlisted = Overrides {
                model: name,
                ..Overrides::default()
            };
            let target = listed.map_or(unlisted, overrides_for);
            return Ok(then(|chat| ask_to_switch(chat, Some(target))));
        }
        ensure!(!models.is_empty(), "No server offers a model.\n{problems}");
        Ok(then(move |chat| {
            if !problems.is_empty() {
                chat.transcript.notice(Severity::Warning, &problems);
            }
            let choices = models.iter().map(|model| choice(model, &current));
            chat.offer("Switch to which model?", choices);
        }))
    });
    Ok(())
}

fn choice(choice: &ModelChoice, current: &str) -> Choice<Then> {
    let label = match choice.profile.as_str() {
        "" => choice.model.clone(),
        profile => format!("{profile}: {}", choice.model),
    };
    let details = [
        (choice.model == current).then(|| "in use".to_owned()),
        (choice.loaded && choice.model != current).then(|| "loaded".to_owned()),
        (choice.window > 0).then(|| window(choice.window)),
        Some(format!("{} at {}", choice.provider, choice.base_url)),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    let target = Some(overrides_for(choice));
    let picked = then(|chat| ask_to_switch(chat, target));
    Choice::new(&label, &details.join(" · "), picked)
}

pub fn reload(chat: &mut Chat, _: &str) -> Result<()> {
    ask_to_switch(chat, None);
    Ok(())
}

/// With no `target`, the session stays and adopts today's tools and system prompt.
fn ask_to_switch(chat: &mut Chat, target: Option<Overrides>) {
    chat.call(Lane::Command("Asking the server".into()), async |session| {
        let cost = session.switch_model(target.clone(), true).await?;
        Ok(then(move |chat| {
            if !chat.seen.has_question || !chat.attended {
                return switch(chat, target);
            }
            let verb = if target.is_some() { "Switch" } else { "Reload" };
            let go = Choice::new(verb, "", then(|chat| switch(chat, target)));
            let stay = Choice::new("Stay", "", then(|_| ()));
            chat.offer(&describe(&cost), [go, stay]);
        }))
    });
}

fn describe(cost: &SwitchModelResponse) -> String {
    let (model, tokens) = (&cost.model, count(cost.reread_tokens));
    let mut text = format!("{model} will read about {tokens} tokens again.");
    if cost.compacts {
        let window = window(cost.window);
        text += &format!(" Its window is {window}, so older turns are summarised first.");
    }
    text
}

fn switch(chat: &mut Chat, target: Option<Overrides>) {
    chat.call(Lane::Command("Switching".into()), async |session| {
        session.switch_model(target.clone(), false).await?;
        Ok(then(|chat| {
            match target {
                // The flags that chose the old model would make later calls switch back.
                Some(model) => chat.options().set_model(model),
                None => chat.say("The session has today's tools and system prompt."),
            }
            chat.list_commands(Lane::Urgent, then(|_| ()));
            chat.preread(String::new());
        }))
    });
}
