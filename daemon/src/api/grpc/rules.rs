//! Lists and revokes the rules of a directory, or of a session and its directory.

use std::{path::PathBuf, sync::Arc};

use mm_proto::v1::{self as pb, RuleOrigin};

use super::inbound::{Caller, text};
use crate::{
    agent::Services,
    core::error::{Error, Result},
    session::{Session, Sessions},
};

pub struct Rules<'a> {
    services: &'a Services,
    session: Option<Arc<Session>>,
    directory: PathBuf,
    caller: Caller,
}

impl<'a> Rules<'a> {
    pub fn of(sessions: &'a Arc<Sessions>, session: String, caller: Caller) -> Result<Self> {
        let session = text(session).map(|name| sessions.open(&name)).transpose()?;
        let directory = match &session {
            Some(session) => session.log().directory().into(),
            None => caller.directory()?,
        };
        Ok(Self {
            services: &sessions.services,
            session,
            directory,
            caller,
        })
    }

    pub fn list(&self) -> Result<Vec<pb::Rule>> {
        let mut rules = self.granted()?;
        rules.extend(described(self.configured()?, RuleOrigin::Settings));
        Ok(rules)
    }

    pub async fn revoke(&self, rules: Vec<String>) -> Result<()> {
        let granted = self.granted()?;
        if let Some(rule) = rules
            .iter()
            .find(|rule| granted.iter().all(|it| it.text != **rule))
        {
            return Err(match self.configured()?.contains(rule) {
                true => Error::Blocked(format!(
                    "{rule} is in the `allow` setting: take it out there"
                )),
                false => Error::NotFound(format!("no approval has added the rule {rule}")),
            });
        }
        self.services
            .change_project_rules(&self.directory, &rules, &[])?;
        match &self.session {
            Some(session) => session.revoke(rules).await,
            None => Ok(()),
        }
    }

    fn granted(&self) -> Result<Vec<pb::Rule>> {
        let always = self.services.project_rules(&self.directory)?;
        let own = self.session.as_ref().map(|it| it.log().granted_rules());
        let own = described(own.unwrap_or_default(), RuleOrigin::Session);
        Ok(described(always, RuleOrigin::Project).chain(own).collect())
    }

    fn configured(&self) -> Result<Vec<String>> {
        let Caller {
            environment,
            choice,
            ..
        } = &self.caller;
        let settings = match &self.session {
            Some(session) => session.workspace().settings(environment)?,
            None => self
                .services
                .settings(environment, &self.directory, choice)?,
        };
        Ok(settings.allow)
    }
}

fn described(rules: Vec<String>, origin: RuleOrigin) -> impl Iterator<Item = pb::Rule> {
    let origin = origin.into();
    rules.into_iter().map(move |text| pb::Rule { text, origin })
}
