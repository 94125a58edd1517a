//! `mm sessions`, `mm search` and `mm models`.

use anyhow::Result;
use mm_proto::v1::{SearchSessionsRequest, Session};
use serde_json::{Value, json};

use super::context::Context;
use crate::{
    exit::Exit,
    home, json,
    output::{self, note},
    render::usage,
};

impl Context {
    pub async fn sessions(&self, here: bool) -> Result<()> {
        let directory = if here { self.daemon.directory() } else { "" };
        let sessions = self.daemon.sessions(directory, 0).await?;
        if self.json {
            return output::json(&sessions.iter().map(json::session).collect());
        }
        if sessions.is_empty() {
            note("no sessions yet");
            return Ok(());
        }
        let rows = sessions.into_iter().map(|session| {
            let (state, used) = (json::state(&session).replace('_', " "), last_used(&session));
            let directory = home::with_tilde(&session.directory);
            [session.name, state, used, directory, session.title]
        });
        output::table(["NAME", "STATE", "USED", "DIRECTORY", "TITLE"], rows)
    }

    /// Like grep, it fails if nothing matches.
    pub async fn search(&self, text: String) -> Result<Exit> {
        let request = SearchSessionsRequest { text };
        let reply = self.daemon.rpc().search_sessions(request).await?;
        let matches = reply.into_inner().matches.into_iter();
        let found = matches.len() > 0;
        let matches = matches.map(|it| (it.session.unwrap_or_default(), it.event, it.excerpt));
        if self.json {
            let documents = matches.map(|(session, event, excerpt)| {
                json!({"session": json::session(&session), "event": event, "excerpt": excerpt})
            });
            output::json(&documents.collect())?;
        } else if !found {
            note("no session holds that text");
        } else {
            let rows = matches
                .map(|(session, _, excerpt)| [session.name.clone(), last_used(&session), excerpt]);
            output::table(["NAME", "USED", "MATCH"], rows)?;
        }
        Ok(Exit::failed_if(!found))
    }

    pub async fn models(&self) -> Result<()> {
        let reply = self.daemon.models().await?;
        reply.problems.iter().for_each(|problem| note(problem));
        if self.json {
            let documents = reply.models.iter().map(|it| {
                json!({
                    "model": it.model,
                    "provider": it.provider,
                    "base_url": it.base_url,
                    "profile": it.profile,
                    "loaded": it.loaded,
                    "window": (it.window > 0).then_some(it.window),
                })
            });
            return output::json(&documents.collect::<Value>());
        }
        anyhow::ensure!(
            !reply.models.is_empty(),
            "found no models; `mm doctor` says where mm looks"
        );
        let rows = reply.models.into_iter().map(|it| {
            let window = (it.window > 0).then(|| usage::window(it.window));
            let window = window.unwrap_or("?".into());
            let loaded = if it.loaded { "yes" } else { "no" }.into();
            [
                it.model,
                loaded,
                window,
                it.provider,
                it.base_url,
                it.profile,
            ]
        });
        let heading = ["MODEL", "LOADED", "WINDOW", "PROVIDER", "URL", "PROFILE"];
        output::table(heading, rows)
    }
}

fn last_used(session: &Session) -> String {
    let mut words = usage::duration(usage::seconds_since(session.update_time_ms));
    words.truncate(words.find(' ').unwrap_or(words.len()));
    words + " ago"
}
