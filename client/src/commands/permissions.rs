//! `mm permissions` and `mm mode`.

use anyhow::{Result, ensure};
use serde_json::json;

use super::context::Context;
use crate::{
    args::{ModeArg, PermissionsCommand, Target},
    json,
    output::{self, note},
    session::{SessionHandle, open::name_from_flags, rules},
};

impl Context {
    pub async fn set_mode(&self, target: Target, mode: ModeArg) -> Result<()> {
        let handle = self.session(target).await?;
        let session = handle.get().await?;
        let (name, word) = (session.name, mode.name());
        ensure!(
            session.turn > 0,
            "no turn of {name} is running; give the next question --mode {word}"
        );
        handle.set_mode(mode).await?;
        self.report(
            &json!({"mode": word}),
            &format!("The turn goes on in {word} mode."),
        )
    }

    pub async fn permissions(&self, command: Option<PermissionsCommand>) -> Result<()> {
        let name = name_from_flags(&self.daemon).await?.unwrap_or_default();
        let handle = SessionHandle::new(&self.daemon, &name);
        if let Some(PermissionsCommand::Revoke { rules: named }) = command {
            let revoked = handle.revoke(&named).await?;
            return self.report(&json!({"revoked": revoked}), &rules::revoked(&revoked));
        }
        let listed = handle.rules().await?;
        if self.json {
            let documents = listed.iter().map(
                |it| json!({"rule": it.text, "origin": json::word(it.origin().as_str_name())}),
            );
            output::json(&documents.collect())
        } else if listed.is_empty() {
            note("no rules here");
            Ok(())
        } else {
            output::table(["#", "HOLDS", "RULE"], rules::rows(&listed))
        }
    }
}
