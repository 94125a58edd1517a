//! Opens a session for a client, creating it if need be.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{handle::Session, registry::Sessions};
use crate::{
    config::{Environment, McpServer, Settings},
    core::{choice::Choice, error::Error},
    files::path::repository,
    models::Unresolved,
    store::{Purpose, Row},
};

pub struct Opening {
    pub name: Option<String>,
    pub directory: PathBuf,
    pub environment: Environment,
    pub choice: Choice,
    /// Use this choice whenever no setting names a model.
    pub remember: bool,
    pub mcp: BTreeMap<String, McpServer>,
    /// `None` if a person opens it.
    pub purpose: Option<Purpose>,
}

impl Sessions {
    /// Creates nothing if the settings are wrong, or if the user has to pick a model first.
    pub async fn open_or_create(
        self: &Arc<Self>,
        opening: Opening,
    ) -> Result<(Arc<Session>, Settings), Unresolved> {
        if opening.purpose == Some(Purpose::Ephemeral) && opening.name.is_some() {
            return Err(Error::Invalid("an ephemeral session has no name".into()).into());
        }
        let existing = opening.name.as_deref().map(|name| self.open(name));
        let session = match existing {
            Some(Ok(session)) => session,
            None | Some(Err(Error::NotFound(_))) => self.create_for(&opening).await?,
            Some(Err(error)) => return Err(error.into()),
        };
        let elsewhere = check_directory(&session.log().status().row, &opening.directory)?;
        self.note_purpose(&session, &opening)?;
        session.workspace().add_mcp_servers(opening.mcp);
        session
            .choose(&opening.environment, &opening.choice)
            .await?;
        let mut settings = session.workspace().settings(&opening.environment)?;
        // The caller shows them, so the first turn need not.
        session
            .workspace()
            .new_warnings(settings.warnings.iter().cloned());
        settings.warnings.extend(elsewhere);
        Ok((session, settings))
    }

    /// A one-off that a person opens is theirs from then on.
    fn note_purpose(&self, session: &Session, opening: &Opening) -> Result<(), Error> {
        let (store, key) = (&self.services.store, session.log().status().row.key);
        let changes = match opening.purpose {
            Some(_) => opening.name.is_none(),
            None => store.purpose(key)? == Some(Purpose::OneOff),
        };
        match changes {
            true => store.set_purpose(key, opening.purpose),
            false => Ok(()),
        }
    }

    async fn create_for(self: &Arc<Self>, opening: &Opening) -> Result<Arc<Session>, Unresolved> {
        let Opening {
            name, directory, ..
        } = opening;
        let models = &self.services.models;
        let settings = self
            .services
            .settings(&opening.environment, directory, &opening.choice)?;
        let mut model = settings.model.clone();
        if model.is_none() || opening.remember {
            match models.resolve(&Arc::new(settings), None).await {
                Ok(found) if opening.remember => models.remember(&found)?,
                Ok(found) => model = Some(found.name().into()),
                Err(several @ Unresolved::Several(_)) => return Err(several),
                // The server may be up by the first question.
                Err(_) => {}
            }
        }
        let session = match (self.create(name.as_deref(), directory), name) {
            // Another client was quicker.
            (Err(Error::Exists(_)), Some(name)) => self.open(name)?,
            (created, _) => created?,
        };
        session
            .write(|log| {
                log.expect(&model.unwrap_or_default(), None);
                Ok(())
            })
            .await?;
        Ok(session)
    }
}

/// A caller inside another repository most likely means that one, and is refused. Any other caller
/// who is not in the session's directory gets a warning that names it.
fn check_directory(session: &Row, caller: &Path) -> Result<Option<String>, Error> {
    let works = format!(
        "the session {} works in {}",
        session.name,
        session.directory.display()
    );
    match repository(caller) {
        Some(other) if !session.directory.starts_with(other) => Err(Error::Blocked(format!(
            "{works}, but you are in {}, in another repository: go there, or use another name",
            caller.display()
        ))),
        _ => Ok((session.directory != caller).then_some(works)),
    }
}
