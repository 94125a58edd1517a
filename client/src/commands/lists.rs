//! `mm sessions`, `mm search` and `mm models`.

use anyhow::Result;
use jiff::Timestamp;
use mm_proto::v1::{ListModelsRequest, ListSessionsRequest, SearchSessionsRequest, Session};
use serde_json::{Value, json};

use super::Context;
use crate::{
    exit::Exit,
    home, json,
    output::{self, note},
    render::usage,
};

impl Context {
    pub async fn sessions(&self, here: bool) -> Result<()> {
        let directory = if here { self.daemon.directory() } else { "" };
        let request = ListSessionsRequest {
            directory: directory.into(),
            limit: 0,
        };
        let sessions = self
            .daemon
            .rpc()
            .list_sessions(request)
            .await?
            .into_inner()
            .sessions;
        if self.json {
            return output::json(&sessions.iter().map(json::session).collect());
        }
        if sessions.is_empty() {
            note("no sessions yet");
            return Ok(());
        }
        let rows = sessions.into_iter().map(|session| {
            let (state, used) = (json::state(&session).replace('_', " "), last_used(&session));
            [
                session.name,
                state,
                used,
                home::with_tilde(&session.directory),
                session.title,
            ]
        });
        output::table(["NAME", "STATE", "USED", "DIRECTORY", "TITLE"], rows)
    }

    /// Like grep, it fails if nothing matches.
    pub async fn search(&self, text: String) -> Result<Exit> {
        let request = SearchSessionsRequest { text };
        let matches = self
            .daemon
            .rpc()
            .search_sessions(request)
            .await?
            .into_inner()
            .matches;
        let exit = if matches.is_empty() {
            Exit::Failed
        } else {
            Exit::Success
        };
        let matches = matches
            .into_iter()
            .map(|it| (it.session.unwrap_or_default(), it.event, it.excerpt));
        if self.json {
            let documents = matches.map(|(session, event, excerpt)| {
                json!({"session": json::session(&session), "event": event, "excerpt": excerpt})
            });
            output::json(&documents.collect())?;
        } else if exit == Exit::Failed {
            note("no session holds that text");
        } else {
            let rows = matches
                .map(|(session, _, excerpt)| [session.name.clone(), last_used(&session), excerpt]);
            output::table(["NAME", "USED", "MATCH"], rows)?;
        }
        Ok(exit)
    }

    pub async fn models(&self) -> Result<()> {
        let request = ListModelsRequest {
            caller: self.caller(),
        };
        let reply = self.daemon.rpc().list_models(request).await?.into_inner();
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
            let window = if it.window > 0 {
                usage::window(it.window)
            } else {
                "?".into()
            };
            let loaded = if it.loaded { "yes" } else { "no" };
            [
                it.model,
                loaded.into(),
                window,
                it.provider,
                it.base_url,
                it.profile,
            ]
        });
        output::table(
            ["MODEL", "LOADED", "WINDOW", "PROVIDER", "URL", "PROFILE"],
            rows,
        )
    }
}

fn last_used(session: &Session) -> String {
    let age = Timestamp::now().duration_since(json::time(session.update_time_ms));
    let mut words = usage::duration(age.as_secs().try_into().unwrap_or(0));
    words.truncate(words.find(' ').unwrap_or(words.len()));
    words + " ago"
}
