//! The rules that "always" has added, which are kept for each directory.

use std::path::Path;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::services::Services;
use crate::{core::error::Result, store::Memo};

/// Held from reading the rules to writing them, so that an approval cannot bring a revoked one back.
static EDITING: Mutex<()> = Mutex::new(());

#[derive(Default, Serialize, Deserialize)]
struct Allowed(Vec<String>);

impl Memo for Allowed {
    const KIND: &'static str = "allowed";
}

impl Services {
    pub fn project_rules(&self, directory: &Path) -> Result<Vec<String>> {
        let allowed: Option<Allowed> = self.store.recall(&directory.to_string_lossy())?;
        Ok(allowed.unwrap_or_default().0)
    }

    pub fn change_project_rules(
        &self,
        directory: &Path,
        removed: &[String],
        added: &[String],
    ) -> Result<()> {
        let _editing = tokio::task::block_in_place(|| EDITING.lock());
        let mut rules = self.project_rules(directory)?;
        rules.retain(|rule| !removed.contains(rule));
        rules.extend_from_slice(added);
        self.store
            .remember(&directory.to_string_lossy(), &Allowed(rules))
    }
}
