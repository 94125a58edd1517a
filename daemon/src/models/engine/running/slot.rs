//! Moves a session between the server's slot and the saved caches.
//!
//! A recurrent or hybrid model cannot go back in what it has read, and a file keeps none of the
//! server's checkpoints. So what is saved is a strict prefix of whatever the session sends next.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{task::block_in_place, time::timeout};

use super::{launch::Launch, saved::SavedCaches};
use crate::{
    core::context::slices::MARKER,
    models::{cache::Resume, http::Endpoint},
};

/// A request first waits for the batch of one that was dropped, which takes a slow CPU this long.
const REQUEST_LIMIT: Duration = Duration::from_secs(40);

pub struct Slot<'a> {
    pub endpoint: &'a Endpoint,
    pub launch: &'a Launch,
    pub saved: &'a SavedCaches,
}

impl Slot<'_> {
    /// `limit` is for all saved caches together.
    pub async fn save(&self, session: &str, resume: Resume, limit: u64) -> Result<()> {
        // A server that is only busy answers this at once.
        let health = self.endpoint.route("health", "");
        ensure!(
            self.endpoint.look_up(&health, None).await.is_ok(),
            "the engine does not answer"
        );
        let text = match resume {
            Resume::Text(text) => text,
            Resume::Chat(body) => self.prefix_after(body).await?,
        };
        // White space may become one token with what follows it.
        let text = text.trim_end();
        let entry = self.saved.entry(session, &self.launch.cache_key);
        if text.is_empty() || block_in_place(|| self.saved.has(text, &self.launch.cache_key)) {
            return Ok(());
        }
        let read = self.read_exactly(text).await?;
        let bytes = self
            .launch
            .cache_bytes(read["tokens_evaluated"].as_u64().unwrap_or(0));
        ensure!(bytes <= limit, "it is larger than engine.cache_size");
        block_in_place(|| {
            entry.remove();
            self.saved.make_room(bytes, limit);
            ensure!(self.saved.disk_has_room(bytes), "the disk is nearly full");
            Ok(())
        })?;
        let route = format!(
            "slots/{}?action=save",
            read["id_slot"].as_u64().unwrap_or(0)
        );
        let written = self
            .post(&route, &json!({"filename": entry.file_name()}))
            .await;
        block_in_place(|| {
            let sealed = written.and_then(|_| Ok(entry.seal(text.into())?));
            self.saved.make_room(0, limit);
            sealed.inspect_err(|_| entry.remove())
        })
    }

    /// Loads the saved cache that best suits this prompt, if any does, and returns its text.
    pub async fn restore(&self, prompt: &str) -> Result<Option<String>> {
        let can_rewind = self.launch.model.header.can_rewind;
        let best = block_in_place(|| {
            self.saved
                .best_for(prompt, &self.launch.cache_key, can_rewind)
        });
        let Some((entry, text)) = best else {
            return Ok(None);
        };
        if !can_rewind {
            // b9222 keeps a slot's checkpoints through a restore, and would go back to another
            // session's state. Only reading afresh drops them.
            let afresh =
                json!({"prompt": ".", "cache_prompt": false, "n_predict": 1, "id_slot": 0});
            self.post("completion", &afresh).await?;
        }
        let file = json!({"filename": entry.file_name()});
        let restored = self.post("slots/0?action=restore", &file).await;
        restored.inspect_err(|_| block_in_place(|| entry.remove()))?;
        Ok(Some(text))
    }

    /// Leaves the slot holding this text and no more. The one token that is written is not kept.
    async fn read_exactly(&self, text: &str) -> Result<Value> {
        let read = async |text: &str| {
            let body = json!({"prompt": text, "cache_prompt": true, "n_predict": 1});
            self.post("completion", &body).await
        };
        if !self.launch.model.header.can_rewind {
            // b9222 aborts if its state or a checkpoint ends just where the prompt does. Reading
            // another ending first drops any such.
            let start = &text[..text.floor_char_boundary(text.len() - 1)];
            read(&format!("{start}\u{1}")).await?;
        }
        read(text).await
    }

    /// A chat that ends in an answer, rendered up to where the next result or question will go.
    async fn prefix_after(&self, mut body: Value) -> Result<String> {
        let messages = body["messages"]
            .as_array_mut()
            .context("it has no messages")?;
        let calls = messages
            .last()
            .and_then(|answer| answer["tool_calls"].as_array());
        let result =
            |call: &Value| json!({"role": "tool", "tool_call_id": call["id"], "content": MARKER});
        let mut next: Vec<_> = calls.into_iter().flatten().map(result).collect();
        if next.is_empty() {
            next.push(json!({"role": "user", "content": MARKER}));
        }
        messages.extend(next);
        let rendered = self.post("apply-template", &body).await?;
        let prefix = rendered["prompt"]
            .as_str()
            .and_then(|text| text.split_once(MARKER));
        Ok(prefix
            .context("the template leaves the next message out")?
            .0
            .into())
    }

    async fn post(&self, route: &str, body: &Value) -> Result<Value> {
        let url = self.endpoint.route(route, "");
        let reply = timeout(REQUEST_LIMIT, self.endpoint.post_json(&url, body)).await?;
        // The server's words may quote the prompt, which the log must not.
        reply.map_err(|failure| anyhow::anyhow!("/{route} failed with {}", failure.status()))
    }
}
