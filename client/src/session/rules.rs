//! Lists and revokes rules. A handle with an empty id stands for the client's directory.

use anyhow::{Context, Result};
use mm_proto::v1::{self as pb, Rule, RuleOrigin};

use super::handle::SessionHandle;
use crate::render::{menu, safe};

impl SessionHandle {
    pub async fn rules(&self) -> Result<Vec<Rule>> {
        let (session, caller) = self.address();
        let request = pb::ListRulesRequest { session, caller };
        Ok(self
            .daemon
            .rpc()
            .list_rules(request)
            .await?
            .into_inner()
            .rules)
    }

    /// Each of `named` is a rule, its number in the list, or `all`. Returns the rules.
    pub async fn revoke(&self, named: &[String]) -> Result<Vec<String>> {
        let listed = self.rules().await?;
        let mut rules = Vec::new();
        for name in named.iter().map(|name| name.trim()) {
            if name == "all" {
                let granted = listed
                    .iter()
                    .filter(|it| it.origin() != RuleOrigin::Settings);
                rules.extend(granted.map(|it| it.text.clone()));
            } else if name.parse::<usize>().is_ok() {
                let index = menu::index(name, &listed);
                let index = index.with_context(|| format!("the list has no rule {name}"))?;
                rules.push(listed[index].text.clone());
            } else {
                rules.push(name.into());
            }
        }
        let (session, caller) = self.address();
        let request = pb::RevokeRulesRequest {
            session,
            caller,
            rules: rules.clone(),
        };
        self.daemon.rpc().revoke_rules(request).await?;
        Ok(rules)
    }
}

/// Each rule's number, how long it holds, and its text.
pub fn rows(rules: &[Rule]) -> impl Iterator<Item = [String; 3]> {
    (1..).zip(rules).map(|(number, rule): (u32, _)| {
        let holds = match rule.origin() {
            RuleOrigin::Project => "always",
            RuleOrigin::Session => "session",
            RuleOrigin::Settings | RuleOrigin::Unspecified => "settings",
        };
        [
            number.to_string(),
            holds.into(),
            safe::visible(&rule.text).replace('\n', "\\n"),
        ]
    })
}

pub fn revoked(rules: &[String]) -> String {
    match rules {
        [] => "There was nothing to revoke.".into(),
        _ => format!("Revoked {}.", rules.join(", ")),
    }
}
