//! `mm jobs`.

use anyhow::Result;
use serde_json::json;

use super::context::Context;
use crate::{
    args::Target,
    json,
    output::{self, note},
    session::jobs,
};

impl Context {
    pub async fn jobs(&self, target: Target, stop: Option<String>) -> Result<()> {
        let session = self.session(target).await?;
        if let Some(named) = stop {
            let ids = session.stop_jobs(&named).await?;
            return self.report(&json!({"stopped": ids}), &jobs::stopped(&ids));
        }
        let listed = session.jobs().await?;
        if self.json {
            let documents = listed.iter().map(|it| {
                let started = json::time(it.start_time_ms).to_string();
                json!({"id": it.id, "command": it.command, "started": started, "ports": it.ports})
            });
            output::json(&documents.collect())
        } else if listed.is_empty() {
            note("nothing runs in the background");
            Ok(())
        } else {
            output::table(
                ["ID", "AGE", "PORTS", "COMMAND"],
                listed.iter().map(jobs::row),
            )
        }
    }
}
